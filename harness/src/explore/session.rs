//! A workload whose control has been recorded, ready for trials.

use std::collections::BTreeSet;
use std::time::Instant;

use super::books::Books;
use super::confirm::{Confirmed, confirm};
use super::executor::{Cache, Executor};
use super::findings::Explainer;
use super::footing::Footing;
use super::progress::{Progress, Watcher};
use super::search::{Searched, search};
use super::subject::Subject;
use crate::error::Result;
use crate::explain::timeline;
use crate::fault::Family;
use crate::ledger::{Ledger, Pair};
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

/// Which findings a front end will show. The others need only to be confirmed.
#[derive(Clone, Copy)]
pub enum Shown<'a> {
    /// With the real filesystems that each can happen on.
    All,
    Only(&'a (dyn Fn(Pair) -> bool + Sync)),
}

impl<'a> Session<'a> {
    pub fn open(scenario: &'a Scenario, pool: &'a Pool, execution: &Execution) -> Result<Self> {
        let mut footing = Footing { runner: Runner::new(scenario, pool), notes: BTreeSet::new() };
        let (subject, Footing { runner, notes }) = (footing.establish()?, footing);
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
        let Searched { books, families, plan } =
            search(self.executor(), families, shard, deadline, watcher)?;
        watcher(Progress::Confirming);
        let notes = &books.notes | &self.notes();
        let (ledger, findings) = self.settle(books, shown)?;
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
            timeline: timeline(control, scenario.options.ranks, &masks),
            notes,
            loads: self.cache.loads_run(),
            seconds: 0.0,
        })
    }

    /// Confirms the suspects in `books`, and explains those that will be shown.
    pub fn settle(&self, books: Books, shown: Shown) -> Result<(Ledger, Vec<Finding>)> {
        let is_shown = |pair| match shown {
            Shown::All => true,
            Shown::Only(is_shown) => is_shown(pair),
        };
        let (mut ledger, mut findings) = (books.ledger, Vec::new());
        let explainer = Explainer::new(self.executor());
        for Confirmed { suspect, trial } in confirm(self.executor(), books.suspects, &is_shown)? {
            let Pair { guarantee, fault } = suspect.pair;
            ledger.confirmed.insert((guarantee, fault));
            if is_shown(suspect.pair) {
                // As it was before shrinking, so that shards rank their trials as one run does.
                let mut finding =
                    explainer.finding((suspect.weight, suspect.id), &trial, guarantee)?;
                if matches!(shown, Shown::All) {
                    finding.reachable_on = explainer.reach(&trial, guarantee)?;
                }
                findings.push(finding);
            }
        }
        Ok((ledger, findings))
    }

    fn notes(&self) -> BTreeSet<Note> {
        let pool = self.runner.pool;
        let notes = [
            (pool.shared() > Shared::Rank, Note::ForksDiffer),
            (!pool.sees_bypass, Note::BypassUnseen),
            (!pool.sandbox.mode.namespaces, Note::NoNamespaces),
        ];
        let notes = notes.into_iter().filter_map(|(applies, note)| applies.then_some(note));
        notes.chain(self.notes.iter().cloned()).collect()
    }
}
