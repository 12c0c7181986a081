//! Runs a job again on what a fault has left, to its end.

use std::sync::Arc;

use super::clock::outlast_names;
use super::result::ResultReader;
use super::series::{Names, shown};
use super::state::States;
use super::values::JobResult;
use crate::disk::{Disk, Hasher, ROOT};
use crate::error::Result;
use crate::fault::Aim;
use crate::judge::SaveOutcome;
use crate::record::{Cache, Observed, SaveResult, save};
use crate::training::Dropped;
use crate::workload::{Epoch, Role, Runner};

pub type Run = Observed<SaveResult>;

#[derive(Clone)]
pub struct Restart {
    pub run: Run,
    pub ending: Ending,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    /// With an unbroken run's result, as far as that can be told.
    Right,
    /// It exits 0, from another state or with another result.
    Wrong(Arc<Deviation>),
    /// It exits 0 without something that an unbroken run leaves.
    Early(String),
    Failed,
    Hung,
}

#[derive(Debug)]
pub struct Deviation {
    /// A result that is not the right one, and how it differs.
    pub result: Option<(JobResult, String)>,
    pub dropped: Option<Dropped>,
}

/// Noise changes the values that differ, and not which parts do.
impl PartialEq for Deviation {
    fn eq(&self, other: &Self) -> bool {
        let dropped =
            |it: &Self| it.dropped.as_ref().map(|it| (it.first_step, it.step, it.parts()));
        let is_the_same_result = match (&self.result, &other.result) {
            (Some(own), Some(other)) => own.0.difference(&other.0).is_none(),
            (own, other) => own.is_none() && other.is_none(),
        };
        dropped(self) == dropped(other) && is_the_same_result
    }
}

pub struct Restarter {
    /// `None` if the job does not tell of its state.
    pub states: Option<States>,
    pub reader: ResultReader,
    pub names: Names,
    /// What an unbroken run ends with, if two of them agree on that.
    pub right: Option<JobResult>,
    /// The shape of the file that an unbroken run writes last, if it does so only once.
    pub last_file: Option<String>,
    /// Whether the job puts the time into names.
    pub names_the_time: bool,
    pub runs: Cache<SaveResult>,
}

impl Ending {
    /// Whether it ran to its end, with whatever result.
    pub fn has_finished(&self) -> bool {
        matches!(self, Self::Right | Self::Wrong(..))
    }
}

impl Restarter {
    /// A run of the restart's command, which `runner` says is the first restart or a later one.
    pub fn run(&self, runner: Runner, disk: &Disk, aim: Option<Aim>) -> Result<Run> {
        if self.names_the_time {
            outlast_names(disk, &self.names.words);
        }
        let restarts = runner.restarts.max(1);
        save(Runner { restarts, observing: true, ..runner }, disk, 1, aim, Epoch::Attempt(restarts))
    }

    pub fn restart(&self, runner: Runner, use_cache: bool, disk: &Disk) -> Result<Restart> {
        let runner = Runner { restarts: runner.restarts.max(1), ..runner };
        // Which checkpoint the command names is no question that the restart itself asks of the disk.
        let command = runner.scenario.job().map(|job| runner.job_argv(job, Role::Load, disk));
        let input =
            Hasher::of((runner.order.reversed, runner.restarts, runner.is_moved(), command)) as u64;
        let run = || self.run(runner, disk, None);
        let run = if use_cache { self.runs.get_or_run(input, disk, run) } else { run() }?;
        let ending = match run.said.outcome {
            SaveOutcome::Ok => {
                self.with_its_state(self.ending(runner, use_cache, &run.disk)?, &run)
            }
            SaveOutcome::Hung => Ending::Hung,
            _ => Ending::Failed,
        };
        Ok(Restart { run, ending })
    }

    /// Notes a run whose checkpoints a restart may resume from.
    pub fn add_saver(&self, run: &Run) {
        let has_rivals = run.said.writers > 1 || run.said.reader.is_some();
        self.states.iter().for_each(|states| states.add_saver(&run.said.training, has_rivals));
    }

    fn with_its_state(&self, ending: Ending, run: &Run) -> Ending {
        let dropped = self.states.as_ref().and_then(|states| states.dropped(&run.said.training));
        match (ending, dropped) {
            (Ending::Right, None) => {
                self.add_saver(run);
                Ending::Right
            }
            (Ending::Right, dropped) => Ending::Wrong(Deviation { result: None, dropped }.into()),
            (Ending::Wrong(own), dropped) => {
                Ending::Wrong(Deviation { result: own.result.clone(), dropped }.into())
            }
            (ending, _) => ending,
        }
    }

    /// How a run that exits 0 and leaves `disk` has ended.
    pub fn ending(&self, runner: Runner, use_cache: bool, disk: &Disk) -> Result<Ending> {
        let Some(right) = &self.right else {
            let has =
                |shape: &str| disk.walk(ROOT).iter().any(|it| self.names.shape(&it.0) == shape);
            let missing = self.last_file.as_ref().filter(|shape| !has(shape));
            let missing = missing.map(|shape| format!("`{}` is missing", shown(shape)));
            return Ok(missing.map_or(Ending::Right, Ending::Early));
        };
        let result = self.reader.result(runner, use_cache, disk)?;
        Ok(match result.difference(right) {
            None => Ending::Right,
            Some(difference) if result.has_parts_of(right) => Ending::Wrong(
                Deviation { result: Some((result, difference)), dropped: None }.into(),
            ),
            Some(difference) => Ending::Early(difference),
        })
    }
}
