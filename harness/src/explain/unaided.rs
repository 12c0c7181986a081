//! The rules about saves that go wrong without any fault, or under one that only takes time.

use super::{Cause, Evidence, Explanation, Fix, found};
use crate::disk::{Change, Op, Paths};
use crate::fault::Injection;
use crate::judge::{Outcome, SaveOutcome};
use crate::workload::How;

pub fn acknowledged_early(evidence: &Evidence) -> Option<Explanation> {
    let is_left_running = evidence.left_processes
        && evidence.save == SaveOutcome::Ok
        && evidence.load != Outcome::New;
    (evidence.probed.acknowledged_early || is_left_running).then_some(())?;
    let summary =
        "the save reports success while its checkpoint is still being written in the background";
    found(Cause::ReturnsEarly, &[], summary.into(), Fix::WaitForWriter)
}

pub fn stale_file(evidence: &Evidence) -> Option<Explanation> {
    let stale = &evidence.probed.stale;
    let name = evidence.name(*stale.first()?);
    (!matches!(evidence.load, Outcome::Old | Outcome::Older)).then_some(())?;
    let summary = format!(
        "{name} is left over from an earlier save, and the load takes it for part of this one"
    );
    found(Cause::StaleFile, stale, summary, Fix::LoadOnlyListedFiles)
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
    found(Cause::PrunedWrongCheckpoint, &[change.ino()], summary, Fix::PruneByNumber)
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
    found(Cause::WrongCheckpointChosen, &[change.ino()], summary, Fix::ChooseByNumber)
}

pub fn incomplete_state(evidence: &Evidence) -> Option<Explanation> {
    (evidence.load == Outcome::Wrong).then_some(())?;
    let (what, fix) = match evidence.differences.first() {
        Some(first) if first.how == How::Retyped => (format!("`{}`", first.key), Fix::KeepType),
        Some(first) => (format!("`{}`", first.key), Fix::SaveValue),
        None => ("the state".into(), Fix::SaveWholeState),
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
        return found(Cause::LiveBuffers, &[ino], summary, Fix::CopyState);
    }
    let summary = format!(
        "the save stops waiting while {} is slow to be written, and goes on as if it were done",
        evidence.name(stalled)
    );
    found(Cause::ReturnsEarly, &[stalled], summary, Fix::WaitForWriter)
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
            Fix::BoundRetries,
        ),
        None if evidence.fault().race().is_some() => (
            "a process waits without end for another that is no longer going to act".into(),
            Fix::OrderLocks,
        ),
        None => (
            format!(
                "the {} waits or loops without end on what the fault has left",
                if evidence.load == Outcome::Hung { "load" } else { "save" }
            ),
            Fix::BoundWaits,
        ),
    };
    found(Cause::EndlessWait, &Vec::from_iter(failed.map(|(ino, _)| ino)), summary, fix)
}
