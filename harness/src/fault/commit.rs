//! Commit points: the steps at which a save can change what a load gives all at once.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::site::{Masking, StableWords};
use crate::disk::{Change, Disk, Ino, Paths, Trace};

/// A rename, a link, or the first change to or the removal of an older file.
#[derive(Clone, Copy, Debug)]
pub struct Commit {
    pub event: usize,
    /// Whether it concerns what loads read, and is not in the middle of a row of removals.
    pub decisive: bool,
}

/// The paths that loads read, and the folders above those. Numbers are masked, so that one
/// version's `step-2/model` stands for the next one's `step-3/model`.
#[derive(Clone, Debug)]
pub struct Needed {
    words: Arc<StableWords>,
    pub paths: BTreeSet<String>,
}

impl Needed {
    pub fn nothing(words: &Arc<StableWords>) -> Self {
        Self { words: words.clone(), paths: BTreeSet::new() }
    }

    pub fn add(&mut self, disk: &Disk, read: &[Ino]) {
        let names = Paths::new(disk);
        read.iter().for_each(|ino| self.add_path(&names.of(*ino)));
    }

    pub fn add_path(&mut self, path: &Path) {
        self.paths.extend(path.ancestors().map(|part| self.words.mask(part, Masking::Numbers)));
    }

    pub fn class(&self, path: &Path) -> String {
        self.words.mask(path, Masking::Numbers)
    }

    /// Whether loads read `path`. True of every path while nothing is known of what they read.
    pub fn covers(&self, path: &Path) -> bool {
        self.paths.is_empty() || self.paths.contains(&self.class(path))
    }

    /// The files that `trace` creates, and writes only while they have no path that loads read.
    pub fn staged(&self, trace: &Trace) -> HashSet<Ino> {
        let (mut paths, mut staged) = (Paths::new(&trace.base), HashSet::new());
        // Whether the file at hand has been looked at since any name last changed.
        let mut checked = None;
        for (_, change) in trace.changes() {
            paths.follow(change);
            let ino = change.ino();
            if matches!(change, Change::Create { .. }) {
                staged.insert(ino);
            }
            if !change.alters_content() {
                checked = None;
            } else if checked.replace(ino) != Some(ino) && self.covers(&paths.of(ino)) {
                staged.remove(&ino);
            }
        }
        staged
    }

    /// The files and folders of `trace` that at some time have a path that loads read.
    pub fn inodes(&self, trace: &Trace) -> HashSet<Ino> {
        let mut paths = Paths::new(&trace.base);
        let touched: HashSet<_> = trace.events.iter().map(|event| event.op.ino()).collect();
        let covered = |paths: &Paths| -> Vec<Ino> {
            touched.iter().copied().filter(|ino| self.covers(&paths.of(*ino))).collect()
        };
        let mut inodes = covered(&paths);
        inodes.retain(|ino| trace.base.get(*ino).is_ok());
        for (_, change) in trace.changes() {
            paths.follow(change);
            if change.entries().next().is_some() && self.covers(&paths.of(change.ino())) {
                inodes.push(change.ino());
            }
        }
        inodes.into_iter().chain(covered(&paths)).collect()
    }
}

/// The commit points of `trace`. `needed` is from `Needed::inodes`. After each of the `acks`, the
/// files made so far count as older files.
pub fn commits(trace: &Trace, needed: &HashSet<Ino>, acks: &[usize]) -> Vec<Commit> {
    let (mut fresh, mut acks) = (HashSet::new(), acks.iter().peekable());
    let mut found: Vec<(Commit, bool)> = Vec::new();
    for (event, change) in trace.changes() {
        while acks.next_if(|ack| **ack <= event).is_some() {
            fresh.clear();
        }
        let (ino, removes) = (change.ino(), matches!(change, Change::Unlink { .. }));
        let is_commit = match change {
            Change::Rename { .. } | Change::Link { .. } => true,
            Change::Create { seed, .. } => fresh.insert(ino) && seed.target.is_some(),
            Change::Unlink { .. } => !fresh.contains(&ino) || needed.contains(&ino),
            _ => fresh.insert(ino),
        };
        if is_commit {
            found.push((Commit { event, decisive: needed.contains(&ino) }, removes));
        }
    }
    let mut decisive: Vec<_> = found.iter_mut().filter(|(commit, _)| commit.decisive).collect();
    for row in decisive.chunk_by_mut(|a, b| a.1 && b.1) {
        if let [_, middle @ .., _] = row {
            middle.iter_mut().for_each(|(commit, _)| commit.decisive = false);
        }
    }
    found.into_iter().map(|(commit, _)| commit).collect()
}
