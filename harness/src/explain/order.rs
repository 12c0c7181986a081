//! The rules about the order of a save's own steps, which any interruption can expose.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::{Cause, Evidence, Explanation, Fix, found};
use crate::crash::applied;
use crate::disk::{Change, Disk, Event, Ino, Inode, Node, Op, PAGE, Paths, ROOT};

/// The changes made by the time that the load looked.
fn done<'a>(evidence: &Evidence<'a>) -> impl Iterator<Item = (usize, &'a Change)> {
    let begun = evidence.moment().begun(evidence.trace);
    evidence.trace.changes().take_while(move |(index, _)| *index < begun)
}

/// The disk that the load found.
fn seen(evidence: &Evidence) -> Disk {
    if evidence.by_reader() {
        applied(evidence.trace, evidence.moment())
    } else {
        evidence.left.clone()
    }
}

/// Whether something that was there before the save is part of the old checkpoint. A temp file that
/// an earlier attempt left is not, and shows itself by being written again and then renamed.
fn is_old_checkpoint<'a>(evidence: &Evidence<'a>) -> impl Fn(Ino) -> bool + 'a {
    let control = evidence.control;
    let (mut paths, mut written) = (Paths::new(&control.base), HashSet::new());
    let mut temps = HashSet::new();
    for (_, change) in control.changes().take_while(|_| evidence.faults.len() > 1) {
        let ino = change.ino();
        if change.alters_content() && written.insert(ino) {
            written.extend(paths.ancestry(ino).map(|entry| entry.folder));
        } else if matches!(change, Change::Rename { .. }) && written.contains(&ino) {
            temps.insert(ino);
        }
        paths.follow(change);
    }
    move |ino| {
        let mut holders = paths.ancestry(ino).map(|entry| entry.folder).chain([ino]);
        control.base.get(ino).is_ok() && !holders.any(|holder| temps.contains(&holder))
    }
}

/// If the file came from `TMPDIR` by a move, that is the cause, whatever the copy looked like.
fn unless_moved(evidence: &Evidence, explanation: Option<Explanation>) -> Option<Explanation> {
    let files = explanation
        .as_ref()
        .filter(|_| evidence.probed.moves_from_tmp)
        .map(|explanation| explanation.files.clone());
    let Some(files) = files else { return explanation };
    // An unfinished file can have had its new folder blamed.
    let paths = evidence.paths_after(usize::MAX);
    let is_inside = |ino: &Ino| paths.ancestry(*ino).any(|entry| entry.folder == files[0]);
    let written = done(evidence).filter(|it| it.1.alters_content()).map(|it| it.1.ino());
    let moved = written.filter(is_inside).last().unwrap_or(files[0]);
    let is_new = evidence.trace.base.find(paths.of(moved)).is_none();
    let summary = format!(
        "{} is moved from TMPDIR, which is on another filesystem, so the move is a copy {}",
        evidence.name(moved),
        if is_new { "under its final name" } else { "over the old file" }
    );
    found(Cause::MovedAcrossFilesystems, &files, summary, Fix::TempBesideCheckpoint)
}

pub fn in_place(evidence: &Evidence) -> Option<Explanation> {
    let (base, seen) = (&evidence.trace.base, seen(evidence));
    let digest = |disk: &Disk, ino| disk.get(ino).ok().map(Inode::body_digest);
    // A file that is wholly old or wholly new is not what the load tripped over.
    let is_partial = |ino| {
        if evidence.by_reader() {
            let spans = evidence.read_and_altered(ino);
            let got_whole = spans.is_some_and(|(read, altered)| {
                read.end < altered.start || altered.end < read.start
            });
            return !got_whole || mixed_versions(evidence).is_none();
        }
        ![digest(base, ino), digest(evidence.complete, ino)].contains(&digest(&seen, ino))
    };
    let mut altered = done(evidence)
        .filter(|(_, change)| change.alters_content())
        .map(|(_, change)| change.ino());
    let (mut checked, is_old) = (HashSet::new(), is_old_checkpoint(evidence));
    let old = Paths::new(base);
    let is_in_sight = |ino| seen.find(old.of(ino)) == Some(ino) || evidence.is_opened(ino);
    let ino = altered.find(|&ino| {
        checked.insert(ino)
            && is_old(ino)
            && evidence.is_read(ino)
            && is_partial(ino)
            && is_in_sight(ino)
    })?;
    let old_len = base.content(ino).ok()?.len();
    let appends =
        |change: &Change| matches!(change, Change::Write(write) if write.offset >= old_len);
    if evidence
        .trace
        .changes()
        .all(|(_, change)| change.ino() != ino || !change.alters_content() || appends(change))
    {
        return appended(evidence, ino);
    }
    overwritten(evidence, ino)
}

