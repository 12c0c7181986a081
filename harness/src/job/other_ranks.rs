//! `--resume-ranks`: a restart on another number of ranks must go on from the same state, or refuse.

use super::progress::Measure;
use super::restart::{Ending, Restart, Restarter, Run};
use super::values::JobResult;
use crate::disk::Disk;
use crate::error::Result;
use crate::explain::differences;
use crate::judge::SaveOutcome;
use crate::record::{opened, save};
use crate::scenario::Scenario;
use crate::training::Dropped;
use crate::workload::{Epoch, Runner};

pub struct OtherRanks {
    scenario: Scenario,
    /// What any run must end with, if that does not depend on the number of ranks.
    right: Option<JobResult>,
}

pub enum Fate {
    GoesOn,
    Refuses(String),
    Hangs,
    /// It exits 0, and this went wrong.
    Differs(String, Option<Dropped>),
    /// Neither its state nor its result can be compared.
    Unknown,
}

impl OtherRanks {
    pub fn new(runner: Runner, restarter: &Restarter, blank: &Disk, ranks: usize) -> Result<Self> {
        let mut scenario = runner.scenario.clone();
        scenario.options.ranks = ranks;
        let mut own = Self { scenario, right: None };
        if let (None, Some(right)) = (&restarter.states, &restarter.right) {
            let runner = own.runner(runner);
            let unbroken = save(runner, blank, 1, None, Epoch::Repeat)?;
            let result = restarter.reader.result(runner, false, &unbroken.disk)?;
            let is_the_same =
                unbroken.said.outcome == SaveOutcome::Ok && result.difference(right).is_none();
            own.right = is_the_same.then_some(result);
        }
        Ok(own)
    }

    pub fn ranks(&self) -> usize {
        self.scenario.options.ranks
    }

    /// The workers have read the job's own number of ranks.
    fn runner<'a>(&'a self, runner: Runner<'a>) -> Runner<'a> {
        Runner { scenario: &self.scenario, ..runner.fresh() }
    }

    /// `usual` is the restart from the same disk on the job's own ranks.
    pub fn restart(
        &self,
        runner: Runner,
        restarter: &Restarter,
        measure: &Measure,
        usual: &Restart,
    ) -> Result<(Run, Fate)> {
        let (runner, disk) = (self.runner(runner), &usual.run.trace.base);
        let run = restarter.run(runner, disk, None)?;
        let marks = |run: &Run| measure.marks(run, &restarter.names.written(&run.trace)).len();
        let by_state = restarter
            .states
            .as_ref()
            .and_then(|it| it.on_other_ranks(&run.said.training, &usual.run.said.training));
        let fate = match (run.said.outcome, by_state, &self.right) {
            (SaveOutcome::Hung, ..) => Fate::Hangs,
            // It may have saved what it made of the checkpoint before it failed.
            (_, Some(Some(dropped)), _) => Fate::Differs(differences(&dropped), Some(dropped)),
            (SaveOutcome::Failed | SaveOutcome::Killed, ..) => {
                Fate::Refuses(run.said.message.clone())
            }
            (_, Some(None), _) => Fate::GoesOn,
            (_, None, Some(right)) if usual.ending == Ending::Right => {
                let starts_again = opened(&run, disk).is_empty()
                    && !opened(&usual.run, disk).is_empty()
                    || measure.is_independent() && marks(&run) > marks(&usual.run);
                match restarter.reader.result(runner, false, &run.disk)?.difference(right) {
                    Some(how) => {
                        Fate::Differs(format!("against an unbroken run's result, {how}"), None)
                    }
                    None if starts_again => {
                        Fate::Differs("it does the checkpoint's work again".into(), None)
                    }
                    None => Fate::GoesOn,
                }
            }
            _ => Fate::Unknown,
        };
        Ok((run, fate))
    }
}
