//! The rules about what the storage does otherwise than a local disk.

use super::{Cause, Evidence, Explanation, Fix, found};
use crate::crash::{Moment, Renames, applied};
use crate::disk::{Change, Disk, Op, Paths, Refusal, Unsupported};
use crate::fault::{Family, Injection};
use crate::live::{Item, Times};
use crate::workload::FOLDER;

/// Without any fault, a node has looked in vain for what another has on its own disk.
pub(super) fn on_another_node(evidence: &Evidence) -> Option<Explanation> {
    let has_missed = evidence.refusals.iter().any(|it| it.what == Unsupported::OtherNode);
    let is_unexplained =
        evidence.works_only_locally || evidence.fault().family() == Family::Control;
    (evidence.options.model.capabilities().has_node_disks
        && is_unexplained
        && (has_missed || evidence.works_only_locally))
        .then_some(())?;
    let summary = "a rank needs a file that a rank on another node has written, and each node has a disk of its own";
    found(Cause::DiskNotShared, &[], summary.into(), wording(Unsupported::OtherNode).1)
}

pub(super) fn unsupported_call(evidence: &Evidence) -> Option<Explanation> {
    let refusals = evidence.refusals.iter().filter(|_| evidence.works_only_locally);
    let Refusal { what, ino, errno, after } = *refusals.min_by_key(|refusal| refusal.what)?;
    let paths = evidence.paths_after(after);
    let name = match paths.ancestry(ino).next() {
        Some(_) => evidence.masks.quoted(&paths.of(ino)),
        None => "a new file".into(),
    };
    let (call, fix) = wording(what);
    let storage = match what {
        Unsupported::Lock => "this storage".into(),
        _ => evidence.options.model.to_string(),
    };
    let summary = format!(
        "the workload works on a local disk, but {storage} refuses {} with {errno:?}",
        call.replace("{}", &name)
    );
    found(Cause::UnsupportedCall, &[ino], summary, fix)
}

/// The call, with a place for its file, and the way round it.
fn wording(what: Unsupported) -> (&'static str, Fix) {
    use Unsupported::*;
    const IN_ORDER: &str = "write each file once, from its start to its end; if the format must seek, build it in memory or on a local disk and copy it over";
    const SKIP: &str = "go on without that call where it fails";
    let (call, way_round) = match what {
        WriteOutOfOrder => ("to write elsewhere than at the end of {}", IN_ORDER),
        WriteAfterSync => ("to write more to {} after its fsync or close", IN_ORDER),
        Modify => ("to append to or alter {}", "write what is new to a file of its own"),
        ReadAndWrite => {
            ("to read and write {} through one descriptor", "close the file before reading it")
        }
        OpenTwice => {
            ("to have {} open twice while it is written", "close the file before opening it again")
        }
        SyncFlags => ("O_SYNC for {}", "leave the flag out, and check the result of close"),
        Rename => return ("to rename {}", Fix::CommitByMarker),
        RenameOpenFile => {
            return ("to rename the folder of {}, which is open", Fix::CommitByMarker);
        }
        Symlink => ("to make a symbolic link", "write the target's name into a small file"),
        HardLink => ("to make a hard link to {}", "copy the file, or name it in a manifest"),
        LockMode => (
            "to lock {} through a descriptor that is not open for that",
            "open the lock file for reading and writing",
        ),
        Lock => ("to lock {}", "give each save names of its own, so that it needs no lock"),
        RemoveOpenFile => ("to remove {}, or its folder, while it is open", "close the file first"),
        RemoveFolder => {
            ("to remove {}, which has vanished with its last file", "ignore ENOENT from rmdir")
        }
        RenameFlags => (
            "RENAME_NOREPLACE and RENAME_EXCHANGE for {}",
            "make the new name with O_EXCL or mkdir, and keep the old one until it is complete",
        ),
        UnnamedFile => ("O_TMPFILE", "make a file with a unique name"),
        Attributes => ("to change the mode or the times of {}", SKIP),
        SpecialFile => ("to make a pipe, a socket or a device", "make it on a local disk"),
        Allocate => ("fallocate for {}", SKIP),
        Xattr => ("extended attributes for {}", SKIP),
        OtherNode => (
            "to show another node's files in {}",
            "save to storage that all nodes share; or send every part through rank 0, and have rank 0 send out what it loads",
        ),
    };
    (call, Fix::ForStorage(way_round))
}

/// For a workload that goes wrong only where empty folders vanish, where no call was refused.
pub(super) fn empty_folder(evidence: &Evidence) -> Option<Explanation> {
    let model = evidence.options.model;
    (evidence.works_only_locally && model.capabilities().forgets_empty_folders).then_some(())?;
    let first_empty = |disk: &Disk| {
        let top = disk.find(FOLDER)?;
        let is_empty = |ino| ino != top && disk.folder(ino).is_ok_and(|it| it.entries.is_empty());
        let (_, ino, _) = disk.walk(top).into_iter().find(|(_, ino, _)| is_empty(*ino))?;
        Some(evidence.masks.quoted(&Paths::new(disk).of(ino)))
    };
    let name = first_empty(&evidence.trace.base)
        .or_else(|| first_empty(&applied(evidence.trace, Moment::End)))?;
    let summary = format!(
        "the workload works on a local disk, but {model} stores no empty folder, such as {name}"
    );
    let fix =
        Fix::ForStorage("take a missing folder for an empty one, or put a file in each folder");
    found(Cause::UnsupportedCall, &[], summary, fix)
}

