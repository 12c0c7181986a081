//! From the unbroken runs and their restarts to what is known of the job, or why it is turned away.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::acknowledge::Habits;
use super::explain::never_resumes;
use super::flags::resume_args;
use super::gauges::{Choice, Roles};
use super::oracle::Incomplete;
use super::outline::{by_folder, checkpoint_names, outline};
use super::probe;
use super::progress::{Measure, done_by};
use super::promises::Point;
use super::restart::{Ending, Restart, Run};
use super::result::Globs;
use super::series::Series;
use super::study::Study;
use super::survey::{Survey, Surveyor, left_at, leftovers};
use super::unbroken::Unbroken;
use crate::error::{Error, Result, refuse};
use crate::explain::{Explanation, Masks};
use crate::fault::{Masking, Needed, sites};
use crate::judge::SaveOutcome;
use crate::ledger::{Doubt, Gap};
use crate::record::{Checkpoint, Saved, opened};
use crate::report::Outline;
use crate::scenario::JobCommand;
use crate::workload::Runner;

pub struct Assessment {
    pub habits: Habits,
    pub series: Vec<Series>,
    pub saved_shapes: Vec<String>,
    pub incomplete: Vec<Incomplete>,
    pub errs_alike: bool,
    pub never_resumes: Option<Explanation>,
    /// The part of a run that shows a flaw without any fault, if there is one.
    pub flawed: Option<Arc<Saved>>,
    /// The save of one checkpoint from the middle of the job.
    pub one_checkpoint: Arc<Saved>,
    /// The save of each checkpoint that has work left after it.
    pub with_work_left: Vec<Arc<Saved>>,
    /// The shapes of the leftovers without which alone a restart resumes.
    pub blockers: Vec<String>,
    pub checkpoints: Vec<Checkpoint>,
    pub needed: Needed,
    pub outline: Outline,
    pub gap: Option<Gap>,
    pub doubts: Vec<Doubt>,
}

pub struct Assessor<'a> {
    surveyor: Surveyor<'a>,
    unbroken: &'a Unbroken,
    masks: &'a Masks,
    series: Vec<Series>,
    named: Globs,
    steps: Option<Measure>,
    dragged: OnceLock<Result<Option<Run>>>,
}

/// A run that a signal has made save, and the restart from what it left.
struct Signalled {
    run: Run,
    restart: Restart,
    measure: Measure,
}

fn part(run: &Run, events: Range<usize>, version: u64) -> Arc<Saved> {
    let mut run = run.clone();
    run.said.acknowledged.versions = 1..=u32::MAX.into();
    Saved::new(run).part(events, version)
}

fn save_of(run: &Run, points: &[Point], index: usize) -> Arc<Saved> {
    let (start, own) =
        (index.checked_sub(1).map_or(0, |before| points[before].rest), &points[index]);
    part(run, start.min(own.rest)..own.rest, own.version)
}

impl<'a> Assessor<'a> {
    pub fn new(
        surveyor: Surveyor<'a>,
        unbroken: &'a Unbroken,
        command: &JobCommand,
        masks: &'a Masks,
    ) -> Result<Self> {
        let runs = [&unbroken.control, &unbroken.again];
        let steps = match command.progress {
            Some(_) => Some(Measure::of_printed_steps(runs)?),
            None => Measure::of_optimizer_steps(runs),
        };
        if steps.is_none() && command.max_lost.is_some() {
            return refuse(
                r"--max-lost counts steps, and the job takes none with a torch optimizer. Have it print each step, and give --progress 'step (\d+)' to match",
            );
        }
        let series = unbroken.restarter.names.written(&unbroken.control.trace).series();
        let named = Globs::new("--checkpoints", &command.checkpoints)?;
        let written = Vec::from_iter(series.iter().flat_map(|it| &it.members).map(|it| &*it.path));
        if let Some(unmatched) = named.unmatched(&written) {
            return refuse(format!(
                "--checkpoints {} matches nothing that the job writes. Its paths start inside the folder, where the job writes:{}",
                command.checkpoints[unmatched],
                String::from_iter(series.iter().map(|it| format!("\n  {}", it.name())))
            ));
        }
        Ok(Self { surveyor, unbroken, masks, series, named, steps, dragged: OnceLock::new() })
    }