fn appended(evidence: &Evidence, ino: Ino) -> Option<Explanation> {
    let summary = format!(
        "{} is appended to, and the load does not cope with a record that is only partly there",
        evidence.name(ino)
    );
    found(Cause::PartialAppend, &[ino], summary, Fix::FrameRecords)
}

fn overwritten(evidence: &Evidence, ino: Ino) -> Option<Explanation> {
    let summary = format!(
        "{} is overwritten in place, so the old checkpoint is gone before the new one is complete",
        evidence.name(ino)
    );
    unless_moved(evidence, found(Cause::OverwrittenInPlace, &[ino], summary, Fix::ReplaceByRename))
}

/// Whether the operation adds to a checkpoint, or was meant to.
fn builds(op: &Op) -> bool {
    use Change::{Create, Link, Rename, Write};
    matches!(
        op,
        Op::Failed(..) | Op::Change(Write(_) | Rename { .. } | Create { .. } | Link { .. })
    )
}

pub fn deleted_first(evidence: &Evidence) -> Option<Explanation> {
    let (trace, seen) = (evidence.trace, seen(evidence));
    let (old, is_old) = (Paths::new(&trace.base), is_old_checkpoint(evidence));
    let takes_away = |change: &Change| {
        matches!(change, Change::Unlink { .. } | Change::Rename { exchange: false, .. })
            && is_old(change.ino())
    };
    // Something of the new checkpoint was still to come.
    let unfinished_after = |index: usize, ino| {
        let writer = |event: &Event| event.actor / evidence.options.ranks;
        let later = trace.events[index + 1..].iter();
        let later = later.filter(|event| writer(event) == writer(&trace.events[index]));
        // What a killed save would have done next shows only in the control.
        let planned = evidence.control.events.iter().skip_while(|event| {
            !event.op.change().is_some_and(|change| takes_away(change) && change.ino() == ino)
        });
        // A line in a log is no part of a checkpoint. The control numbers its new files itself.
        let is_aside = |event: &Event| match event.op.change() {
            Some(change @ (Change::Write(_) | Change::Create { .. })) => {
                !evidence.matters(change.ino())
            }
            _ => false,
        };
        let is_old_aside =
            |event: &Event| is_aside(event) && trace.base.get(event.op.ino()).is_ok();
        later
            .filter(|event| !(evidence.by_reader() && is_aside(event)))
            .chain(planned.filter(|_| !evidence.by_reader()))
            .filter(|event| !is_old_aside(event))
            .any(|event| builds(&event.op) && !event.op.change().is_some_and(takes_away))
    };
    // A file with several names loses only the one.
    let old_name = |change: &Change| {
        let own = change.entries().next().map(|entry| old.of_entry(entry));
        own.filter(|path| trace.base.find(path) == Some(change.ino()))
            .unwrap_or_else(|| old.of(change.ino()))
    };
    let not_replaced = |path: PathBuf| {
        seen.find(&path).is_none()
            || seen.body_at(&path) != evidence.complete.body_at(&path)
            || evidence.by_reader()
    };
    let (_, change) = done(evidence).find(|(index, change)| {
        takes_away(change)
            && evidence.holds_read_file(change.ino(), &old)
            && not_replaced(old_name(change))
            && unfinished_after(*index, change.ino())
    })?;
    let path = old_name(change);
    let verb = if matches!(change, Change::Unlink { .. }) { "deleted" } else { "moved away" };
    let summary =
        format!("{} is {verb} before the new checkpoint is complete", evidence.masks.quoted(&path));
    let folder = path.parent().unwrap_or(&path);
    let stays = trace.base.find(folder) == evidence.complete.find(folder);
    let fix = match evidence.complete.find(&path).map(|ino| evidence.complete.content(ino).is_ok())
    {
        Some(true) if stays => Fix::RenameOverOld,
        Some(_) => Fix::FolderPerVersion,
        None => Fix::PruneLast,
    };
    let files: Vec<_> = [change.ino()].into_iter().chain(seen.find(&path)).collect();
    unless_moved(evidence, found(Cause::DeletedBeforeSaving, &files, summary, fix))
}

