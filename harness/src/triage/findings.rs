//! Turns a confirmed trial into a finding.

use std::sync::OnceLock;

use super::diagnosis::Diagnosis;
use crate::crash::Model;
use crate::disk::{Change, Paths};
use crate::error::Result;
use crate::execute::{Executor, Observation, Then, Trial};
use crate::explain::{Cause, TempNames, describe, explain, operations};
use crate::fault::{Fault, Injection, Race};
use crate::judge::{Guarantee, SaveOutcome, Witness};
use crate::ledger::TrialId;
use crate::record::save;
use crate::report::Finding;
use crate::scenario::Tmpdir;
use crate::scheduler::Schedule;
use crate::search::Excerpt;
use crate::training::Dropped;
use crate::workload::{Epoch, Runner, TMP};

const REACH_BATCH: usize = 8;

pub struct Explainer<'a> {
    executor: Executor<'a>,
    moves_from_tmp: OnceLock<Result<bool>>,
}

impl<'a> Explainer<'a> {
    pub fn new(executor: Executor<'a>) -> Self {
        Self { executor, moves_from_tmp: OnceLock::new() }
    }

    /// Explains `trial`. `order` ranks the finding among those with the same cause.
    pub fn finding(
        &self,
        order: (usize, TrialId),
        trial: &Trial,
        guarantee: Guarantee,
    ) -> Result<Finding> {
        let mut finding = match self.without_the_faults(trial, guarantee)? {
            None => self.explained(trial, guarantee)?,
            Some(alone) => Finding {
                trial: format!(
                    "the save of version {} after a `{}` fault, though it needs no fault to go wrong",
                    alone.target.version,
                    trial.family()
                ),
                ..self.explained(&alone, guarantee)?
            },
        };
        (finding.order, finding.fault, finding.faults) =
            (order, trial.family(), step_by_step(trial));
        finding.of_a_follow_up = trial.breaks(guarantee) == Some(Witness::FollowUp);
        finding.joins_writes = [&trial.saved, &self.executor.recording.target.control]
            .iter()
            .any(|saved| saved.trace.has_joined_writes());
        Ok(finding)
    }

    /// If a follow-up breaks `guarantee`, and the same save does so after nothing but good ones,
    /// then the faults are not to blame. This is that save, as a control.
    fn without_the_faults(&self, trial: &Trial, guarantee: Guarantee) -> Result<Option<Trial>> {
        let is_witness = trial.breaks(guarantee) == Some(Witness::FollowUp);
        let Some(failed) = trial.follow_ups.last().filter(|_| is_witness) else { return Ok(None) };
        let target = &self.executor.recording.target;
        let Ok(mut clean) = self.executor.attempt(target, &Fault::default(), Then::Stop)? else {
            return Ok(None);
        };
        for _ in target.last()..failed.target.version {
            let next = self.executor.repeating().follow_up(&clean)?;
            let (works, breaks) = (next.works(), next.breaks(guarantee));
            clean.follow_ups.push(next);
            if !works {
                return Ok(clean.into_last_follow_up().filter(|_| breaks));
            }
        }
        Ok(None)
    }

    /// What a finding says of `trial`, without what is needed to replay it.
    fn explained(&self, trial: &Trial, guarantee: Guarantee) -> Result<Finding> {
        let excerpt = Excerpt::of(trial, self.executor.recording);
        let mut evidence = excerpt.evidence(guarantee);
        let target = &trial.target;
        if !target.earlier.is_empty() {
            // A save that recovers can make random names of its own.
            let (runner, own) =
                (self.executor.after(target.earlier.len()).runner, &target.control.trace);
            let again = save(runner, &own.base, target.version, None, Epoch::Repeat)?.trace;
            let names = self.executor.recording.temp_names.and(&TempNames::between(own, &again));
            evidence.masks = names.masks(trial.traces());
        }
        let diagnosis =
            Diagnosis { executor: self.executor.after(trial.faults.len()), excerpt: &excerpt };
        let mut explanation = diagnosis.explain(&mut evidence)?;
        if explanation.cause.may_be_a_move() && self.moves_from_tmp()? {
            evidence.probed.moves_from_tmp = true;
            explanation = explain(&evidence);
        }
        let Observation { save, save_message, load, reading } = trial.observation(guarantee);
        // What a save prints when all is well, such as a warning, says nothing of the fault.
        let is_usual = save == SaveOutcome::Ok
            && save_message == self.executor.recording.target.control.result.message;
        let save_message = if is_usual { "" } else { save_message };
        let has_parts = explanation.cause == Cause::IncompleteState
            && self.executor.recording.outline.as_ref().is_some_and(|job| job.state.is_some());
        let dropped = reading.dropped.as_ref().filter(|_| has_parts);
        Ok(Finding {
            guarantee,
            parts: has_parts.then(|| dropped.map(Dropped::parts).unwrap_or_default()),
            other_parts: dropped.map(|it| &it.other_parts - &it.parts()).unwrap_or_default(),
            fault: trial.family(),
            cause: explanation.cause,
            files: Vec::new(),
            lost: diagnosis.loss(&evidence)?,
            of_a_job: evidence.kind.of_a_job,
            trial: describe(&evidence),
            operations: operations(&evidence, &explanation.files),
            fix: explanation.advice(&evidence),
            summary: explanation.summary,
            save,
            load,
            save_message: evidence.masks.text(save_message),
            load_message: evidence.masks.text(&reading.message),
            differences: reading.differences.clone(),
            processes: evidence.process_names(),
            reachable_on: None,
            trials: 0,
            replay: String::new(),
            of_a_follow_up: false,
            order: (0, TrialId::CONTROL),
            faults: Vec::new(),
            joins_writes: false,
        })
    }

