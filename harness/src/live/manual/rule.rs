//! One rule: which calls it strikes, how, and how often.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use glob::{MatchOptions, Pattern};
use nix::errno::Errno;
use strum::VariantArray;

use crate::sample::Rng;

/// A call as a rule names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum CallName {
    /// Of a file, new or old.
    Open,
    Create,
    Read,
    Write,
    #[strum(to_string = "fsync", serialize = "fdatasync")]
    Fsync,
    Close,
    Truncate,
    Fallocate,
    Rename,
    Link,
    Symlink,
    Unlink,
    Mkdir,
    Rmdir,
    Setattr,
    Stat,
    Readdir,
}

/// `CALLS:PATTERN`.
#[derive(Clone, Debug)]
pub struct Selector {
    /// `None` for every call.
    calls: Option<Vec<CallName>>,
    pattern: Pattern,
    text: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Error(Errno),
    ShortWrite,
    Delay(Duration),
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub on: Selector,
    pub effect: Effect,
    /// How many matching calls pass first.
    pub after: u64,
    /// The most times that it fires.
    pub times: Option<u64>,
    pub chance: Option<Chance>,
}

#[derive(Clone, Copy, Debug)]
pub struct Chance {
    pub probability: f64,
    pub seed: u64,
}

/// A rule in force.
#[derive(Clone, Debug)]
pub struct Armed {
    pub number: u64,
    pub rule: Rule,
    pub matched: u64,
    pub fired: u64,
    rng: Rng,
}

/// Why a rule could never do what it says.
#[derive(Debug, thiserror::Error)]
pub enum BadRule {
    #[error("{0:?} is not CALLS:PATTERN, as `write:*.pt` and `fsync:*` are")]
    Shape(String),
    #[error("there is no call {0:?}; the calls are {calls}, and * for all", calls = all_calls())]
    Call(String),
    #[error("the pattern {0:?} is malformed: {1}")]
    Pattern(String, &'static str),
    #[error(
        "the pattern {0:?} can match nothing: give a file's name, or its path from the top of the mount with no leading or trailing slash, `.` or `..`"
    )]
    Path(String),
    #[error("the pattern {0:?} has braces, which are not expanded: add a rule for each choice")]
    Braces(String),
    #[error("only a write can be short, so the rule must be on `write` alone")]
    ShortWrite,
    #[error(
        "ENOSYS tells the kernel that the filesystem lacks a call, and it would hide the error from programs; EOPNOTSUPP reaches them"
    )]
    Enosys,
}

fn all_calls() -> String {
    CallName::VARIANTS.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

impl FromStr for Selector {
    type Err = BadRule;

    fn from_str(text: &str) -> Result<Self, BadRule> {
        let (calls, pattern) = text.split_once(':').ok_or_else(|| BadRule::Shape(text.into()))?;
        let call = |name: &str| name.parse().map_err(|_| BadRule::Call(name.into()));
        let calls = (calls != "*").then(|| calls.split(',').map(call).collect()).transpose()?;
        if pattern != "." && pattern.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err(BadRule::Path(pattern.into()));
        }
        if pattern.split_once('{').is_some_and(|(_, rest)| rest.contains(',')) {
            return Err(BadRule::Braces(pattern.into()));
        }
        let pattern =
            Pattern::new(pattern).map_err(|error| BadRule::Pattern(pattern.into(), error.msg))?;
        Ok(Self { calls, pattern, text: text.into() })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.text)
    }
}

impl Selector {
    pub(super) fn names_any(&self, calls: &[CallName]) -> bool {
        self.calls.as_ref().is_none_or(|own| own.iter().any(|call| calls.contains(call)))
    }

    /// As in `.gitignore`, a pattern without a slash is for a name at any depth.
    pub(super) fn covers(&self, path: &Path) -> bool {
        let subject = match path.file_name() {
            None => ".".as_ref(),
            Some(_) if self.pattern.as_str().contains('/') => path.as_os_str(),
            Some(name) => name,
        };
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        self.pattern.matches_with(&subject.to_string_lossy(), options)
    }
}

impl Armed {
    pub(super) fn new(number: u64, rule: Rule) -> Result<Self, BadRule> {
        match rule.effect {
            Effect::Error(Errno::ENOSYS) => Err(BadRule::Enosys),
            Effect::ShortWrite if rule.on.calls != Some(vec![CallName::Write]) => {
                Err(BadRule::ShortWrite)
            }
            _ => {
                let rng = Rng::with_seed(rule.chance.map_or(0, |chance| chance.seed));
                Ok(Self { number, rule, matched: 0, fired: 0, rng })
            }
        }
    }

    /// Counts a matching call, and says whether the rule is due on it.
    pub(super) fn is_due(&mut self) -> bool {
        let Rule { after, times, chance, .. } = self.rule;
        self.matched += 1;
        self.matched > after
            && times.is_none_or(|times| self.fired < times)
            && chance.is_none_or(|chance| self.rng.f64() < chance.probability)
    }
}