    fn roles<'s>(&'s self, series: &'s [Series], survey: &'s Survey) -> Roles<'s> {
        Roles {
            series,
            survey,
            finished: &self.unbroken.control.disk,
            results: &self.unbroken.restarter.reader.globs,
            named: &self.named,
        }
    }

    fn total(&self, measure: &Measure) -> u64 {
        let Unbroken { control, restarter, .. } = self.unbroken;
        measure.marks(control, &restarter.names.written(&control.trace)).len() as u64
    }

    fn choose(&self, survey: &Survey, others: &[Restart]) -> Result<Choice> {
        let Unbroken { control, again, restarter, .. } = self.unbroken;
        if let Some(measure) = self.steps.clone() {
            return Ok(Choice { measure, is_contradicted: false, by_the_clock: false });
        }
        let roles = self.roles(&self.series, survey);
        let choice = roles.choose(&restarter.names, &[control, again], others);
        if choice.measure == Measure::Nothing {
            return Ok(choice);
        }
        let drag =
            || self.unbroken.dragged(self.surveyor.runner, self.total(&choice.measure) as usize);
        Ok(match self.dragged.get_or_init(drag).as_ref().map_err(Error::clone)? {
            Some(dragged) => roles.choose(&restarter.names, &[control, again, dragged], others),
            None => choice,
        })
    }

    fn study<'s>(&'s self, survey: &'s Survey, measure: &Measure) -> Study<'s> {
        let Unbroken { control, restarter, .. } = self.unbroken;
        Study::new(
            &restarter.names,
            control,
            self.roles(&self.series, survey),
            measure.clone(),
            self.total(measure),
        )
    }

    pub fn assess(&self) -> Result<Assessment> {
        let Unbroken { control, restarter, .. } = self.unbroken;
        let survey = self.surveyor.survey(&control.trace, 0)?;
        let choice = self.choose(&survey, &[])?;
        let study = self.study(&survey, &choice.measure);
        if study.resumes(self.total(&choice.measure)) {
            return self.of_a_job_that_resumes(&study, &choice, self.surveyor);
        } else if let Some(gap @ (Gap::Time | Gap::Interrupted)) = survey.gap {
            let what =
                if gap == Gap::Time { "the time limit came" } else { "savecheck was interrupted" };
            return Err(Error::Host(format!(
                "no checkpoint of the job had been found when {what}"
            )));
        }

        // A lock that every kill leaves behind stops each restart, and is a cause of its own.
        let stopped = survey.stops.iter().map(|it| &it.1).filter(|it| !it.ending.has_finished());
        let left = stopped.map(|it| leftovers(&restarter.names, &it.run.trace.base));
        let left =
            left.map(|paths| Vec::from_iter(paths.iter().map(|it| restarter.names.shape(it))));
        let mut without = left.filter(|it| !it.is_empty()).min_by_key(Vec::len).unwrap_or_default();
        without.retain(|shape| {
            !self.series.iter().any(|it| it.members.len() > 1 && it.kind.shape.starts_with(shape))
        });
        if !without.is_empty() {
            let surveyor = Surveyor { without: &without, ..self.surveyor };
            let survey = surveyor.survey(&control.trace, 0)?;
            let choice = self.choose(&survey, &[])?;
            let study = self.study(&survey, &choice.measure);
            if study.resumes(self.total(&choice.measure)) {
                return self.of_a_job_that_resumes(&study, &choice, surveyor);
            }
        }
        match self.signalled(&study)? {
            Some(signalled) => self.of_a_job_that_saves_on_signal(&survey, signalled),
            None => self.of_a_job_that_does_not_resume(&study),
        }
    }

    /// What does not depend on whether the job resumes.
    fn plain(&self, study: &Study) -> Assessment {
        let Unbroken { control, again, restarter, is_incomparable, .. } = self.unbroken;
        let (names, other) = (&restarter.names, restarter.names.written(&again.trace));
        let mut needed = Needed::nothing(&names.words);
        study
            .roles
            .survey
            .finished()
            .for_each(|it| needed.add(&it.run.trace.base, &opened(&it.run, &it.run.trace.base)));
        // A restart may only look whether a checkpoint is there.
        study
            .checkpoints
            .iter()
            .flat_map(|it| &it.members)
            .for_each(|it| needed.add_path(&it.path));
        let habits = Habits {
            measure: study.measure.clone(),
            total: self.total(&study.measure),
            points: Vec::new(),
            sites: sites(&control.trace, &names.words, Masking::Random),
            routine: None,
            is_steady: study
                .checkpoints
                .iter()
                .all(|it| other.members(&it.kind).len() == it.members.len()),
            has_a_result: restarter.right.is_some(),
        };
        Assessment {
            outline: outline(study, habits.total, &[]),
            habits,
            series: self.series.clone(),
            saved_shapes: study
                .checkpoints
                .iter()
                .map(|series| series.kind.shape.clone())
                .collect(),
            incomplete: Vec::new(),
            errs_alike: true,
            never_resumes: None,
            flawed: None,
            one_checkpoint: part(control, 0..0, 1),
            with_work_left: Vec::new(),
            blockers: Vec::new(),
            checkpoints: Vec::new(),
            needed,
            gap: study.roles.survey.gap,
            doubts: Vec::from_iter(is_incomparable.then_some(Doubt::Result)),
        }
    }

    fn of_a_job_that_resumes(
        &self,
        study: &Study,
        choice: &Choice,
        surveyor: Surveyor,
    ) -> Result<Assessment> {
        let Unbroken { control, restarter, .. } = self.unbroken;
        let (mut all, points) = (self.plain(study), study.own_points());
        all.habits.routine = study.routine(&restarter.names, control);
        all.habits.is_steady &= !choice.by_the_clock;
        let is_unclear =
            choice.is_contradicted || study.stops_early_in_a_database(all.habits.total);
        if is_unclear
            || study.overshoots(all.habits.has_a_result)
            || self.restarts_save_by_the_clock(study, surveyor)?
            || self.resumes_only_its_cache(study)?
        {
            all.doubts.push(Doubt::Progress);
            // No promise is better than a wrong one, which would be a false alarm.
            (all.habits.measure, all.habits.total, all.habits.routine) =
                (Measure::Nothing, 0, None);
            return Ok(all);
        }
        let is_unjudged =
            !all.habits.is_steady && !all.habits.routine.as_ref().is_some_and(|it| it.is_borne_out);
        all.doubts.extend(is_unjudged.then_some(Doubt::Progress));
        all.doubts.extend(study.loses_unread_work().then_some(Doubt::UnreadSeries));
        let incomplete = study.points.iter().filter(|point| point.is_incomplete).map(|point| {
            let stop = &study.stops[point.stop];
            Incomplete { version: point.version, source: stop.source, ending: stop.ending.clone() }
        });
        all.incomplete = incomplete.collect();
        let first_incomplete = study.points.iter().position(|point| point.is_incomplete);
        if let Some(index) = first_incomplete {
            let disk = left_at(&control.trace, study.points[index].complete);
            all.errs_alike = restarter.restart(surveyor.runner, false, &disk)?.ending
                == all.incomplete[0].ending;
        }
        let passed_over = || study.passed_over().map(|it| part(control, it.events, it.version));
        all.flawed = first_incomplete
            .map(|index| save_of(control, &study.points, index))
            .or_else(passed_over);
        // Prefer the second checkpoint, which has an older one beside it and work left after it.
        all.one_checkpoint = save_of(control, points, usize::from(points.len() > 2));
        let has_work_left =
            |index: &usize| points[*index].version < all.habits.total || points.len() == 1;
        all.with_work_left = (0..points.len())
            .filter(has_work_left)
            .map(|it| save_of(control, points, it))
            .collect();
        all.checkpoints = checkpoint_names(study, self.masks);
        all.outline = outline(study, all.habits.total, &all.checkpoints);
        (all.habits.points, all.blockers) = (study.points.clone(), surveyor.without.into());
        Ok(all)
    }

    /// Whether a restart that is slowed down saves more often, or fails and so cannot tell. Saves then
    /// do not count its work. Unbroken runs do not show that if they save at every step.
    fn restarts_save_by_the_clock(&self, study: &Study, surveyor: Surveyor) -> Result<bool> {
        let Unbroken { control, restarter, .. } = self.unbroken;
        let (measure, total) = (&study.measure, self.total(&study.measure));
        if measure.is_independent() {
            return Ok(false);
        }
        let runner = Runner { drag: Some(self.unbroken.drag(total as usize)), ..surveyor.runner };
        let stops = study.own_points().iter().map(|point| &study.stops[point.stop]);
        let stops = Vec::from_iter(stops.filter(|stop| stop.ending.has_finished()));
        let differs = runner.pool.map(&stops, |stop| {
            let disk = surveyor.cleared(&left_at(&control.trace, stop.moment));
            let slow = restarter.run(runner, &disk, None)?;
            let has_failed = slow.said.outcome != SaveOutcome::Ok;
            Ok(has_failed || measure.skipped(&restarter.names, &slow, total) != stop.skipped)
        })?;
        Ok(differs.contains(&true))
    }

    /// Whether restarts only skip the pieces of what may be a cache, and a signal after the last piece
    /// makes the job save something else. Nothing then counts the work that this save holds.
    fn resumes_only_its_cache(
        &self,
        Study { roles, measure, checkpoints, tail, .. }: &Study,
    ) -> Result<bool> {
        let is_work =
            |it: &&Series| roles.is_state(it) || roles.is_a_result(it) || roles.is_named(it);
        if measure.is_independent() || checkpoints.iter().any(is_work) {
            return Ok(false);
        }
        let Unbroken { control, restarter, .. } = self.unbroken;
        let (runner, last) =
            (self.surveyor.runner, checkpoints.iter().max_by_key(|it| it.last().end));
        for aim in probe::aims(runner, self.unbroken, measure, last.copied(), *tail) {
            if probe::saving(runner, &restarter.names, control, &self.series, aim)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The first run under a signal that a restart goes on from, or else one that has saved in vain,
    /// or else one whose save is read although no work of it could be counted.
    fn signalled(&self, study: &Study) -> Result<Option<Signalled>> {
        let Unbroken { control, restarter, .. } = self.unbroken;
        let (runner, names) = (self.surveyor.runner, &restarter.names);
        let (mut in_vain, mut uncounted) = (None, None);
        for aim in probe::aims(runner, self.unbroken, &study.measure, None, study.tail) {
            let Some(run) = probe::saving(runner, names, control, &self.series, aim)? else {
                continue;
            };
            restarter.add_saver(&run);
            let restart = self.surveyor.restart(&run.disk)?;
            let measure = self.choose(study.roles.survey, std::slice::from_ref(&restart))?.measure;
            let marks = |run: &Run| measure.marks(run, &names.written(&run.trace)).len() as u64;
            let skips = restart.ending == Ending::Right
                && measure.skipped(names, &restart.run, self.total(&measure)) > 0;
            let (is_wrong, has_worked) =
                (matches!(restart.ending, Ending::Wrong(..)), marks(&run) > 1);
            if skips || is_wrong || measure == Measure::Nothing {
                return Ok(Some(Signalled { run, restart, measure }));
            }
            let read = opened(&restart.run, &run.disk);
            let is_read = (run.trace.changes())
                .any(|(at, change)| Some(at) >= run.said.fired_at && read.contains(&change.ino()));
            if has_worked {
                in_vain = in_vain.or(Some(Signalled { run, restart, measure }));
            } else if is_read && !measure.is_independent() && marks(&run) == 0 {
                uncounted = Some(Signalled { run, restart, measure: Measure::Nothing });
            }
        }
        Ok(in_vain.or(uncounted))
    }

    fn of_a_job_that_saves_on_signal(
        &self,
        survey: &Survey,
        Signalled { run, restart, measure }: Signalled,
    ) -> Result<Assessment> {
        let (names, unbroken) = (&self.unbroken.restarter.names, self.study(survey, &measure));
        let (mut all, signalled) = (self.plain(&unbroken), run.said.fired_at.unwrap_or(0));
        let (survey, series) =
            (self.surveyor.survey(&run.trace, signalled)?, names.written(&run.trace).series());
        let study =
            Study::new(names, &run, self.roles(&series, &survey), measure, all.habits.total);
        let saved = Vec::from_iter(series.iter().filter(|own| own.goes_beyond(&self.series)));
        all.needed.add(&run.disk, &opened(&restart.run, &run.disk));
        all.saved_shapes = saved.iter().map(|series| series.kind.shape.clone()).collect();
        (all.outline.series, all.outline.saves_on_signal) =
            (by_folder(saved.iter().map(|it| it.sample_name())), true);
        all.doubts.extend(unbroken.loses_unread_work().then_some(Doubt::UnreadSeries));
        let whole = |version| part(&run, signalled..run.trace.events.len(), version);
        match study.points.last() {
            Some(point) => {
                (all.one_checkpoint, all.with_work_left) =
                    (whole(point.version), vec![whole(point.version)])
            }
            None if study.measure == Measure::Nothing => all.doubts.push(Doubt::Progress),
            None => {
                all.never_resumes = Some(never_resumes(
                    &saved[0].sample_name(),
                    restart.ending != Ending::Right,
                    None,
                ));
                all.flawed = Some(whole(1));
            }
        }
        all.habits.routine = study.routine(names, &run);
        Ok(all)
    }

    fn of_a_job_that_does_not_resume(&self, study: &Study) -> Result<Assessment> {
        let mut all = self.plain(study);
        if let Some((series, stop)) = study.unresumed() {
            let (stop, start) = (&study.stops[stop], series.first().start);
            let (fails, blank) = (!stop.ending.has_finished(), &self.unbroken.control.trace.base);
            let words =
                if fails { None } else { resume_args(self.surveyor.runner, blank, series)? };
            all.never_resumes = Some(never_resumes(&series.name(), fails, words));
            all.flawed = Some(part(
                &self.unbroken.control,
                start..stop.moment,
                done_by(&study.marks, stop.moment).max(1),
            ));
        } else if study.measure == Measure::Nothing
            && study.roles.saved().any(|it| study.roles.survey.reads(it) || it.members.len() > 1)
        {
            all.doubts.push(Doubt::Progress);
        } else {
            return refuse(format!(
                "the job saves no checkpoint while it has work left, so there is nothing to resume from. Have it save every few steps, or give --faults signal and --signals if it saves only when it is told to stop. It writes:{}",
                String::from_iter(self.series.iter().map(|it| format!("\n  {}", it.name())))
            ));
        }
        Ok(all)
    }
}
