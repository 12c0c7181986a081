//! A disk while programs run on it: the one thing that every backend talks to.
//!
//! A backend turns each call of a process into `Live::enter` and a method of the `Call` that it
//! returns. The scheduler, the injected fault, the trace and the locks all act in there.

mod calls;
mod gate;
mod locks;
mod observe;
mod space;
mod store;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::{Condvar, Mutex, MutexGuard};

pub use gate::{Gate, Handover, Pace};
pub use locks::{Lock, LockKind, LockScope, Locks};
pub use observe::{Observer, Questions};
pub use store::WriteMode;

use crate::crash::Model;
use crate::disk::{Disk, Ino, Trace};
use crate::error::Error;
use crate::fault::Injector;

pub struct Live {
    state: Mutex<State>,
    changed: Condvar,
    /// Rings when the thread that supervises the run has something to do.
    bell: EventFd,
    serial: AtomicU64,
}

/// Everything about one run.
pub struct State {
    pub disk: Disk,
    pub trace: Trace,
    pub model: Model,
    pub injector: Injector,
    pub gate: Gate,
    pub locks: Locks,
    pub observer: Option<Observer>,
    pub actors: Vec<Actor>,
    /// Whether every change goes through one kernel's view, which may then remember names.
    pub single_view: bool,
    /// Off for a plain mount, whose trace would grow without end.
    pub recording: bool,
    /// Differs from run to run, so that the kernel keeps nothing of the last one.
    pub generation: u64,
    /// Why this run can give no verdict.
    pub trouble: Option<Error>,
    /// Files written through a mapping, and by whom.
    pub mapped: HashSet<(usize, Ino)>,
    space: space::Account,
    handles: HashMap<u64, Ino>,
    /// Events of the writes that a failed fsync would lose.
    dirty: HashMap<Ino, Vec<usize>>,
    /// Write errors that are still to be reported.
    deferred: HashMap<Ino, Errno>,
}

#[derive(Default)]
pub struct Actor {
    pub fate: Fate,
    pub denied_a_lock: bool,
    /// Holds the source line that the process is on, if it keeps that up.
    pub source: Option<Arc<File>>,
    /// The inode of its mount namespace, if it has a mount of its own.
    pub namespace: Option<u64>,
    open_folders: Vec<u64>,
    /// Its mapped pages are being written back by a `sync`.
    syncing: bool,
    /// It ran out of space in a mapping, so what it stored from there on never happened.
    faulted: bool,
    unclosed: HashSet<Ino>,
}

/// A process is fenced, then killed, and only then answered: answering first lets it do more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fate {
    #[default]
    Alive,
    Fenced,
    Killed,
}

/// One call of one process, which has the disk to itself while this exists.
pub struct Call<'a> {
    live: &'a Live,
    state: MutexGuard<'a, State>,
    actor: usize,
    /// Whether this is a later piece of the last call.
    continues: bool,
}

pub struct Mark {
    disk: Disk,
    events: usize,
}

impl State {
    pub fn new(disk: Disk, actors: usize) -> Self {
        Self {
            trace: Trace::new(disk.clone()),
            disk,
            model: Model::default(),
            injector: Injector::default(),
            gate: Gate::open(),
            locks: Locks::default(),
            observer: None,
            actors: (0..actors).map(|_| Actor::default()).collect(),
            single_view: false,
            recording: true,
            generation: 0,
            trouble: None,
            mapped: HashSet::new(),
            space: space::Account::default(),
            handles: HashMap::new(),
            dirty: HashMap::new(),
            deferred: HashMap::new(),
        }
    }

    /// The newest of the handles that `actor` has on this folder.
    pub fn latest_open_folder(&self, actor: usize, ino: Ino) -> Option<u64> {
        let mut open = self.actors[actor].open_folders.iter().copied();
        open.rfind(|handle| self.handles.get(handle) == Some(&ino))
    }

    pub fn mark(&self) -> Mark {
        Mark { disk: self.disk.clone(), events: self.trace.events.len() }
    }

    /// Takes back all that was done since `mark`.
    pub fn undo(&mut self, Mark { disk, events }: Mark) {
        self.disk = disk;
        self.trace.events.truncate(events);
        self.dirty.values_mut().for_each(|dirty| dirty.retain(|event| *event < events));
    }
}

impl Live {
    pub fn new() -> io::Result<Arc<Self>> {
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let state = Mutex::new(State::new(Disk::default(), 0));
        Ok(Arc::new(Self { state, changed: Condvar::new(), bell, serial: AtomicU64::new(1) }))
    }

    /// Starts a run, and returns the one before.
    pub fn replace(&self, state: State) -> State {
        let generation = self.serial.fetch_add(1, Relaxed);
        self.update(|current| std::mem::replace(current, State { generation, ..state }))
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Changes the state, and lets held calls look at it again.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_all();
        result
    }

    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    pub fn silence_bell(&self) {
        let _ = self.bell.read();
    }

    fn ring(&self) {
        let _ = self.bell.write(1);
    }

    /// Waits until it is `actor`'s turn. Fails once the process has been killed.
    pub fn enter(&self, actor: usize, pace: Pace) -> Result<Call<'_>, Errno> {
        let mut state = self.state.lock();
        let generation = state.generation;
        let continues = state.gate.continues(actor, &pace);
        loop {
            let fate = state
                .actors
                .get(actor)
                .filter(|_| state.generation == generation)
                .map(|actor| actor.fate);
            let event = state.trace.events.len();
            let passes = match fate.ok_or(Errno::EIO)? {
                Fate::Alive => state.gate.admit(actor, &pace, event),
                // What a dying process stored in a mapping survives it, and its files are closed.
                _ if matches!(pace, Pace::Free | Pace::Writeback) => true,
                Fate::Fenced => false,
                Fate::Killed => return Err(Errno::EIO),
            };
            if passes {
                state.actors[actor].syncing &= pace == Pace::Writeback;
                return Ok(Call { live: self, state, actor, continues });
            }
            if state.gate.hold(actor) {
                self.ring();
            }
            self.changed.wait(&mut state);
        }
    }
}

impl Call<'_> {
    pub fn disk(&self) -> &Disk {
        &self.state.disk
    }

    pub fn state(&mut self) -> &mut State {
        &mut self.state
    }

    /// Has the supervisor kill this process or all, and returns once it has.
    fn die(&mut self, all: bool) -> Errno {
        let (me, generation) = (self.actor, self.state.generation);
        for (_, actor) in self
            .state
            .actors
            .iter_mut()
            .enumerate()
            .filter(|(index, actor)| (all || *index == me) && actor.fate == Fate::Alive)
        {
            actor.fate = Fate::Fenced;
        }
        self.live.ring();
        self.live.changed.wait_while(&mut self.state, |state| {
            state.generation == generation && state.actors[me].fate == Fate::Fenced
        });
        Errno::EIO
    }

    /// Ends the run without a verdict.
    pub fn give_up(&mut self, trouble: Error) -> Errno {
        self.state.trouble.get_or_insert(trouble);
        self.live.ring();
        Errno::EIO
    }
}
