//! Records a job: its unbroken runs, and what restarts make of them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::assess::{Assessment, Assessor};
use super::oracle::Job;
use super::other_ranks::{Fate, OtherRanks};
use super::restart::Ending;
use super::sampling::{estimate, sampling};
use super::state::States;
use super::survey::Surveyor;
use super::unbroken::Unbroken;
use crate::disk::Disk;
use crate::error::{Result, refuse};
use crate::explain::TempNames;
use crate::fault::{Family, Masking};
use crate::judge::SaveOutcome;
use crate::ledger::Doubt;
use crate::live::Storage;
use crate::progress::{Progress, Watcher};
use crate::record::{FreshRun, Recording, Saved, Target, as_programs_run, blank_disk, save};
use crate::report::{Note, Outline, StateOutline};
use crate::sandbox::Shared;
use crate::scenario::JobCommand;
use crate::workload::{Epoch, Runner, headline};

/// If only the storage stops the job, that run is the control of what a local disk has shown.
pub fn record_job<'a>(
    runner: Runner<'a>,
    command: &JobCommand,
    deadline: Option<Instant>,
    watcher: Watcher,
) -> Result<Box<Recording<'a>>> {
    // A job's checkpoint can end between any two of its calls.
    let runner = Runner { joins_writes: false, ..runner };
    let on = |storage| {
        let runner = Runner { storage, ..runner };
        as_programs_run(runner, watcher, |runner| record(runner, command, deadline, watcher))
    };
    let error = match on(runner.storage) {
        Err(error) if runner.storage.is_unusual() && !error.is_hosts() => error,
        recording => return Ok(Box::new(recording?)),
    };
    let Ok(local) = on(Storage::default()) else { return Err(error) };
    let (runner, blank) =
        (Runner { storage: runner.storage, ..local.runner }, &local.target.control.trace.base);
    let control = Saved::new(save(
        Runner { with_sources: true, ..runner },
        blank,
        1,
        None,
        Epoch::Attempt(0),
    )?);
    if control.result.outcome == SaveOutcome::Ok && control.trace.refusals.is_empty() {
        return Err(error);
    }
    Ok(Box::new(Recording {
        runner,
        target: Arc::new(Target { works_only_locally: true, ..Target::first(control.clone()) }),
        control: Some(control),
        allows_for_control: false,
        checkpoints: Vec::new(),
        ..local
    }))
}

/// `None` if forks behave unlike fresh processes.
fn record<'a>(
    runner: Runner<'a>,
    command: &JobCommand,
    deadline: Option<Instant>,
    watcher: Watcher,
) -> Result<Option<Recording<'a, Job>>> {
    let blank = &blank_disk(runner)?;
    let unbroken = Unbroken::run(runner, command, blank)?;
    let (control, restarter) = (&unbroken.control, &unbroken.restarter);
    if runner.pool.shared() == Shared::Memory {
        watcher(Progress::UnlikeForks("a library makes shared memory as it is imported"));
    }
    watcher(Progress::Expecting(estimate(runner, &control.trace, unbroken.again.said.took)));
    let temp_names = TempNames::between(&control.trace, &unbroken.again.trace);
    let masks = temp_names.masks([&control.trace]);
    let surveyor = Surveyor { runner, restarter, deadline, watcher, without: &[] };
    let assessor = Assessor::new(surveyor, &unbroken, command, &masks)?;

    // The fresh run is mostly imports, so it runs in parallel with the restarts.
    let (assessment, is_like_forks) = runner.pool.side_by_side(
        || assessor.assess(),
        || {
            let difference = fresh_difference(runner, &unbroken, blank)?;
            Result::<_>::Ok(difference.inspect(|how| watcher(Progress::UnlikeForks(how))).is_none())
        },
    );
    if !is_like_forks? {
        return Ok(None);
    }
    let (mut all, on_blank) = (assessment?, surveyor.restart(blank)?);
    let refuses_when_empty = matches!(on_blank.ending, Ending::Failed | Ending::Hung);
    if refuses_when_empty && !command.has_its_own_restart() {
        return refuse(format!(
            "the job fails when it is run once more:\n{}",
            on_blank.run.said.message
        ));
    }
    let blockers = all.blockers.clone();
    let surveyor = Surveyor { without: &blockers, ..surveyor };
    let restarts = [
        surveyor.restart(&all.one_checkpoint.trace.base)?,
        surveyor.restart(&all.one_checkpoint.disk)?,
    ];

    let mut notes = unbroken.notes.clone();
    notes.extend((all.checkpoints.len() == 1).then_some(Note::SavesOnce));
    let other_ranks = match command.resume_ranks {
        Some(ranks) => try_other_ranks(surveyor, blank, ranks, &mut all, &mut notes)?,
        None => None,
    };
    let Unbroken { mut control, mut again, restarter, .. } = unbroken;
    if let Some(right) = restarter
        .right
        .as_ref()
        .filter(|_| !notes.iter().any(|it| matches!(it, Note::BesideTensors(_))))
    {
        let resumed = restarter.reader.result(runner, true, &restarts[1].run.disk)?;
        notes.extend(resumed.aside(right).map(Note::BesideTensors));
    }
    let outline = Outline { state: restarter.states.as_ref().map(States::outline), ..all.outline };
    all.habits.acknowledge_control(&restarter.names, &mut control);
    all.habits.acknowledge(&restarter.names, &mut again, None);
    for work in &mut control.said.course.work {
        work.lasts = again.said.course.lasts(&work.cue).unwrap_or(work.lasts).min(work.lasts);
    }
    let (control, words) = (Saved::new(control), restarter.names.words.clone());
    let job = Job {
        restarter,
        habits: all.habits,
        series: all.series,
        saved_shapes: all.saved_shapes,
        incomplete: all.incomplete,
        errs_alike: all.errs_alike,
        never_resumes: all.never_resumes,
        refuses_when_empty,
        starts_differently: command.has_its_own_restart()
            && matches!(on_blank.ending, Ending::Wrong(..)),
        other_ranks,
        sees_state: outline.state.as_ref().is_some_and(StateOutline::shows_all),
        max_lost: command.max_lost,
    };
    let loads = restarts.map(|restart| job.loaded(restart, Family::Kill));
    Ok(Some(Recording {
        control: Some(all.flawed.unwrap_or(control.clone())),
        allows_for_control: job.never_resumes.is_none(),
        finished: Some(all.one_checkpoint),
        sampling: sampling(&control.trace, &all.needed),
        needed: all.needed,
        checkpoints: all.checkpoints,
        gap: all.gap,
        doubts: all.doubts,
        outline: Some(outline),
        notes,
        ..Recording::new(runner, Target::first(control), loads, temp_names, words, job)
    }))
}

