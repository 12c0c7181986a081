//! A trial with all that came of it, and how to run one from start to end.

use std::sync::Arc;

use super::Session;
use super::attempt::{Left, Stage, save};
use super::loads::Loaded;
use crate::crash::Units;
use crate::disk::Disk;
use crate::error::Result;
use crate::explain::{Evidence, Explanation, explain};
use crate::fault::Fault;
use crate::judge::{
    Answer, Guarantee, Outcome, Outcomes, SaveOutcome, Witness, judge, needs_recovery,
};
use crate::workload::{Epoch, Runner};

pub struct Trial {
    pub left: Left,
    pub loaded: Arc<Loaded>,
    pub reader: Option<Arc<Loaded>>,
    pub recovery: Option<Recovery>,
}

/// The next save, without faults, on what a trial left.
#[derive(Clone)]
pub struct Recovery {
    pub stage: Stage,
    /// `None` if that save failed.
    pub loaded: Option<Arc<Loaded>>,
}

impl Recovery {
    fn works(&self) -> bool {
        self.loaded
            .as_ref()
            .is_some_and(|loaded| loaded.answer == Answer::Version(self.stage.version))
    }
}

impl Trial {
    pub fn outcomes(&self) -> Outcomes {
        let outcome =
            |loaded: &Arc<Loaded>| self.left.stakes().outcome(loaded.answer, self.left.fault());
        Outcomes {
            save: self.left.save_outcome(),
            load: outcome(&self.loaded),
            reader: self.reader.as_ref().map(outcome),
        }
    }

    /// Each guarantee that it bears on, with what broke it.
    pub fn verdicts(&self) -> Vec<(Guarantee, Option<Witness>)> {
        let recoverable = self
            .recovery
            .as_ref()
            .map(|recovery| (Guarantee::Recoverable, (!recovery.works()).then_some(Witness::Load)));
        judge(self.left.fault(), self.outcomes()).into_iter().chain(recoverable).collect()
    }

    pub fn breaks(&self, guarantee: Guarantee) -> Option<Witness> {
        self.verdicts()
            .into_iter()
            .find_map(|(judged, witness)| witness.filter(|_| judged == guarantee))
    }

    pub fn needs_recovery(&self) -> bool {
        needs_recovery(self.left.fault(), self.left.save_outcome())
    }

    /// Whether there is a checkpoint that a further fault could destroy.
    pub fn is_whole(&self) -> bool {
        matches!(self.outcomes().load, Outcome::New | Outcome::Old)
    }

    /// The version that the next save stores: the same again, unless the load gave it.
    pub fn next_version(&self) -> u64 {
        if self.outcomes().load == Outcome::New {
            self.left.stakes().new.end() + 1
        } else {
            self.left.stage.version
        }
    }

    /// The save and the load that show `guarantee` broken, with what each said.
    pub fn testimony(&self, guarantee: Guarantee) -> (SaveOutcome, &str, Outcome, &Loaded) {
        let outcomes = self.outcomes();
        match (&self.recovery, &self.reader, outcomes.reader) {
            (Some(Recovery { stage, loaded }), ..) if guarantee == Guarantee::Recoverable => {
                let stakes = crate::judge::Stakes {
                    new: stage.version..=stage.version,
                    previous: stage.previous,
                };
                let (outcome, loaded) =
                    loaded.as_ref().map_or((outcomes.load, &self.loaded), |loaded| {
                        (stakes.outcome(loaded.answer, &Fault::default()), loaded)
                    });
                (stage.control.outcome, &stage.control.message, outcome, loaded)
            }
            (_, Some(reader), Some(outcome)) if self.breaks(guarantee) == Some(Witness::Reader) => {
                (outcomes.save, self.left.save_message(), outcome, reader)
            }
            _ => (outcomes.save, self.left.save_message(), outcomes.load, &self.loaded),
        }
    }
}

