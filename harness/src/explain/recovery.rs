//! The rules about a save that does not get past what an earlier one has left.

use super::{Cause, Evidence, Explanation, Fix, found, litter};
use crate::disk::{Disk, Ino, Inode, Op, ROOT};
use crate::judge::Outcome;

/// The files that are neither as before the save nor as after it, and that a next save opens.
fn damaged(evidence: &Evidence) -> Option<Ino> {
    let (base, complete) = (&evidence.trace.base, evidence.complete);
    let files = evidence.left.walk(ROOT).into_iter().filter(|(.., inode)| !inode.is_folder());
    let damaged = files.filter(|(path, _, inode)| {
        let body = |disk: &Disk| disk.get(disk.find(path)?).ok().map(Inode::body_digest);
        body(complete).is_some()
            && ![body(base), body(complete)].contains(&Some(inode.body_digest()))
    });
    let damaged: Vec<_> = damaged.map(|(_, ino, _)| ino).collect();
    let events =
        || evidence.next_saves.iter().flat_map(|trace| &trace.events).map(|event| &event.op);
    let reads = events().filter(|op| matches!(op, Op::Read { .. } | Op::Open { write: false, .. }));
    let read = reads.map(Op::ino).find(|ino| damaged.contains(ino));
    read.or(damaged.into_iter().find(|ino| {
        evidence.is_read(*ino) && !matches!(evidence.first_load, Outcome::Old | Outcome::New)
    }))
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
    let is_whole = matches!(evidence.first_load, Outcome::Old | Outcome::New);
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