/// Restarts from each checkpoint on so many ranks. If one goes wrong, that becomes the control.
fn try_other_ranks(
    surveyor: Surveyor,
    blank: &Disk,
    ranks: usize,
    all: &mut Assessment,
    notes: &mut BTreeSet<Note>,
) -> Result<Option<OtherRanks>> {
    let Surveyor { runner, restarter, .. } = surveyor;
    if all.flawed.is_some() || all.with_work_left.is_empty() {
        all.doubts.push(Doubt::OtherRanks);
        return Ok(None);
    }
    let other = OtherRanks::new(runner, restarter, blank, ranks)?;
    let fates = runner.pool.map(&all.with_work_left, |saved| {
        Ok(other
            .restart(runner, restarter, &all.habits.measure, &surveyor.restart(&saved.disk)?)?
            .1)
    })?;
    for (fate, saved) in fates.into_iter().zip(&all.with_work_left) {
        match fate {
            Fate::GoesOn => {}
            Fate::Refuses(said) => {
                _ = notes.insert(Note::RefusesOtherRanks { ranks, said: headline(&said) })
            }
            Fate::Unknown => all.doubts.push(Doubt::OtherRanks),
            Fate::Hangs | Fate::Differs(..) => {
                all.flawed = Some(saved.clone());
                return Ok(Some(other));
            }
        }
    }
    Ok(None)
}

/// How a run of the user's own command, in fresh processes, differs from the others, if it does.
fn fresh_difference(runner: Runner, unbroken: &Unbroken, blank: &Disk) -> Result<Option<String>> {
    let as_given = Runner { scenario: runner.scenario.as_given(), ..runner };
    let is_direct = as_given.scenario != runner.scenario && runner.pool.shared() != Shared::Unknown;
    if !runner.forks() && !is_direct {
        return Ok(None);
    }
    let (fresh, Unbroken { control, again, restarter, .. }) =
        (FreshRun::run(as_given, blank, 1)?, unbroken);
    let result = restarter.reader.result(runner, false, fresh.disk())?;
    // A lone process may save by the clock, and so at other steps. Ranks must keep their numbers.
    let masking =
        if runner.scenario.options.ranks > 1 { Masking::Random } else { Masking::Numbers };
    let difference =
        fresh.difference([&control.trace, &again.trace], &restarter.names.words, masking);
    Ok(difference.or_else(|| result.difference(restarter.right.as_ref()?)))
}
