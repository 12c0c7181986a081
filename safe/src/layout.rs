//! The names in a store's folder. docs/safe-saver.md describes them.

use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use crate::disk::names_in;
use crate::file::Problem;
use crate::manifest::Manifest;

pub const COMMITTED: &str = ".committed";
pub const PINNED: &str = ".pinned";
/// A load has passed over it.
pub const SUSPECT: &str = ".suspect";

/// One checkpoint of a store.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Checkpoint {
    /// The step that its save was given.
    pub step: u64,
    /// Where its files are.
    pub folder: PathBuf,
    /// The loss that its save was given.
    pub loss: Option<f64>,
    /// Whether it is spared from pruning.
    pub pinned: bool,
}

/// A place in the store's order, as a folder's name gives it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub serial: u64,
    pub step: u64,
    pub name: String,
    /// Whether a marker commits it, and not a rename. Its name then ends in a token.
    pub needs_marker: bool,
}

impl Slot {
    pub fn of(name: &str) -> Option<Self> {
        let number = |text: &str, lengths: RangeInclusive<usize>| {
            let fits = lengths.contains(&text.len()) && text.bytes().all(|b| b.is_ascii_digit());
            text.parse().ok().filter(|_| fits)
        };
        let is_token = |text: &str| {
            text.len() == 16 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        };
        let stem = name.split_once('.').filter(|(_, end)| is_token(end)).map(|(stem, _)| stem);
        let (serial, step) = stem.unwrap_or(name).split_once("-step-")?;
        let (serial, step) = (number(serial, 6..=19)?, number(step, 1..=20)?);
        Some(Self { serial, step, name: name.into(), needs_marker: stem.is_some() })
    }

    pub fn manifest(&self, root: &Path) -> Result<Manifest, Problem> {
        Manifest::read(&root.join(&self.name).canonicalize()?)
    }
}

/// Newest first, by order of commit.
pub fn committed(root: &Path) -> io::Result<Vec<Slot>> {
    // A marker counts even without its folder, which is then damage.
    let slot = |name: &String| {
        let marked = name.strip_suffix(COMMITTED);
        Slot::of(marked.unwrap_or(name)).filter(|slot| slot.needs_marker == marked.is_some())
    };
    let mut found: Vec<_> = names_in(root)?.iter().filter_map(slot).collect();
    found.sort_by(|a, b| b.cmp(a));
    Ok(found)
}

pub fn next_name(earlier: &[Slot], step: u64) -> String {
    format!("{:06}-step-{step}", earlier.first().map_or(1, |newest| newest.serial + 1))
}

/// Leaves out each folder that no manifest shows to be a checkpoint.
pub fn describe(root: &Path, slots: &[Slot]) -> io::Result<Vec<Checkpoint>> {
    let names = names_in(root)?;
    let describe = |slot: &Slot| match slot.manifest(root) {
        Ok(Manifest { loss, .. }) => Some(Ok(Checkpoint {
            step: slot.step,
            folder: root.join(&slot.name),
            loss,
            pinned: names.contains(&format!("{}{PINNED}", slot.name)),
        })),
        Err(Problem::Damage(_)) => None,
        Err(Problem::Io(error)) => Some(Err(error)),
    };
    slots.iter().filter_map(describe).collect()
}

pub fn checkpoints(root: &Path) -> io::Result<Vec<Checkpoint>> {
    describe(root, &committed(root)?)
}

/// The folders of those that have a loss, the lowest first.
pub fn by_loss<'a>(newest_first: impl IntoIterator<Item = &'a Checkpoint>) -> Vec<&'a Path> {
    let with_loss = |each: &'a Checkpoint| Some((each.loss?, each.folder.as_path()));
    let mut found: Vec<_> = newest_first.into_iter().filter_map(with_loss).collect();
    found.sort_by(|a, b| a.0.total_cmp(&b.0));
    found.into_iter().map(|(_, folder)| folder).collect()
}
