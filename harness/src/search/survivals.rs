//! What else can happen to a run that has survived its fault.

use std::collections::BTreeSet;

use super::classifier::{Classifier, Results};
use crate::crash::Moment;
use crate::disk::{Change, Op};
use crate::error::Result;
use crate::execute::{Executor, Then, Trial};
use crate::fault::{Derivation, Effect, Family, Fault, Planner};
use crate::judge::{Outcome, SaveOutcome};
use crate::ledger::{Omitted, TrialId};
use crate::sample::Effort;

/// The ids of kills come after those of any number of power cuts.
const FIRST_KILL: usize = 1 << 20;

pub struct Survival<'a> {
    pub executor: &'a Executor<'a>,
    pub classifier: &'a Classifier<'a>,
    pub id: &'a TrialId,
    pub trial: &'a Trial,
}

pub fn is_survivable(family: Family) -> bool {
    matches!(family.effect(), Effect::FailsCall | Effect::Delays)
}

impl Survival<'_> {
    /// Stops the run at the next acknowledgement, since a later save could hide what an error
    /// damaged.
    pub fn stop(&self) -> Result<Results> {
        let Self { id, trial, .. } = self;
        let (result, fault) = (&trial.saved.result, trial.fault());
        let struck = result.fired_at.filter(|_| is_survivable(trial.family()));
        let next = struck.and_then(|at| result.acknowledged.acks.iter().find(|ack| ack.event > at));
        let Some(ack) = next.filter(|ack| ack.event < trial.saved.trace.events.len()) else {
            return Ok(Results::default());
        };
        let fault =
            Fault { derived: Some(Derivation::Stop(Moment::before(ack.event))), ..fault.clone() };
        let attempt = self.executor.conclude(&trial.target, &trial.saved, &fault, Then::Stop)?;
        self.classifier.enter(&id.in_same_save(0), None, trial.family(), &attempt)
    }

    /// Power cuts after an error that the save survived, perhaps by skipping a sync.
    pub fn cut_power(&self, effort: Effort, most: usize) -> Result<Results> {
        let (Self { executor, trial, .. }, saved) = (self, &self.trial.saved);
        let survived = trial.fault().derived.is_none()
            && saved.result.outcome == SaveOutcome::Ok
            && trial.outcomes().load == Outcome::New;
        let counts = executor.recording.sampling.cuts_after;
        let failure = saved
            .trace
            .events
            .iter()
            .position(|event| matches!(&event.op, Op::Failed(op, _) if counts(op)));
        let Some(failure) = failure.filter(|_| survived) else { return Ok(Results::default()) };
        let mut planner = Planner { ranks: 1, ..executor.planner(saved) };
        planner.commits.retain(|commit| commit.decisive && commit.event > failure);
        let mut cuts = planner.plan(Family::Power, effort, effort.trials * 2).faults;
        cuts.retain(|cut| cut.moment().is_some_and(|at| at.completed(&saved.trace) > failure));
        self.then(Family::Power, 1, cuts.into_iter().filter_map(|cut| cut.derived).collect(), most)
    }

    /// Kills around the end of the save that was struck, since the next could mend what it left.
    pub fn kill(&self, most: usize) -> Result<Results> {
        let (saved, mut moments) = (&self.trial.saved, BTreeSet::new());
        let Some(at) = saved.result.fired_at else { return Ok(Results::default()) };
        let saves = &saved.result.course.saves;
        let goes_on =
            saved.result.outcome == SaveOutcome::Ok || saves.iter().any(|it| it.start > at);
        if goes_on && is_survivable(self.trial.family()) {
            let planner = self.executor.planner(saved);
            let begins = |(event, change): &(usize, &Change)| {
                let is_a_start = matches!(change, Change::Create { .. } | Change::Resize { .. });
                *event > at && is_a_start && planner.needed.contains(&change.ino())
            };
            let commit = planner.commits.iter().find(|commit| commit.decisive && commit.event > at);
            moments.extend(saved.trace.changes().find(begins).map(|(event, _)| event));
            moments.extend(commit.iter().flat_map(|commit| [commit.event, commit.event + 1]));
            moments.extend(saves.iter().map(|save| save.end).find(|end| *end > at));
        }
        let kills = moments.into_iter().map(|event| Derivation::Kill(Moment::before(event)));
        self.then(Family::Kill, FIRST_KILL, kills.collect(), most)
    }

    fn then(
        &self,
        family: Family,
        first: usize,
        mut seconds: Vec<Derivation>,
        most: usize,
    ) -> Result<Results> {
        let (Self { executor, trial, id, classifier }, mut results) = (self, Results::default());
        let left_out = seconds.split_off(most.min(seconds.len())).len();
        results.ledger.omit(family, None, Omitted::Sampled, left_out as u64);
        for (second, position) in seconds.into_iter().zip(first..) {
            let fault = Fault { derived: Some(second), ..trial.fault().clone() };
            let attempt = executor.conclude(&trial.target, &trial.saved, &fault, Then::Recover)?;
            results.absorb(classifier.enter(&id.in_same_save(position), None, family, &attempt)?);
        }
        Ok(results)
    }
}
