//! Takes a batch of trials from the disks that they left to their records.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;

use super::Session;
use super::attempt::Left;
use super::limits::Limits;
use super::trial::{Recovery, Trial};
use crate::disk::{Digest, Hasher};
use crate::error::Result;
use crate::explain::{Cause, litter};
use crate::fault::{Family, Fault, Locator};
use crate::judge::{Answer, Guarantee, SaveOutcome};
use crate::report::{Record, TrialId};
use crate::workload::headline;

/// One in this many trials is recovered from although its set of names has been.
const RECOVERY_SAMPLE: u128 = 24;

/// What the trials so far have shown.
#[derive(Default)]
pub struct Tally {
    pub records: Vec<Record>,
    pub suspects: Vec<Suspect>,
    pub notes: Vec<String>,
    recovered: HashSet<u64>,
}

/// A trial that broke a guarantee, to be confirmed before it is reported.
#[derive(Clone)]
pub struct Suspect {
    pub id: TrialId,
    pub faults: Vec<Fault>,
    pub family: Family,
    pub guarantee: Guarantee,
    pub cause: Cause,
    pub weight: usize,
}

impl Tally {
    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

impl Session<'_> {
    /// Loads what each trial left.
    pub(super) fn loaded(
        &self,
        lefts: Vec<(TrialId, Left)>,
        limits: &Limits,
    ) -> Result<Vec<(TrialId, Digest, Trial)>> {
        let digests = self.runner.pool.map(&lefts, |(_, left)| Ok(left.disk.digest()))?;
        let disks: Vec<_> =
            lefts.iter().map(|(_, left)| &left.disk).zip(digests.iter().copied()).collect();
        let load_limits = limits.anew();
        let loads = self.load_all(&disks, &load_limits)?;
        limits.absorb(&load_limits);
        let trials = lefts.into_iter().zip(digests).zip(loads);
        Ok(trials
            .filter_map(|(((id, left), digest), loaded)| {
                Some((id, digest, self.trial(left, loaded?)))
            })
            .collect())
    }

    /// Loads, recovers, judges and records. Trials that `must_recover` get a recovery in any case.
    pub(super) fn judge_batch(
        &self,
        lefts: Vec<(TrialId, Left)>,
        must_recover: &HashSet<TrialId>,
        limits: &Limits,
        tally: &mut Tally,
    ) -> Result<Vec<(TrialId, Trial)>> {
        let mut trials = self.loaded(lefts, limits)?;
        let mut keys = vec![None; trials.len()];
        let mut chosen = Vec::new();
        for (index, (id, _, trial)) in trials
            .iter()
            .enumerate()
            .filter(|(_, (.., trial))| trial.needs_recovery() && trial.left.stage.attempt == 0)
        {
            let key = self.recovery_key(trial);
            let sampled = must_recover.contains(id)
                || Hasher::of((self.options().seed, id)).is_multiple_of(RECOVERY_SAMPLE);
            if sampled || tally.recovered.insert(key) {
                keys[index] = Some(key).filter(|_| !sampled);
                chosen.push(index);
            }
        }
        self.recover(&mut trials, &chosen, limits)?;
        let locator = Locator::new(&self.stage.control.trace, &Default::default());
        let entries: Vec<_> = trials.iter().zip(keys).collect();
        for (record, suspects) in self.runner.pool.map(&entries, |((id, digest, trial), key)| {
            Ok(self.record(*id, *digest, trial, *key, &locator))
        })? {
            tally.records.push(record);
            tally.suspects.extend(suspects);
        }
        for (.., trial) in &trials {
            let saved = &trial.left.saved;
            self.loads.fetch_add(usize::from(saved.reader.is_some()), Relaxed);
            if saved.left_processes && saved.outcome == SaveOutcome::Ok {
                tally.note("The save leaves processes running when it exits. They are killed at that moment, so what they would still write is not saved.");
            }
            if saved.floods {
                tally.note("The save prints a great deal. Only the end of its output is kept.");
            }
        }
        Ok(trials.into_iter().map(|(id, _, trial)| (id, trial)).collect())
    }

    /// Equal for trials of a family that leave the same names and the same version to save.
    pub(super) fn recovery_key(&self, trial: &Trial) -> u64 {
        let masks = self.temp_names.masks([&trial.left.saved.trace]);
        let mut names: Vec<_> = trial
            .left
            .disk
            .walk(crate::disk::ROOT)
            .into_iter()
            .map(|(path, ..)| masks.path(&path))
            .collect();
        names.sort_unstable();
        Hasher::of((trial.left.fault().family(), trial.next_version(), names)) as u64
    }