/// The save's clean-up after an error or a signal takes the checkpoint for its own half-written file.
pub fn deleted_on_failure(evidence: &Evidence) -> Option<Explanation> {
    let (trace, is_old) = (evidence.trace, is_old_checkpoint(evidence));
    let failed = trace.events.iter().position(|it| matches!(it.op, Op::Failed(..)));
    let signalled = evidence.fired_at.filter(|_| evidence.fault().signal().is_some());
    let (struck, what) =
        failed.map(|at| (at, "an error")).or(signalled.map(|at| (at, "a signal")))?;
    let (old, paths) = (Paths::new(&trace.base), evidence.paths_after(usize::MAX));
    let (path, ino) = done(evidence).find_map(|(index, change)| {
        let Change::Unlink { entry, .. } = change else { return None };
        // What it deletes may have replaced the old file already.
        let path = paths.of_entry(entry);
        let ino = trace.base.find(&path)?;
        (index > struck
            && is_old(ino)
            && evidence.holds_read_file(ino, &old)
            && evidence.left.find(&path).is_none()
            && (failed.is_some() || evidence.complete.find(&path).is_some()))
        .then_some((path, ino))
    })?;
    let name = evidence.masks.quoted(&path);
    let summary = format!("after {what} the save deletes {name}, which is the old checkpoint");
    found(Cause::DeletedBeforeSaving, &[ino], summary, Fix::CleanUpOnlyTemp)
}

/// A link or a small file that already has its new content, and names something that does not.
pub fn pointer_before_data(evidence: &Evidence) -> Option<Explanation> {
    let (base, seen) = (&evidence.trace.base, seen(evidence));
    let tree = evidence.complete.walk(ROOT);
    // A reader may have come and gone without it. Reading a link leaves no trace.
    let is_followed = |path: &Path, ino, inode: &Inode| {
        evidence.is_read(ino)
            && (!evidence.by_reader()
                || inode.content().is_none()
                || evidence.opened_by_reader().any(|ino| Some(ino) == seen.find(path)))
    };
    let pointers = tree.iter().filter(|(path, ino, inode)| {
        let updated = seen.body_at(path) == Some(inode.body_digest())
            && base.body_at(path) != Some(inode.body_digest());
        inode.size() <= PAGE && !inode.is_folder() && is_followed(path, *ino, inode) && updated
    });
    let last_change = |ino: Ino| {
        evidence.control.changes().rfind(|(_, change)| change.ino() == ino).map(|(index, _)| index)
    };
    let paths = Paths::new(evidence.complete);
    let unfinished: Vec<_> = tree
        .iter()
        .filter(|(path, _, inode)| seen.body_at(path) != Some(inode.body_digest()))
        .filter(|(_, ino, _)| evidence.holds_read_file(*ino, &paths))
        .take(64)
        .collect();
    pointers.take(64).find_map(|(pointer_path, pointer, inode)| {
        let text = match &inode.node {
            Node::Symlink(target) => target.to_string_lossy().into_owned(),
            _ => String::from_utf8_lossy(&inode.content()?.to_vec()).into_owned(),
        };
        let is_named = |path: &Path| {
            let new_parts = path
                .ancestors()
                .filter(|part| base.find(part).is_none() && !pointer_path.starts_with(part));
            new_parts.filter_map(|part| part.file_name()?.to_str()).any(|name| {
                text.contains(name) || !text.trim().is_empty() && name.contains(text.trim())
            })
        };
        let (path, data, _) = unfinished
            .iter()
            .find(|(path, ino, _)| is_named(path) && last_change(*ino) > last_change(*pointer))?;
        let [pointer_name, data_name] =
            [pointer_path, path].map(|path| evidence.masks.quoted(path));
        let summary =
            format!("{pointer_name} points to the new checkpoint before {data_name} is complete");
        found(Cause::PointerBeforeData, &[*pointer, *data], summary, Fix::PointerLast(pointer_name))
    })
}

