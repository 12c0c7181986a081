//! Runs the trials of each family, and the faults in sequence that grow out of them.

use std::collections::HashSet;

use super::Session;
use super::attempt::{Left, Stage};
use super::batch::Tally;
use super::limits::Limits;
use super::trial::Trial;
use crate::crash::{Moment, Units, power_cuts};
use crate::disk::{Op, ROOT};
use crate::error::Result;
use crate::fault::{Derivation, Explorer, Family, Fault, Injection, Plan, Planner, Race, Schedule};
use crate::judge::{Outcome, SaveOutcome};
use crate::report::{FamilyRun, TrialId};
use crate::sample::{Effort, thin};
use crate::scenario::Shard;
use crate::workload::FOLDER;

/// A batch's disks exist at once, so it holds at most this many trials and about this many bytes.
const BATCH_TRIALS: usize = 256;
const BATCH_BYTES: u64 = 1 << 30;
const WAVE: usize = 12;

fn hangs(left: &Option<Left>) -> bool {
    left.as_ref().is_some_and(|left| {
        left.saved.outcome == SaveOutcome::Hung
            || left
                .saved
                .reader
                .as_ref()
                .is_some_and(|reader| reader.exit.status == crate::sandbox::Status::Hung)
    })
}

impl Session<'_> {
    pub fn plan(&self, stage: &Stage, units: &Units, family: Family, effort: Effort) -> Plan {
        let saved = &stage.control.disk;
        let planner = Planner {
            units,
            saved,
            folder: saved.find(FOLDER).unwrap_or(ROOT),
            ranks: self.options().ranks,
            effort,
            words: &Default::default(),
        };
        let mut plan = planner.plan(family);
        if !self.runner.pool.sandbox.mode.can_schedule() && self.options().ranks > 1 {
            plan.faults.retain(|fault| fault.injected.is_none() || family == Family::Enospc);
        }
        if let Some(most) = self.options().max_trials.filter(|most| plan.faults.len() > *most) {
            plan = Plan {
                faults: thin(plan.faults, most, &mut effort.rng("most")),
                exhaustive: plan.exhaustive.map(|_| false),
            };
        }
        plan
    }

    pub(super) fn batch_size(&self) -> usize {
        ((BATCH_BYTES / self.stage.control.disk.used().max(1)) as usize).clamp(2, BATCH_TRIALS)
    }

    /// `advance` is told of each planned fault as it is dealt with.
    pub(super) fn run_plan(
        &self,
        faults: &[Fault],
        units: &Units,
        limits: &Limits,
        tally: &mut Tally,
        advance: &(dyn Fn(usize) + Sync),
    ) -> Result<()> {
        let Some(family) = faults.first().map(Fault::family) else { return Ok(()) };
        let id = |index| TrialId(family, index, 0);
        let rekilled: HashSet<_> = self.kills_to_repeat(faults).into_iter().map(id).collect();
        let own: Vec<_> = faults
            .iter()
            .enumerate()
            .filter(|(index, _)| Shard::owns(self.execution.shard, *index))
            .collect();
        for batch in own.chunks(self.batch_size()) {
            let lefts = limits.map(self.runner.pool, batch, hangs, |(_, fault)| {
                self.stage.attempt(self.runner, &[], fault, units)
            })?;
            let lefts = batch
                .iter()
                .zip(lefts)
                .filter_map(|((index, _), left)| Some((id(*index), left?)))
                .collect();
            let trials = self.judge_batch(lefts, &rekilled, limits, tally)?;
            let sequels = self.runner.pool.map(&trials, |(id, trial)| {
                let lefts = if rekilled.contains(id) {
                    self.kills_in_recovery(trial)?
                } else {
                    self.power_after_error(trial)?
                };
                Ok(lefts
                    .into_iter()
                    .zip(1..)
                    .map(|(left, sequel)| (TrialId(id.0, id.1, sequel), left))
                    .collect::<Vec<_>>())
            })?;
            drop(trials);
            self.judge_batch(
                sequels.into_iter().flatten().collect(),
                &HashSet::new(),
                limits,
                tally,
            )?;
            advance(batch.len());
        }
        Ok(())
    }

    fn sequel_effort(&self) -> Effort {
        let effort = self.options().effort();
        Effort { samples: 0, trials: (effort.samples / 2).max(6), ..effort }
    }

    /// Kills just after a change of names, since those leave what a next save may trip over.
    fn kills_to_repeat(&self, faults: &[Fault]) -> Vec<usize> {
        let events = &self.stage.control.trace.events;
        let after_naming = |fault: &Fault| match fault.derived {
            Some(Derivation::Kill(Moment::During { event, bytes: 0 })) => events[..event]
                .iter()
                .rev()
                .find_map(|event| event.op.change())
                .is_some_and(|change| change.entries().next().is_some()),
            _ => false,
        };
        let effort = self.sequel_effort();
        let most = if self.options().max_trials.is_some() { 0 } else { effort.trials / 2 };
        thin(
            (0..faults.len()).filter(|&index| after_naming(&faults[index])).collect(),
            most,
            &mut effort.rng("again"),
        )
    }

    fn kills_in_recovery(&self, trial: &Trial) -> Result<Vec<Left>> {
        let Some(recovery) = trial
            .recovery
            .as_ref()
            .filter(|recovery| trial.is_whole() && recovery.loaded.is_some())
        else {
            return Ok(Vec::new());
        };
        let stage = &recovery.stage;
        let units = Units::new(&stage.control.trace, self.options().model);
        let effort = Effort { trials: self.sequel_effort().trials * 2, ..self.sequel_effort() };
        let kills = self
            .plan(stage, &units, Family::Kill, effort)
            .faults
            .into_iter()
            .filter(|fault| fault.injected.is_none());
        kills
            .filter_map(|fault| {
                stage.derive(&trial.left.faults, &fault, &stage.control, &units).transpose()
            })
            .collect()
    }

    /// Power cuts after an error that the save survived, perhaps by skipping a sync.
    fn power_after_error(&self, trial: &Trial) -> Result<Vec<Left>> {
        let Left { saved, stage, .. } = &trial.left;
        let survived = trial.left.fault().derived.is_none()
            && saved.outcome == SaveOutcome::Ok
            && trial.outcomes().load == Outcome::New;
        let failure =
            saved.trace.events.iter().position(|event| matches!(event.op, Op::Failed(..)));
        let Some(failure) =
            failure.filter(|_| survived && self.options().faults.contains(&Family::Power))
        else {
            return Ok(Vec::new());
        };
        let units = Units::new(&saved.trace, self.options().model);
        let mut crashes = power_cuts(&units, &self.sequel_effort()).crashes;
        crashes.retain(|crash| crash.at.completed(&saved.trace) > failure);
        let faults = crashes.into_iter().map(|crash| Fault {
            derived: Some(Derivation::Power(crash)),
            ..trial.left.fault().clone()
        });
        faults.filter_map(|fault| stage.derive(&[], &fault, saved, &units).transpose()).collect()
    }

    /// The races that can be run, with the number of processes in each.
    pub fn races(&self) -> Vec<(Race, usize)> {
        let options = self.options();
        let processes = |race| match race {
            _ if !self.runner.pool.sandbox.mode.can_schedule() => None,
            Race::Ranks => Some(options.ranks).filter(|ranks| *ranks > 1),
            Race::Rivals => options.tries_rivals().then_some(options.ranks * options.writers),
            Race::Reader => Some(options.ranks + 1),
            Race::EarlyReader => Some(options.ranks),
        };
        let chosen = [Race::Ranks, Race::Rivals, Race::Reader, Race::EarlyReader]
            .into_iter()
            .filter(|race| options.races.contains(race));
        chosen.filter_map(|race| Some((race, processes(race)?))).collect()
    }

    pub(super) fn run_races(
        &self,
        units: &Units,
        limits: &Limits,
        tally: &mut Tally,
        advance: &(dyn Fn(usize) + Sync),
    ) -> Result<FamilyRun> {
        let effort = self.options().schedule_effort();
        let mut run =
            FamilyRun { family: Family::Concurrent, exhaustive: Some(true), untested: None };
        // Each schedule is found from those before it, so a race is not split between shards.
        for (position, (race, processes)) in self
            .races()
            .into_iter()
            .enumerate()
            .filter(|(position, _)| Shard::owns(self.execution.shard, *position))
        {
            // Which rank returns first shows in no conflict, so each gets to go first.
            let firsts = if race == Race::EarlyReader { 0..processes } else { 0..1 };
            let mut explorer = Explorer::new(firsts, effort, effort.rng(race));
            let mut tried = 0;
            loop {
                let wave = explorer.next_wave(WAVE.min(self.batch_size()));
                let attempt = |schedule: &Schedule| {
                    self.stage.attempt(
                        self.runner,
                        &[],
                        &Injection::Race { race, schedule: schedule.clone() }.into(),
                        units,
                    )
                };
                let attempts = limits.map(self.runner.pool, &wave, hangs, attempt)?;
                if attempts.is_empty() {
                    break;
                }
                let mut lefts = Vec::new();
                for (schedule, left) in
                    wave.iter().zip(attempts).filter_map(|(schedule, left)| Some((schedule, left?)))
                {
                    tried += 1;
                    if left.saved.shares_a_mapping {
                        run.untested = Some("schedules in which a process uses a file that another writes through a shared mapping are left out, since such mappings cannot be kept coherent".into());
                    }
                    if explorer.learn(schedule, &left.saved.steps) && !left.saved.shares_a_mapping {
                        lefts.push((
                            TrialId(Family::Concurrent, position * effort.trials + tried, 0),
                            left,
                        ));
                    }
                }
                self.judge_batch(lefts, &HashSet::new(), limits, tally)?;
                advance(wave.len());
            }
            advance(effort.trials.saturating_sub(tried));
            run.exhaustive = run.exhaustive.map(|so_far| so_far && explorer.is_exhausted());
        }
        if run.untested.is_some() {
            // What is left would say that the guarantees held where they were hardly tried.
            tally
                .records
                .iter_mut()
                .filter(|record| record.family == Family::Concurrent)
                .for_each(|record| record.held.clear());
        } else if self.races().is_empty() {
            let reason = match self.runner.pool.sandbox.mode.can_schedule() {
                true => {
                    "no chosen race applies: `ranks` needs --ranks above 1, and `rivals` is not tried with --cumulative"
                }
                false => {
                    "this host grants no namespaces, so FUSE cannot hold one process while another runs; --backend ptrace can"
                }
            };
            (run.exhaustive, run.untested) = (None, Some(reason.into()));
        }
        Ok(run)
    }
}