pub(super) fn ordered_by_time(evidence: &Evidence) -> Option<Explanation> {
    let times = evidence.options.times;
    (evidence.works_only_locally && times != Times::Exact).then_some(())?;
    let summary = format!(
        "the workload tells the newest save by its modification time, and those are {times}"
    );
    found(
        Cause::OrderedByTime,
        &[],
        summary,
        Fix::ForStorage("put a step or a sequence number in each name, and order by that"),
    )
}

pub fn ordered_by_listing(evidence: &Evidence) -> Option<Explanation> {
    evidence.depends_on_order.then_some(())?;
    if evidence.masks.of_a_bucket {
        let summary = "the load takes the first page of a listing for all of it, and a page may end after any key";
        let fix = Fix::ForStorage(
            "go on listing for as long as the answer is truncated, as a paginator does",
        );
        return found(Cause::UnpagedListing, &[], summary.into(), fix);
    }
    let summary = "what is loaded depends on the order in which a folder is listed, and no filesystem promises one";
    found(
        Cause::OrderedByListing,
        &[],
        summary.into(),
        Fix::ForStorage("sort the names, by their numbers if they have any"),
    )
}

pub(super) fn stale_view(evidence: &Evidence) -> Option<Explanation> {
    // Ranks that poll are out of date about many things on the way. The last is what stopped them.
    let paths = evidence.paths_after(usize::MAX);
    let (summary, fix, ino) = match evidence.stale.last()? {
        Item::Name(entry) => (
            format!(
                "a node that has looked for {} does not see that another node has changed that name",
                evidence.masks.quoted(&paths.of_entry(entry))
            ),
            "do not look for a name before the barrier; or list its folder after the barrier, or have every rank call makedirs itself",
            entry.folder,
        ),
        Item::Status(ino) | Item::Bytes(ino) => (
            format!(
                "a node goes by what it has cached of {}, which another node has changed",
                evidence.name(*ino)
            ),
            "open the file again after the barrier, and take its size from the open file; let only one node write each file",
            *ino,
        ),
        Item::Unsent(ino) => (
            format!(
                "a node uses {} while another has yet to send what it wrote there",
                evidence.name(*ino)
            ),
            "close or fsync the file before the barrier; let only one node write each file",
            *ino,
        ),
        Item::Replaced(ino) | Item::Gone(ino) => (
            format!(
                "{} is replaced or removed while it is read, and the read fails",
                evidence.name(*ino)
            ),
            "write each save under new names, and have the load start again if a read fails",
            *ino,
        ),
    };
    found(Cause::StaleView, &[ino], summary, Fix::ForStorage(fix))
}

/// Several files that left one folder for another, where the save asked to rename the folder.
pub(super) fn renamed_in_pieces(evidence: &Evidence) -> Option<Explanation> {
    let is_cut_off = evidence.fault().derived.is_some() || evidence.fault().injected.is_some();
    let model = evidence.options.model;
    (model.capabilities().renames == Renames::Files && is_cut_off).then_some(())?;
    let moved = |change: &Change| match change {
        Change::Rename { from, to, .. } if from.name == to.name => Some((from.folder, to.folder)),
        _ => None,
    };
    let (from, to) = evidence.control.changes().filter_map(|(_, change)| moved(change)).find(
        |&(from, to)| {
            let holds =
                |ino| evidence.left.folder(ino).is_ok_and(|folder| !folder.entries.is_empty());
            holds(from) && evidence.left.get(to).is_ok_and(|inode| inode.links > 0)
        },
    )?;
    let summary = format!(
        "{model} renames {} to {} one object at a time, and the files are left split between the two",
        evidence.name(from),
        evidence.name(to)
    );
    found(Cause::NotCommittedTogether, &[from, to], summary, Fix::CommitByMarker)
}

pub(super) fn lost_with_its_node(evidence: &Evidence) -> Option<Explanation> {
    matches!(evidence.fault().injected, Some(Injection::PowerOff { .. })).then_some(())?;
    let mut lost = evidence.trace.events.iter().filter(|event| event.doomed).map(|event| &event.op);
    let ino = lost.find(|op| evidence.is_read(op.ino())).map(Op::ino)?;
    let name = evidence.name(ino);
    let summary =
        format!("the other ranks go on while the data of {name} is only in its node's memory");
    found(Cause::NoFileSync, &[ino], summary, Fix::SyncBeforeBarrier(name))
}
