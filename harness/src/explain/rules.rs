//! The rules about faults: damage, errors and unsynced data. Those about the order of a save's own
//! steps are in `order`, and those about other processes in `races`.

use super::phrase::phrase_at;
use super::{
    Cause, Evidence, Explanation, found, library, order, races, recovery, storage, unaided,
};
use crate::crash::Moment;
use crate::disk::{Change, Disk, Inode, InquiryKind, Op, ROOT};
use crate::fault::{Derivation, Family, Harm, Injection};
use crate::judge::{Guarantee, Outcome, SaveOutcome};

const STOP_AT_ERRORS: &str = "check every write, flush, fsync and rename, and let an error fail the save before the checkpoint is replaced";

type Rule = fn(&Evidence) -> Option<Explanation>;

pub fn explain(evidence: &Evidence) -> Explanation {
    let rules: &[Rule] = match evidence.fault().family() {
        // A job's restart is its next save, and fails for the reason that its load does.
        _ if evidence.guarantee == Guarantee::Recoverable && !evidence.is_job => &[
            recovery::blocked_by_damage,
            recovery::blocked_by_litter,
            recovery::blocked_by_half_a_save,
        ],
        _ if evidence.save == SaveOutcome::Hung || evidence.load == Outcome::Hung => {
            &[unaided::endless_wait]
        }
        _ if matches!(evidence.fault().derived, Some(Derivation::LoadError(_))) => {
            &[ranks_disagree]
        }
        _ if evidence.probed.acknowledged_early => &[unaided::acknowledged_early],
        Family::Control => &[
            unaided::acknowledged_early,
            unaided::stale_file,
            unaided::pruned_the_newest,
            races::shared_file,
            races::lost_update,
            unaided::older_chosen,
            unaided::incomplete_state,
        ],
        Family::Stall => &[unaided::live_buffers],
        Family::Truncate | Family::Corrupt => &[unnoticed_damage],
        // A version that was synced can still be hidden or destroyed by the save after it.
        Family::Power | Family::Torn if evidence.guarantee == Guarantee::Durable => &[
            skipped_sync,
            no_file_sync,
            no_folder_sync,
            order::pointer_before_data,
            order::in_place,
            order::deleted_first,
            order::mixed_versions,
            order::unfinished,
            order::named_before_written,
            order::temp_is_loaded,
        ],
        Family::Power | Family::Torn => &[
            skipped_sync,
            order::pointer_before_data,
            order::in_place,
            no_file_sync,
            order::deleted_first,
            order::mixed_versions,
            no_folder_sync,
            order::unfinished,
            order::named_before_written,
            order::temp_is_loaded,
        ],
        Family::Concurrent => &[
            races::no_barrier,
            races::shared_file,
            races::taken_temp,
            races::lost_update,
            order::pointer_before_data,
            order::in_place,
            order::deleted_first,
            order::mixed_versions,
            races::pruned_under_reader,
            order::unfinished,
            order::named_before_written,
        ],
        _ => &[
            ignored_failure,
            published_despite_failure,
            published_on_interrupt,
            saved_mid_step,
            order::pointer_before_data,
            order::in_place,
            order::deleted_first,
            order::deleted_on_failure,
            order::mixed_versions,
            order::unfinished,
            order::named_before_written,
            order::temp_is_loaded,
            published_before_closed,
        ],
    };
    let first: [Rule; 7] = [
        storage::unsupported_call,
        storage::ordered_by_time,
        |evidence| {
            storage::ordered_by_listing(evidence)
                .filter(|_| evidence.faults[0].family() == Family::Control)
        },
        storage::stale_view,
        storage::empty_folder,
        storage::renamed_in_pieces,
        storage::lost_with_its_node,
    ];
    let mut rules = first.iter().chain(rules).chain([&(storage::ordered_by_listing as Rule)]);
    let explanation =
        rules.find_map(|rule| rule(evidence)).unwrap_or_else(|| evidence.unexplained());
    library::put_way_round_first(storage::refit(explanation, evidence), evidence)
}

fn ranks_disagree(evidence: &Evidence) -> Option<Explanation> {
    (evidence.load == Outcome::Wrong).then_some(())?;
    let summary = "one rank of the load takes a read error for a damaged or missing checkpoint, and goes on alone with other data";
    let fix = "let a read error fail the load, and have the ranks agree on one checkpoint before any loads it";
    found(Cause::RanksDisagree, &[], summary.into(), fix)
}

