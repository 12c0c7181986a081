//! A run from its conditions, through its state, to its record.

use std::collections::{HashMap, HashSet};

use super::Call;
use super::acks::{Receipt, Receipts};
use super::actors::Actor;
use super::handles::OpenFile;
use super::joining::Joining;
use super::locks::Locks;
use super::manual::ManualFaults;
use super::observe::Observer;
use super::remote::{Clients, Expiry};
use super::signs::Signs;
use super::space::Account;
use super::storage::Storage;
use super::upset::Pending;
use super::writeback::Writeback;
use crate::disk::{Disk, Ino, ListingOrder, Time, Trace};
use crate::error::{Error, Result};
use crate::fault::Injector;
use crate::scheduler::Gate;

/// What a run starts from.
pub struct Conditions {
    pub disk: Disk,
    /// The node of each process.
    pub nodes: Vec<usize>,
    /// Whether the actors are threads of one process.
    pub one_process: bool,
    pub storage: Storage,
    pub expiry: Expiry,
    pub order: ListingOrder,
    pub injector: Injector,
    pub gate: Gate,
    pub signs: Signs,
    /// Whether to note what the processes look at.
    pub observe: bool,
    /// Whether every change goes through one kernel's view, which may then remember names.
    pub single_view: bool,
    /// Off for a plain mount, whose trace would grow without end.
    pub recording: bool,
    /// Whether runs of small writes are joined in the trace.
    pub joins_writes: bool,
}

/// The parts of a run that is under way. Only `live` sees them.
pub(super) struct State {
    pub disk: Disk,
    pub trace: Trace,
    pub injector: Injector,
    /// Set only when faults are injected by hand.
    pub manual: Option<ManualFaults>,
    pub gate: Gate,
    pub locks: Locks,
    pub observer: Option<Observer>,
    pub actors: Vec<Actor>,
    pub space: Account,
    pub writeback: Writeback,
    pub handles: HashMap<u64, OpenFile>,
    pub storage: Storage,
    pub clients: Clients,
    pub receipts: Receipts,
    pub signs: Signs,
    pub pending: Pending,
    pub one_process: bool,
    pub order: ListingOrder,
    began: Time,
    pub single_view: bool,
    pub recording: bool,
    pub joining: Joining,
    pub generation: u64,
    /// Why this run can give no verdict.
    pub trouble: Option<Error>,
}

/// What a run leaves.
pub struct Record {
    pub disk: Disk,
    pub trace: Trace,
    pub injector: Injector,
    pub gate: Gate,
    pub observer: Option<Observer>,
    pub actors: Vec<Actor>,
    pub expiry: Expiry,
    /// Files written through a mapping, and by whom.
    pub mapped: HashSet<(usize, Ino)>,
    pub receipts: Vec<Receipt>,
    pub signs: Signs,
}

/// A moment to which a run can be taken back.
pub struct Mark {
    disk: Disk,
    /// The length of the trace, counted as if no events had been joined.
    events: usize,
    /// The space taken and freed.
    space: (u64, u64),
}

impl Conditions {
    /// An empty disk without faults, of which no trace is kept.
    pub fn plain(actors: usize) -> Self {
        Self {
            disk: Disk::default(),
            nodes: vec![0; actors],
            one_process: false,
            storage: Storage::default(),
            expiry: Expiry::default(),
            order: ListingOrder::default(),
            injector: Injector::default(),
            gate: Gate::open(),
            signs: Signs::default(),
            observe: false,
            single_view: true,
            recording: false,
            joins_writes: false,
        }
    }
}

impl State {
    pub fn new(conditions: Conditions, generation: u64) -> Self {
        let mut disk = conditions.disk;
        disk.forgets_empty_folders = conditions.storage.model.capabilities().forgets_empty_folders;
        Self {
            trace: Trace::new(disk.clone()),
            injector: conditions.injector,
            manual: None,
            gate: conditions.gate,
            locks: Locks::default(),
            observer: conditions.observe.then(|| Observer::new(disk.clone())),
            actors: conditions.nodes.into_iter().map(Actor::on).collect(),
            space: Account::default(),
            writeback: Writeback::default(),
            handles: HashMap::new(),
            storage: conditions.storage,
            receipts: Receipts::default(),
            signs: conditions.signs,
            pending: Pending::default(),
            one_process: conditions.one_process,
            clients: Clients::new(conditions.expiry, conditions.storage.model),
            order: conditions.order,
            began: disk.now(),
            single_view: conditions.single_view,
            recording: conditions.recording,
            joining: Joining::new(conditions.joins_writes),
            generation,
            trouble: None,
            disk,
        }
    }

    pub fn close_shows(&self, actor: usize, ino: Ino) -> bool {
        let has_written = self.actors.get(actor).is_some_and(|actor| actor.unclosed.contains(&ino));
        self.storage.model.capabilities().is_bucket || self.storage.nodes > 1 && has_written
    }

    /// Takes in what the processes have said since the last event.
    pub fn take_receipts(&mut self) {
        self.signs.take(self.trace.events.len(), || self.disk.now());
        let held = || {
            let open: HashSet<_> = self.handles.values().map(|open| open.ino).collect();
            let inodes = open.into_iter().filter_map(|ino| self.disk.get(ino).ok());
            inodes.filter(|inode| inode.links == 0).map(|inode| inode.allocated()).sum()
        };
        if let Err(line) = self.receipts.take(self.trace.events.len(), held) {
            self.trouble.get_or_insert(Error::Workload(format!(
                "the save wrote `{}` to SAVECHECK_ACKS, which takes a version and a newline",
                crate::text::visible(&line, false)
            )));
        }
    }

    pub fn into_record(mut self) -> Result<Record> {
        self.take_receipts();
        self.join_last_writes();
        self.disk.end_run(&self.trace.base, self.began);
        let Self { disk, trace, injector, gate, observer, actors, writeback, trouble, .. } = self;
        let (mapped, expiry) = (writeback.mapped, self.clients.expiry);
        trouble.map_or(
            Ok(Record {
                disk,
                trace,
                injector,
                gate,
                observer,
                actors,
                expiry,
                mapped,
                receipts: self.receipts.all,
                signs: self.signs,
            }),
            Err,
        )
    }
}

impl Call<'_> {
    pub fn mark(&self) -> Mark {
        let State { disk, trace, space, joining, .. } = &*self.state;
        let events = trace.events.len() + joining.removed;
        Mark { disk: disk.clone(), events, space: (space.taken, space.freed) }
    }

    /// Takes back all that was done since `mark`.
    pub fn undo(&mut self, Mark { disk, events, space }: Mark) {
        (self.state.space.taken, self.state.space.freed) = space;
        self.state.disk = disk;
        let events = events - self.state.joining.removed;
        self.state.trace.events.truncate(events);
        self.state.writeback.forget_from(events);
    }
}
