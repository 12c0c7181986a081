//! Finds a job's checkpoints, by restarting it after each of its operations.
//!
//! A checkpoint is complete from the first moment at which a restart resumes from it and ends
//! right. No later fault may send a restart further back.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use super::meter::WorkMeter;
use super::restart::{Restart, Restarter};
use super::result::JobResult;
use crate::crash::{Moment, applied};
use crate::disk::{Change, Trace};
use crate::error::{Error, Result};
use crate::fault::Needed;
use crate::ledger::Gap;
use crate::limits::Limits;
use crate::progress::{Progress, Watcher};
use crate::sandbox::Termination;
use crate::workload::{Runner, clear_tmp};

/// A complete checkpoint. Its places are numbers of events in the job's trace.
pub struct ResumePoint {
    pub version: u64,
    pub complete: usize,
    /// The event at which its save is over and the next has not begun.
    pub rest: usize,
    /// The event at which the next checkpoint is written. By then this one should be durable.
    pub superseded: Option<usize>,
    /// What a restart from it ends with, if that is not what an unbroken run does.
    pub other_result: Option<JobResult>,
}

/// A checkpoint that the job writes and no restart ever reads, as where steps are sorted as text.
pub struct PassedOver {
    pub version: u64,
    pub events: Range<usize>,
}

pub struct Checkpoints {
    pub meter: WorkMeter,
    pub count: u64,
    pub points: Vec<ResumePoint>,
    pub passed_over: Option<PassedOver>,
    /// The kinds of path that restarts read.
    pub read: Needed,
    /// Why some moments were not tried, if there are any.
    pub gap: Option<Gap>,
}

/// A restart that succeeded.
struct Step<'a> {
    moment: usize,
    result: &'a JobResult,
}

/// The moments to restart from: after each change, except in the middle of a run of writes.
fn moments(trace: &Trace) -> Vec<usize> {
    let changes: Vec<_> = trace.changes().collect();
    let goes_on = |pair: &[(usize, &Change)]| matches!(pair, [(_, Change::Write(a)), (_, Change::Write(b))] if a.ino == b.ino);
    let inner = changes.windows(2).filter(|pair| !goes_on(pair)).map(|pair| pair[1].0);
    inner.chain([trace.events.len()]).collect()
}

pub fn left_at(trace: &Trace, moment: usize) -> crate::disk::Disk {
    let mut disk = applied(trace, Moment::before(moment));
    clear_tmp(&mut disk);
    disk
}

/// Finds the checkpoints. `right` is an unbroken run's result, if comparable. `read` starts empty.
pub fn find_checkpoints(
    runner: Runner,
    restarter: &Restarter,
    trace: &Trace,
    right: Option<&JobResult>,
    mut read: Needed,
    deadline: Option<Instant>,
    watcher: Watcher,
) -> Result<Checkpoints> {
    let (moments, mut limits, done) =
        (moments(trace), Limits::until(deadline), AtomicUsize::new(0));
    let hangs = |restart: &Restart| {
        Vec::from_iter((restart.run.said.status == Termination::Hung).then_some(restart.run.id))
    };
    let restarts = limits.map(runner.pool, &moments, hangs, |moment| {
        watcher(Progress::Restarting { done: done.fetch_add(1, Relaxed), total: moments.len() });
        restarter.restart(runner, true, &left_at(trace, *moment), None)
    })?;
    let gap = (restarts.len() < moments.len()).then(|| limits.gap());
    for Restart { run, .. } in restarts.iter().filter(|restart| restart.result.is_some()) {
        let bodies = run.questions.iter().flat_map(|questions| questions.bodies(&run.trace.base));
        read.add(&run.trace.base, &Vec::from_iter(bodies));
    }
    let never = || never_resumes(&restarts, gap);
    let meter = WorkMeter::choose(trace, &read).ok_or_else(never)?;
    let starts = meter.checkpoints(trace);
    let mut steps: BTreeMap<u64, Vec<Step>> = BTreeMap::new();
    for (&moment, Restart { run, result }) in moments.iter().zip(&restarts) {
        let skipped = starts.len().saturating_sub(meter.checkpoints(&run.trace).len());
        if let Some(result) = result.as_ref().filter(|_| skipped > 0) {
            steps.entry(skipped as u64).or_default().push(Step { moment, result });
        }
    }
    let points =
        steps.iter().map(|(version, steps)| point(*version, steps, trace, right, &starts, &read));
    let points: Vec<_> = points.collect();
    if points.is_empty() {
        return Err(never());
    }
    let passed_over = passed_over(trace, &starts, &points, &moments, &restarts);
    Ok(Checkpoints { count: starts.len() as u64, meter, points, passed_over, read, gap })
}

