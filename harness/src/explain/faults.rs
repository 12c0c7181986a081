//! The rules about faults: damage, errors and unsynced data.

use super::phrase::phrase_at;
use super::{Cause, Evidence, Explanation, Fix, found};
use crate::crash::Moment;
use crate::disk::{Change, Disk, Ino, Inode, InquiryKind, Op, Paths, ROOT};
use crate::fault::{Derivation, Harm, Injection};
use crate::judge::{Guarantee, Outcome, SaveOutcome, is_whole};

pub fn ranks_disagree(evidence: &Evidence) -> Option<Explanation> {
    (evidence.load == Outcome::Wrong).then_some(())?;
    let summary = "one rank of the load takes a read error for a damaged or missing checkpoint, and goes on alone with other data";
    found(Cause::RanksDisagree, &[], summary.into(), Fix::AgreeOnCheckpoint)
}

/// A `finally` or an exit handler renames a file that the signal has cut short.
pub fn published_on_interrupt(evidence: &Evidence) -> Option<Explanation> {
    // A client of a bucket has sent nothing yet, and closes its file on any exception.
    let is_buffered = evidence.masks.of_a_bucket;
    let by = evidence.fault().injected.as_ref()?.signal().map(|_| "a signal");
    let by = by.or(failures(evidence).next().filter(|_| is_buffered).map(|_| "an error"))?;
    let (signalled, names) = (evidence.fired_at?, evidence.paths_after(usize::MAX));
    // A call at which the signal arrives is still made.
    let made = signalled + usize::from(evidence.struck.is_some());
    let (_, change) = evidence.trace.changes().find(|(event, change)| {
        let (ino, path) = (change.ino(), names.of(change.ino()));
        let size = |disk: &Disk, ino| {
            let files = disk.walk(ino).into_iter().map(|(.., inode)| inode.size());
            disk.get(ino).map_or(0, Inode::size) + files.sum::<u64>()
        };
        let is_short = |whole| size(evidence.left, ino) < size(evidence.complete, whole);
        *event >= signalled
            && matches!(change, Change::Rename { .. })
            && (is_buffered
                || evidence.trace.changes().any(|(begun, it)| begun < made && it.ino() == ino))
            && evidence.matters(ino)
            && evidence.complete.find(path).is_some_and(is_short)
    })?;
    let summary = format!(
        "{by} cuts the writing of {} short, and the save puts it in place all the same",
        evidence.name(change.ino())
    );
    found(Cause::PublishedOnInterrupt, &[change.ino()], summary, Fix::RenameOnlyOnSuccess)
}

pub fn unnoticed_damage(evidence: &Evidence) -> Option<Explanation> {
    let Some(Derivation::Damage(damage)) = &evidence.fault().derived else { return None };
    let name = evidence.name(damage.file);
    if evidence.started_afresh {
        let summary =
            format!("the load takes a damaged {name} for no checkpoint at all, and starts afresh");
        return found(Cause::SwallowedDamage, &[damage.file], summary, Fix::FailOnDamage);
    }
    let summary = if damage.harm == Harm::Removed {
        format!("the load does not notice that {name} is missing")
    } else {
        format!("the load does not notice that {name} is damaged")
    };
    found(Cause::NoChecksum, &[damage.file], summary, Fix::Checksums)
}

/// Each operation that failed: its index, what it was, and the error.
fn failures<'a>(
    evidence: &Evidence<'a>,
) -> impl DoubleEndedIterator<Item = (usize, &'a Op, String)> {
    evidence.trace.events.iter().enumerate().filter_map(|(index, event)| match &event.op {
        Op::Failed(op, errno) => Some((index, &**op, evidence.masks.error(*errno))),
        _ => None,
    })
}

/// The error of a write comes from a close, when the file has already replaced the old one.
pub fn published_before_closed(evidence: &Evidence) -> Option<Explanation> {
    let is_renamed_before = |index, ino| {
        let mut earlier = evidence.trace.changes().take_while(|(event, _)| *event < index);
        earlier.any(|(_, change)| matches!(change, Change::Rename { .. }) && change.ino() == ino)
    };
    let (_, op, errno) = failures(evidence).find(|(index, op, _)| {
        matches!(op, Op::Close { .. })
            && evidence.matters(op.ino())
            && is_renamed_before(*index, op.ino())
    })?;
    let name = evidence.name(op.ino());
    let summary =
        format!("{name} is put in place before it is closed, and that fails with {errno}");
    found(Cause::IgnoredClose, &[op.ino()], summary, Fix::SyncBeforeRename)
}

