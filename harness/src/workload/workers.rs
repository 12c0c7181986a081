//! The warm workers of a Python file: which a run needs, and starting them.
//!
//! Two loads never share a fork, since one could change the other's outcome.

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io};

use super::launch::{rank_of, variable};
use super::{Role, Runner, slurm};
use crate::error::{Error, OnHost, Result};
use crate::interruption::check_time;
use crate::sandbox::{Cell, Exit, Output, Shared, Termination, Worker};
use crate::scenario::{Isolation, Workload};

macro_rules! sources {
    ($($folder:literal: [$($name:literal),* $(,)?]),* $(,)?) => {
        [$($((concat!($folder, "/", $name), include_str!(concat!("python/", $folder, "/", $name)))),*),*]
    };
}

const PACKAGE: &str = "savecheck_worker";
const PYTHON_SOURCES: &[(&str, &str)] = &sources![
    "savecheck_site": ["savecheck_start.py", "sitecustomize.py"],
    "savecheck_site/savecheck_torch": [
        "__init__.py",
        "calls.py",
        "hooks.py",
        "reach.py",
        "state.py",
        "steps.py",
        "values.py",
    ],
    "savecheck_worker": [
        "__init__.py",
        "__main__.py",
        "addresses.py",
        "digest.py",
        "fork.py",
        "job.py",
        "lessons.py",
        "sharing.py",
        "sources.py",
        "threads.py",
        "user_file.py",
        "values.py",
        "warmth.py",
        "workload.py",
    ],
];
/// Importing a large library can take longer than a whole trial is allowed to.
const LEAST_TIME_TO_IMPORT: Duration = Duration::from_secs(120);
/// The exception that the worker raises when the fault is not in the user's file.
const OWN_FAILURE: &str = "SavecheckWorkerError";

/// Writes the worker's package into `folder`, unless it is there.
pub fn unpack_worker(folder: &Path) -> io::Result<()> {
    let files = PYTHON_SOURCES.iter().map(|(name, source)| (folder.join(name), source));
    files.filter(|(path, _)| !path.exists()).try_for_each(|(path, source)| {
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, source)
    })
}

impl Runner<'_> {
    /// `None` if the workload is neither a Python file nor a job that a fork can stand in for.
    pub(super) fn worker_argv(&self) -> Option<Vec<OsString>> {
        let worker = self.layout().lasting().join(PACKAGE).join("__main__.py").into();
        match &self.scenario.workload {
            Workload::Python { file, python } => Some(vec![python.into(), worker, file.into()]),
            Workload::Job(job) => self.job_worker(job, worker),
            Workload::Commands { .. } | Workload::Program { .. } => None,
        }
    }

    /// `--timeout` is meant for forks, so the fresh processes that stand in for them get time to
    /// import.
    pub(super) fn time_to_import(&self, roles: &[Role]) -> Duration {
        match roles {
            _ if self.worker_argv().is_none()
                || self.scenario.options.isolation == Isolation::Spawn =>
            {
                Duration::ZERO
            }
            // This can run before any worker has been timed.
            [Role::Expect(_)] => LEAST_TIME_TO_IMPORT,
            _ => *self.pool.longest_import.lock() * 3 * roles.len() as u32,
        }
    }

    /// Gives a cell the worker's sources, and warms the worker that each role is to be a fork of.
    pub(super) fn equip(
        &self,
        cell: &mut Cell,
        roles: &[Role],
        ports: &[u16],
        has_other_seed: bool,
    ) -> Result<Vec<Option<Worker>>> {
        let common = Worker { rank: None, has_other_seed };
        if (self.worker_argv().is_some() || self.pool.needs.python_site) && !cell.is_warm() {
            unpack_worker(&cell.lasting())
                .and_then(|()| slurm::unpack_commands(&cell.lasting()))
                .on_host("write the Python worker to the scratch folder")?;
        }
        // Only importing the file shows whether forks of one worker will do.
        let is_known = self.pool.shared() == Shared::Rank && roles.len() > 1;
        if self.forks() && !is_known {
            self.warm(cell, common, Vec::new())?;
            self.pool.note_shared(cell.shared);
        }
        let forks = self.forks();
        let (apart, ranks) = (self.pool.shared() == Shared::Rank, self.scenario.options.ranks);
        let worker_of = |actor: usize| match rank_of(roles, actor, ranks) {
            _ if !forks => Ok(None),
            Some((rank, of @ 2..)) if apart && of == ranks => {
                let own = Worker { rank: Some(rank), ..common };
                self.warm(cell, own, self.rank_variables(rank, ranks, ports[0])).map(|()| Some(own))
            }
            // The ranks' workers have read another number of ranks than this load has.
            Some((_, 2..)) if apart => Ok(None),
            _ => self.warm(cell, common, Vec::new()).map(|()| Some(common)),
        };
        (0..roles.len()).map(worker_of).collect()
    }

    fn warm(&self, cell: &mut Cell, worker: Worker, env: Vec<(String, String)>) -> Result<()> {
        let Some(argv) = self.worker_argv().filter(|_| !cell.has(worker)) else { return Ok(()) };
        let [python, file] =
            [&argv[0], &argv[argv.len() - 1]].map(|word| word.display().to_string());
        let own = [
            variable("SAVECHECK_ROLE", "serve"),
            variable("TMPDIR", self.layout().lasting().display()),
        ];
        let env = [
            self.common_variables(worker.has_other_seed),
            self.variables_of_all_ranks(),
            env,
            own.into(),
        ]
        .concat();
        let (started, timeout) = (Instant::now(), self.timeout().max(LEAST_TIME_TO_IMPORT));
        let timeout = self.pool.cutoff.map_or(timeout, |at| timeout.min(at - started));
        let warmed = cell.warm(worker, argv, env, &self.folder_of_imports(), timeout)?;
        check_time(self.pool.cutoff)?;
        let mut longest = self.pool.longest_import.lock();
        *longest = started.elapsed().max(*longest);
        warmed.map_err(|log| {
            let exit = Exit { status: Termination::Killed, answer: Output::default(), log };
            match self.complaint(&exit) {
                said if said.contains(OWN_FAILURE) => Error::Host(format!(
                    "cannot fork {python}, which is no fault of {file}. --isolation spawn does without forks:\n{said}"
                )),
                said if said.is_empty() => Error::Workload(format!(
                    "cannot import {file}:\nit exits or hangs while it is imported"
                )),
                said => Error::Workload(format!("cannot import {file}:\n{said}")),
            }
        })
    }
}
