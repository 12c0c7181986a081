//! Enters each attempt in the ledger, and guesses the cause of each guarantee that it broke.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::excerpt::Excerpt;
use crate::disk::Digest;
use crate::error::Result;
use crate::execute::{Attempt, Executor, Miss, Then, Trial};
use crate::explain::{Cause, explain, litter};
use crate::fault::{Family, Fault, Locator};
use crate::history::Answer;
use crate::judge::{Guarantee, SaveOutcome};
use crate::ledger::{Blind, Chain, Gap, Ledger, Omitted, Pair, Record, TrialId};
use crate::record::{Saved, Target};
use crate::report::Note;
use crate::workload::headline;

/// What some trials have shown.
#[derive(Default)]
pub struct Results {
    pub ledger: Ledger,
    pub suspects: Vec<Suspect>,
    pub notes: BTreeSet<Note>,
    pub hangs: Vec<Digest>,
}

/// A trial that broke a guarantee, to be confirmed before it is reported.
#[derive(Clone)]
pub struct Suspect {
    pub id: TrialId,
    pub faults: Vec<Fault>,
    pub pair: Pair,
    /// A guess, and the file that it blames. Only a finding's cause has been tested.
    pub cause: Cause,
    pub file: Option<String>,
    pub weight: usize,
    /// The save that its last fault was derived from. A derived fault names events, which are
    /// elsewhere in another run of a save that does not always make the same calls.
    pub origin: Option<(Arc<Target>, Arc<Saved>)>,
}

pub struct Classifier<'a> {
    executor: Executor<'a>,
    locator: Locator<'a>,
}

impl Results {
    pub fn absorb(&mut self, other: Self) {
        self.ledger.absorb(other.ledger);
        self.suspects.extend(other.suspects);
        self.notes.extend(other.notes);
        self.hangs.extend(other.hangs);
    }
}

impl<'a> Classifier<'a> {
    pub fn new(executor: Executor<'a>) -> Self {
        let recording = executor.recording;
        Self { executor, locator: Locator::new(&recording.target.control.trace, &recording.words) }
    }

    pub fn enter(
        &self,
        id: &TrialId,
        chain: Option<&Chain>,
        family: Family,
        attempt: &Attempt,
    ) -> Result<Results> {
        let mut results = Results::default();
        match attempt {
            Ok(trial) => {
                let lossless = self.without_losses(trial)?;
                results.hangs.extend(lossless.iter().filter_map(Trial::hang));
                results.suspects = self.suspects(id, trial, lossless.as_ref());
                results.ledger.records.push(self.record(id, chain, trial, &results.suspects));
                results.hangs.extend(trial.hang());
                let result = &trial.saved.result;
                let leaves = result.left_processes && result.outcome == SaveOutcome::Ok;
                results.notes.extend(leaves.then_some(Note::LeavesProcesses));
                results.notes.extend(result.outwaited_a_cache.then_some(Note::OutwaitsCache));
                if let Some(unseen) = self.executor.unseen_kill(trial)? {
                    results.hangs.extend(unseen.hang());
                    let unknown = Omitted::Gap(Gap::Unmodelled(Blind::MappedStores));
                    results.ledger.omit(family, chain, unknown, 1);
                }
                results.notes.extend(result.floods.then_some(Note::Floods));
            }
            Err(Miss::Gap(gap)) => results.ledger.omit(family, chain, Omitted::Gap(*gap), 1),
            Err(Miss::ChangesNothing) => {}
        }
        Ok(results)
    }

    /// For a power cut that broke something: the same cut with nothing lost or torn.
    fn without_losses(&self, trial: &Trial) -> Result<Option<Trial>> {
        let fault = trial.fault().without_losses().filter(|_| {
            trial.hang().is_none() && trial.verdicts().iter().any(|(_, witness)| witness.is_some())
        });
        let Some(fault) = fault else { return Ok(None) };
        Ok(self.executor.conclude(&trial.target, &trial.saved, &fault, Then::Stop)?.ok())
    }

    /// Where `lossless` fails in the same way, what `trial` lost is not to blame, so that trial
    /// is the suspect.
    fn suspects(&self, id: &TrialId, trial: &Trial, lossless: Option<&Trial>) -> Vec<Suspect> {
        let recording = self.executor.recording;
        let origin = trial.fault().derived.as_ref().map(|_| (&trial.target, &trial.saved));
        let lossless = lossless.filter(|it| it.loaded.said.answer == trial.loaded.said.answer);
        let excerpts = Vec::from_iter(
            (lossless.into_iter().chain([trial]))
                .map(|trial| (trial, LazyCell::new(move || Excerpt::of(trial, recording)))),
        );
        let suspect = |guarantee: Guarantee| {
            let simplest = excerpts.iter().find(|(trial, _)| trial.breaks(guarantee).is_some());
            let (trial, excerpt) = simplest.expect("the trial itself breaks the guarantee");
            let evidence = excerpt.evidence(guarantee);
            let guess = explain(&evidence);
            Suspect {
                id: id.clone(),
                faults: trial.faults.clone(),
                pair: Pair { guarantee, fault: trial.family() },
                cause: guess.cause,
                file: evidence.blamed(&guess).map(|path| evidence.masks.path(&path)),
                weight: trial.weight(),
                origin: origin.map(|(target, saved)| (target.clone(), saved.clone())),
            }
        };
        let broken = trial.verdicts().into_iter().filter(|(_, witness)| witness.is_some());
        broken.map(|(guarantee, _)| suspect(guarantee)).collect()
    }

    fn record(
        &self,
        id: &TrialId,
        chain: Option<&Chain>,
        trial: &Trial,
        suspects: &[Suspect],
    ) -> Record {
        let (outcomes, saved) = (trial.outcomes(), &trial.saved);
        let masks = self.executor.recording.temp_names.masks([&saved.trace]);
        let shown = |applies: bool, message| {
            if applies { masks.text(&headline(message)) } else { String::new() }
        };
        // If the reader fared worse than the final load, record the reader's outcome.
        let (load, reading) = match (outcomes.reader, &trial.reader) {
            (Some(outcome), Some(reader)) if outcome > outcomes.load => (outcome, reader),
            _ => (outcomes.load, &trial.loaded.said),
        };
        let held = trial.verdicts().into_iter().filter(|(_, witness)| witness.is_none());
        Record {
            id: id.clone(),
            family: trial.family(),
            chain: chain.cloned(),
            state: format!("{:016x}", trial.disk.digest() as u64),
            event: self.locator.event(trial.fault()).filter(|_| trial.faults.len() == 1),
            save: outcomes.save,
            load,
            save_message: shown(outcomes.save != SaveOutcome::Ok, trial.save_message()),
            load_message: shown(matches!(reading.answer, Answer::Refusal { .. }), &reading.message),
            held: held.map(|(guarantee, _)| guarantee).collect(),
            broken: suspects
                .iter()
                .map(|suspect| (suspect.pair.guarantee, suspect.cause))
                .collect(),
            setback: trial.review.setback,
            litter: outcomes.save == SaveOutcome::Failed
                && !trial.load_kind.resumes
                && !litter(&trial.disk, &saved.trace.base, &trial.target.control.disk).is_empty(),
        }
    }
}
