//! Runs a workload's save and load in a cell, whether they are commands, Python or a program.

mod bucket;
pub mod gpu;
mod job;
mod keys;
mod launch;
mod message;
mod needs;
pub mod placeholders;
mod pool;
pub mod program;
mod slurm;
mod workers;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use job::{CELL, is_a_plain_script};
pub use keys::{Difference, How, differences};
pub use message::{complaint, headline};
pub use pool::Pool;
pub use workers::unpack_worker;

use crate::disk::keys::{BUCKETS, UPLOADS};
use crate::disk::{Change, Disk, Entry, ListingOrder, ROOT, Seed};
use crate::error::{OnHost, Result};
use crate::fault::Aim;
use crate::live::Storage;
use crate::sandbox::{Durations, Exit, Layout, Ran, Run, Shared, Termination};
use crate::scenario::{Isolation, Scenario, Tmpdir, Workload};

/// The folder under test, and the `TMPDIR` beside it, in the root of the disk.
pub const FOLDER: &str = "checkpoint";
pub const TMP: &str = "tmp";

const FIRST_PORT: u16 = 29500;
const USUAL_STALL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Setup,
    /// Prints what a load of this version must print.
    Expect(u64),
    Save {
        version: u64,
        rank: usize,
        writer: usize,
    },
    /// A rival save, in a thread of the first one's process.
    Thread,
    /// One rank of a load, or of a job's restart.
    Load,
    /// The command that prints a job's result.
    Inspect,
    /// A load that starts when a rank has returned.
    EarlyLoad,
}

/// Runs that must not share process ids, since savers put those in names and lock files.
#[derive(Clone, Copy, Debug)]
pub enum Epoch {
    History(u64),
    /// The save under test is attempt 0, and the save that recovers from it is attempt 1.
    Attempt(usize),
    Load,
    /// A repeat that must not be like the first by accident.
    Repeat,
}

impl Epoch {
    /// Five digits, and below the smallest `pid_max` in use.
    fn last_pid(self) -> u32 {
        let band = match self {
            Self::History(version) => (version % 12) as u32,
            Self::Attempt(attempt) => 12 + attempt as u32 % 8,
            Self::Load => 20,
            Self::Repeat => 21,
        };
        10_000 + band * 1000
    }
}

#[derive(Clone, Copy)]
pub struct Runner<'a> {
    pub scenario: &'a Scenario,
    pub pool: &'a Pool,
    pub isolation: Isolation,
    pub tmpdir: Tmpdir,
    /// Whether Python saves tell the source line of each operation, which slows them.
    pub with_sources: bool,
    /// Whether to note what saves look at. What a lone load looks at is always noted.
    pub observing: bool,
    /// Whether a Python save first answers with its state, as `Role::Expect` does.
    pub tells_state: bool,
    /// Whether runs of small writes are joined in traces.
    pub joins_writes: bool,
    /// Whether a run has the whole timeout, however quick the runs without faults were.
    pub is_patient: bool,
    pub order: ListingOrder,
    pub storage: Storage,
    /// How many versions a save stores, one after the other.
    pub row: u64,
    /// How many runs have been cut short before this one. After any, a job runs its restart.
    pub restarts: usize,
    /// See `Durations::drag`.
    pub drag: Option<Duration>,
    /// Whether a restart finds the folder at the job's own path, whatever the scenario says.
    pub stays: bool,
    pub probe: Option<StartProbe<'a>>,
}

/// An order to a job's Python programs: to tell in `folder` how they were started, and to exit.
#[derive(Clone, Copy)]
pub struct StartProbe<'a> {
    pub folder: &'a Path,
    pub status: u8,
}

/// A disk with nothing but the empty folders.
pub fn empty_disk() -> Disk {
    with_folders(&[FOLDER, TMP])
}

pub fn empty_bucket() -> Disk {
    let mut disk = with_folders(&[FOLDER, BUCKETS, UPLOADS]);
    disk.forgets_empty_folders = true;
    disk
}

fn with_folders(names: &[&str]) -> Disk {
    let mut disk = Disk::default();
    for name in names {
        let create = Change::Create {
            ino: disk.next_ino(),
            entry: Some(Entry::new(ROOT, name)),
            seed: Seed::new(libc::S_IFDIR | 0o755),
        };
        disk.apply(&create, disk.now());
    }
    disk
}

/// Empties the `TMPDIR` on the disk, which no later process shares. On a bucket, the folders that
/// only a mount knew of go with it.
pub fn clear_tmp(disk: &mut Disk) {
    if disk.is_a_bucket() {
        disk.drop_unsent();
    }
    if let Some(folder) = disk.find(FOLDER).filter(|_| disk.forgets_empty_folders) {
        disk.drop_empty_folders(folder);
    }
    let Some(tmp) = disk.find(TMP) else { return };
    for (name, ino) in disk.folder(tmp).map(|folder| folder.entries.clone()).unwrap_or_default() {
        disk.apply(&Change::Unlink { ino, entry: Entry { folder: tmp, name } }, disk.now());
    }
    disk.touch(tmp, 0);
}

impl<'a> Runner<'a> {
    pub fn new(scenario: &'a Scenario, pool: &'a Pool) -> Self {
        Self {
            scenario,
            pool,
            isolation: scenario.options.isolation,
            tmpdir: scenario.options.tmpdir,
            with_sources: false,
            observing: false,
            tells_state: false,
            joins_writes: true,
            is_patient: false,
            order: ListingOrder { seed: Some(scenario.options.seed), reversed: false },
            storage: scenario.options.storage(),
            row: 1,
            restarts: 0,
            drag: None,
            stays: false,
            probe: None,
        }
    }

