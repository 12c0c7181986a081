//! The command line and the variables of each process of a run.

use std::path::PathBuf;

use super::{FOLDER, Role, Runner, TMP};
use crate::disk::Disk;
use crate::sandbox::{ACKS_FD, Launch, Starter, Worker};
use crate::scenario::{Tmpdir, Workload};

pub(super) const VERSION: &str = "SAVECHECK_VERSION";
/// Each names an interface of the host, which a cell with a network of its own lacks.
const INTERFACES: [&str; 3] = ["NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME"];

pub(super) fn variable(name: &str, value: impl ToString) -> (String, String) {
    (name.into(), value.to_string())
}

/// The rank of `actor`, and how many there are, if it is one of a save or of a load on several.
pub(super) fn rank_of(roles: &[Role], actor: usize, save_ranks: usize) -> Option<(usize, usize)> {
    let loads = |roles: &[Role]| roles.iter().filter(|role| **role == Role::Load).count();
    match roles[actor] {
        Role::Save { rank, .. } => Some((rank, save_ranks)),
        Role::Load if loads(roles) > 1 => Some((loads(&roles[..actor]), loads(roles))),
        _ => None,
    }
}

impl Runner<'_> {
    /// The folder under test, as workloads see it: a path, or a bucket's URL.
    pub fn folder(&self) -> PathBuf {
        let bucket = self.pool.sandbox.walls.bucket.as_ref();
        bucket.map_or_else(|| self.layout().disk().join(FOLDER), |it| it.url().into())
    }

    pub(super) fn folder_variable(&self) -> (String, String) {
        variable("SAVECHECK_DIR", self.folder().display())
    }

    fn tmp_folder(&self) -> PathBuf {
        match self.tmpdir {
            Tmpdir::Outside => self.layout().tmp(),
            Tmpdir::Inside => self.layout().disk().join(TMP),
        }
    }

    pub(super) fn common_variables(&self, has_other_seed: bool) -> Vec<(String, String)> {
        let mut env = vec![self.folder_variable(), variable("TMPDIR", self.tmp_folder().display())];
        let is_astray = |name: &&str| {
            self.pool.sandbox.containment.has_own_network && std::env::var_os(name).is_some()
        };
        env.extend(INTERFACES.into_iter().filter(is_astray).map(|name| variable(name, "lo")));
        env.extend(self.job_variables(has_other_seed));
        env
    }

    /// What tells a rank which one it is, and where the others are.
    pub(super) fn rank_variables(
        &self,
        rank: usize,
        ranks: usize,
        port: u16,
    ) -> Vec<(String, String)> {
        let mut env = vec![variable("SAVECHECK_RANK", rank), variable("SAVECHECK_RANKS", ranks)];
        let storage = self.scenario.options.storage();
        let (node, neighbours) = storage.place(0, rank, ranks);
        if ranks > 1 && storage.nodes > 1 {
            env.extend([variable("GROUP_RANK", node), variable("NODE_RANK", node)]);
        }
        if self.pool.needs.slurm {
            env.extend(self.slurm_task_variables(rank, ranks));
        }
        // Libraries take these as a sign to go distributed, so a lone save does not get them.
        if ranks > 1 || self.is_always_a_rank() {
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

    pub(super) fn launch(
        &self,
        roles: &[Role],
        actor: usize,
        worker: Option<Worker>,
        ports: &[u16],
        (disk, has_other_seed): (&Disk, bool),
    ) -> Launch {
        let role = roles[actor];
        let mut env = self.common_variables(has_other_seed);
        // A load that races with a save is placed as a rival would be.
        let (team, port, placed_as) = match role {
            Role::Save { writer, .. } => (writer, ports[writer], writer),
            Role::Thread => (0, ports[0], 0),
            _ => (
                usize::MAX,
                ports[ports.len() - 1],
                usize::from(matches!(roles[0], Role::Save { .. }) || roles.len() == 1),
            ),
        };
        let ranked = rank_of(roles, actor, self.scenario.options.ranks);
        let (rank, ranks) = ranked.unwrap_or((0, self.scenario.options.ranks));
        env.extend(self.launched_variables(role, disk));
        env.extend(ranked.into_iter().flat_map(|_| self.rank_variables(rank, ranks, port)));
        let (saves, threads) = (
            matches!(role, Role::Save { .. }),
            roles.iter().filter(|it| **it == Role::Thread).count(),
        );
        let acknowledges = saves && self.row > 1;
        if let Role::Save { version, .. } | Role::Expect(version) = role {
            env.push(variable(VERSION, version));
            env.extend(
                acknowledges.then(|| variable("SAVECHECK_LAST_VERSION", version + self.row - 1)),
            );
        }
        env.extend(acknowledges.then(|| variable("SAVECHECK_ACKS", ACKS_FD)));
        env.extend((threads > 0).then(|| variable("SAVECHECK_THREADS", threads + 1)));
        let tells_source = self.with_sources && saves && (self.is_python() || worker.is_some());
        env.extend(tells_source.then(|| variable("SAVECHECK_TELL_SOURCE", 1)));
        let (starter, answer_fd) = self.starter(role, worker, disk, &mut env);
        let role_name = match role {
            Role::Save { .. } if self.tells_state && self.is_python() => "expect-and-save",
            Role::Save { .. } => "save",
            Role::Expect(_) => "expect",
            _ => "load",
        };
        env.extend((answer_fd == 3).then(|| variable("SAVECHECK_ROLE", role_name)));
        Launch {
            starter,
            env,
            answer_fd,
            tells_source,
            acknowledges,
            team,
            node: self.storage.place(placed_as, rank, ranks).0,
            after_first_success: role == Role::EarlyLoad,
        }
    }

    /// With the descriptor on which the process answers.
    fn starter(
        &self,
        role: Role,
        worker: Option<Worker>,
        disk: &Disk,
        env: &mut Vec<(String, String)>,
    ) -> (Starter, i32) {
        let shell = |command: Option<&String>| {
            let command = command.cloned().unwrap_or_default();
            (Starter::Exec(vec!["/bin/sh".into(), "-c".into(), command.into()]), 1)
        };
        match (&self.scenario.workload, role) {
            (_, Role::Setup) => shell(self.scenario.options.setup.as_ref()),
            (_, Role::Thread) => (Starter::Thread, 3),
            (Workload::Commands { save, .. }, Role::Save { .. }) => shell(Some(save)),
            (Workload::Commands { expect, .. }, Role::Expect(_)) => shell(expect.as_ref()),
            (Workload::Commands { load, .. }, _) => shell(Some(load)),
            (Workload::Python { .. }, _) => {
                let afresh = || Starter::Exec(self.worker_argv().unwrap_or_default());
                (worker.map_or_else(afresh, Starter::Fork), 3)
            }
            (Workload::Program { argv, env: own }, _) => {
                env.extend(own.iter().cloned());
                (Starter::Exec(argv.clone()), 3)
            }
            (Workload::Job(job), _) => (self.job_starter(job, role, worker, disk, env), 1),
        }
    }
}