    /// Whether the save renames a file out of `TMPDIR` when that is on the same filesystem. Across
    /// filesystems such a move is a copy, and the disk sees no sign of where it came from.
    fn moves_from_tmp(&self) -> Result<bool> {
        let (runner, target) = (self.executor.runner, &self.executor.recording.target);
        if runner.tmpdir == Tmpdir::Inside {
            return Ok(false);
        }
        let probe = || {
            let (runner, base) =
                (Runner { tmpdir: Tmpdir::Inside, ..runner }, &target.control.trace.base);
            let saved = save(runner, base, target.version, None, Epoch::Attempt(0))?;
            let mut paths = Paths::new(base);
            Ok(saved.trace.changes().any(|(_, change)| {
                paths.follow(change);
                let Change::Rename { from, to, .. } = change else { return false };
                paths.of_entry(from).starts_with(TMP) && !paths.of_entry(to).starts_with(TMP)
            }))
        };
        self.moves_from_tmp.get_or_init(probe).clone()
    }

    /// For a crash under `posix`: the real filesystems on which the same family breaks the same guarantee.
    pub fn reach(&self, trial: &Trial, guarantee: Guarantee) -> Result<Option<Vec<Model>>> {
        if self.executor.model != Model::Posix || trial.fault().crash().is_none() {
            return Ok(None);
        }
        let mut reached = Vec::new();
        for model in Model::REAL {
            let executor = self.executor.under(model);
            reached.extend(is_reached(executor, trial, guarantee)?.then_some(model));
        }
        Ok(Some(reached))
    }
}

/// The faults with every step of a race as it was taken, so that a replay leaves nothing to timing.
fn step_by_step(trial: &Trial) -> Vec<Fault> {
    let (mut faults, steps) = (trial.faults.clone(), &trial.saved.result.steps);
    let injected = faults.last_mut().and_then(|fault| fault.injected.as_mut());
    if let Some(Injection::Race { race, schedule, anchor }) = injected
        && let Some(last_turn) = steps.chunk_by(|a, b| a.actor == b.actor).next_back()
        && *race != Race::EarlyReader
    {
        let repeated =
            Schedule::repeating(&steps[..steps.len() - last_turn.len()], last_turn[0].actor);
        *anchor = None;
        *schedule = Schedule { patience: schedule.patience, stale: schedule.stale, ..repeated };
    }
    faults
}

fn is_reached(executor: Executor, trial: &Trial, guarantee: Guarantee) -> Result<bool> {
    let (options, fault) = (executor.options(), trial.fault());
    let planner = executor.planner(&trial.saved);
    let cap = options.max_trials.unwrap_or(usize::MAX);
    let mut faults =
        planner.plan(fault.family(), executor.recording.effort(fault.family()), cap).faults;
    // The finding's own state first: if the model has it, no load need run.
    faults.sort_by_key(|other| (other.derived != fault.derived, other.moment() != fault.moment()));
    let (first, rest) = faults.split_at(faults.len().min(1));
    let breaks = |other: &Fault| {
        let other = Fault { derived: other.derived.clone(), ..fault.clone() };
        let attempt =
            executor.conclude(&trial.target, &trial.saved, &other, Then::Until(guarantee));
        Ok(attempt?.is_ok_and(|other| other.breaks(guarantee).is_some()))
    };
    for batch in [first].into_iter().chain(rest.chunks(REACH_BATCH)) {
        if executor.runner.pool.map(batch, breaks)?.contains(&true) {
            return Ok(true);
        }
    }
    Ok(false)
}