    pub fn layout(&self) -> Layout {
        self.pool.layout(self.is_moved())
    }

    /// Each restart finds the folder at another path than the run before it.
    pub fn is_moved(&self) -> bool {
        self.restarts % 2 == 1 && !self.stays && self.pool.needs.moves
    }

    pub fn is_python(&self) -> bool {
        matches!(self.scenario.workload, Workload::Python { .. })
    }

    pub fn forks(&self) -> bool {
        self.worker_argv().is_some()
            && self.isolation == Isolation::Fork
            && self.pool.shared() <= Shared::Rank
    }

    /// This runner, with every process started afresh.
    pub fn fresh(self) -> Self {
        Self { isolation: Isolation::Spawn, ..self }
    }

    /// This runner, with every folder listed in reverse order.
    pub fn reversed(self) -> Self {
        Self { order: ListingOrder { reversed: !self.order.reversed, ..self.order }, ..self }
    }

    /// Whether what a load must give is known without loading.
    pub fn knows_references(&self) -> bool {
        !matches!(self.scenario.workload, Workload::Commands { expect: None, .. })
    }

    pub fn complaint(&self, exit: &Exit) -> String {
        let before = self.pool.layout(!self.is_moved()).disk().join(FOLDER);
        complaint(exit, &self.layout())
            .replace(&*before.to_string_lossy(), "$FOLDER_BEFORE_THE_MOVE")
    }

    pub fn answered(&self, exit: &Exit) -> String {
        let is_program = matches!(self.scenario.workload, Workload::Program { .. });
        message::answered(if is_program { "gave" } else { "printed" }, exit, &self.layout())
    }

    /// Every rank of `writers` saves, of `version` and those after it.
    pub fn saves(&self, version: u64, writers: usize) -> Vec<Role> {
        let ranks = self.scenario.options.ranks;
        (0..writers * ranks)
            .map(|actor| Role::Save {
                version: version + (actor / ranks) as u64,
                rank: actor % ranks,
                writer: actor / ranks,
            })
            .collect()
    }

    pub fn loads(&self) -> Vec<Role> {
        vec![Role::Load; self.scenario.load_ranks()]
    }

    pub fn load(&self, disk: &Disk, epoch: Epoch) -> Result<Ran> {
        self.run(disk, &self.loads(), None, epoch)
    }

    /// The path from the root of the disk, for one that a workload sees there.
    pub fn on_disk(&self, path: &Path) -> Option<PathBuf> {
        let relocated = || {
            let (at, folder) = self.pool.sandbox.walls.at.as_ref()?;
            Some(folder.join(path.strip_prefix(at).ok()?))
        };
        let inside =
            |is_moved| path.strip_prefix(self.pool.layout(is_moved).disk()).ok().map(Into::into);
        inside(false).or_else(|| inside(true)).or_else(relocated)
    }

    pub fn run(&self, disk: &Disk, roles: &[Role], aim: Option<Aim>, epoch: Epoch) -> Result<Ran> {
        let options = &self.scenario.options;
        let ports = self.ports(options.writers + 1)?;
        let has_other_seed = self.pool.needs.other_seeds
            && (self.restarts % 2 == 1) != matches!(epoch, Epoch::Repeat);
        let folder = self.working_folder(roles[0], disk)?;
        let ran = self.pool.with_cell(self.is_moved(), |cell| {
            let worker_of = self.equip(cell, roles, &ports, has_other_seed)?;
            let forks = worker_of.iter().any(Option::is_some);
            let launch =
                |(actor, worker)| self.launch(roles, actor, worker, &ports, (disk, has_other_seed));
            cell.run(&Run {
                disk: disk.clone(),
                launches: worker_of.into_iter().enumerate().map(launch).collect(),
                starts_on_the_disk: self.on_disk(&folder).is_some(),
                folder,
                storage: self.storage,
                order: self.order,
                aim,
                observe: self.observing || roles.iter().all(|role| *role == Role::Load),
                joins_writes: self.joins_writes,
                listening: self.listening(roles)?,
                cutoff: self.pool.cutoff,
                last_pid: epoch.last_pid(),
                durations: Durations {
                    grace: Duration::from_secs_f64(options.grace),
                    stall: options.stall.map_or(USUAL_STALL, Duration::from_secs_f64),
                    stalls_in_full: options.stall.is_some(),
                    drag: self.drag,
                },
                timeout: self.timeout()
                    + if forks { Duration::ZERO } else { self.time_to_import(roles) },
            })
        })?;
        let hangs = ran.exits.iter().any(|exit| exit.status == Termination::Hung);
        self.pool.has_seen_a_hang.fetch_or(hangs, Relaxed);
        Ok(ran)
    }

    fn timeout(&self) -> Duration {
        let whole = Duration::from_secs_f64(self.scenario.options.timeout);
        if self.is_patient { whole } else { whole.min(self.pool.patience()) }
    }

    /// A rendezvous port for each writer, and the last for the load.
    fn ports(&self, writers: usize) -> Result<Vec<u16>> {
        let most_ranks = self.scenario.options.ranks.max(self.scenario.load_ranks());
        let is_alone = most_ranks == 1 && !self.is_always_a_rank();
        if self.pool.sandbox.containment.has_own_network || is_alone {
            return Ok((FIRST_PORT..).take(writers).collect());
        }
        let listeners: std::io::Result<Vec<_>> =
            (0..writers).map(|_| TcpListener::bind("127.0.0.1:0")).collect();
        listeners
            .and_then(|listeners| {
                listeners.iter().map(|listener| Ok(listener.local_addr()?.port())).collect()
            })
            .on_host("find a free port for the ranks")
    }
}
