//! The runs of a job without faults. A job that cannot be judged is turned away here.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::checkpoints::find_checkpoints;
use super::clock::{may_show_the_time, wait_for_the_next_second};
use super::oracle::Job;
use super::restart::Restarter;
use super::result::{JobResult, ResultReader, files, would_serve};
use super::sampling::{estimate, sampling};
use crate::disk::Disk;
use crate::error::{Result, refuse};
use crate::explain::TempNames;
use crate::fault::{Family, Masking, Needed, StableWords, sites};
use crate::judge::SaveOutcome;
use crate::live::Storage;
use crate::progress::{Progress, Watcher};
use crate::record::{
    FreshRun, Load, Observed, Oracle, Recording, SaveResult, Saved, Target, as_programs_run,
    blank_disk, save,
};
use crate::report::Note;
use crate::sandbox::Termination;
use crate::scenario::JobCommand;
use crate::text::{counted, visible};
use crate::workload::{Epoch, Runner, gpu};

const MOST_FILES_LISTED: usize = 12;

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
        as_programs_run(Runner { storage, ..runner }, |runner| {
            record(runner, command, deadline, watcher)
        })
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

fn unbroken(runner: Runner, blank: &Disk, epoch: Epoch) -> Result<Observed<SaveResult>> {
    let ran = save(runner, blank, 1, None, epoch)?;
    let said = &ran.said.message;
    match ran.said.outcome {
        SaveOutcome::Ok if files(&ran.disk).is_empty() || ran.trace.changes().next().is_none() => {
            refuse(
                "the job writes nothing in the folder under test. Pass {dir} where it takes its output folder, or name that folder with --at",
            )
        }
        SaveOutcome::Ok => Ok(ran),
        SaveOutcome::Hung => refuse(format!(
            "the job does not end: it passed the timeout of {} s without any fault. Give it a few steps only, or raise --timeout.\n{said}",
            runner.scenario.options.timeout
        )),
        _ => refuse(format!("the job fails without any fault:\n{said}")),
    }
}

