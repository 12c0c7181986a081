//! Enters each attempt in the ledger, whichever source its fault came from.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::episode::Episode;
use super::executor::{Attempt, Executor, Miss, Then};
use super::mappings::precedes_unknown_states;
use super::save::Saved;
use super::stage::Stage;
use super::trial::Trial;
use crate::disk::Digest;
use crate::error::Result;
use crate::explain::{Cause, explain, litter};
use crate::fault::{Family, Fault, Locator};
use crate::history::Answer;
use crate::judge::{Guarantee, SaveOutcome};
use crate::ledger::{Blind, Gap, Ledger, Omitted, Pair, Record, Sequel, TrialId};
use crate::report::Note;
use crate::workload::headline;

/// What some trials have shown.
#[derive(Default)]
pub struct Books {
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
    pub origin: Option<(Arc<Stage>, Arc<Saved>)>,
}

pub struct Clerk<'a> {
    executor: Executor<'a>,
    locator: Locator<'a>,
}

impl Books {
    pub fn absorb(&mut self, other: Self) {
        self.ledger.absorb(other.ledger);
        self.suspects.extend(other.suspects);
        self.notes.extend(other.notes);
        self.hangs.extend(other.hangs);
    }
}

impl<'a> Clerk<'a> {
    pub fn new(executor: Executor<'a>) -> Self {
        let subject = executor.subject;
        Self { executor, locator: Locator::new(&subject.stage.control.trace, &subject.words) }
    }

    pub fn enter(
        &self,
        id: TrialId,
        sequel: Option<Sequel>,
        family: Family,
        attempt: &Attempt,
    ) -> Result<Books> {
        let mut books = Books::default();
        match attempt {
            Ok(trial) => {
                let lossless = self.without_losses(trial)?;
                books.hangs.extend(lossless.iter().filter_map(Trial::hang));
                books.suspects = self.suspects(id, trial, lossless.as_ref());
                books.ledger.records.push(self.record(id, sequel, trial, &books.suspects));
                books.hangs.extend(trial.hang());
                let conduct = &trial.saved.conduct;
                let leaves = conduct.left_processes && conduct.outcome == SaveOutcome::Ok;
                books.notes.extend(leaves.then_some(Note::LeavesProcesses));
                books.notes.extend(conduct.outwaited_a_cache.then_some(Note::OutwaitsCache));
                if precedes_unknown_states(trial) {
                    let unknown = Omitted::Gap(Gap::Unmodelled(Blind::MappedStores));
                    books.ledger.omit(family, sequel, unknown, 1);
                }
                books.notes.extend(conduct.floods.then_some(Note::Floods));
            }
            Err(Miss::Gap(gap)) => books.ledger.omit(family, sequel, Omitted::Gap(*gap), 1),
            Err(Miss::ChangesNothing) => {}
        }
        Ok(books)
    }

    /// For a power cut that broke something: the same cut with nothing lost or torn.
    fn without_losses(&self, trial: &Trial) -> Result<Option<Trial>> {
        let fault = trial.fault().without_losses().filter(|_| {
            trial.hang().is_none() && trial.verdicts().iter().any(|(_, witness)| witness.is_some())
        });
        let Some(fault) = fault else { return Ok(None) };
        Ok(self.executor.conclude(&trial.stage, &trial.saved, &fault, Then::Stop)?.ok())
    }

    /// Where `lossless` fails in the same way, what `trial` lost is not to blame, so that trial
    /// is the suspect.
    fn suspects(&self, id: TrialId, trial: &Trial, lossless: Option<&Trial>) -> Vec<Suspect> {
        let (subject, options) = (self.executor.subject, self.executor.options());
        let origin = trial.fault().derived.as_ref().map(|_| (&trial.stage, &trial.saved));
        let lossless = lossless.filter(|it| it.loaded.said.answer == trial.loaded.said.answer);
        let episodes = Vec::from_iter(
            (lossless.into_iter().chain([trial]))
                .map(|trial| (trial, LazyCell::new(move || Episode::of(trial, subject)))),
        );
        let suspect = |guarantee: Guarantee| {
            let simplest = episodes.iter().find(|(trial, _)| trial.breaks(guarantee).is_some());
            let (trial, episode) = simplest.expect("the trial itself breaks the guarantee");
            let evidence = episode.evidence(options, guarantee);
            let guess = explain(&evidence);
            Suspect {
                id,
                faults: trial.faults.clone(),
                pair: Pair { guarantee, fault: trial.family() },
                cause: guess.cause,
                file: evidence.blamed(&guess).map(|path| evidence.masks.path(&path)),
                weight: trial.weight(),
                origin: origin.map(|(stage, saved)| (stage.clone(), saved.clone())),
            }
        };
        let broken = trial.verdicts().into_iter().filter(|(_, witness)| witness.is_some());
        broken.map(|(guarantee, _)| suspect(guarantee)).collect()
    }

    fn record(
        &self,
        id: TrialId,
        sequel: Option<Sequel>,
        trial: &Trial,
        suspects: &[Suspect],
    ) -> Record {
        let (outcomes, saved) = (trial.outcomes(), &trial.saved);
        let masks = self.executor.subject.temp_names.masks([&saved.trace]);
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
            id,
            family: trial.family(),
            sequel,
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
            litter: outcomes.save == SaveOutcome::Failed
                && trial.job.is_none()
                && !litter(&trial.disk, &saved.trace.base, &trial.stage.control.disk).is_empty(),
        }
    }
}
