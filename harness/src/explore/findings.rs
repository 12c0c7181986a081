//! Turns the trials that broke something into findings: one for each cause, shrunk and confirmed.

use std::collections::{BTreeMap, HashSet};

use super::Session;
use super::attempt::save;
use super::batch::{Suspect, weight};
use super::limits::Limits;
use super::trial::Trial;
use crate::crash::{Model, Units};
use crate::disk::{Change, Paths};
use crate::error::Result;
use crate::explain::{describe, explain, operations};
use crate::fault::{Fault, Injection, Schedule};
use crate::judge::Guarantee;
use crate::report::{Finding, TrialId};
use crate::scenario::Tmpdir;
use crate::workload::{Epoch, Runner, TMP};

/// A workload with threads or random content may not fail the same way every time.
const TRIES: usize = 6;
const MOST_SHRINKS: usize = 24;
const REACH_BATCH: usize = 8;

impl Session<'_> {
    pub(super) fn confirm(&self, mut suspects: Vec<Suspect>) -> Result<Vec<Finding>> {
        suspects.sort_by_key(|suspect| (suspect.weight, suspect.id));
        let mut groups: BTreeMap<_, Vec<Suspect>> = BTreeMap::new();
        for suspect in suspects {
            groups
                .entry((suspect.guarantee, suspect.family, suspect.cause))
                .or_default()
                .push(suspect);
        }
        let groups: Vec<_> = groups.into_values().collect();
        let runner = Runner { with_sources: true, ..self.runner };
        let shown = self.runner.pool.map(&groups, |group| {
            let Some((id, trial)) = self.first_to_reproduce(runner, group)? else {
                return Ok(None);
            };
            Ok(Some((id, self.shrunk(runner, trial, group[0].guarantee)?)))
        })?;
        let trusted = self.confirmed_without_forks(&groups)?;
        let mut confirmed = Vec::new();
        for (group, (id, trial)) in
            groups.iter().zip(shown).filter_map(|(group, shown)| Some((group, shown?)))
        {
            let guarantee = group[0].guarantee;
            if trusted.contains(&guarantee) {
                let mut finding = self.finding(id, &trial, guarantee)?;
                finding.reachable_on = self.reach(&trial, guarantee)?;
                // As it was before shrinking, so that shards rank their trials as one run does.
                let suspect = group.iter().find(|suspect| suspect.id == id);
                finding.order.0 = suspect.map_or(finding.order.0, |suspect| suspect.weight);
                confirmed.push(finding);
            }
        }
        Ok(confirmed)
    }

    fn first_to_reproduce(
        &self,
        runner: Runner,
        suspects: &[Suspect],
    ) -> Result<Option<(TrialId, Trial)>> {
        for suspect in suspects.iter().cycle().take(TRIES) {
            if let Some(trial) = self.reproduce(runner, &suspect.faults, suspect.guarantee)? {
                return Ok(Some((suspect.id, trial)));
            }
        }
        Ok(None)
    }

    /// The guarantees that also break in fresh processes, so that forking is not to blame.
    fn confirmed_without_forks(&self, groups: &[Vec<Suspect>]) -> Result<HashSet<Guarantee>> {
        let mut remaining: Vec<_> =
            groups.iter().flat_map(|group| group.iter().take(2)).cloned().collect();
        if !self.runner.forks() {
            return Ok(remaining.iter().map(|suspect| suspect.guarantee).collect());
        }
        // A derived state needs no fresh save, and so half the time.
        remaining.sort_by_key(|suspect| {
            (
                suspect.guarantee,
                suspect.faults.iter().any(|fault| fault.injected.is_some()),
                suspect.weight,
            )
        });
        let by_guarantee: Vec<_> = remaining.chunk_by(|a, b| a.guarantee == b.guarantee).collect();
        let confirmed = self.runner.pool.map(&by_guarantee, |suspects| {
            Ok(self
                .first_to_reproduce(self.runner.fresh(), suspects)?
                .map(|_| suspects[0].guarantee))
        })?;
        Ok(confirmed.into_iter().flatten().collect())
    }

    fn shrunk(&self, runner: Runner, mut trial: Trial, guarantee: Guarantee) -> Result<Trial> {
        let mut untried = trial.left.fault().simplifications().into_iter();
        for _ in 0..MOST_SHRINKS {
            let Some(simpler) = untried.next() else { break };
            let earlier = &trial.left.faults[..trial.left.faults.len() - 1];
            if let Some(smaller) =
                self.reproduce(runner, &[earlier, &[simpler]].concat(), guarantee)?
            {
                untried = smaller.left.fault().simplifications().into_iter();
                trial = smaller;
            }
        }
        Ok(trial)
    }

    pub fn finding(&self, id: TrialId, trial: &Trial, guarantee: Guarantee) -> Result<Finding> {
        let mut evidence = self.evidence(trial, guarantee);
        evidence.moves_from_tmp =
            explain(&evidence).cause.may_be_a_move() && self.moves_from_tmp()?;
        let explanation = explain(&evidence);
        let (save, save_message, load, loaded) = trial.testimony(guarantee);
        let mut faults = trial.left.faults.clone();
        // Every step as it was taken, so that a replay leaves nothing to timing.
        if let Some(Injection::Race { schedule, .. }) =
            faults.last_mut().and_then(|fault| fault.injected.as_mut())
        {
            let steps = &trial.left.saved.steps;
            let last_turn =
                steps.chunk_by(|a, b| a.actor == b.actor).next_back().map_or(0, <[_]>::len);
            if !steps.is_empty()
                && trial.left.fault().race() != Some(crate::fault::Race::EarlyReader)
            {
                *schedule = Schedule::repeating(
                    &steps[..steps.len() - last_turn],
                    steps[steps.len() - 1].actor,
                );
            }
        }
        Ok(Finding {
            guarantee,
            fault: trial.left.fault().family(),
            cause: explanation.cause,
            trial: describe(&evidence),
            operations: operations(&evidence, &explanation.files),
            summary: explanation.summary,
            fix: explanation.fix,
            save,
            load,
            save_message: evidence.masks.text(save_message),
            load_message: evidence.masks.text(&loaded.message),
            differences: loaded.differences.clone(),
            processes: evidence.process_names(),
            reachable_on: None,
            trials: 0,
            replay: String::new(),
            order: (weight(trial, guarantee), id),
            faults,
        })
    }

    /// Whether the save renames a file out of `TMPDIR` when that is on the same filesystem. Across
    /// filesystems such a move is a copy, and the disk sees no sign of where it came from.
    fn moves_from_tmp(&self) -> Result<bool> {
        if self.runner.tmpdir == Tmpdir::Inside {
            return Ok(false);
        }
        let probe = || {
            let base = &self.stage.control.trace.base;
            let saved = save(
                Runner { tmpdir: Tmpdir::Inside, ..self.runner },
                base,
                self.stage.version,
                None,
                Epoch::Attempt(0),
            )?;
            let mut paths = Paths::new(base);
            Ok(saved.trace.changes().any(|(_, change)| {
                paths.follow(change);
                matches!(change, Change::Rename { from, to, .. } if paths.of_entry(from).starts_with(TMP) && !paths.of_entry(to).starts_with(TMP))
            }))
        };
        self.moves_from_tmp.get_or_init(probe).clone()
    }

    /// For a crash under `posix`: the real filesystems on which the same family breaks the same guarantee.
    fn reach(&self, trial: &Trial, guarantee: Guarantee) -> Result<Option<Vec<Model>>> {
        if self.options().model != Model::Posix || trial.left.fault().crash().is_none() {
            return Ok(None);
        }
        let mut reached = Vec::new();
        for model in Model::REAL {
            reached.extend(self.is_reached(trial, guarantee, model)?.then_some(model));
        }
        Ok(Some(reached))
    }

    fn is_reached(&self, trial: &Trial, guarantee: Guarantee, model: Model) -> Result<bool> {
        let left = &trial.left;
        let (earlier, fault) = (&left.faults[..left.faults.len() - 1], left.fault());
        let stage = super::Stage { control: left.saved.clone(), ..left.stage.clone() };
        let units = Units::new(&left.saved.trace, model);
        let mut faults = self.plan(&stage, &units, fault.family(), self.options().effort()).faults;
        // The finding's own state first: if the model has it, no load need run.
        faults.sort_by_key(|other| {
            (
                other.derived != fault.derived,
                other.crash().map(|crash| crash.at) != fault.crash().map(|crash| crash.at),
            )
        });
        let (first, rest) = faults.split_at(faults.len().min(1));
        let mut recovered = HashSet::new();
        for batch in [first].into_iter().chain(rest.chunks(REACH_BATCH)) {
            let derive = |other: &Fault| {
                left.stage.derive(
                    earlier,
                    &Fault { injected: fault.injected.clone(), ..other.clone() },
                    &left.saved,
                    &units,
                )
            };
            let lefts = self
                .runner
                .pool
                .map(batch, derive)?
                .into_iter()
                .flatten()
                .map(|left| (TrialId::CONTROL, left))
                .collect();
            let mut trials = self.loaded(lefts, &Limits::default())?;
            if guarantee == Guarantee::Recoverable {
                let chosen: Vec<_> = (0..trials.len())
                    .filter(|&index| recovered.insert(self.recovery_key(&trials[index].2)))
                    .collect();
                self.recover(&mut trials, &chosen, &Limits::default())?;
            }
            if trials.iter().any(|(.., other)| other.breaks(guarantee).is_some()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