/// Runs the job without faults. `None` if forks behave unlike fresh processes.
fn record<'a>(
    runner: Runner<'a>,
    command: &JobCommand,
    deadline: Option<Instant>,
    watcher: Watcher,
) -> Result<Option<Recording<'a, Job>>> {
    let blank = &blank_disk(runner)?;
    let mut notes = BTreeSet::new();
    if let Some(at_once) =
        gpu::runs_that_fit(|| unbroken(runner.fresh(), blank, Epoch::Repeat).map(drop))?
    {
        notes.extend(runner.pool.limit_to(at_once)?.then_some(Note::GpuMemory { at_once }));
    }
    let began = blank.now();
    let controls =
        [(Runner { with_sources: true, ..runner }, Epoch::Attempt(0)), (runner, Epoch::Repeat)];
    let mut controls =
        runner.pool.map(&controls, |(runner, epoch)| unbroken(*runner, blank, *epoch))?;
    let (mut control, mut again) = (controls.remove(0), controls.remove(0));
    if may_show_the_time(&control.trace, &StableWords::between(&control.trace, &again.trace), began)
    {
        wait_for_the_next_second();
        again = unbroken(runner, blank, Epoch::Repeat)?;
    }
    runner.pool.expect_runs_of(control.said.took.max(again.said.took));
    watcher(Progress::Expecting(estimate(runner, &control.trace, again.said.took)));

    let words = Arc::new(StableWords::between(&control.trace, &again.trace));
    let restarter = Restarter::new(ResultReader::new(command, &words)?);
    let [own, other] =
        [&control, &again].map(|run| restarter.reader.result(runner, false, &run.disk));
    let (own, other) = (own?, other?);
    check_result(command, &restarter.reader, &own, &control.disk)?;
    let difference = other.difference(&own);
    let right = (difference.is_none() && !own.is_empty()).then_some(own);
    if right.is_none() {
        let files = would_serve(&control.trace, &control.disk, &again.disk);
        let files = files.iter().map(|path| visible(path.as_os_str().as_encoded_bytes(), false));
        notes.insert(Note::NoResult { difference, would_serve: files.collect() });
    }

    // The fresh run is mostly imports, so it runs in parallel with the restarts.
    let (checkpoints, fresh) = runner.pool.side_by_side(
        || {
            find_checkpoints(
                runner,
                &restarter,
                &control.trace,
                right.as_ref(),
                Needed::nothing(&words),
                deadline,
                watcher,
            )
        },
        || runner.forks().then(|| FreshRun::run(runner, blank, 1)).transpose(),
    );
    if let Some(fresh) = fresh? {
        let result = restarter.reader.result(runner, false, fresh.disk())?;
        let difference = fresh.difference([&control.trace, &again.trace], &words);
        if let Some(difference) = difference.or_else(|| result.difference(right.as_ref()?)) {
            watcher(Progress::UnlikeForks(&difference));
            return Ok(None);
        }
    }
    let checkpoints = checkpoints?;
    let in_another = checkpoints.meter.checkpoints(&again.trace).len() as u64;
    if in_another != checkpoints.count {
        return refuse(format!(
            "one run of the job saves {}, and another {in_another}, so how far a restart got cannot be told. Have it save by steps, and not by the clock",
            counted(checkpoints.count, "checkpoint")
        ));
    }
    let on_blank = restarter.restart(runner, true, blank, None)?.run.said;
    if on_blank.status != Termination::Code(0) && command.resume.is_none() {
        return refuse(format!("the job fails when it is run once more:\n{}", on_blank.complaint));
    }

    let sites = sites(&control.trace, &words, Masking::Random);
    let refuses_when_empty = on_blank.status != Termination::Code(0);
    let job =
        Job { restarter, checkpoints, right, refuses_when_empty, words: words.clone(), sites };
    job.acknowledge(&mut control);
    let (temp_names, control) =
        (TempNames::between(&control.trace, &again.trace), Saved::new(control));
    let points = &job.checkpoints.points;
    let part = |index: usize| {
        let start = index.checked_sub(1).map_or(0, |before| points[before].rest);
        control.part(start.min(points[index].rest)..points[index].rest, points[index].version)
    };
    // Prefer the second checkpoint, which has an older one beside it and work left after it.
    let one_checkpoint = part(usize::from(points.len() > 2));
    notes.extend(
        (job.right.is_some()
            && job.flawed_point().is_some()
            && runner.scenario.options.faults.contains(&Family::Signal))
        .then_some(Note::SignalResultsUnknown),
    );
    // The control judges the first checkpoint that is incomplete or passed over, if there is one.
    let incomplete = points.iter().position(|point| point.other_result.is_some()).map(part);
    let passed_over = job.checkpoints.passed_over.as_ref();
    let incomplete =
        incomplete.or_else(|| passed_over.map(|it| control.part(it.events.clone(), it.version)));
    let restart =
        |disk| job.load(Load { runner, use_cache: true, family: Family::Kill, disk }, None);
    let loads = [restart(&one_checkpoint.trace.base)?.0, restart(&one_checkpoint.disk)?.0];
    Ok(Some(Recording {
        control: Some(incomplete.unwrap_or(control.clone())),
        allows_for_control: true,
        finished: Some(one_checkpoint),
        needed: job.checkpoints.read.clone(),
        checkpoints: job.named_checkpoints(&control.trace, &temp_names.masks([&control.trace])),
        sampling: sampling(&control.trace, &job.checkpoints.read),
        gap: job.checkpoints.gap,
        notes,
        ..Recording::new(runner, Target::first(control), loads, temp_names, words, job)
    }))
}

fn check_result(
    command: &JobCommand,
    reader: &ResultReader,
    result: &JobResult,
    disk: &Disk,
) -> Result<()> {
    if let Some(pattern) = reader.unmatched(disk) {
        let files = files(disk);
        let listed = files.iter().rev().take(MOST_FILES_LISTED).rev();
        let listed = listed.map(|(path, _)| {
            format!("\n  {}", visible(path.as_os_str().as_encoded_bytes(), false))
        });
        return refuse(format!(
            "--result {} matches nothing in the folder once the job has ended. Its paths start inside the folder, which has {}{}:{}",
            command.results[pattern],
            counted(files.len(), "file"),
            if files.len() > MOST_FILES_LISTED { ", among them" } else { "" },
            String::from_iter(listed)
        ));
    }
    let complaint = result.complaint.as_ref();
    complaint
        .map_or(Ok(()), |said| refuse(format!("--result-cmd fails after an unbroken run:\n{said}")))
}
