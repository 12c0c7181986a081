//! A workload whose control has been recorded, ready for trials.

use std::collections::BTreeSet;
use std::time::Instant;

use super::books::Books;
use super::executor::{Cache, Executor};
use super::footing::Footing;
use super::progress::{Progress, Watcher};
use super::search::{Searched, search};
use super::settlement::{Settlement, Shown};
use super::subject::Subject;
use crate::error::Result;
use crate::explain::timeline;
use crate::fault::Family;
use crate::ledger::Ledger;
use crate::report::{Finding, Gathered, Note};
use crate::sandbox::Shared;
use crate::scenario::{Execution, Scenario};
use crate::workload::{Pool, Runner};

pub struct Session<'a> {
    runner: Runner<'a>,
    execution: Execution,
    subject: Subject,
    cache: Cache,
    notes: BTreeSet<Note>,
}

impl<'a> Session<'a> {
    pub fn open(
        scenario: &'a Scenario,
        pool: &'a Pool,
        execution: &Execution,
        deadline: Option<Instant>,
        watcher: Watcher<'a>,
    ) -> Result<Self> {
        let mut runner = Runner::new(scenario, pool);
        runner.joins_writes &= execution.joins_writes;
        let mut footing = Footing { runner, notes: BTreeSet::new(), deadline, watcher };
        let (subject, Footing { runner, notes, .. }) = (footing.establish()?, footing);
        let cache = Cache::default();
        let control = &subject.stage.control;
        for (loaded, disk) in subject.loads.iter().zip([&control.trace.base, &control.disk]) {
            let started = loaded.trace.events.first().map_or(0, |event| event.time);
            cache.loads.learn(0, disk, loaded.clone(), started);
        }
        Ok(Self { runner, execution: *execution, subject, cache, notes })
    }

    pub fn executor(&self) -> Executor<'_> {
        let Self { runner, subject, cache, execution, .. } = self;
        let model = runner.scenario.options.model;
        Executor { runner: *runner, subject, cache, recalls: execution.prune, model }
    }

    /// Tries the control and the whole plan of each of `families`, and confirms what breaks.
    pub fn explore(
        &self,
        families: &[Family],
        shown: Shown,
        deadline: Option<Instant>,
        watcher: Watcher,
    ) -> Result<Gathered> {
        let (scenario, shard) = (self.runner.scenario, self.execution.shard);
        let mut settlement = Settlement::new(self.executor(), shown, watcher);
        let settle = &mut |suspects| settlement.add(suspects);
        let Searched { mut books, families, plan } =
            search(self.executor(), families, shard, deadline, watcher, settle)?;
        watcher(Progress::Confirming);
        let notes = &books.notes | &self.notes();
        let (findings, ledger) = (settlement.close(&mut books.ledger)?, books.ledger);
        let phases: Vec<_> =
            self.subject.rests.iter().map(|rest| (rest.at.event, &*rest.name)).collect();
        let control = &self.subject.stage.control.trace;
        let masks = self.subject.temp_names.masks([control]);
        Ok(Gathered {
            scenario: scenario.clone(),
            backend: self.runner.pool.sandbox.mode.backend,
            shard,
            plan,
            families,
            ledger,
            findings,
            timeline: timeline(control, scenario.options.ranks, &masks, &phases),
            notes,
            loads: self.cache.loads_run(),
            seconds: 0.0,
        })
    }

    /// Confirms the suspects in `books`, and explains those that will be shown.
    pub fn settle(&self, mut books: Books, shown: Shown) -> Result<(Ledger, Vec<Finding>)> {
        let mut settlement = Settlement::new(self.executor(), shown, &|_| ());
        settlement.add(books.suspects)?;
        let findings = settlement.close(&mut books.ledger)?;
        Ok((books.ledger, findings))
    }

    fn notes(&self) -> BTreeSet<Note> {
        let pool = self.runner.pool;
        let notes = [
            (pool.shared() > Shared::Rank, Note::ForksDiffer),
            (!pool.sees_bypass, Note::BypassUnseen),
            (!pool.sandbox.mode.namespaces, Note::NoNamespaces),
        ];
        let notes = notes.into_iter().filter_map(|(applies, note)| applies.then_some(note));
        let held = &self.subject.stage.control.conduct.held;
        let grows = held.len() > 1 && held.is_sorted_by(|before, after| before < after);
        let leak =
            held.last().filter(|_| grows).map(|&bytes| Note::Leaks { bytes, saves: held.len() });
        let of_job = self.subject.job.iter().flat_map(|job| &job.notes);
        notes.chain(self.notes.iter().chain(of_job).cloned()).chain(leak).collect()
    }
}