fn passed_over(
    trace: &Trace,
    starts: &[usize],
    points: &[ResumePoint],
    moments: &[usize],
    restarts: &[Restart],
) -> Option<PassedOver> {
    let mut opened = HashSet::new();
    for Restart { run, .. } in restarts {
        opened.extend(run.questions.as_ref()?.bodies(&run.trace.base));
    }
    let unread =
        starts.iter().position(|start| !opened.contains(&trace.events[*start].op.ino()))?;
    let version = unread as u64 + 1;
    let before = points.iter().rfind(|point| point.version < version)?;
    let end = starts.get(unread + 1).copied().unwrap_or(trace.events.len());
    let Restart { result, .. } = restarts.get(moments.partition_point(|moment| *moment < end))?;
    // A job may trust a checkpoint only once it has begun the next, or keep unread copies of each.
    let is_by_design =
        before.complete > starts[unread] || points.iter().any(|point| point.version >= version);
    (result.is_some() && !is_by_design)
        .then(|| PassedOver { version, events: before.rest.min(starts[unread])..end })
}

fn never_resumes(restarts: &[Restart], gap: Option<Gap>) -> Error {
    let failed: Vec<_> = restarts.iter().filter(|restart| restart.result.is_none()).collect();
    let advice = "It must resume by itself when it is run again on the same folder; --resume names another command for that";
    match (failed.get(failed.len() / 2), gap) {
        (_, Some(gap @ (Gap::Time | Gap::Interrupted))) => Error::Host(format!(
            "no checkpoint of the job had been found when {}",
            if gap == Gap::Time { "the time limit came" } else { "savecheck was interrupted" }
        )),
        (Some(restart), _) if failed.len() * 2 > restarts.len() => Error::Workload(format!(
            "the job never resumes: its restarts fail. {advice}. One of them said:\n{}",
            restart.run.said.complaint
        )),
        _ => Error::Workload(format!(
            "the job never resumes: every restart does all its work again. {advice}"
        )),
    }
}

fn point(
    version: u64,
    steps: &[Step],
    trace: &Trace,
    right: Option<&JobResult>,
    starts: &[usize],
    read: &Needed,
) -> ResumePoint {
    let is_right = |step: &&Step| right.is_none_or(|right| step.result == right);
    // If no restart from this checkpoint ends right, use the moment at which the job paused to
    // compute.
    let pause_at = |step: &&Step| {
        let earlier = trace.changes().rfind(|(event, _)| *event < step.moment);
        let time = |event: usize| trace.events.get(event).map(|event| event.time);
        time(step.moment)
            .zip(earlier.and_then(|(event, _)| time(event)))
            .map(|(next, last)| next - last)
    };
    let cleanest = steps.iter().find(is_right).or(steps.iter().max_by_key(pause_at));
    let result = cleanest.expect("a version has a step").result;
    let good: Vec<_> =
        steps.iter().filter(|step| right.is_none() || step.result == result).collect();
    let complete = good[0].moment;
    let superseded = starts.iter().copied().find(|start| *start >= complete);
    let before_next = good.iter().rfind(|step| superseded.is_none_or(|next| step.moment <= next));
    let last_good = before_next.map_or(complete, |step| step.moment);
    // The next save may have made its temp file or its folder by then.
    let busy: HashSet<_> = (trace.changes().filter(|(event, _)| *event >= last_good))
        .flat_map(|(_, change)| change.entries().map(|entry| entry.folder).chain([change.ino()]))
        .collect();
    let needed = read.inodes(trace);
    let begins_next = trace.changes().find(|(event, change)| {
        (complete..last_good).contains(event)
            && matches!(change, Change::Create { ino, .. } if busy.contains(ino) && needed.contains(ino))
    });
    ResumePoint {
        version,
        complete,
        rest: begins_next.map_or(last_good, |(event, _)| event),
        superseded,
        other_result: right.filter(|right| result != *right).map(|_| result.clone()),
    }
}