    pub(super) fn recover(
        &self,
        trials: &mut [(TrialId, Digest, Trial)],
        chosen: &[usize],
        limits: &Limits,
    ) -> Result<()> {
        let key = |index: usize| (trials[index].1, trials[index].2.next_version());
        let mut firsts = HashMap::new();
        let distinct: Vec<usize> = chosen
            .iter()
            .copied()
            .filter(|&index| *firsts.entry(key(index)).or_insert(index) == index)
            .collect();
        let sources: Vec<_> = chosen.iter().map(|&index| (index, firsts[&key(index)])).collect();
        let own_limits = limits.anew();
        let stages = own_limits.map(
            self.runner.pool,
            &distinct,
            |stage: &super::Stage| stage.control.outcome == SaveOutcome::Hung,
            |&index| {
                let trial = &trials[index].2;
                let disk = if trial.loaded.repairs {
                    self.load(self.runner, &trial.left.disk)?.1
                } else {
                    trial.left.disk.clone()
                };
                self.save_next(self.runner, trial, &disk)
            },
        )?;
        let saved: Vec<_> = stages
            .iter()
            .filter(|stage| stage.control.outcome == SaveOutcome::Ok)
            .map(|stage| (&stage.control.disk, stage.control.disk.digest()))
            .collect();
        let mut loads = self.load_all(&saved, &own_limits)?.into_iter();
        limits.absorb(&own_limits);
        let mut recoveries = HashMap::new();
        for (index, stage) in distinct.into_iter().zip(&stages) {
            // A save whose load the limits cut off shows nothing.
            let loaded = if stage.control.outcome == SaveOutcome::Ok {
                loads.next().flatten().map(Some)
            } else {
                Some(None)
            };
            recoveries
                .extend(loaded.map(|loaded| (index, Recovery { stage: stage.clone(), loaded })));
        }
        for (index, source) in sources {
            trials[index].2.recovery = recoveries.get(&source).cloned();
        }
        Ok(())
    }

    fn record(
        &self,
        id: TrialId,
        digest: Digest,
        trial: &Trial,
        recovery_key: Option<u64>,
        locator: &Locator,
    ) -> (Record, Vec<Suspect>) {
        let (left, outcomes, verdicts) = (&trial.left, trial.outcomes(), trial.verdicts());
        let family = left.fault().family();
        let suspects: Vec<_> = verdicts
            .iter()
            .filter(|(_, witness)| witness.is_some())
            .map(|&(guarantee, _)| Suspect {
                id,
                faults: left.faults.clone(),
                family,
                guarantee,
                cause: self.explain(trial, guarantee).cause,
                weight: weight(trial, guarantee),
            })
            .collect();
        let masks = self.temp_names.masks([&left.saved.trace]);
        // Where the reader fared worse than the last load, it is the news.
        let (load, loaded) = match (outcomes.reader, &trial.reader) {
            (Some(outcome), Some(reader)) if outcome > outcomes.load => (outcome, reader),
            _ => (outcomes.load, &trial.loaded),
        };
        let record = Record {
            id,
            family,
            state: format!("{:016x}", digest as u64),
            event: locator.event(left.fault()).filter(|_| left.faults.len() == 1),
            save: outcomes.save,
            load,
            save_message: if outcomes.save == SaveOutcome::Ok {
                String::new()
            } else {
                masks.text(&headline(left.save_message()))
            },
            load_message: if matches!(loaded.answer, Answer::Refusal { .. }) {
                masks.text(&headline(&loaded.message))
            } else {
                String::new()
            },
            held: verdicts
                .iter()
                .filter(|(_, witness)| witness.is_none())
                .map(|(guarantee, _)| *guarantee)
                .collect(),
            broken: suspects.iter().map(|suspect| (suspect.guarantee, suspect.cause)).collect(),
            recovery_key: recovery_key.map(|key| format!("{key:016x}")),
            litter: outcomes.save == SaveOutcome::Failed
                && !litter(&left.disk, &left.saved.trace.base, &left.stage.control.disk).is_empty(),
        };
        (record, suspects)
    }
}

/// Lower for trials that need less to go wrong, and then for those whose save tells more.
pub fn weight(trial: &Trial, guarantee: Guarantee) -> usize {
    // Shards recover from more trials than a whole run does, but agree on which came first.
    if guarantee == Guarantee::Recoverable {
        return 0;
    }
    let left = &trial.left;
    let faults: usize =
        left.faults.iter().map(Fault::weight).sum::<usize>() + 1000 * (left.faults.len() - 1);
    // An empty file is a poor witness: a loader's own message shows better on one that is cut.
    let is_empty = |(.., inode): &(_, _, &crate::disk::Inode)| {
        inode.content().is_some_and(|content| content.is_empty())
    };
    faults * 2 + usize::from(left.disk.walk(crate::disk::ROOT).iter().any(is_empty))
}
