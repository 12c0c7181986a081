//! The power cut, and the trace that it needs, which is kept short however long the mount lasts.

use std::collections::HashSet;
use std::path::PathBuf;

use super::State;
use crate::crash::{Crash, Moment, Units, torn_at_end};
use crate::disk::{Change, Ino, Op, Paths, Trace};
use crate::live::writeback::Writeback;

/// Past either of these, the older half of the trace is written back, as a kernel would in time.
const MOST_EVENTS: usize = 100_000;
const MOST_OUTDATED_BYTES: u64 = 256 << 20;
const BYTES_BETWEEN_CHECKS: u64 = 16 << 20;

/// What the trace holds.
#[derive(Default)]
pub(super) struct Backlog {
    bytes: u64,
    bytes_at_next_check: u64,
    /// Unsynced changes that have left it since the last cut.
    written_back: usize,
}

/// What a power cut did.
pub struct Aftermath {
    pub lost_bytes: u64,
    /// Changes to names, lengths and attributes.
    pub lost_changes: usize,
    pub torn: Vec<PathBuf>,
    /// Changes that were never synced, and yet were too old to lose.
    pub written_back: usize,
    /// What was open. The kernel may still hold its pages.
    pub abandoned: HashSet<Ino>,
}

impl State {
    pub(super) fn cut_power(&mut self, tear_seed: Option<u64>) -> Aftermath {
        let units = Units::new(&self.trace, self.storage.model);
        let pending = units.pending(Moment::End).into_iter().map(|index| &units.all[index]);
        let lost: Vec<_> = pending.filter(|_| tear_seed.is_none()).collect();
        let crash = Crash {
            at: Moment::End,
            lost: lost.iter().map(|unit| unit.first).collect(),
            torn: tear_seed.map_or_else(Vec::new, |seed| torn_at_end(&units, seed)),
        };
        let stored = units.state(&crash).compacted();
        let paths = Paths::new(&stored);
        let torn = crash.torn.iter().map(|tear| paths.of(self.trace.events[tear.unit].op.ino()));
        let ranges = lost.iter().filter_map(|unit| unit.range.as_ref());
        let aftermath = Aftermath {
            lost_bytes: ranges.map(|range| range.end - range.start).sum(),
            lost_changes: lost.iter().filter(|unit| unit.is_metadata()).count(),
            torn: torn.filter(|path| path.file_name().is_some()).collect(),
            written_back: std::mem::take(&mut self.manual().backlog).written_back,
            abandoned: self.handles.values().map(|open| open.ino).collect(),
        };

        // The kernel keeps pages of open files, and remembers that a folder was removed. Under a
        // new number each is a new inode to it, and no program goes on writing from before the cut.
        self.disk = stored.renumbered(self.disk.next_ino(), |ino, inode| match inode.is_folder() {
            true => !self.disk.get(ino).is_ok_and(|before| before.links > 0),
            false => aftermath.abandoned.contains(&ino),
        });
        self.trace = Trace::new(self.disk.clone());
        self.writeback = Writeback::default();
        self.actors[0].unclosed.clear();
        self.manual().unfinished_writes.clear();
        self.manual().cuts += 1;
        self.count_space_afresh();
        self.take_stock();
        aftermath
    }

    /// Follows the events since the last call, and shortens the trace if it is due.
    pub(super) fn catch_up(&mut self) {
        let Some(manual) = &mut self.manual else { return };
        for change in
            self.trace.events[manual.followed..].iter().filter_map(|event| event.op.change())
        {
            manual.paths.follow(change);
            manual.backlog.bytes += bytes_of(change);
        }
        manual.followed = self.trace.events.len();
        let mut is_due = manual.followed >= MOST_EVENTS;
        if manual.backlog.bytes >= manual.backlog.bytes_at_next_check {
            manual.backlog.bytes_at_next_check = manual.backlog.bytes + BYTES_BETWEEN_CHECKS;
            is_due |= manual.backlog.bytes > self.disk.used() + MOST_OUTDATED_BYTES;
        }
        if is_due {
            self.write_back(self.trace.events.len().div_ceil(2));
        }
    }

    /// Stores the first `count` events, and forgets them and the files that they removed.
    fn write_back(&mut self, count: usize) {
        let units = Units::new(&self.trace, self.storage.model);
        let pending = units.pending(Moment::End);
        let unsynced = pending.iter().filter(|&&index| units.all[index].first < count).count();
        let later = self.trace.events.split_off(count);
        let mut stored = crate::crash::settled(&self.trace, self.storage.model);

        let open: HashSet<Ino> = self.handles.values().map(|open| open.ino).collect();
        let touched: HashSet<Ino> = later.iter().map(|event| event.op.ino()).collect();
        self.disk.drop_unnamed(|ino| !open.contains(&ino));
        stored.drop_unnamed(|ino| !open.contains(&ino) && !touched.contains(&ino));
        self.trace = Trace::new(stored);
        self.trace.events = later;

        self.writeback.dirty.retain(|_, events| {
            *events = events.iter().filter_map(|event| event.checked_sub(count)).collect();
            !events.is_empty()
        });
        self.writeback.mapped.retain(|(_, ino)| open.contains(ino));
        self.actors[0].looked_up.clear();
        let bytes = self.trace.changes().map(|(_, change)| bytes_of(change)).sum();
        let manual = self.manual();
        manual.unfinished_writes.retain(|ino, _| open.contains(ino));
        let written_back = manual.backlog.written_back + unsynced;
        manual.backlog =
            Backlog { bytes, bytes_at_next_check: bytes + BYTES_BETWEEN_CHECKS, written_back };
        self.take_stock();
    }

    /// Whether no power cut by hand can depend on `op`, so that the trace can do without it.
    pub(in crate::live) fn is_idle_on_manual_mount(&self, op: &Op) -> bool {
        self.manual.is_some()
            && matches!(op, Op::Read { .. } | Op::Open { write: false, .. } | Op::Failed(..))
    }
}

fn bytes_of(change: &Change) -> u64 {
    match change {
        Change::Write(write) => write.data.size(),
        _ => 0,
    }
}
