//! The record of what a run did to a disk.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use nix::errno::Errno;

use super::{Change, Disk, Entry, Ino, Node, ROOT, Refusal, Time, Write};

#[derive(Clone, Debug)]
pub struct Trace {
    /// The disk before the first event, taken as safely stored.
    pub base: Disk,
    pub events: Vec<Event>,
    pub inquiries: Vec<Inquiry>,
    pub refusals: Vec<Refusal>,
}

/// A call that can fail, and that is no event. The kernel decides how many of these reach FUSE, so
/// numbering them with the events would tie a finding to one backend.
#[derive(Clone, Copy, Debug)]
pub struct Inquiry {
    pub kind: InquiryKind,
    pub actor: usize,
    pub ino: Ino,
    /// How many events came before it.
    pub after: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum InquiryKind {
    /// A process's first lookup of something that was there before the run. The kernel may
    /// remember any other.
    Lookup,
    /// `stat` or `access`.
    Stat,
    List,
    /// `syncfs`, which asks whether any write has been lost. `sync` cannot fail.
    Syncfs,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub op: Op,
    /// Which of the run's processes made it.
    pub actor: usize,
    pub time: Time,
    pub space: Space,
    /// A write that reads show, but that will never reach storage.
    pub doomed: bool,
    /// The workload's source line, where that is known.
    pub source: Option<Arc<Source>>,
}

/// The user's line behind a call, and the line of a library between the two. It has one or both.
#[derive(Debug)]
pub struct Source {
    pub own: Option<String>,
    pub library: Option<String>,
}

/// Space in bytes, counted from the start of the run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Space {
    pub taken_before: u64,
    pub freed_before: u64,
    /// What this event took.
    pub cost: u64,
}

#[derive(Clone, Debug)]
pub enum Op {
    Change(Change),
    /// Of a file that was already there.
    Open {
        ino: Ino,
        write: bool,
    },
    Read {
        ino: Ino,
        len: u64,
    },
    /// Of a file written to since it was last closed.
    Close {
        ino: Ino,
    },
    Sync {
        ino: Ino,
        scope: SyncScope,
    },
    /// `sync` or `syncfs`.
    SyncAll,
    /// Only within `Failed`.
    Inquire {
        ino: Ino,
        kind: InquiryKind,
    },
    /// An injected failure of this operation.
    Failed(Box<Op>, Errno),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncScope {
    /// `fsync`.
    Whole,
    /// `fdatasync`, or an `msync` whose range holds all that is unsynced.
    Data,
    /// Any other `msync`. It stores the file's length. The unsynced bytes in its range follow it
    /// as synchronous writes, since a write that lies across the range's end is stored in part.
    Range,
    /// The write just before, which had `O_SYNC` or `O_DSYNC`.
    LastWrite,
}

impl Op {
    pub fn change(&self) -> Option<&Change> {
        match self {
            Self::Change(change) => Some(change),
            _ => None,
        }
    }

    pub fn write(&self) -> Option<&Write> {
        match self {
            Self::Change(Change::Write(write)) => Some(write),
            _ => None,
        }
    }

    pub fn ino(&self) -> Ino {
        match self {
            Self::Change(change) => change.ino(),
            Self::Open { ino, .. }
            | Self::Read { ino, .. }
            | Self::Close { ino }
            | Self::Inquire { ino, .. }
            | Self::Sync { ino, .. } => *ino,
            Self::SyncAll => ROOT,
            Self::Failed(op, _) => op.ino(),
        }
    }
}

impl Trace {
    pub fn new(mut base: Disk) -> Self {
        base.forget_run();
        Self { base, events: Vec::new(), inquiries: Vec::new(), refusals: Vec::new() }
    }

    /// Appends an operation of a lone process, to build a trace by hand.
    pub fn push(&mut self, op: Op) {
        let time = self.events.last().map_or(self.base.now(), |last| last.time + 1000);
        self.events.push(Event {
            op,
            actor: 0,
            time,
            space: Space::default(),
            doomed: false,
            source: None,
        });
    }

    pub fn changes(&self) -> impl DoubleEndedIterator<Item = (usize, &Change)> {
        self.events
            .iter()
            .enumerate()
            .filter_map(|(index, event)| Some((index, event.op.change()?)))
    }

    /// Stores into a mapping reach the disk long after they were made. If other changes come in
    /// between, the trace does not show the order that the program saw.
    pub fn mappings_are_in_order(&self) -> bool {
        let events = &self.events;
        let mapped: HashSet<Ino> = events
            .iter()
            .filter_map(|event| event.op.write())
            .filter(|write| write.mapped)
            .map(|write| write.ino)
            .collect();
        // For each mapped file, whether another change came since it was opened.
        let mut overtaken: HashMap<Ino, bool> = HashMap::new();
        for event in events {
            let ino = event.op.ino();
            if event.op.write().is_some_and(|write| write.mapped)
                && overtaken.get(&ino) == Some(&true)
            {
                return false;
            }
            if let Some(change) = event.op.change() {
                overtaken.iter_mut().for_each(|(other, overtaken)| {
                    *overtaken |= *other != ino || change.entries().next().is_some()
                });
            }
            if mapped.contains(&ino)
                && matches!(
                    event.op,
                    Op::Open { write: true, .. } | Op::Change(Change::Create { .. })
                )
            {
                overtaken.insert(ino, false);
            }
        }
        true
    }
}

/// The latest name of each inode, kept up while stepping through a trace.
#[derive(Clone, Default)]
pub struct Paths(HashMap<Ino, Entry>);

impl Paths {
    pub fn new(disk: &Disk) -> Self {
        let mut names = HashMap::new();
        for (&folder, inode) in &disk.inodes {
            if let (Node::Folder(listing), 1..) = (&inode.node, inode.links) {
                names.extend(
                    listing
                        .entries
                        .iter()
                        .map(|(name, &ino)| (ino, Entry { folder, name: name.clone() })),
                );
            }
        }
        Self(names)
    }

    pub fn follow(&mut self, change: &Change) {
        match change {
            Change::Create { ino, entry: Some(entry), .. } | Change::Link { ino, entry } => {
                self.0.insert(*ino, entry.clone());
            }
            Change::Rename { ino, from, to, replaced, exchange } => {
                self.0.insert(*ino, to.clone());
                self.0.extend(replaced.filter(|_| *exchange).map(|other| (other, from.clone())));
            }
            _ => {}
        }
    }

    /// The entries from `ino` up to the root.
    pub fn ancestry(&self, ino: Ino) -> impl Iterator<Item = &Entry> {
        std::iter::successors(self.0.get(&ino), |entry| self.0.get(&entry.folder))
            .take(self.0.len())
    }

    /// Empty for the root, and for a file that never had a name.
    pub fn of(&self, ino: Ino) -> PathBuf {
        let names: Vec<_> = self.ancestry(ino).map(|entry| &*entry.name).collect();
        names.into_iter().rev().collect()
    }

    pub fn of_entry(&self, entry: &Entry) -> PathBuf {
        self.of(entry.folder).join(&*entry.name)
    }
}
