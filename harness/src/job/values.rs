//! Whether two results are the same: by their values where the format is known, else by their bytes.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use savecheck_formats::{Comparison, Source, Span, compare};

use crate::disk::{Content, Digest, Inode};

#[derive(Clone, Debug)]
pub struct Body {
    digest: Digest,
    content: Option<Content>,
}

#[derive(Clone, Debug, Default)]
pub struct JobResult {
    /// By their names with anything random masked, which several may share.
    pub files: BTreeMap<String, Vec<Body>>,
    /// The digest of what the result command printed, or what it said as it failed.
    pub output: Option<Result<Digest, String>>,
    pub tolerance: f64,
}

struct Stored(Content);

impl Source for Stored {
    fn fill(&self, buffer: &mut [u8], at: u64) -> io::Result<()> {
        io::Read::read_exact(&mut &self.0.read(at..at + buffer.len() as u64)[..], buffer)
    }
}

impl Body {
    pub fn of(inode: &Inode) -> Self {
        Self { digest: inode.body_digest(), content: inode.content().cloned() }
    }

    /// Files that cannot be compared by value differ, since their bytes do.
    pub fn compared(&self, right: &Self, name: &Path, tolerance: f64) -> Comparison {
        let span =
            |body: &Self| body.content.clone().map(|it| Span::new(Stored(it.clone()), it.len()));
        match span(self).zip(span(right)) {
            _ if self.digest == right.digest => Comparison::Same { aside: None },
            Some((own, right)) => {
                compare(&own, &right, name, tolerance).unwrap_or(Comparison::Unknown)
            }
            None => Comparison::Unknown,
        }
    }
}

impl JobResult {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.output.is_none()
    }

    pub fn complaint(&self) -> Option<&String> {
        self.output.as_ref()?.as_ref().err()
    }

    /// Whether this result has every part that `right` has, whatever their content.
    pub fn has_parts_of(&self, right: &Self) -> bool {
        self.complaint().is_none() && right.files.keys().all(|name| self.files.contains_key(name))
    }

    /// The first difference between this result and `right`.
    pub fn difference(&self, right: &Self) -> Option<String> {
        if let Some(said) = self.complaint() {
            return Some(format!("the result command fails: {said}"));
        }
        let differs = |(name, right): (&String, &Vec<Body>)| {
            let Some(own) = self.files.get(name).filter(|own| own.len() >= right.len()) else {
                return Some(format!("`{name}` is missing"));
            };
            let mut unmatched = Vec::from_iter(own);
            for right in right {
                let compared = Vec::from_iter(
                    unmatched.iter().map(|own| own.compared(right, name.as_ref(), self.tolerance)),
                );
                match (
                    compared.iter().position(|it| matches!(it, Comparison::Same { .. })),
                    &compared[0],
                ) {
                    (Some(place), _) => _ = unmatched.remove(place),
                    (None, Comparison::Differs(how)) => {
                        return Some(format!("`{name}` differs ({how})"));
                    }
                    (None, _) => return Some(format!("`{name}` differs")),
                }
            }
            (!unmatched.is_empty()).then(|| format!("`{name}` is extra"))
        };
        let extra = self.files.keys().find(|name| !right.files.contains_key(*name));
        let printed = (self.output != right.output)
            .then(|| "the output of the result command differs".into());
        right
            .files
            .iter()
            .find_map(differs)
            .or(printed)
            .or(extra.map(|name| format!("`{name}` is extra")))
    }

    /// The first difference from `right` that does not count, as in a torch file's configuration.
    pub fn aside(&self, right: &Self) -> Option<String> {
        self.files.iter().find_map(|(name, own)| {
            match own.first()?.compared(
                right.files.get(name)?.first()?,
                name.as_ref(),
                self.tolerance,
            ) {
                Comparison::Same { aside } => Some(format!("in `{name}`, {}", aside?)),
                _ => None,
            }
        })
    }
}