pub fn ignored_failure(evidence: &Evidence) -> Option<Explanation> {
    (evidence.save == SaveOutcome::Ok).then_some(())?;
    // A logger may drop an error, and the same fault then goes on to the checkpoint.
    let telling = failures(evidence).find(|(_, op, _)| evidence.matters(op.ino()));
    let Some((index, op, errno)) = telling.or(failures(evidence).next()) else {
        let ino = match evidence.fault().injected.as_ref()? {
            Injection::ShortWrite { .. } | Injection::Error { .. } => evidence.struck?,
            _ => evidence.trace.events.iter().rev().find_map(|event| event.op.write())?.ino,
        };
        let summary = format!(
            "a write to {} takes only part of its bytes, and the save goes on as if it took all",
            evidence.name(ino)
        );
        return found(Cause::IgnoredShortWrite, &[ino], summary, Fix::FinishShortWrites);
    };
    let (ino, name) = (op.ino(), evidence.name(op.ino()));
    let synced_again = evidence.trace.events[index..]
        .iter()
        .any(|event| matches!(event.op, Op::Sync { ino: synced, .. } if synced == ino));
    match op {
        Op::Sync { .. } if synced_again => {
            let summary = format!(
                "fsync of {name} fails with {errno}, which drops the unwritten data, and the save trusts a second fsync"
            );
            found(Cause::RetriedSync, &[ino], summary, Fix::RewriteAfterSync)
        }
        Op::Inquire { kind, .. } if *kind != InquiryKind::Syncfs => {
            let what = phrase_at(evidence, index, op);
            let summary = format!(
                "`{what}` fails with {errno}, and the save goes on as if nothing were there"
            );
            found(Cause::SwallowedError, &[ino], summary, Fix::OnlyEnoentIsAbsent)
        }
        Op::Close { .. } => {
            let summary =
                format!("closing {name} fails with {errno}, and the save reports success");
            found(Cause::IgnoredClose, &[ino], summary, Fix::CheckClose)
        }
        _ => {
            let what = phrase_at(evidence, index, op);
            let summary = format!("`{what}` fails with {errno}, and the save reports success");
            found(Cause::SwallowedError, &[ino], summary, Fix::StopAtErrors)
        }
    }
}

/// The run goes on from an error, to the pruning that a good save would have earned.
pub fn pruned_despite_failure(evidence: &Evidence) -> Option<Explanation> {
    let stores = |op: &Op| op.change().is_some_and(|it| !matches!(it, Change::Unlink { .. }));
    let (index, op, errno) = failures(evidence).find(|(_, op, _)| stores(op))?;
    let (old, begun) = (Paths::new(&evidence.trace.base), evidence.moment().begun(evidence.trace));
    let removes =
        |change: &Change, ino| matches!(change, Change::Unlink { .. }) && change.ino() == ino;
    let (_, pruned) = evidence.trace.changes().find(|(event, change)| {
        let ino = change.ino();
        (index..begun).contains(event)
            && removes(change, ino)
            && evidence.trace.base.get(ino).is_ok()
            && evidence.holds_read_file(ino, &old)
            && evidence.complete.find(old.of(ino)).is_none()
    })?;
    (!is_whole(evidence.load)).then_some(())?;
    let summary = format!(
        "`{}` fails with {errno}, and the save goes on to delete {}",
        phrase_at(evidence, index, op),
        evidence.masks.quoted(&old.of(pruned.ino()))
    );
    found(Cause::SwallowedError, &[op.ino(), pruned.ino()], summary, Fix::StopAtErrors)
}

/// The save does report an error in the end, but the damage is done by then.
pub fn published_despite_failure(evidence: &Evidence) -> Option<Explanation> {
    let (index, op, errno) = failures(evidence).find(|(_, op, _)| evidence.matters(op.ino()))?;
    let ino = op.write()?.ino;
    let digest = |disk: &Disk, ino| disk.get(ino).ok().map(Inode::body_digest);
    let path = evidence.paths_after(usize::MAX).of(ino);
    let is_damaged =
        digest(evidence.left, ino) != digest(evidence.complete, evidence.complete.find(&path)?);
    let renamed = evidence.trace.changes().any(|(later, change)| {
        later > index && matches!(change, Change::Rename { .. }) && change.ino() == ino
    });
    (renamed && is_damaged && evidence.is_read(ino)).then_some(())?;
    let summary = format!(
        "`{}` fails with {errno}, and the save puts that file in place all the same",
        phrase_at(evidence, index, op)
    );
    found(Cause::SwallowedError, &[ino], summary, Fix::StopAtErrors)
}

/// A power cut after a sync that failed and was not made up for.
pub fn skipped_sync(evidence: &Evidence) -> Option<Explanation> {
    let (index, op @ Op::Sync { .. }, errno) = failures(evidence).next_back()? else { return None };
    (evidence.matters(op.ino()) || evidence.left.folder(op.ino()).is_ok()).then_some(())?;
    let later = &evidence.trace.events[index..];
    (!later.iter().any(|event| matches!(event.op, Op::Sync { ino, .. } if ino == op.ino())))
        .then_some(())?;
    let summary = format!(
        "fsync of {} fails with {errno}, and the save goes on without it",
        evidence.name(op.ino())
    );
    found(Cause::SwallowedError, &[op.ino()], summary, Fix::FailOnSync)
}

