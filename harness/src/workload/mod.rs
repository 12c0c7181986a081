//! Runs a workload's save and load in a cell, whether they are commands, Python or a program.

mod keys;
mod message;
mod pool;
pub mod program;
mod workers;

use std::net::TcpListener;
use std::path::PathBuf;
use std::time::Duration;

pub use keys::{Difference, How, differences};
pub use message::{complaint, headline};
pub use pool::Pool;

use crate::disk::{Change, Disk, Entry, ListingOrder, ROOT, Seed};
use crate::error::{OnHost, Result};
use crate::fault::Aim;
use crate::live::Storage;
use crate::sandbox::{Exit, Launch, Layout, Ran, Run, Shared, Starter, Worker};
use crate::scenario::{Isolation, Scenario, Tmpdir, Workload};

/// The folder under test, and the `TMPDIR` beside it, in the root of the disk.
pub const FOLDER: &str = "checkpoint";
pub const TMP: &str = "tmp";

const FIRST_PORT: u16 = 29500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Setup,
    /// Prints what a load of this version must.
    Expect(u64),
    Save {
        version: u64,
        rank: usize,
        writer: usize,
    },
    Load,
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
    pub order: ListingOrder,
    pub storage: Storage,
}

/// A disk with nothing but the empty folders.
pub fn empty_disk() -> Disk {
    let mut disk = Disk::default();
    for name in [FOLDER, TMP] {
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
            order: ListingOrder { seed: Some(scenario.options.seed), reversed: false },
            storage: scenario.options.storage(),
        }
    }

    pub fn layout(&self) -> Layout {
        self.pool.sandbox.layout()
    }

    pub fn is_python(&self) -> bool {
        matches!(self.scenario.workload, Workload::Python { .. })
    }

    pub fn forks(&self) -> bool {
        self.is_python() && self.isolation == Isolation::Fork && self.pool.shared() <= Shared::Rank
    }

    /// The same, with every process started afresh.
    pub fn fresh(self) -> Self {
        Self { isolation: Isolation::Spawn, ..self }
    }

    /// The same, with every folder listed the other way round.
    pub fn reversed(self) -> Self {
        Self { order: ListingOrder { reversed: !self.order.reversed, ..self.order }, ..self }
    }

    /// Whether what a load must give is known without loading.
    pub fn knows_references(&self) -> bool {
        !matches!(self.scenario.workload, Workload::Commands { expect: None, .. })
    }

    pub fn complaint(&self, exit: &Exit) -> String {
        complaint(exit, &self.layout())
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

    pub fn run(&self, disk: &Disk, roles: &[Role], aim: Option<Aim>, epoch: Epoch) -> Result<Ran> {
        let options = &self.scenario.options;
        let ports = self.ports(roles.len().div_ceil(options.ranks))?;
        self.pool.with_cell(|cell| {
            let worker_of = self.equip(cell, roles, &ports)?;
            let forks = worker_of.iter().any(Option::is_some);
            let launches = roles.iter().zip(worker_of);
            cell.run(&Run {
                disk: disk.clone(),
                launches: launches
                    .map(|(role, worker)| self.launch(*role, worker, &ports))
                    .collect(),
                folder: self.scenario.folder.clone(),
                storage: self.storage,
                order: self.order,
                aim,
                observe: self.observing || roles == [Role::Load],
                last_pid: epoch.last_pid(),
                timeout: self.timeout()
                    + if forks { Duration::ZERO } else { self.time_to_import(roles) },
            })
        })
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs_f64(self.scenario.options.timeout)
    }

    /// A rendezvous port for each writer.
    fn ports(&self, writers: usize) -> Result<Vec<u16>> {
        if self.pool.sandbox.mode.namespaces || self.scenario.options.ranks == 1 {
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

    fn folder_variable(&self) -> (String, String) {
        variable("SAVECHECK_DIR", self.layout().disk().join(FOLDER).display())
    }

    fn tmp_folder(&self) -> PathBuf {
        match self.tmpdir {
            Tmpdir::Outside => self.layout().tmp(),
            Tmpdir::Inside => self.layout().disk().join(TMP),
        }
    }

    /// What tells a rank which one it is, and where the others are.
    fn rank_variables(&self, rank: usize, port: u16) -> Vec<(String, String)> {
        let ranks = self.scenario.options.ranks;
        let mut env = vec![variable("SAVECHECK_RANK", rank), variable("SAVECHECK_RANKS", ranks)];
        let storage = self.scenario.options.storage();
        let (node, neighbours) = storage.place(0, rank, ranks);
        if ranks > 1 && storage.nodes > 1 {
            env.extend([variable("GROUP_RANK", node), variable("NODE_RANK", node)]);
        }
        // Libraries take these as a sign to go distributed, so a lone save does not get them.
        if ranks > 1 {
            env.extend([
                variable("RANK", rank),
                variable("LOCAL_RANK", rank - neighbours.start),
                variable("WORLD_SIZE", ranks),
                variable("LOCAL_WORLD_SIZE", neighbours.len()),
                variable("MASTER_ADDR", "127.0.0.1"),
                variable("MASTER_PORT", port),
                variable("GLOO_SOCKET_IFNAME", "lo"),
            ]);
        }
        env
    }

    /// A load that races with a save is placed as a rival would be.
    fn node(&self, role: Role) -> usize {
        let (team, rank) = match role {
            Role::Save { writer, rank, .. } => (writer, rank),
            _ => (1, 0),
        };
        self.storage.place(team, rank, self.scenario.options.ranks).0
    }

    fn launch(&self, role: Role, worker: Option<Worker>, ports: &[u16]) -> Launch {
        let mut env = vec![self.folder_variable(), variable("TMPDIR", self.tmp_folder().display())];
        let mut team = usize::MAX;
        if let Role::Save { version, .. } | Role::Expect(version) = role {
            env.push(variable("SAVECHECK_VERSION", version));
        }
        if let Role::Save { rank, writer, .. } = role {
            team = writer;
            env.extend(self.rank_variables(rank, ports[writer]));
        }
        let tells_source =
            self.with_sources && self.is_python() && matches!(role, Role::Save { .. });
        env.extend(tells_source.then(|| variable("SAVECHECK_TELL_SOURCE", 1)));
        let role_name = match role {
            Role::Save { .. } if self.tells_state && self.is_python() => "expect-and-save",
            Role::Save { .. } => "save",
            Role::Expect(_) => "expect",
            _ => "load",
        };
        let shell = |command: Option<&String>| {
            (
                Starter::Exec(vec![
                    "/bin/sh".into(),
                    "-c".into(),
                    command.cloned().unwrap_or_default().into(),
                ]),
                1,
            )
        };
        let (starter, answer_fd) = match (&self.scenario.workload, role) {
            (_, Role::Setup) => shell(self.scenario.options.setup.as_ref()),
            (Workload::Commands { save, .. }, Role::Save { .. }) => shell(Some(save)),
            (Workload::Commands { expect, .. }, Role::Expect(_)) => shell(expect.as_ref()),
            (Workload::Commands { load, .. }, _) => shell(Some(load)),
            (Workload::Python { file, python }, _) => (
                worker.map_or_else(|| Starter::Exec(self.worker_argv(file, python)), Starter::Fork),
                3,
            ),
            (Workload::Program { argv, env: own }, _) => {
                env.extend(own.iter().cloned());
                (Starter::Exec(argv.clone()), 3)
            }
        };
        env.extend((answer_fd == 3).then(|| variable("SAVECHECK_ROLE", role_name)));
        Launch {
            starter,
            env,
            answer_fd,
            tells_source,
            team,
            node: self.node(role),
            after_first_success: role == Role::EarlyLoad,
        }
    }
}

fn variable(name: &str, value: impl ToString) -> (String, String) {
    (name.into(), value.to_string())
}