/// The files that a good save changes and the load reads: path, inode and digest.
fn changed(evidence: &Evidence) -> Vec<(PathBuf, Ino, u128)> {
    let files = evidence.complete.walk(ROOT).into_iter().filter(|(.., inode)| !inode.is_folder());
    files
        .map(|(path, ino, inode)| (path, ino, inode.body_digest()))
        .filter(|(path, ino, new)| {
            evidence.is_read(*ino) && evidence.trace.base.body_at(path) != Some(*new)
        })
        .collect()
}

/// Whose file the load got at `path`: that of a writer, or with `None` the old one. And its inode.
fn source(
    evidence: &Evidence,
    seen: &Disk,
    without_loss: &LazyCell<Disk, impl FnOnce() -> Disk>,
    path: &Path,
    new: u128,
) -> Option<(Option<usize>, Ino)> {
    let (trace, ranks) = (evidence.trace, evidence.options.ranks);
    let old = trace.base.find(path);
    if evidence.by_reader() {
        let last = evidence.paths_after(usize::MAX);
        let ino = evidence.opened_by_reader().rfind(|ino| last.of(*ino) == path)?;
        let spans = evidence.read_and_altered(ino);
        let rewritten = spans.is_some_and(|(read, altered)| altered.start < read.end);
        return Some(((Some(ino) != old || rewritten).then_some(0), ino));
    }
    let (ino, body) = (seen.find(path)?, seen.body_at(path));
    if body == trace.base.body_at(path) {
        return Some((None, ino));
    }
    let (written, _) = trace
        .changes()
        .rfind(|(_, change)| change.ino() == ino && !matches!(change, Change::Rename { .. }))?;
    // Bytes that hold a time or a random number differ in each save, so a rename vouches for them.
    let is_put_in_place = || {
        let last = done(evidence).filter(|(_, change)| change.ino() == ino).last();
        last.is_some_and(|(_, change)| matches!(change, Change::Rename { .. }))
            && Disk::get(without_loss, ino).ok().map(Inode::body_digest) == body
    };
    (evidence.writers > 1 || body == Some(new) || is_put_in_place())
        .then_some((Some(trace.events[written].actor / ranks), ino))
}

/// The load got one file from the new checkpoint, and one from another.
pub fn mixed_versions(evidence: &Evidence) -> Option<Explanation> {
    let (base, seen) = (&evidence.trace.base, seen(evidence));
    let mut replaced = changed(evidence);
    // Files whose folder is swapped as a whole do change together.
    replaced.retain(|(path, ..)| {
        let folder = path.parent().unwrap_or(path);
        base.find(path).is_some() && base.find(folder) == evidence.complete.find(folder)
    });
    // In the order of the save, so that the pair is where the versions first part.
    let finished: HashMap<_, _> =
        evidence.control.changes().map(|(index, change)| (change.ino(), index)).collect();
    replaced.sort_by_key(|(_, ino, _)| finished.get(ino));
    let without_loss = LazyCell::new(|| applied(evidence.trace, evidence.moment()));
    let sources: Vec<_> = replaced
        .iter()
        .filter_map(|(path, _, new)| {
            Some((path, source(evidence, &seen, &without_loss, path, *new)?))
        })
        .collect();
    let one = sources.first()?;
    let other = sources.iter().find(|other| other.1.0 != one.1.0)?;
    let mut names = [one, other].map(|(path, ..)| evidence.masks.quoted(path));
    names.sort();
    let summary = format!(
        "{} are replaced one after the other, so a load can get them from different versions",
        names.join(" and ")
    );
    found(Cause::NotCommittedTogether, &[one.1.1, other.1.1], summary, Fix::CommitFolder)
}

