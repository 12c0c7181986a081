//! The runs of a job without faults. A job that cannot be judged is turned away here.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::judge::Job;
use super::ladder::climb;
use super::product::{Inspector, Product, files, would_serve};
use super::restart::Restarter;
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::explain::TempNames;
use crate::explore::fresh::Fresh;
use crate::explore::memo::Observed;
use crate::explore::progress::{Progress, Watcher};
use crate::explore::save::{Conduct, Saved, save};
use crate::fault::{Family, Masking, Needed, StableWords, sites};
use crate::judge::SaveOutcome;
use crate::ledger::Gap;
use crate::report::Note;
use crate::sandbox::Termination;
use crate::scenario::JobCommand;
use crate::text::{counted, visible};
use crate::workload::{Epoch, Runner, gpu};

const MOST_FILES_LISTED: usize = 12;

/// What is known of a job once it has run without faults, and has been restarted throughout.
pub struct Recorded {
    pub job: Job,
    pub control: Arc<Saved>,
    /// One checkpoint's part of the control, for the faults that strike a complete checkpoint.
    pub one_checkpoint: Arc<Saved>,
    /// The part for the first checkpoint that is incomplete or passed over, if there is one.
    pub incomplete: Option<Arc<Saved>>,
    pub temp_names: TempNames,
    pub words: Arc<StableWords>,
    pub read: Needed,
    pub gap: Option<Gap>,
    pub notes: BTreeSet<Note>,
}

fn refuse<T>(complaint: String) -> Result<T> {
    Err(Error::Workload(complaint))
}

fn unbroken(runner: Runner, blank: &Disk, epoch: Epoch) -> Result<(Observed<Conduct>, Duration)> {
    let ran = save(runner, blank, 1, None, epoch)?;
    let said = &ran.said.message;
    match ran.said.outcome {
        SaveOutcome::Ok if files(&ran.disk).is_empty() || ran.trace.changes().next().is_none() => refuse(
            "the job writes nothing in the folder under test. Pass {dir} where it takes its output folder, or name that folder with --at".into(),
        ),
        SaveOutcome::Ok => Ok((ran.clone(), ran.said.took)),
        SaveOutcome::Hung => refuse(format!(
            "the job does not end: it passed the timeout of {} s without any fault. Give it a few steps only, or raise --timeout.\n{said}",
            runner.scenario.options.timeout
        )),
        _ if runner.pool.sandbox.walls.private_network => refuse(format!(
            "the job fails without any fault:\n{said}\nIt has no network here, unless --network is given."
        )),
        _ => refuse(format!("the job fails without any fault:\n{said}")),
    }
}

