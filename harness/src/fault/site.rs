//! Names a place in a save so that it can be found again when the save is rerun.
//!
//! Request numbers, inode numbers and temp names differ between runs. A process, a path with its
//! random parts masked, and how much that process has done there so far, do not.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use crate::disk::{Change, Ino, InquiryKind, Op, Paths, ROOT, SyncScope, Trace};
use crate::text::visible;

/// The kinds of operation that a fault can strike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OpKind {
    Create,
    Link,
    Unlink,
    Rename,
    Write,
    Resize,
    Allocate,
    SetAttributes,
    OpenToRead,
    OpenToWrite,
    Read,
    Close,
    Sync,
    Lookup,
    Stat,
    List,
    Syncfs,
}

impl From<InquiryKind> for OpKind {
    fn from(kind: InquiryKind) -> Self {
        match kind {
            InquiryKind::Lookup => Self::Lookup,
            InquiryKind::Stat => Self::Stat,
            InquiryKind::List => Self::List,
            InquiryKind::Syncfs => Self::Syncfs,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub rank: usize,
    pub file: FileId,
    pub kind: OpKind,
    /// How many such calls the rank made on the file before; for reads and writes, how many bytes.
    pub after: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileId {
    /// The rank had met `nth` other files at this masked path before it met this one there.
    Named { path: Arc<str>, nth: u64, masking: Masking },
    /// In order of creation, as the first release stored it.
    Numbered(Ino),
}

/// Which words of a path are replaced by `*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Masking {
    /// Those that differed between two runs of the save.
    Random,
    /// Also those with a digit. Two runs can share a time of day that a later one does not.
    Numbers,
}

/// The words that two runs of a save both had in their paths.
#[derive(Debug, Default)]
pub struct StableWords {
    words: HashSet<String>,
    /// The same, where words that differ only in their numbers count as one.
    shapes: HashSet<String>,
}

impl OpKind {
    /// Whether this kind only asks. Files are counted separately for such calls, since the backends
    /// see different numbers of them.
    pub fn is_inquiry(self) -> bool {
        matches!(self, Self::Lookup | Self::Stat | Self::List | Self::Syncfs)
    }

    /// Whether it asks or reads.
    pub fn only_looks(self) -> bool {
        matches!(self, Self::Lookup | Self::Stat | Self::List | Self::OpenToRead | Self::Read)
    }

    /// The kind of `op`, and how far it moves the count. `None` if nothing can go wrong with it.
    pub fn of(op: &Op) -> Option<(Self, u64)> {
        let kind = match op {
            Op::Change(Change::Write(write)) => return Some((Self::Write, write.data.size())),
            Op::Read { len, .. } => return Some((Self::Read, *len)),
            Op::Change(Change::Create { .. }) => Self::Create,
            Op::Change(Change::Link { .. }) => Self::Link,
            Op::Change(Change::Unlink { .. }) => Self::Unlink,
            Op::Change(Change::Rename { .. }) => Self::Rename,
            Op::Change(Change::Resize { .. }) => Self::Resize,
            Op::Change(Change::Allocate { .. }) => Self::Allocate,
            Op::Change(Change::SetAttributes { .. } | Change::SetXattr { .. }) => {
                Self::SetAttributes
            }
            Op::Open { write: false, .. } => Self::OpenToRead,
            Op::Open { write: true, .. } => Self::OpenToWrite,
            Op::Close { .. } => Self::Close,
            Op::Sync { scope: SyncScope::LastWrite, .. } | Op::SyncAll | Op::Failed(..) => {
                return None;
            }
            Op::Sync { .. } => Self::Sync,
            Op::Inquire { kind, .. } => (*kind).into(),
        };
        Some((kind, 1))
    }
}

/// Python's temp names hold underscores, so one does not end a word.
fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn text_of(path: &Path) -> String {
    visible(path.as_os_str().as_encoded_bytes(), false)
}

impl StableWords {
    pub fn between(first: &Trace, second: &Trace) -> Self {
        let [first, second] = [first, second].map(|trace| {
            let found = trace.base.walk(ROOT).into_iter().map(|(path, ..)| text_of(&path));
            let entries = trace.changes().flat_map(|(_, change)| change.entries());
            let mut words = HashSet::new();
            for text in found.chain(entries.map(|entry| text_of(Path::new(&*entry.name)))) {
                words.extend(text.split(|character| !is_in_word(character)).map(String::from));
            }
            words
        });
        let [one, other] =
            [&first, &second].map(|words| HashSet::from_iter(words.iter().map(|it| uncounted(it))));
        Self { words: &first & &second, shapes: &one & &other }
    }

    /// What the paths of one series have in common: `ckpt_*.pt`, which `resnet18.pt` is not one of.
    pub fn shape(&self, path: &Path) -> String {
        replace_words(&text_of(path), |word| {
            Some(uncounted(word)).filter(|it| self.shapes.contains(it)).unwrap_or("*".into())
        })
    }

    pub fn mask(&self, path: &Path, masking: Masking) -> String {
        replace_words(&text_of(path), |word| {
            let is_number = masking == Masking::Numbers && word.contains(char::is_numeric);
            if self.words.contains(word) && !is_number { word.into() } else { "*".into() }
        })
    }
}

fn replace_words(text: &str, replacement: impl Fn(&str) -> String) -> String {
    let mut replaced = String::new();
    for part in text.split_inclusive(|character| !is_in_word(character)) {
        let word = part.trim_end_matches(|character| !is_in_word(character));
        replaced.extend((!word.is_empty()).then(|| replacement(word)));
        replaced += &part[word.len()..];
    }
    replaced
}

/// `word` with a `*` for each number. A digest is one number.
fn uncounted(word: &str) -> String {
    let is_digest = |part: &str| part.len() >= 8 && part.chars().all(|it| it.is_ascii_hexdigit());
    let parts = word.split('_').map(|part| {
        let mut characters = Vec::from_iter(
            part.chars().map(|it| if it.is_ascii_digit() || is_digest(part) { '*' } else { it }),
        );
        characters.dedup_by(|one, other| (*one, *other) == ('*', '*'));
        String::from_iter(characters)
    });
    Vec::from_iter(parts).join("_")
}

/// A masked path, with the other numbers masked too in each name that has a random word. Two runs
/// that differ in the second may share the minute, which a third does not.
pub fn without_clock(masked: &str) -> String {
    let coarser = |name: &str| {
        replace_words(name, |word| {
            let is_masked = name.contains('*') && word.contains(char::is_numeric);
            if is_masked { "*".into() } else { word.into() }
        })
    };
    masked.split_inclusive('/').map(coarser).collect()
}

impl Site {
    pub fn later_by(&self, bytes: u64) -> Self {
        Self { after: self.after + bytes, ..self.clone() }
    }

    /// How far into an operation of `len` that starts at `start` this site lies.
    pub fn within(&self, start: &Self, len: u64) -> Option<u64> {
        let alike = (self.rank, self.kind, &self.file) == (start.rank, start.kind, &start.file);
        self.after.checked_sub(start.after).filter(|into| alike && *into < len)
    }

    /// The last site like this one that `trace` has, up to this one. A save that loops a varying
    /// number of times, or writes a varying number of bytes, may not get as far in every run.
    pub fn nearest_in(&self, trace: &Trace, words: &Arc<StableWords>) -> Option<Self> {
        let FileId::Named { path, nth, masking } = &self.file else { return None };
        let starts: Vec<_> = match self.kind.is_inquiry() {
            true => {
                inquiry_sites(trace, words, *masking).into_iter().map(|site| (site, 1)).collect()
            }
            false => (sites(trace, words, *masking).into_iter().zip(&trace.events))
                .filter_map(|(start, event)| Some((start?, OpKind::of(&event.op)?.1)))
                .collect(),
        };
        let alike = starts.into_iter().filter_map(|(start, len)| {
            let FileId::Named { path: found, nth: other, .. } = &start.file else { return None };
            let order = (*other, start.after);
            let same = (start.rank, start.kind, found) == (self.rank, self.kind, path);
            (same && order <= (*nth, self.after)).then(|| {
                (order, start.later_by(self.after.saturating_sub(start.after).min(len - 1)))
            })
        });
        alike.max_by_key(|(order, _)| *order).map(|(_, site)| site)
    }

    /// The same place in `trace`, named with its numbers masked.
    pub fn without_numbers(&self, trace: &Trace, words: &Arc<StableWords>) -> Option<Self> {
        if self.kind.is_inquiry() {
            let at =
                inquiry_sites(trace, words, Masking::Random).iter().position(|it| it == self)?;
            return Some(inquiry_sites(trace, words, Masking::Numbers).swap_remove(at));
        }
        let event = self.event_in(trace, words)?;
        let start = sites(trace, words, Masking::Numbers).swap_remove(event)?;
        Some(Self { file: start.file, ..self.clone() })
    }

    /// The event of `trace` that holds this site.
    pub fn event_in(&self, trace: &Trace, words: &Arc<StableWords>) -> Option<usize> {
        self.position_among(&Tracker::for_site(self, Paths::new(&trace.base), words).over(trace))
    }

    pub(super) fn position_among(&self, starts: &[Option<Self>]) -> Option<usize> {
        let holds = |start: &Self| self.within(start, u64::MAX).is_some();
        starts.iter().rposition(|start| start.as_ref().is_some_and(holds))
    }
}

/// Follows a run, and gives the site of each operation that it comes to.
pub(super) struct Tracker {
    words: Arc<StableWords>,
    /// `None` if files are identified by inode number.
    masking: Option<Masking>,
    paths: Paths,
    files: HashMap<(usize, Ino), FileId>,
    met: HashMap<(usize, Arc<str>), u64>,
    counts: HashMap<(usize, Ino, OpKind), u64>,
}

impl Tracker {
    fn new(paths: Paths, words: &Arc<StableWords>, masking: Option<Masking>) -> Self {
        let (files, met, counts) = Default::default();
        Self { words: words.clone(), masking, paths, files, met, counts }
    }

    /// Names files in the way that `site` does.
    pub fn for_site(site: &Site, paths: Paths, words: &Arc<StableWords>) -> Self {
        let masking = match site.file {
            FileId::Named { masking, .. } => Some(masking),
            FileId::Numbered(_) => None,
        };
        Self::new(paths, words, masking)
    }

    pub fn follow(&mut self, change: &Change) {
        self.paths.follow(change);
    }

    pub fn next(&mut self, rank: usize, ino: Ino, kind: OpKind) -> Site {
        let identify = || {
            let Some(masking) = self.masking else { return FileId::Numbered(ino) };
            let path: Arc<str> = self.words.mask(&self.paths.of(ino), masking).into();
            let met = self.met.entry((rank, path.clone())).or_default();
            *met += 1;
            FileId::Named { path, nth: *met - 1, masking }
        };
        let file = self.files.entry((rank, ino)).or_insert_with(identify).clone();
        Site { rank, file, kind, after: self.counts.get(&(rank, ino, kind)).copied().unwrap_or(0) }
    }

    pub fn advance(&mut self, rank: usize, ino: Ino, kind: OpKind, by: u64) {
        *self.counts.entry((rank, ino, kind)).or_default() += by;
    }

    fn over(mut self, trace: &Trace) -> Vec<Option<Site>> {
        let is_a_bucket = trace.base.is_a_bucket();
        let sites = trace.events.iter().map(|event| {
            let (kind, len) = OpKind::of(&event.op)?;
            if is_a_bucket && !event.op.is_a_request() {
                event.op.change().into_iter().for_each(|change| self.follow(change));
                return None;
            }
            // A new file is known by the name that it is about to get, and any other by its last.
            let change = event.op.change();
            change.iter().filter(|_| kind == OpKind::Create).for_each(|new| self.follow(new));
            let site = self.next(event.actor, event.op.ino(), kind);
            self.advance(event.actor, event.op.ino(), kind, len);
            change.iter().for_each(|change| self.follow(change));
            Some(site)
        });
        sites.collect()
    }
}

/// The site at which each event starts.
pub fn sites(trace: &Trace, words: &Arc<StableWords>, masking: Masking) -> Vec<Option<Site>> {
    Tracker::new(Paths::new(&trace.base), words, Some(masking)).over(trace)
}

/// The site of each of the trace's inquiries.
pub fn inquiry_sites(trace: &Trace, words: &Arc<StableWords>, masking: Masking) -> Vec<Site> {
    let mut tracker = Tracker::new(Paths::new(&trace.base), words, Some(masking));
    let mut changes = trace.changes().peekable();
    let sites = trace.inquiries.iter().map(|inquiry| {
        while let Some((_, change)) = changes.next_if(|(event, _)| *event < inquiry.after) {
            tracker.follow(change);
        }
        let site = tracker.next(inquiry.actor, inquiry.ino, inquiry.kind.into());
        tracker.advance(inquiry.actor, inquiry.ino, site.kind, 1);
        site
    });
    sites.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_words_that_vary_are_masked() {
        let words = ["step", "20", "model", "pt", "tmp"].map(String::from).into();
        let words = StableWords { words, ..Default::default() };
        let mask = |path, masking| words.mask(Path::new(path), masking);
        assert_eq!(mask("step-20/.model.pt.a_8f.tmp", Masking::Random), "step-20/.model.pt.*.tmp");
        assert_eq!(mask("step-20/model.pt", Masking::Numbers), "step-*/model.pt");
    }

    #[test]
    fn only_a_name_with_a_random_word_loses_its_other_numbers() {
        assert_eq!(without_clock("v2/run_08-59-*/shard-1.pt"), "v2/*-*-*/shard-1.pt");
    }
}
