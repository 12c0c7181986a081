//! Tells from a restart which version it gave.

use std::sync::Arc;

use super::acknowledge::Habits;
use super::explain::{
    JOB, cuts_what_it_reads, depends_on_path, depends_on_ranks, fails_when_done, starts_differently,
};
use super::other_ranks::{Fate, OtherRanks};
use super::restart::{Deviation, Ending, Restart, Restarter, Run};
use super::review::Reviewer;
use super::series::Series;
use super::survey::source;
use crate::crash::Moment;
use crate::disk::{Digest, Trace};
use crate::error::Result;
use crate::explain::{Explanation, RunKind, differences};
use crate::fault::{Aim, Family, Fault};
use crate::history::Answer;
use crate::record::{
    Load, LoadKind, Loaded, Observed, Oracle, Reading, Review, SaveResult, Saved, Target, save,
    unique_id,
};
use crate::sandbox::{Exit, Termination, worst_of};
use crate::training::Dropped;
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
    /// Whether a restart on the empty folder ends otherwise than the job.
    pub starts_differently: bool,
    /// If it is a restart on these that shows the control's flaw.
    pub other_ranks: Option<OtherRanks>,
    /// Whether any part of its state that a restart drops would show.
    pub sees_state: bool,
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
        self.restarter.add_saver(&run);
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
        let Some(other) = self.other_ranks.as_ref().filter(|_| load.family == Family::Control)
        else {
            return Ok((self.loaded(restart, load.family), false));
        };
        let (run, fate) =
            other.restart(load.runner, &self.restarter, &self.habits.measure, &restart)?;
        let said = match fate {
            Fate::Hangs => Reading::new(Answer::Hung, &run.said.message),
            Fate::Differs(how, dropped) => Reading { dropped, ..Reading::new(Answer::Other, how) },
            _ => return Ok((self.loaded(restart, load.family), false)),
        };
        let Observed { trace, disk, questions, id, .. } = run;
        Ok((Observed { said, trace, disk, questions, id }, false))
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
            Ending::Wrong(deviation) if fault.crash().is_none() => Reading::new(
                Answer::Other,
                format!("the job exits 0, and {}", described(&deviation)),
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
        if fault.family() == Family::Control {
            let of_ranks = self.other_ranks.as_ref().map(|it| depends_on_ranks(it.ranks()));
            let mut explanation = (of_ranks.or(self.by_its_launch(load, loaded)?))
                .or(cuts_what_it_reads(loaded))
                .or(self.never_resumes.clone());
            if explanation.is_none() && reviewer.fails_when_done(self.habits.total)? {
                explanation = Some(fails_when_done());
            }
            let breaks_atomic = self.never_resumes.is_some();
            return Ok(Review { breaks_atomic, explanation, ..Review::default() });
        }
        let review = reviewer.review(load.disk, self.habits.total)?;
        let has_restarted = loaded.questions.is_some() && loaded.said.answer != Answer::Nothing;
        let of_the_launch = has_restarted.then(|| self.by_its_launch(load, loaded)).transpose()?;
        Ok(Review { explanation: of_the_launch.flatten().or(review.explanation), ..review })
    }

    fn reader(&self, runner: Runner, exits: &[Exit], afterwards: &Reading) -> Reading {
        match worst_of(exits) {
            Exit { status: Termination::Code(0), .. } => afterwards.clone(),
            exit => Reading::new(Answer::Refusal { as_when_empty: false }, runner.complaint(exit)),
        }
    }

    fn load_kind(&self) -> LoadKind {
        let checks_success = self.habits.has_a_result;
        LoadKind {
            resumes: true,
            checks_content: checks_success || self.sees_state,
            checks_success,
        }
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
            Ending::Wrong(deviation) => match self.known_flaw(&run, &ending, deviation, family) {
                Known::Yes(version) => of_version(version),
                known => {
                    let mut dropped = deviation.dropped.clone();
                    if let (Some(dropped), Family::Control) = (&mut dropped, family) {
                        dropped.other_parts.extend(self.dropped().flat_map(Dropped::all_parts));
                    }
                    Reading {
                        is_uncertain: known == Known::Perhaps,
                        dropped,
                        ..exits_0(described(deviation))
                    }
                }
            },
        };
        let said = Reading { cut_its_source: run.said.cut_its_source, ..said };
        let Observed { trace, disk, questions, id, .. } = run;
        Observed { said, trace, disk, questions, id }
    }
}

/// Whether a restart that goes wrong does so only by a flaw that the control has shown.
#[derive(PartialEq)]
enum Known {
    /// It has resumed from this version.
    Yes(u64),
    Perhaps,
    No,
}

impl Job {
    /// If it is the way in which the restart is started that makes it go wrong.
    fn by_its_launch(&self, load: Load, loaded: &Loaded) -> Result<Option<Explanation>> {
        if matches!(loaded.said.answer, Answer::Version(_) | Answer::Hung) {
            return Ok(None);
        }
        if load.runner.is_moved() {
            let runner = Runner { stays: true, ..load.runner };
            let (stayed, _) = self.load(Load { runner, use_cache: true, ..load }, None)?;
            if matches!(stayed.said.answer, Answer::Version(_)) {
                return Ok(Some(depends_on_path()));
            }
        }
        let has_no_source = source(&self.restarter.names, &self.series, loaded).is_none();
        let is_wrong = loaded.said.answer == Answer::Other;
        Ok((self.starts_differently && has_no_source && is_wrong).then(starts_differently))
    }

    /// What restarts drop without any fault.
    fn dropped(&self) -> impl Iterator<Item = &Dropped> + Clone {
        self.incomplete.iter().filter_map(|it| match &it.ending {
            Ending::Wrong(deviation) => deviation.dropped.as_ref(),
            _ => None,
        })
    }

    /// The control reports an incomplete checkpoint once, and that must hide no other fault.
    fn known_flaw(
        &self,
        run: &Run,
        ending: &Ending,
        deviation: &Deviation,
        family: Family,
    ) -> Known {
        let (names, known) = (&self.restarter.names, &self.incomplete);
        let drops_more = deviation.dropped.as_ref().is_some_and(|it| !it.is_among(self.dropped()));
        if family == Family::Control || known.is_empty() || drops_more {
            return Known::No;
        }
        let own = source(names, &self.series, run);
        let by_source = known.iter().find(|it| own.is_some() && it.source == own);
        match by_source.or(known.iter().rfind(|it| it.ending == *ending)) {
            Some(known) => Known::Yes(known.version),
            None if deviation.result.is_none() => {
                Known::Yes(self.habits.measure.skipped(names, run, self.habits.total))
            }
            // A handler's checkpoint is as incomplete as the others, with a result of its own.
            None if own.is_some() && (family == Family::Signal || !self.errs_alike) => {
                Known::Perhaps
            }
            None => Known::No,
        }
    }
}

fn described(deviation: &Deviation) -> String {
    match (&deviation.dropped, &deviation.result) {
        (Some(dropped), _) => differences(dropped),
        (None, Some((_, difference))) => format!("against an unbroken run's result, {difference}"),
        (None, None) => String::new(),
    }
}