/// A `finally` or an exit handler renames a file that the signal has cut short.
fn published_on_interrupt(evidence: &Evidence) -> Option<Explanation> {
    matches!(evidence.fault().injected, Some(Injection::Signal { .. })).then_some(())?;
    let (signalled, names) = (evidence.fired_at?, evidence.paths_after(usize::MAX));
    let (_, change) = evidence.trace.changes().find(|(event, change)| {
        let (ino, path) = (change.ino(), names.of(change.ino()));
        let size = |disk: &Disk, ino| {
            let files = disk.walk(ino).into_iter().map(|(.., inode)| inode.size());
            disk.get(ino).map_or(0, Inode::size) + files.sum::<u64>()
        };
        let is_short = |whole| size(evidence.left, ino) < size(evidence.complete, whole);
        *event >= signalled
            && matches!(change, Change::Rename { .. })
            && evidence.matters(ino)
            && evidence.complete.find(path).is_some_and(is_short)
    })?;
    let summary = format!(
        "a signal cuts the writing of {} short, and the save puts it in place all the same",
        evidence.name(change.ino())
    );
    let fix =
        "rename only after the writing has succeeded, never in a `finally` or an exit handler";
    found(Cause::PublishedOnInterrupt, &[change.ino()], summary, fix)
}

/// A handler writes a checkpoint of its own, which loads, and leads to another result.
fn saved_mid_step(evidence: &Evidence) -> Option<Explanation> {
    let is_signalled = matches!(evidence.fault().injected, Some(Injection::Signal { .. }));
    (is_signalled && evidence.is_job && evidence.load == Outcome::Wrong).then_some(())?;
    let struck = evidence.struck.filter(|ino| !evidence.matters(*ino));
    let later = evidence.trace.events.get(struck.and(evidence.fired_at)?..)?;
    let ino = later
        .iter()
        .filter_map(|event| Some(event.op.write()?.ino))
        .find(|ino| evidence.matters(*ino))?;
    let summary = format!(
        "the signal's handler saves {} in the middle of a step, when the job's state is that of neither step",
        evidence.name(ino)
    );
    found(
        Cause::SavedMidStep,
        &[ino],
        summary,
        "have the handler only set a flag, and save at the end of the step",
    )
}

fn unnoticed_damage(evidence: &Evidence) -> Option<Explanation> {
    let Some(Derivation::Damage(damage)) = &evidence.fault().derived else { return None };
    let name = evidence.name(damage.file);
    if evidence.started_afresh {
        let summary =
            format!("the load takes a damaged {name} for no checkpoint at all, and starts afresh");
        return found(
            Cause::SwallowedDamage,
            &[damage.file],
            summary,
            "start afresh only where there is no checkpoint; let a damaged one fail the load",
        );
    }
    let summary = if damage.harm == Harm::Removed {
        format!("the load does not notice that {name} is missing")
    } else {
        format!("the load does not notice that {name} is damaged")
    };
    found(
        Cause::NoChecksum,
        &[damage.file],
        summary,
        "store the size and a checksum of every file, and verify them on load",
    )
}

/// Each operation that failed: its index, what it was, and the error.
fn failures<'a>(
    evidence: &Evidence<'a>,
) -> impl DoubleEndedIterator<Item = (usize, &'a Op, String)> {
    evidence.trace.events.iter().enumerate().filter_map(|(index, event)| match &event.op {
        Op::Failed(op, errno) => Some((index, &**op, format!("{errno:?}"))),
        _ => None,
    })
}

/// The error of a write comes from a close, when the file has already replaced the old one.
fn published_before_closed(evidence: &Evidence) -> Option<Explanation> {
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
    let fix = "fsync the file, and check the result, before renaming it: a network filesystem reports write errors late";
    found(Cause::IgnoredClose, &[op.ino()], summary, fix)
}

