//! The rules about saves that go wrong without any fault, or under one that only takes time.

use super::{Cause, Evidence, Explanation, found};
use crate::disk::{Change, Op, Paths};
use crate::fault::Injection;
use crate::judge::{Outcome, SaveOutcome};
use crate::workload::How;

const WAIT_FOR_IT: &str = "wait for the writing to end before reporting success, or report a save only when its background work is done";

pub fn acknowledged_early(evidence: &Evidence) -> Option<Explanation> {
    let is_left_running = evidence.left_processes
        && evidence.save == SaveOutcome::Ok
        && evidence.load != Outcome::New;
    (evidence.probed.acknowledged_early || is_left_running).then_some(())?;
    let summary =
        "the save reports success while its checkpoint is still being written in the background";
    found(Cause::ReturnsEarly, &[], summary.into(), WAIT_FOR_IT)
}

pub fn stale_file(evidence: &Evidence) -> Option<Explanation> {
    let stale = &evidence.probed.stale;
    let name = evidence.name(*stale.first()?);
    (!matches!(evidence.load, Outcome::Old | Outcome::Older)).then_some(())?;
    let summary = format!(
        "{name} is left over from an earlier save, and the load takes it for part of this one"
    );
    let fix =
        "write each save into a new folder, or list its files in a manifest and load only those";
    found(Cause::StaleFile, stale, summary, fix)
}

/// The save takes away a checkpoint that it has just put in place itself.
pub fn pruned_the_newest(evidence: &Evidence) -> Option<Explanation> {
    let trace = evidence.trace;
    let is_own = |ino| trace.base.get(ino).is_err() && evidence.needed.contains(&ino);
    let is_gone = |ino| evidence.left.get(ino).is_ok_and(|inode| inode.links == 0);
    let (event, change) = trace.changes().rfind(|(_, change)| {
        matches!(change, Change::Unlink { .. }) && is_own(change.ino()) && is_gone(change.ino())
    })?;
    let name = evidence.masks.quoted(&evidence.paths_after(event).of(change.ino()));
    let summary = format!(
        "the save removes {name}, which it has just written, in place of an older checkpoint"
    );
    let fix = "order checkpoints by their step as a number, and never remove the one just saved";
    found(Cause::PrunedWrongCheckpoint, &[change.ino()], summary, fix)
}

/// The new checkpoint is there, and the load passes it over.
pub fn older_chosen(evidence: &Evidence) -> Option<Explanation> {
    matches!(evidence.load, Outcome::Old | Outcome::Older | Outcome::Nothing).then_some(())?;
    let names = Paths::new(evidence.left);
    let written = || evidence.trace.changes().rev().filter(|(_, change)| change.alters_content());
    let is_kept = |ino| names.ancestry(ino).next().is_some();
    let (_, change) = (written()
        .find(|(_, it)| is_kept(it.ino()) && evidence.needed.contains(&it.ino())))
    .or(written().find(|(_, it)| is_kept(it.ino())))?;
    let summary = format!(
        "the save writes {}, and the load does not take its data from there",
        evidence.name(change.ino())
    );
    let fix =
        "have the load choose the highest step, as a number, and read from where the save writes";
    found(Cause::WrongCheckpointChosen, &[change.ino()], summary, fix)
}

pub fn incomplete_state(evidence: &Evidence) -> Option<Explanation> {
    (evidence.load == Outcome::Wrong).then_some(())?;
    if evidence.is_job {
        let summary = "a restart from a complete checkpoint ends with another result than an unbroken run, so the checkpoint lacks part of the job's state";
        let fix = "save and restore all that the next step depends on: every random generator, the position in the data, the optimizer, the scheduler and the scaler";
        return found(Cause::IncompleteState, &[], summary.into(), fix);
    }
    let (what, fix) = match evidence.differences.first() {
        Some(first) if first.how == How::Retyped => (
            format!("`{}`", first.key),
            "store it in a form that keeps its type, or convert it back on load",
        ),
        Some(first) => (format!("`{}`", first.key), "save it, and restore it on load"),
        None => ("the state".into(), "save every part of the state, and restore each on load"),
    };
    found(
        Cause::IncompleteState,
        &[],
        format!("{what} does not come back as it was saved, even without any fault"),
        fix,
    )
}

pub fn live_buffers(evidence: &Evidence) -> Option<Explanation> {
    matches!(evidence.fault().injected, Some(Injection::Stall { .. })).then_some(())?;
    let (stalled, later) = (evidence.struck?, &evidence.trace.events[evidence.fired_at?..]);
    let size = |disk: &crate::disk::Disk, ino| disk.get(ino).ok().map(|inode| inode.size());
    let mut written = later.iter().filter_map(|event| Some(event.op.write()?.ino));
    let whole = written.find(|ino| {
        let twin = evidence.complete.find(evidence.paths_after(usize::MAX).of(*ino));
        evidence.is_read(*ino)
            && twin.is_some_and(|twin| size(evidence.complete, twin) == size(evidence.left, *ino))
    });
    if let Some(ino) = whole.filter(|_| matches!(evidence.load, Outcome::Wrong | Outcome::Refused))
    {
        let summary = format!(
            "{} is written from buffers that the program goes on changing, so a slow disk stores a mix of steps",
            evidence.name(ino)
        );
        let fix = "copy the state before handing it to the background writer, or wait for the writer before the next step";
        return found(Cause::LiveBuffers, &[ino], summary, fix);
    }
    let summary = format!(
        "the save stops waiting while {} is slow to be written, and goes on as if it were done",
        evidence.name(stalled)
    );
    found(Cause::ReturnsEarly, &[stalled], summary, WAIT_FOR_IT)
}

pub fn endless_wait(evidence: &Evidence) -> Option<Explanation> {
    let failed = evidence.trace.events.iter().find_map(|event| match &event.op {
        Op::Failed(op, errno) => Some((op.ino(), errno)),
        _ => None,
    });
    let (summary, fix) = match failed.filter(|_| evidence.save == SaveOutcome::Hung) {
        Some((ino, errno)) => (
            format!(
                "after {errno:?} on {}, the save waits or tries again without end",
                evidence.name(ino)
            ),
            "give up after a few tries, and pass the error on to every thread and rank that waits",
        ),
        None if evidence.fault().race().is_some() => (
            "a process waits without end for another that is no longer going to act".into(),
            "take locks in one order, try again once a lock is free, and give every wait a timeout",
        ),
        None => (
            format!(
                "the {} waits or loops without end on what the fault has left",
                if evidence.load == Outcome::Hung { "load" } else { "save" }
            ),
            "give every wait a timeout, lock with flock, which ends with its process, and check lengths that come from a file",
        ),
    };
    found(Cause::EndlessWait, &Vec::from_iter(failed.map(|(ino, _)| ino)), summary, fix)
}
