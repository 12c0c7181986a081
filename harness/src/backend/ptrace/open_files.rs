//! Which traced processes there are, and which files they may still have open.

use std::collections::{HashMap, HashSet};

use nix::unistd::Pid;

use crate::disk::Ino;
use crate::syscall::Tracee;

/// A file without a name keeps its space until its last descriptor is closed. Descriptors are
/// copied without a call that is traced, so `/proc` is asked whether one is left.
#[derive(Default)]
pub struct OpenFiles {
    pub(super) processes: HashSet<Pid>,
    threads: HashSet<Pid>,
    pub(super) ever_opened: HashSet<Ino>,
    /// The handle on the live disk of each file that was open when it lost a name.
    pub(super) kept: HashMap<Ino, u64>,
}

impl OpenFiles {
    pub fn meet(&mut self, tracee: Tracee) {
        if self.threads.insert(tracee.0) {
            self.processes.extend(tracee.leader());
        }
    }

    pub fn part_with(&mut self, thread: Pid) {
        self.threads.remove(&thread);
        self.processes.remove(&thread);
    }

    pub fn note_open(&mut self, ino: Ino) {
        self.ever_opened.insert(ino);
    }
}
