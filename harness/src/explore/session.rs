//! A scenario that has been recorded, ready for trials.

use std::collections::BTreeSet;
use std::time::Instant;

use crate::error::Result;
use crate::execute::{Executor, RunCache};
use crate::explain::timeline;
use crate::fault::Family;
use crate::job::{directly_or_whole, record_job, unless_direct};
use crate::ledger::Ledger;
use crate::progress::{Progress, Watcher};
use crate::record::{Recording, record_workload};
use crate::report::{Finding, Gathered, Note};
use crate::sandbox::Shared;
use crate::scenario::{Execution, Scenario, Workload};
use crate::search::{Results, Searched, ToTriage, search};
use crate::triage::{Shown, Triage};
use crate::workload::{Pool, Runner};

/// Does `work` on the processes behind the scenario's command, or else on the command.
pub fn in_a_session<T>(
    scenario: &Scenario,
    pool: &Pool,
    execution: &Execution,
    deadline: Option<Instant>,
    watcher: Watcher,
    work: impl Fn(&Session) -> Result<T>,
) -> Result<T> {
    directly_or_whole(scenario, pool, watcher, |own, note| {
        let session = unless_direct(own, Session::open(own, pool, execution, deadline, watcher))?;
        let session = session.filter(|_| own == scenario || pool.shared() != Shared::Unknown);
        session.map(|session| work(&session.noting(note))).transpose()
    })
}

pub struct Session<'a> {
    recording: Box<Recording<'a>>,
    execution: Execution,
    cache: RunCache,
}

impl<'a> Session<'a> {
    pub fn open(
        scenario: &'a Scenario,
        pool: &'a Pool,
        execution: &Execution,
        deadline: Option<Instant>,
        watcher: Watcher,
    ) -> Result<Self> {
        let runner = Runner { joins_writes: execution.joins_writes, ..Runner::new(scenario, pool) };
        let recording = match &scenario.workload {
            Workload::Job(command) => record_job(runner, command, deadline, watcher)?,
            Workload::Commands { .. } | Workload::Python { .. } | Workload::Program { .. } => {
                record_workload(runner)?
            }
        };
        Ok(Self { recording, execution: *execution, cache: RunCache::default() })
    }

    pub(super) fn noting(mut self, note: Option<Note>) -> Self {
        self.recording.notes.extend(note);
        self
    }

    pub fn executor(&self) -> Executor<'_> {
        Executor::new(&self.recording, &self.cache, self.execution.prune)
    }

    /// Tries the control and the whole plan of each of `families`, and confirms what breaks.
    pub fn explore(
        &self,
        families: &[Family],
        shown: Shown,
        deadline: Option<Instant>,
        watcher: Watcher,
    ) -> Result<Gathered> {
        let (scenario, shard) = (self.recording.runner.scenario, self.execution.shard);
        let mut triage = Triage::new(self.executor(), shown, watcher);
        let Searched { mut results, families, plan } =
            search(self.executor(), families, shard, deadline, watcher, &mut triage)?;
        watcher(Progress::Confirming);
        let notes = &results.notes | &self.notes();
        let (findings, ledger) = (triage.close(&mut results.ledger)?, results.ledger);
        let phases: Vec<_> =
            self.recording.checkpoints.iter().map(|it| (it.at.event, &*it.name)).collect();
        let control = &self.recording.target.control.trace;
        let masks = self.recording.temp_names.masks([control]);
        Ok(Gathered {
            scenario: scenario.as_given().clone(),
            backend: self.recording.runner.pool.sandbox.mode.backend,
            shard,
            plan,
            families,
            ledger,
            findings,
            timeline: timeline(control, scenario.options.ranks, &masks, &phases),
            job: self.recording.outline.clone(),
            notes,
            loads: self.cache.loads_run(),
            seconds: 0.0,
        })
    }

    /// Confirms the suspects in `results`, and explains those that will be shown.
    pub fn triage(&self, mut results: Results, shown: Shown) -> Result<(Ledger, Vec<Finding>)> {
        let mut triage = Triage::new(self.executor(), shown, &|_| ());
        triage.add(results.suspects)?;
        let findings = triage.close(&mut results.ledger)?;
        Ok((results.ledger, findings))
    }

    fn notes(&self) -> BTreeSet<Note> {
        let pool = self.recording.runner.pool;
        let notes = [
            (pool.shared() > Shared::Rank, Note::ForksDiffer),
            (!pool.sees_bypass, Note::BypassUnseen),
            (!pool.sandbox.mode.namespaces, Note::NoNamespaces),
        ];
        let notes = notes.into_iter().filter_map(|(applies, note)| applies.then_some(note));
        let held = &self.recording.target.control.result.held;
        let grows = held.len() > 1 && held.is_sorted_by(|before, after| before < after);
        let leak =
            held.last().filter(|_| grows).map(|&bytes| Note::Leaks { bytes, saves: held.len() });
        notes.chain(self.recording.notes.iter().cloned()).chain(leak).collect()
    }
}
