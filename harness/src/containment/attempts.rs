//! What one run has tried to reach.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// How a run ended, as far as that says whether a refusal did it harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Every process exited 0.
    Succeeded,
    Failed,
    /// savecheck ended it.
    CutShort,
}

#[derive(Default)]
pub struct Attempts {
    /// The paths that it has changed in its view.
    pub written: BTreeSet<PathBuf>,
    /// Whether it may have written unseen, through io_uring.
    pub has_ring: bool,
    /// The paths that it could not change, by what the same attempt is known as in other runs.
    pub refused: BTreeMap<PathBuf, PathBuf>,
    /// What it has tried to rename into a relocated folder from beside it.
    pub split_moves: BTreeSet<PathBuf>,
    pub addresses: BTreeSet<String>,
    /// How many modules Python has compiled.
    pub compiled: usize,
    /// Whether it must start again, since it has needed something that the next run will have.
    pub is_in_vain: bool,
    /// The inodes of its sockets, and their names in the abstract namespace.
    pub sockets: HashSet<u64>,
    pub socket_names: HashSet<OsString>,
}

impl Attempts {
    /// A name that `must_be_new` may be random, and any name may have a time or a process id in it.
    pub fn refuse(&mut self, path: &Path, must_be_new: bool) {
        let known_as = match must_be_new {
            true => path.with_file_name("*"),
            false => without_digits(path),
        };
        self.refused.entry(known_as).or_insert_with(|| path.into());
    }
}

pub fn without_digits(path: &Path) -> PathBuf {
    path.to_string_lossy().replace(|it: char| it.is_ascii_digit(), "").into()
}