impl Session<'_> {
    pub(super) fn trial(&self, left: Left, loaded: Arc<Loaded>) -> Trial {
        let reader = left.saved.reader.as_ref().map(|reader| {
            if reader.retries {
                loaded.clone()
            } else {
                Arc::new(self.references.interpret(self.runner, left.stage.version, &reader.exit))
            }
        });
        Trial { left, loaded, reader, recovery: None }
    }

    /// Saves again on `disk`, which is what the trial's load left.
    pub(super) fn save_next(&self, runner: Runner, trial: &Trial, disk: &Disk) -> Result<Stage> {
        let (version, attempt) = (trial.next_version(), trial.left.stage.attempt + 1);
        let previous = match trial.loaded.answer {
            Answer::Version(loaded) => Some(loaded),
            _ => trial.left.stage.previous,
        };
        let control = save(runner, &disk.compacted(), version, None, Epoch::Attempt(attempt))?;
        Ok(Stage { version, previous, attempt, control: control.into() })
    }

    /// Runs one attempt with nothing cached, and the save that recovers from it if `recover`.
    pub fn attempt_whole(
        &self,
        runner: Runner,
        stage: &Stage,
        earlier: &[Fault],
        fault: &Fault,
        recover: bool,
    ) -> Result<Option<Trial>> {
        let units = Units::new(&stage.control.trace, self.options().model);
        let Some(left) = stage.attempt(runner, earlier, fault, &units)? else { return Ok(None) };
        let (loaded, after) = self.load(runner, &left.disk)?;
        let mut trial = self.trial(left, loaded);
        if recover {
            let stage = self.save_next(runner, &trial, &after)?;
            let loaded = (stage.control.outcome == SaveOutcome::Ok)
                .then(|| self.load(runner, &stage.control.disk))
                .transpose()?;
            trial.recovery = Some(Recovery { stage, loaded: loaded.map(|(loaded, _)| loaded) });
        }
        Ok(Some(trial))
    }

    /// Runs `faults`, each on a new attempt to save. `None` unless the last breaks `guarantee`.
    pub fn reproduce(
        &self,
        runner: Runner,
        faults: &[Fault],
        guarantee: Guarantee,
    ) -> Result<Option<Trial>> {
        let mut stage = self.stage.clone();
        if faults == [Fault::default()] {
            stage.control =
                save(runner, &stage.control.trace.base, stage.version, None, Epoch::Attempt(0))?
                    .into();
        }
        for (index, fault) in faults.iter().enumerate() {
            let last = index + 1 == faults.len();
            let Some(trial) = self.attempt_whole(
                runner,
                &stage,
                &faults[..index],
                fault,
                !last || guarantee == Guarantee::Recoverable,
            )?
            else {
                break;
            };
            match &trial.recovery {
                _ if last => return Ok(trial.breaks(guarantee).is_some().then_some(trial)),
                Some(recovery) if trial.is_whole() => stage = recovery.stage.clone(),
                _ => break,
            }
        }
        Ok(None)
    }

    pub(super) fn evidence<'t>(&'t self, trial: &'t Trial, guarantee: Guarantee) -> Evidence<'t> {
        let (save, _, load, loaded) = trial.testimony(guarantee);
        let Left { stage, saved, disk, faults } = &trial.left;
        let asked = [&trial.loaded.questions, &self.control_load.questions]
            .map(|questions| questions.as_deref());
        let disks = [disk, &saved.trace.base, &stage.control.disk];
        Evidence {
            faults,
            guarantee,
            options: self.options(),
            trace: &saved.trace,
            steps: &saved.steps,
            struck: saved.struck,
            writers: saved.writers,
            left: disk,
            control: &stage.control.trace,
            complete: &stage.control.disk,
            save,
            load,
            started_afresh: loaded.answer == Answer::Nothing,
            by_reader: trial.breaks(guarantee) == Some(Witness::Reader),
            read: asked
                .into_iter()
                .chain([self.previous_questions.as_ref()])
                .flatten()
                .flat_map(|questions| disks.into_iter().flat_map(|disk| questions.bodies(disk)))
                .collect(),
            moves_from_tmp: false,
            masks: self.temp_names.masks(
                [&saved.trace]
                    .into_iter()
                    .chain(trial.recovery.as_ref().map(|recovery| &recovery.stage.control.trace)),
            ),
        }
    }

    pub(super) fn explain(&self, trial: &Trial, guarantee: Guarantee) -> Explanation {
        explain(&self.evidence(trial, guarantee))
    }
}
