//! Tells from a restart which version it gave.

use std::sync::Arc;

use super::acknowledge::Habits;
use super::explain::JOB;
use super::restart::{Ending, Restart, Restarter};
use super::review::Reviewer;
use super::series::Series;
use super::survey::source;
use crate::crash::Moment;
use crate::disk::{Digest, Trace};
use crate::error::Result;
use crate::explain::{Explanation, RunKind};
use crate::fault::{Aim, Family, Fault};
use crate::history::Answer;
use crate::record::{
    Load, LoadKind, Loaded, Observed, Oracle, Reading, Review, SaveResult, Saved, Target, save,
    unique_id,
};
use crate::sandbox::{Exit, Termination, worst_of};
use crate::workload::Runner;

pub struct Job {
    pub restarter: Restarter,
    pub habits: Habits,
    /// What the control wrote, and the shapes of all that is known to be a checkpoint.
    pub series: Vec<Series>,
    pub saved_shapes: Vec<String>,
    pub incomplete: Vec<Incomplete>,
    /// Whether two restarts from one incomplete checkpoint end alike.
    pub errs_alike: bool,
    pub never_resumes: Option<Explanation>,
    pub refuses_when_empty: bool,
    pub max_lost: Option<u64>,
}

/// A checkpoint from which even a restart without any fault ends wrongly.
pub struct Incomplete {
    pub version: u64,
    pub source: Option<Digest>,
    pub ending: Ending,
}

impl Oracle for Job {
    fn save(
        &self,
        runner: Runner,
        target: &Target,
        aim: Option<Aim>,
    ) -> Result<Observed<SaveResult>> {
        let (base, is_a_restart) = (&target.control.trace.base, !target.earlier.is_empty());
        let mut run = match is_a_restart {
            true => self.restarter.run(runner, base, aim),
            false => save(runner, base, 1, aim, target.epoch()),
        }?;
        self.habits.acknowledge(
            &self.restarter.names,
            &mut run,
            is_a_restart.then_some(target.version - 1),
        );
        Ok(run)
    }

    /// A restart is struck as a save, and never as a load.
    fn load(&self, load: Load, _: Option<Aim>) -> Result<(Loaded, bool)> {
        let restart = self.restarter.restart(load.runner, load.use_cache, load.disk)?;
        Ok((self.loaded(restart, load.family), false))
    }

    /// A job that has ended is judged by its own result.
    fn own_result(&self, load: Load, saved: &Saved, fault: &Fault) -> Result<Option<Loaded>> {
        let finished = self.habits.finished();
        let has_finished = saved.result.acknowledged.acks.iter().any(|ack| ack.version == finished)
            && fault.moment().is_none_or(|moment| moment == Moment::End);
        if !has_finished {
            return Ok(None);
        }
        let said = match self.restarter.ending(load.runner, load.use_cache, load.disk)? {
            Ending::Right => Reading::new(Answer::Version(finished), ""),
            Ending::Wrong(_, difference) if fault.crash().is_none() => Reading::new(
                Answer::Other,
                format!("the job exits 0, and {difference} from an unbroken run's"),
            ),
            // After a power cut, the user can still run the job again.
            _ => return Ok(None),
        };
        let (trace, disk) = (Trace::new(load.disk.clone()), load.disk.clone());
        Ok(Some(Observed { said, trace, disk, questions: None, id: unique_id() }))
    }

    fn review(
        &self,
        load: Load,
        target: &Target,
        saved: &Saved,
        fault: &Fault,
        loaded: &Loaded,
    ) -> Result<Review> {
        if fault.family() == Family::Control {
            let explanation = self.never_resumes.clone();
            return Ok(Review { breaks_atomic: explanation.is_some(), explanation, setback: None });
        }
        let answer_on =
            &|disk: &_| Ok(self.load(Load { disk, use_cache: true, ..load }, None)?.0.said.answer);
        let (names, measure) = (&self.restarter.names, &self.habits.measure);
        let (series, saved_shapes, max_lost) = (&self.series, &self.saved_shapes, self.max_lost);
        let reviewer = Reviewer {
            names,
            measure,
            series,
            saved_shapes,
            max_lost,
            target,
            saved,
            fault,
            loaded,
            answer_on,
        };
        reviewer.review(load.disk, self.habits.total)
    }

    fn reader(&self, runner: Runner, exits: &[Exit], afterwards: &Reading) -> Reading {
        match worst_of(exits) {
            Exit { status: Termination::Code(0), .. } => afterwards.clone(),
            exit => Reading::new(Answer::Refusal { as_when_empty: false }, runner.complaint(exit)),
        }
    }

    fn load_kind(&self) -> LoadKind {
        LoadKind { resumes: true, checks_content: self.habits.has_a_result }
    }

    fn run_kind(&self) -> &'static RunKind {
        &JOB
    }
}

impl Job {
    pub fn loaded(&self, Restart { mut run, ending }: Restart, family: Family) -> Loaded {
        let (names, habits) = (&self.restarter.names, &self.habits);
        let of_version = |version| match version {
            0 => Reading::new(Answer::Nothing, "the restart does all the work again"),
            _ => Reading::new(Answer::Version(version), ""),
        };
        let exits_0 =
            |how: String| Reading::new(Answer::Other, format!("the restart exits 0, and {how}"));
        let said = match &ending {
            Ending::Right => {
                let skipped = habits.measure.skipped(names, &run, habits.total);
                habits.acknowledge(names, &mut run, Some(skipped));
                Reading { resumed: Some(Arc::new(run.said.clone())), ..of_version(skipped) }
            }
            Ending::Hung => Reading::new(Answer::Hung, &run.said.message),
            Ending::Failed => Reading::new(
                Answer::Refusal { as_when_empty: self.refuses_when_empty },
                &run.said.message,
            ),
            Ending::Early(missing) => exits_0(missing.clone()),
            Ending::Wrong(_, difference) => {
                // The control reports an incomplete checkpoint once, and that must hide no other fault.
                let known = if family == Family::Control { &[] } else { &self.incomplete[..] };
                let own = source(names, &self.series, &run);
                let by_source = known.iter().find(|it| own.is_some() && it.source == own);
                match by_source.or(known.iter().rfind(|it| it.ending == ending)) {
                    Some(known) => of_version(known.version),
                    None => {
                        // A handler's checkpoint is as incomplete as the others, with a result of its own.
                        let may_be_known = family == Family::Signal || !self.errs_alike;
                        let is_uncertain = may_be_known && own.is_some() && !known.is_empty();
                        Reading {
                            is_uncertain,
                            ..exits_0(format!("{difference} from an unbroken run's"))
                        }
                    }
                }
            }
        };
        let Observed { trace, disk, questions, id, .. } = run;
        Observed { said, trace, disk, questions, id }
    }
}