/// The changes that the crash lost or tore.
fn unstored<'a>(evidence: &Evidence<'a>) -> Vec<(usize, &'a Change)> {
    let Some(crash) = evidence.fault().crash() else { return Vec::new() };
    let events = crash.lost.iter().copied().chain(crash.torn.iter().map(|tear| tear.unit));
    events
        .filter_map(|index| Some((index, evidence.trace.events.get(index)?.op.change()?)))
        .collect()
}

pub fn no_file_sync(evidence: &Evidence) -> Option<Explanation> {
    unsynced_data(evidence, |lost| lost.iter().position(|ino| evidence.is_read(*ino)))
}

/// `choose` is given the file of each write that was lost, and says which one to blame.
pub fn unsynced_data(
    evidence: &Evidence,
    choose: impl Fn(&[Ino]) -> Option<usize>,
) -> Option<Explanation> {
    let unstored = unstored(evidence);
    // A load that gives the old version never came to the new data: a name was lost on the way.
    let lost_a_name = unstored.iter().any(|(_, change)| change.entries().next().is_some());
    (evidence.load != Outcome::Old || !lost_a_name).then_some(())?;
    let data = Vec::from_iter(unstored.into_iter().filter(|(_, change)| change.alters_content()));
    let (index, change) = data[choose(&Vec::from_iter(data.iter().map(|it| it.1.ino())))?];
    let (ino, name) = (change.ino(), evidence.name(change.ino()));
    let begun = evidence.moment().begun(evidence.trace);
    let later: Vec<_> = evidence
        .trace
        .changes()
        .filter(|(later, _)| (index..begun).contains(later))
        .map(|(_, change)| change)
        .collect();
    let holders: Vec<_> =
        evidence.paths_after(index).ancestry(ino).map(|entry| entry.folder).chain([ino]).collect();
    let publishes = |change: &Change| matches!(change, Change::Rename { .. } | Change::Link { .. });
    let removes_old = |change: &Change| {
        matches!(change, Change::Unlink { .. }) && evidence.trace.base.get(change.ino()).is_ok()
    };
    let relies_on_it = later
        .iter()
        .find(|change| publishes(change) && holders.contains(&change.ino()))
        .or_else(|| {
            later.iter().rfind(|change| publishes(change) && evidence.matters(change.ino()))
        })
        .or_else(|| later.iter().rfind(|change| publishes(change)))
        .or_else(|| {
            later.iter().find(|change| removes_old(change) && evidence.is_read(change.ino()))
        });
    let (summary, fix) = match relies_on_it {
        Some(change) if removes_old(change) => (
            format!(
                "{} is deleted before the data of {name} is synced",
                evidence.name(change.ino())
            ),
            Fix::SyncFirst(name),
        ),
        Some(change) if change.ino() == ino => {
            (format!("{name} is renamed into place before its data is synced"), Fix::SyncTemp)
        }
        // A rename of what no load reads is no part of the cause.
        Some(change) if !holders.contains(&change.ino()) && !evidence.matters(change.ino()) => (
            format!("the data of {name} is not synced, although the load relies on it"),
            Fix::SyncAtOnce(name),
        ),
        Some(change) => (
            format!(
                "{} is put in place before the data of {name} is synced",
                evidence.name(change.ino())
            ),
            Fix::SyncFirst(name),
        ),
        None if evidence.guarantee == Guarantee::Durable => (
            format!("the save returns before the data of {name} is synced"),
            Fix::SyncBeforeReturn(name),
        ),
        None => return None,
    };
    found(Cause::NoFileSync, &[ino], summary, fix)
}

pub fn no_folder_sync(evidence: &Evidence) -> Option<Explanation> {
    let (_, change) =
        unstored(evidence).into_iter().rfind(|(_, change)| change.entries().next().is_some())?;
    let (name, folder) = (evidence.name(change.ino()), change.entries().last()?.folder);
    let returned = evidence.moment() == Moment::End && evidence.guarantee == Guarantee::Durable;
    let what = match change {
        Change::Rename { .. } => "rename to",
        Change::Unlink { .. } => "removal of",
        _ => "new name",
    };
    let summary = format!(
        "the {what} {name} is not synced before the save {}",
        if returned { "returns" } else { "goes on" }
    );
    let holder =
        if folder == ROOT { "above `$SAVECHECK_DIR`".into() } else { evidence.name(folder) };
    found(Cause::NoFolderSync, &[change.ino(), folder], summary, Fix::SyncFolder(holder))
}