/// Runs the job without faults. `None` if forks behave unlike fresh processes.
pub fn record(
    runner: Runner,
    command: &JobCommand,
    blank: &Disk,
    deadline: Option<Instant>,
    watcher: Watcher,
) -> Result<Option<Recorded>> {
    let mut notes = BTreeSet::new();
    if let Some(at_once) =
        gpu::runs_that_fit(|| unbroken(runner.fresh(), blank, Epoch::Repeat).map(drop))?
    {
        notes.extend(runner.pool.limit_to(at_once).then_some(Note::GpuMemory { at_once }));
    }
    let controls =
        [(Runner { with_sources: true, ..runner }, Epoch::Attempt(0)), (runner, Epoch::Repeat)];
    let mut controls =
        runner.pool.map(&controls, |(runner, epoch)| unbroken(*runner, blank, *epoch))?;
    let ((mut control, slower), (again, took)) = (controls.remove(0), controls.remove(0));
    runner.pool.expect_runs_of(slower.max(took));
    watcher(Progress::Expecting(estimate(runner, &control, took)));

    let words = Arc::new(StableWords::between(&control.trace, &again.trace));
    let restarter = Restarter::new(Inspector::new(command, &words)?);
    let [own, other] =
        [&control, &again].map(|run| restarter.inspector.product(runner, false, &run.disk));
    let (own, other) = (own?, other?);
    check_result(command, &restarter.inspector, &own, &control.disk)?;
    let difference = other.difference(&own);
    let right = (difference.is_none() && !own.is_empty()).then_some(own);
    if right.is_none() {
        let files = would_serve(&control.trace, &control.disk, &again.disk);
        let files = files.iter().map(|path| visible(path.as_os_str().as_encoded_bytes(), false));
        notes.insert(Note::NoResult { difference, would_serve: files.collect() });
    }

    // The fresh run is mostly imports, so it runs in parallel with the restarts.
    let (ladder, fresh) = runner.pool.side_by_side(
        || {
            climb(
                runner,
                &restarter,
                &control.trace,
                right.as_ref(),
                Needed::nothing(&words),
                deadline,
                watcher,
            )
        },
        || runner.forks().then(|| Fresh::run(runner, blank, 1)).transpose(),
    );
    if let Some(fresh) = fresh? {
        let product = restarter.inspector.product(runner, false, fresh.disk())?;
        let ends_otherwise = right.as_ref().is_some_and(|right| product != *right);
        if ends_otherwise || fresh.differs_from([&control.trace, &again.trace], &words) {
            return Ok(None);
        }
    }
    let ladder = ladder?;
    let checkpoints = ladder.gauge.checkpoints(&again.trace).len() as u64;
    if checkpoints != ladder.checkpoints {
        return refuse(format!(
            "one run of the job saves {}, and another {checkpoints}, so how far a restart got cannot be told. Have it save by steps, and not by the clock",
            counted(ladder.checkpoints, "checkpoint")
        ));
    }
    let on_blank = restarter.restart(runner, true, blank, None)?.run.said;
    if on_blank.status != Termination::Code(0) && command.resume.is_none() {
        return refuse(format!("the job fails when it is run once more:\n{}", on_blank.complaint));
    }

    let (read, gap) = (ladder.read.clone(), ladder.gap);
    let sites = sites(&control.trace, &words, Masking::Random);
    let refuses_when_empty = on_blank.status != Termination::Code(0);
    let job = Job { restarter, ladder, right, refuses_when_empty, words: words.clone(), sites };
    job.acknowledge(&mut control.said, &control.trace);
    let (temp_names, control) =
        (TempNames::between(&control.trace, &again.trace), Saved::new(control));
    let rungs = &job.ladder.rungs;
    let part = |index: usize| {
        let start = index.checked_sub(1).map_or(0, |before| rungs[before].rest);
        control.part(start.min(rungs[index].rest)..rungs[index].rest, rungs[index].version)
    };
    // Prefer the second checkpoint, which has an older one beside it and work left after it.
    let one_checkpoint = part(usize::from(rungs.len() > 2));
    notes.extend(
        (job.right.is_some()
            && job.flawed_rung().is_some()
            && runner.scenario.options.faults.contains(&Family::Signal))
        .then_some(Note::SignalResultsUnknown),
    );
    let incomplete = rungs.iter().position(|rung| rung.other_product.is_some()).map(part);
    let passed_over = job.ladder.passed_over.as_ref();
    let incomplete =
        incomplete.or_else(|| passed_over.map(|it| control.part(it.events.clone(), it.version)));
    Ok(Some(Recorded {
        job,
        control,
        one_checkpoint,
        incomplete,
        temp_names,
        words,
        read,
        gap,
        notes,
    }))
}

fn check_result(
    command: &JobCommand,
    inspector: &Inspector,
    product: &Product,
    disk: &Disk,
) -> Result<()> {
    if let Some(pattern) = inspector.unmatched(disk) {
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
    let complaint = product.complaint.as_ref();
    complaint
        .map_or(Ok(()), |said| refuse(format!("--result-cmd fails after an unbroken run:\n{said}")))
}

/// About how long the check will take. A fault that the job can react to costs a run and a restart;
/// of the others, the cache spares about half the restarts, and those that run do half the work.
fn estimate(runner: Runner, control: &Observed<Conduct>, one_run: Duration) -> Duration {
    let (options, effort) = (&runner.scenario.options, runner.scenario.effort());
    let operations =
        control.trace.changes().filter(|(_, change)| change.entries().next().is_some()).count() * 2;
    let trials = effort.trials.min(operations * 4).max(operations / 2);
    let trials = options.max_trials.map_or(trials, |cap| trials.min(cap));
    let cost = |family: &Family| if family.reruns() { 1.5 } else { 0.25 };
    let runs =
        operations as f64 / 4.0 + options.faults.iter().map(cost).sum::<f64>() * trials as f64;
    one_run.mul_f64(runs / runner.pool.jobs() as f64) + *runner.pool.longest_import.lock() * 2
}