/// The load saw some of the new checkpoint, but not all of it.
pub fn unfinished(evidence: &Evidence) -> Option<Explanation> {
    let (base, seen) = (&evidence.trace.base, seen(evidence));
    let mut not_new = changed(evidence);
    not_new.retain(|(path, _, new)| seen.body_at(path) != Some(*new));
    // Its first new part is there under its final name, though the file is not complete.
    let (part, ino) = not_new.iter().find_map(|(path, ino, _)| {
        Some((
            path.ancestors()
                .filter(|part| base.find(part).is_none() && seen.find(part).is_some())
                .last()?,
            *ino,
        ))
    })?;
    let made_there = |(_, change): (usize, &Change)| matches!(change, Change::Create { ino, .. } if Some(*ino) == seen.find(part));
    let renamed = |(_, change): (usize, &Change)| matches!(change, Change::Rename { ino, .. } if Some(*ino) == seen.find(part));
    (done(evidence).any(made_there) && !done(evidence).any(renamed)).then_some(())?;
    // The first save of a file that every later one overwrites has the same flaw as those.
    if let Some(&is_overwritten) = evidence.rewritten_later.get(&ino) {
        return if is_overwritten { overwritten(evidence, ino) } else { appended(evidence, ino) };
    }
    let summary = format!(
        "{} has its final name before it is complete, and the load takes it for a checkpoint",
        evidence.masks.quoted(part)
    );
    let visible = seen.find(part)?;
    let fix = if seen.folder(visible).is_ok() { Fix::StageFolder } else { Fix::StageFile };
    unless_moved(evidence, found(Cause::VisibleBeforeComplete, &[visible, ino], summary, fix))
}

/// A file gets its final name, and is written after that.
pub fn named_before_written(evidence: &Evidence) -> Option<Explanation> {
    let is_written_after = |event: usize, ino| {
        let mut later = evidence.trace.changes().skip_while(|(later, _)| *later <= event);
        later.any(|(_, change)| change.ino() == ino && change.alters_content())
    };
    let (_, change) = done(evidence).find(|(event, change)| {
        matches!(change, Change::Rename { .. } | Change::Link { .. })
            && evidence.is_read(change.ino())
            && is_written_after(*event, change.ino())
    })?;
    let summary =
        format!("{} is put in place before all its data is written", evidence.name(change.ino()));
    found(Cause::VisibleBeforeComplete, &[change.ino()], summary, Fix::CloseBeforeRename)
}

/// The load opens a file that a finished save would have renamed or removed.
pub fn temp_is_loaded(evidence: &Evidence) -> Option<Explanation> {
    let moves = |change: &Change, ino| {
        change.ino() == ino && matches!(change, Change::Rename { .. } | Change::Unlink { .. })
    };
    let (path, ino, _) = evidence.left.walk(ROOT).into_iter().find(|(path, ino, inode)| {
        !inode.is_folder()
            && evidence.control.changes().any(|(_, change)| moves(change, *ino))
            && !done(evidence).any(|(_, change)| moves(change, *ino))
            && evidence.is_read(*ino)
            && evidence.is_opened(*ino)
            && [&evidence.trace.base, evidence.complete].iter().all(|it| it.find(path).is_none())
    })?;
    let summary = format!(
        "the load takes the unfinished temp file {} for a checkpoint",
        evidence.masks.quoted(&path)
    );
    found(Cause::VisibleBeforeComplete, &[ino], summary, Fix::HideTemp)
}
