//! The rules about a save that does not get past what an earlier one has left.

use super::faults::no_file_sync;
use super::{Cause, Evidence, Explanation, Fix, found, litter};
use crate::disk::{Change, Ino, Inode, Op, ROOT};
use crate::judge::{SaveOutcome, is_whole};

/// The files that are neither as before the save nor as after it.
fn unfinished(evidence: &Evidence) -> Vec<Ino> {
    let (base, complete) = (&evidence.trace.base, evidence.complete);
    let files = evidence.left.walk(ROOT).into_iter().filter(|(.., inode)| !inode.is_folder());
    let damaged = files.filter(|(path, _, inode)| {
        complete.body_at(path).is_some()
            && ![base.body_at(path), complete.body_at(path)].contains(&Some(inode.body_digest()))
    });
    damaged.map(|(_, ino, _)| ino).collect()
}

/// The next save finds an unfinished file under the name that it would write, and skips the writing.
pub fn damage_is_reused(evidence: &Evidence) -> Option<Explanation> {
    (evidence.save == SaveOutcome::Ok && is_whole(evidence.first_load)).then_some(())?;
    let later = || evidence.next_saves.iter().flat_map(|trace| trace.changes());
    let ino = unfinished(evidence).into_iter().find(|&ino| {
        let is_touched = later().any(|(_, it)| it.ino() == ino || it.removed() == Some(ino));
        evidence.is_read(ino) && evidence.trace.base.get(ino).is_err() && !is_touched
    })?;
    if evidence
        .trace
        .changes()
        .any(|(_, it)| matches!(it, Change::Rename { .. }) && it.ino() == ino)
    {
        return no_file_sync(evidence);
    }
    let summary = format!(
        "{} has its final name before it is complete, and the next save takes it for written",
        evidence.name(ino)
    );
    found(Cause::VisibleBeforeComplete, &[ino], summary, Fix::StageFile)
}

/// An unfinished file that a next save opens, or that spoils the load.
fn damaged(evidence: &Evidence) -> Option<Ino> {
    let damaged = unfinished(evidence);
    let events =
        || evidence.next_saves.iter().flat_map(|trace| &trace.events).map(|event| &event.op);
    let reads = events().filter(|op| matches!(op, Op::Read { .. } | Op::Open { write: false, .. }));
    let read = reads.map(Op::ino).find(|ino| damaged.contains(ino));
    read.or(damaged
        .into_iter()
        .find(|ino| evidence.is_read(*ino) && !is_whole(evidence.first_load)))
}

pub fn blocked_by_damage(evidence: &Evidence) -> Option<Explanation> {
    let ino = damaged(evidence).filter(|_| !evidence.probed.only_litter_blocks)?;
    let summary = format!(
        "the interrupted save leaves {} damaged, and the next save does not get past it",
        evidence.name(ino)
    );
    let fix = Fix::ReplaceDamaged;
    found(Cause::BlockedByDamage, &[ino], summary, fix)
}

/// The load passes over a record that was cut short, until the next save has added to it.
pub fn appended_to_damage(evidence: &Evidence) -> Option<Explanation> {
    let ino = unfinished(evidence).into_iter().find(|&ino| {
        let end = evidence.left.get(ino).map_or(0, Inode::size);
        let events = evidence.next_saves.iter().flat_map(|trace| &trace.events);
        let first = events.filter_map(|event| event.op.write()).find(|write| write.ino == ino);
        evidence.is_read(ino) && end > 0 && first.is_some_and(|write| write.offset == end)
    })?;
    let summary = format!(
        "the interrupted save leaves part of a record in {}, and the next save appends to that",
        evidence.name(ino)
    );
    found(Cause::PartialAppend, &[ino], summary, Fix::FrameRecords)
}

pub fn blocked_by_litter(evidence: &Evidence) -> Option<Explanation> {
    let paths = litter(evidence.left, &evidence.trace.base, evidence.complete);
    let tops: Vec<_> = paths
        .iter()
        .filter(|path| !paths.iter().any(|other| path.parent() == Some(other)))
        .cloned()
        .collect();
    let summary = format!(
        "the interrupted save leaves {} behind, and the next save does not get past what is left",
        evidence.masks.named(&tops)
    );
    // If the checkpoint itself is lost, that is more likely to be what stops the next save.
    let is_whole = is_whole(evidence.first_load);
    (is_whole || evidence.probed.only_litter_blocks || missing(evidence).is_none()).then_some(())?;
    found(
        Cause::BlockedByLitter,
        &[evidence.left.find(tops.first()?)?],
        summary,
        Fix::ClearLeftovers,
    )
}

/// Something that is there both before and after a save, and is not there now.
fn missing(evidence: &Evidence) -> Option<Ino> {
    let mut before = evidence.trace.base.walk(ROOT).into_iter();
    let is_missing =
        |path: &_| evidence.complete.find(path).is_some() && evidence.left.find(path).is_none();
    before.find(|(path, ..)| is_missing(path)).map(|(_, ino, _)| ino)
}

/// The folder is as no finished save leaves it, though nothing in it is damaged or left over.
pub fn blocked_by_half_a_save(evidence: &Evidence) -> Option<Explanation> {
    let fix = Fix::StartFromAnything;
    if let Some(ino) = missing(evidence) {
        let name = evidence.masks.quoted(&crate::disk::Paths::new(&evidence.trace.base).of(ino));
        let summary =
            format!("the interrupted save leaves no {name}, and the next save counts on it");
        return found(Cause::BlockedByDamage, &[ino], summary, fix);
    }
    let mut made = evidence
        .left
        .walk(ROOT)
        .into_iter()
        .filter(|(path, ..)| evidence.trace.base.find(path).is_none());
    let (path, ino, _) = made.next()?;
    let summary = format!(
        "the interrupted save has already made {}, and the next save does not get past it",
        evidence.masks.quoted(&path)
    );
    found(Cause::BlockedByLitter, &[ino], summary, fix)
}
