//! The signs of its progress that a job gives, placed in the trace.
//!
//! Its pipes are read before each event is recorded. So a line is never placed before an operation
//! that had been answered when the line was written.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use regex_lite::Regex;

use crate::disk::{Hasher, Time};

/// The rest of a longer line is ignored.
const LONGEST_LINE: usize = 1 << 14;
/// Lines without a step that come after so many signs are not noted.
const MOST_SIGNS: usize = 1 << 16;
/// Read at most this much in one go, so that a flood cannot hold up a call.
const GULP: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Sign {
    /// How many events came before it.
    pub event: usize,
    pub time: Time,
    pub actor: usize,
    pub kind: SignKind,
}

/// Each `wording` is from `wording_of`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SignKind {
    Line {
        wording: u64,
    },
    /// A line that the user's pattern matches. Its `wording` is of what comes before the number.
    Step {
        wording: u64,
        number: u64,
    },
    /// A step of the optimizer with this name.
    Optimizer {
        name: u64,
    },
}

/// Equal for lines that differ only in their numbers, and in the order of their words.
pub fn wording_of(line: &[u8]) -> u64 {
    let words = line.split(|byte| !byte.is_ascii_alphabetic()).filter(|word| word.len() > 1);
    words.fold(0, |sum, word| sum.wrapping_add(Hasher::of(word) as u64))
}

struct Stream {
    /// `None` for the pipe on which optimizers report.
    actor: Option<usize>,
    pipe: Arc<File>,
    line: Vec<u8>,
    /// What the supervisor has not taken yet.
    unread: Vec<u8>,
    is_closed: bool,
}

#[derive(Default)]
pub struct Signs {
    pattern: Option<Regex>,
    streams: Vec<Stream>,
    pub all: Vec<Sign>,
    /// When a process first came to the disk.
    pub first_call: Option<Time>,
}

impl Signs {
    pub fn matching(pattern: Option<Regex>) -> Self {
        Self { pattern, ..Self::default() }
    }

    pub(super) fn is_watching(&self) -> bool {
        !self.streams.is_empty()
    }

    /// Returns the number of the stream. `pipe` must not block.
    pub(super) fn watch(&mut self, actor: Option<usize>, pipe: Arc<File>) -> usize {
        let (line, unread) = Default::default();
        self.streams.push(Stream { actor, pipe, line, unread, is_closed: false });
        self.streams.len() - 1
    }

    /// What has been read from a stream since the last call, and whether that is all.
    pub(super) fn hand_over(&mut self, stream: usize) -> (Vec<u8>, bool) {
        let stream = &mut self.streams[stream];
        (std::mem::take(&mut stream.unread), stream.is_closed)
    }

    /// Reads the new lines, which came after `event` events.
    pub(super) fn take(&mut self, event: usize, now: impl Fn() -> Time) {
        for Stream { actor, pipe, line, unread, is_closed } in &mut self.streams {
            let old = unread.len();
            let read = (&**pipe).take(GULP as u64).read_to_end(unread);
            *is_closed = read.is_ok_and(|len| len < GULP);
            for piece in unread[old..].split_inclusive(|byte| b"\r\n".contains(byte)) {
                line.extend(&piece[..piece.len().min(LONGEST_LINE - line.len())]);
                if piece.ends_with(b"\n") || piece.ends_with(b"\r") {
                    let kind = match actor {
                        Some(_) => kind_of(line.trim_ascii_end(), self.pattern.as_ref()),
                        None => Some(SignKind::Optimizer { name: Hasher::of(&line) as u64 }),
                    };
                    let has_room = self.all.len() < MOST_SIGNS;
                    let kind = kind.filter(|it| has_room || !matches!(it, SignKind::Line { .. }));
                    let actor = actor.unwrap_or(0);
                    self.all.extend(kind.map(|kind| Sign { event, time: now(), actor, kind }));
                    line.clear();
                }
            }
            unread.truncate(if actor.is_some() { unread.len() } else { 0 });
        }
    }
}

fn kind_of(line: &[u8], pattern: Option<&Regex>) -> Option<SignKind> {
    let Some(pattern) = pattern else {
        return (!line.is_empty()).then(|| SignKind::Line { wording: wording_of(line) });
    };
    let line = String::from_utf8_lossy(line);
    let group = pattern.captures(&line)?.get(1)?;
    let wording = wording_of(line[..group.start()].as_bytes());
    Some(SignKind::Step { wording, number: group.as_str().trim().replace(',', "").parse().ok()? })
}

/// One sign for each step: those of the busiest optimizer, or each line that has a higher number
/// than the lines before it.
pub fn steps(signs: &[Sign]) -> Vec<Sign> {
    let mut highest = None;
    let rises = |sign: &&Sign| match sign.kind {
        SignKind::Step { number, .. } => {
            Some(number) > highest && highest.insert(number) == &number
        }
        _ => false,
    };
    let printed = Vec::from_iter(signs.iter().filter(rises).copied());
    if !printed.is_empty() {
        return printed;
    }
    let mut optimizers = std::collections::BTreeMap::<_, Vec<Sign>>::new();
    for sign in signs.iter().filter(|sign| matches!(sign.kind, SignKind::Optimizer { .. })) {
        optimizers.entry(sign.kind).or_default().push(*sign);
    }
    optimizers.into_values().max_by_key(Vec::len).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use nix::fcntl::OFlag;

    use super::*;

    /// Each of `writes` is made after as many events as its place says.
    fn heard(pattern: Option<&str>, writes: &[&str]) -> Vec<Sign> {
        let (ours, theirs) = nix::unistd::pipe2(OFlag::O_NONBLOCK).unwrap();
        let mut signs = Signs::matching(pattern.map(|it| Regex::new(it).unwrap()));
        let (stream, mut theirs) =
            (signs.watch(Some(0), Arc::new(ours.into())), File::from(theirs));
        for (event, text) in writes.iter().enumerate() {
            theirs.write_all(text.as_bytes()).unwrap();
            signs.take(event, || 0);
        }
        assert_eq!(signs.hand_over(stream), (writes.concat().into_bytes(), false));
        signs.all
    }

    #[test]
    fn a_step_counts_once_and_when_its_line_is_whole() {
        let writes = ["step 1", "0\nsaved step 10\n", "other\nstep 1,000\r"];
        let steps = steps(&heard(Some(r"step ([\d,]+)"), &writes));
        assert_eq!(Vec::from_iter(steps.iter().map(|it| it.event)), [1, 2]);
        assert!(matches!(steps[1].kind, SignKind::Step { number: 1000, .. }));
    }

    #[test]
    fn lines_are_alike_whatever_their_numbers() {
        let lines = heard(None, &["step 9 loss 0.5\nstep 10 loss 1e-05\nresumed at step 4\n"]);
        assert!(lines[0].kind == lines[1].kind && lines[1].kind != lines[2].kind);
    }
}