fn ignored_failure(evidence: &Evidence) -> Option<Explanation> {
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
        return found(
            Cause::IgnoredShortWrite,
            &[ino],
            summary,
            "check the count that write returns, and write the rest in a loop",
        );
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
            found(
                Cause::RetriedSync,
                &[ino],
                summary,
                "treat a failed fsync as a failed save, or write the file again from the start",
            )
        }
        Op::Inquire { kind, .. } if *kind != InquiryKind::Syncfs => {
            let what = phrase_at(evidence, index, op);
            let summary = format!(
                "`{what}` fails with {errno}, and the save goes on as if nothing were there"
            );
            let fix = "take only ENOENT for \"not there\": exists, isfile and glob hide every other error";
            found(Cause::SwallowedError, &[ino], summary, fix)
        }
        Op::Close { .. } => {
            let summary =
                format!("closing {name} fails with {errno}, and the save reports success");
            found(
                Cause::IgnoredClose,
                &[ino],
                summary,
                "fsync the file, and check the results of fsync and close: a network filesystem reports write errors there",
            )
        }
        _ => {
            let what = phrase_at(evidence, index, op);
            let summary = format!("`{what}` fails with {errno}, and the save reports success");
            found(Cause::SwallowedError, &[ino], summary, STOP_AT_ERRORS)
        }
    }
}

/// The save does report an error in the end, but the damage is done by then.
fn published_despite_failure(evidence: &Evidence) -> Option<Explanation> {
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
    found(Cause::SwallowedError, &[ino], summary, STOP_AT_ERRORS)
}

/// A power cut after a sync that failed and was not made up for.
fn skipped_sync(evidence: &Evidence) -> Option<Explanation> {
    let (index, op @ Op::Sync { .. }, errno) = failures(evidence).next_back()? else { return None };
    (evidence.matters(op.ino()) || evidence.left.folder(op.ino()).is_ok()).then_some(())?;
    let later = &evidence.trace.events[index..];
    (!later.iter().any(|event| matches!(event.op, Op::Sync { ino, .. } if ino == op.ino())))
        .then_some(())?;
    let summary = format!(
        "fsync of {} fails with {errno}, and the save goes on without it",
        evidence.name(op.ino())
    );
    found(Cause::SwallowedError, &[op.ino()], summary, "let a failed fsync fail the save")
}

/// The changes that the crash lost or tore.
fn unstored<'a>(evidence: &Evidence<'a>) -> Vec<(usize, &'a Change)> {
    let Some(crash) = evidence.fault().crash() else { return Vec::new() };
    let events = crash.lost.iter().copied().chain(crash.torn.iter().map(|tear| tear.unit));
    events
        .filter_map(|index| Some((index, evidence.trace.events.get(index)?.op.change()?)))
        .collect()
}

fn no_file_sync(evidence: &Evidence) -> Option<Explanation> {
    let unstored = unstored(evidence);
    // A load that gives the old version never came to the new data: a name was lost on the way.
    let lost_a_name = unstored.iter().any(|(_, change)| change.entries().next().is_some());
    (evidence.load != Outcome::Old || !lost_a_name).then_some(())?;
    let data = || unstored.iter().copied().filter(|(_, change)| change.alters_content());
    // No restart reads a job's result, which must last all the same once the job has ended.
    let is_of_a_result = evidence.is_job
        && evidence.guarantee == Guarantee::Durable
        && evidence.moment() == Moment::End;
    let (index, change) = (data().find(|(_, change)| evidence.is_read(change.ino())))
        .or_else(|| data().next_back().filter(|_| is_of_a_result))?;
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
            format!("fsync {name} first"),
        ),
        Some(change) if change.ino() == ino => (
            format!("{name} is renamed into place before its data is synced"),
            "fsync the temp file first".into(),
        ),
        // A rename of what no load reads is no part of the cause.
        Some(change) if !holders.contains(&change.ino()) && !evidence.matters(change.ino()) => (
            format!("the data of {name} is not synced, although the load relies on it"),
            format!("fsync {name} as soon as it is written"),
        ),
        Some(change) => (
            format!(
                "{} is put in place before the data of {name} is synced",
                evidence.name(change.ino())
            ),
            format!("fsync {name} first"),
        ),
        None if evidence.guarantee == Guarantee::Durable => (
            format!("the save returns before the data of {name} is synced"),
            format!("fsync {name} before returning"),
        ),
        None => return None,
    };
    found(Cause::NoFileSync, &[ino], summary, fix)
}

fn no_folder_sync(evidence: &Evidence) -> Option<Explanation> {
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
    let holder = if folder == ROOT {
        "the folder above `$SAVECHECK_DIR`".into()
    } else {
        format!("the folder {}", evidence.name(folder))
    };
    found(
        Cause::NoFolderSync,
        &[change.ino(), folder],
        summary,
        format!("fsync {holder} after that step"),
    )
}
