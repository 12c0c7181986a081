//! The writes that the kernel has taken, and has yet to store.

use std::collections::{HashMap, HashSet};

use nix::errno::Errno;

use crate::disk::Ino;

#[derive(Default)]
pub(super) struct Writeback {
    /// Events of the writes that a failed fsync would lose.
    pub dirty: HashMap<Ino, Vec<usize>>,
    /// Write errors that are still to be reported.
    pub deferred: HashMap<Ino, Errno>,
    /// Files written through a mapping, and by whom.
    pub mapped: HashSet<(usize, Ino)>,
}

impl Writeback {
    /// Forgets the writes from the event `first` on, which have been taken back.
    pub fn forget_from(&mut self, first: usize) {
        self.dirty.values_mut().for_each(|dirty| dirty.retain(|event| *event < first));
    }
}
