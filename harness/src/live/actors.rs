//! The processes of a run as the disk knows them, and how they are killed.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nix::errno::Errno;

use super::{Call, Live, Locking};
use crate::disk::{Ino, Source};
use crate::fault::Victims;

/// A process that the run started, with all its threads and children.
#[derive(Default)]
pub struct Actor {
    pub denied_a_lock: bool,
    /// It has emptied a file from before the run that it still had open for reading.
    pub cut_its_source: bool,
    pub(super) fate: Fate,
    /// Holds the source line that each of its threads is on, if it keeps that up.
    pub(super) source: Option<Arc<File>>,
    caller: Option<Caller>,
    /// The inode of its mount namespace, if it has a mount of its own.
    namespace: Option<u64>,
    /// The id of its first process, in the cell.
    leader: Option<i32>,
    pub(super) node: usize,
    /// Its mapped pages are being written back by a `sync`.
    pub(super) syncing: bool,
    /// It ran out of space in a mapping, so what it stored from there on never happened.
    pub(super) faulted: bool,
    /// The files that it can read without a call.
    pub(super) reads_unseen: HashSet<Ino>,
    pub(super) unclosed: HashSet<Ino>,
    pub(super) looked_up: HashSet<Ino>,
}

/// The thread behind a call, by its id in the cell or on the host.
#[derive(Clone, Copy)]
pub enum Caller {
    Inside(u32),
    Outside(i32),
}

/// The size of a slot that the Python worker fills with a thread's id and its source line.
const SOURCE_SLOT: usize = 256;
const SOURCE_SEPARATOR: char = '\x1f';
const SOURCE_SLOTS: usize = 64;

impl Caller {
    fn id_inside(self) -> Option<u64> {
        match self {
            Self::Inside(thread) => Some(thread.into()),
            Self::Outside(thread) => {
                let status = std::fs::read_to_string(format!("/proc/{thread}/status")).ok()?;
                let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
                ids.map_or(Some(thread as u64), |ids| {
                    ids.split_whitespace().next_back()?.parse().ok()
                })
            }
        }
    }
}

/// A process is killed before its held call is answered; otherwise it could make one more call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Fate {
    #[default]
    Alive,
    /// Its calls are held, and it is about to be killed.
    Fenced,
    Killed,
}

impl Actor {
    pub(super) fn on(node: usize) -> Self {
        Self { node, ..Self::default() }
    }

    /// The calling thread's source line. A thread that runs no Python is credited to the one that
    /// does, if there is only one.
    pub(super) fn source_line(&self) -> Option<Arc<Source>> {
        let (source, mut slots) = (self.source.as_ref()?, vec![0; SOURCE_SLOT * SOURCE_SLOTS]);
        source.read_at(&mut slots, 0).ok()?;
        let slots = slots.chunks(SOURCE_SLOT).filter_map(|slot| slot.split_first_chunk());
        let slots = slots.map(|(thread, text)| (u64::from_le_bytes(*thread), text));
        let used: Vec<_> = slots.filter(|(thread, _)| *thread != 0).collect();
        let caller = (used.len() > 1).then(|| self.caller?.id_inside());
        let (_, text) =
            used.iter().find(|(thread, _)| caller.is_none_or(|it| it == Some(*thread)))?;
        let line = text.split(|byte| *byte == 0).next().filter(|line| !line.is_empty())?;
        let line = String::from_utf8_lossy(line);
        let mut parts = line.split(SOURCE_SEPARATOR).map(|it| (!it.is_empty()).then(|| it.into()));
        Some(Arc::new(Source { own: parts.next()?, library: parts.next().flatten() }))
    }

    fn fence(&mut self) {
        if self.fate == Fate::Alive {
            self.fate = Fate::Fenced;
        }
    }
}

impl Live {
    pub fn set_source(&self, actor: usize, source: Option<Arc<File>>) {
        self.state.lock().actors[actor].source = source;
    }

    pub fn set_acks(&self, actor: usize, file: Arc<File>) {
        self.state.lock().receipts.watch(actor, file);
    }

    /// Says who makes `actor`'s next calls.
    pub fn set_caller(&self, actor: usize, caller: Caller) {
        self.state
            .lock()
            .actors
            .get_mut(actor)
            .into_iter()
            .for_each(|actor| actor.caller = Some(caller));
    }

    pub fn set_leader(&self, actor: usize, process: i32) {
        self.state.lock().actors[actor].leader = Some(process);
    }

    /// For each actor, once it has started.
    pub fn leaders(&self) -> Vec<Option<i32>> {
        self.state.lock().actors.iter().map(|actor| actor.leader).collect()
    }

    pub fn set_namespace(&self, actor: usize, inode: u64) {
        self.state.lock().actors[actor].namespace = Some(inode);
    }

    /// The process in this mount namespace, unless the kernel can be left to keep its locks.
    pub fn actor_in(&self, namespace: u64) -> Option<usize> {
        let state = self.state.lock();
        let matters = state.actors.len() > 1 || state.storage.locks == Locking::Unsupported;
        state.actors.iter().position(|actor| matters && actor.namespace == Some(namespace))
    }

    /// The handles that `actor` has on this folder.
    pub fn folder_handles(&self, actor: usize, ino: Ino) -> Vec<u64> {
        let handles = &self.state.lock().handles;
        let own = handles.iter().filter(|(_, open)| (open.actor, open.ino) == (actor, ino));
        own.map(|(handle, _)| *handle).collect()
    }

    /// Holds all of `actor`'s calls from now on, so that it can be killed.
    pub fn fence(&self, actor: usize) {
        self.state.lock().actors[actor].fence();
    }

    pub fn is_fenced(&self, actor: usize) -> bool {
        self.state.lock().actors[actor].fate != Fate::Alive
    }

    /// Answers the held calls of a process that has been sent SIGKILL, so that it can die.
    pub fn bury(&self, actor: usize) {
        self.update(|state| {
            state.actors[actor].fate = Fate::Killed;
            state.gate.release(actor);
            state.locks.interrupt(actor, None);
        });
    }

    /// A signal has ended the wait of `actor`'s `request` for a lock.
    pub fn interrupt(&self, actor: usize, request: u64) {
        self.state.lock().locks.interrupt(actor, Some(request));
    }
}

impl Call<'_> {
    /// Has the supervisor kill this process, and perhaps others, and returns once it has.
    pub(super) fn die(&mut self, victims: Victims) -> Errno {
        let (me, node, generation) = (self.actor, self.node(), self.state.generation);
        if victims == Victims::Node {
            self.lose_node();
        }
        for (index, actor) in self.state.actors.iter_mut().enumerate() {
            let is_with_me =
                victims == Victims::AllRanks || victims == Victims::Node && actor.node == node;
            if index == me || is_with_me {
                actor.fence();
                // Unlike a kill, a power cut takes what is in a mapping too.
                actor.faulted |= victims == Victims::Node;
            }
        }
        self.live.ring();
        self.live.changed.wait_while(&mut self.state, |state| {
            state.generation == generation && state.actors[me].fate == Fate::Fenced
        });
        Errno::EIO
    }
}
