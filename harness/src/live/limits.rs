//! The most that one run can do to a disk that is recorded. Past that, it is ended with the reason.

use super::State;
use crate::disk::{Change, Disk, Ino, Op, ROOT};
use crate::error::Error;
use crate::text::grouped;

pub(super) const MOST_EVENTS: usize = 2_000_000;
const MOST_FILES: u64 = 100_000;
const MOST_LEVELS: usize = 256;

fn past(what: String, advice: &str) -> Error {
    Error::Workload(format!(
        "the workload {what}, which is the most that savecheck takes. {advice}"
    ))
}

fn levels_above(disk: &Disk, folder: Ino) -> usize {
    let parent = |ino: &Ino| disk.folder(*ino).ok().filter(|_| *ino != ROOT).map(|it| it.parent);
    std::iter::successors(parent(&folder), parent).take(MOST_LEVELS + 2).count()
}

fn levels_below(disk: &Disk, folder: Ino) -> usize {
    let inside = |level: &Vec<Ino>| {
        let folders = level.iter().filter_map(|ino| disk.folder(*ino).ok());
        let entries = folders.flat_map(|folder| folder.entries.values().copied());
        Some(Vec::from_iter(entries.filter(|ino| disk.folder(*ino).is_ok())))
            .filter(|next| !next.is_empty())
    };
    std::iter::successors(inside(&vec![folder]), inside).take(MOST_LEVELS + 2).count()
}

impl State {
    /// Checks the limits, just after `op` has been applied.
    pub(super) fn check_limits(&self, op: &Op) -> Result<(), Error> {
        if self.trace.events.len() >= MOST_EVENTS {
            let most = grouped(MOST_EVENTS as u64);
            return Err(past(
                format!("made more than {most} filesystem operations in one run"),
                "Test it with a smaller state, or buffer its writes",
            ));
        }
        // A mount for faults by hand forgets its past, and derives nothing from its tree.
        let (Some(Change::Create { ino, .. } | Change::Rename { ino, .. }), None) =
            (op.change(), &self.manual)
        else {
            return Ok(());
        };
        if self.disk.next_ino() - self.trace.base.next_ino() > MOST_FILES {
            return Err(past(
                format!("made more than {} files and folders in one run", grouped(MOST_FILES)),
                "Test it with fewer",
            ));
        }
        // The folder under test is one below the root.
        let levels = || levels_above(&self.disk, *ino) + levels_below(&self.disk, *ino);
        if self.disk.folder(*ino).is_ok() && levels() > MOST_LEVELS + 1 {
            return Err(past(
                format!("nests its folders more than {MOST_LEVELS} deep"),
                "Look for a loop that enters the folder that it has just made",
            ));
        }
        Ok(())
    }
}
