//! The writes that the kernel has taken and has yet to store, and the calls that store them.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use nix::errno::Errno;

use super::{Call, WriteMode};
use crate::disk::{Ino, InquiryKind, Op, PIECE, ROOT, SyncScope};

#[derive(Default)]
pub(super) struct Writeback {
    /// Events of the writes that a failed fsync would lose.
    pub dirty: HashMap<Ino, Vec<usize>>,
    /// Write errors that are still to be reported.
    pub deferred: HashMap<Ino, Errno>,
    /// Files written through a mapping, and by whom.
    pub mapped: HashSet<(usize, Ino)>,
}

impl Writeback {
    /// Forgets the writes from the event `first` on, which have been taken back.
    pub fn forget_from(&mut self, first: usize) {
        self.dirty.values_mut().for_each(|dirty| dirty.retain(|event| *event < first));
    }
}

impl Call<'_> {
    /// `msync`, which promises nothing of the bytes outside `ranges`.
    pub fn sync_ranges(&mut self, ino: Ino, ranges: &[Range<u64>]) -> Result<(), Errno> {
        let content = self.disk().content(ino)?.clone();
        let dirty = self.state.writeback.dirty.get(&ino).into_iter().flatten();
        let written = dirty.filter_map(|&event| self.state.trace.events[event].op.write());
        let written =
            joined(written.map(|write| write.offset..write.range().end.min(content.len())));
        let covered = joined(written.iter().flat_map(|part| {
            ranges.iter().map(|range| part.start.max(range.start)..part.end.min(range.end))
        }));
        if covered == written || self.state.storage.model.capabilities().is_bucket {
            return self.sync(ino, SyncScope::Data);
        }
        self.sync(ino, SyncScope::Range)?;
        let mode = WriteMode { mapped: true, sync: true, append: false };
        for part in covered {
            for start in part.clone().step_by(PIECE) {
                let bytes = content.read(start..part.end.min(start + PIECE as u64));
                self.write_to_disk(ino, start, &bytes, mode)?;
            }
        }
        self.forget_dirty_within(ino, &joined(ranges.iter().cloned()));
        Ok(())
    }

    fn forget_dirty_within(&mut self, ino: Ino, ranges: &[Range<u64>]) {
        let state = &mut *self.state;
        let is_stored = |written: Range<u64>| {
            ranges.iter().any(|range| range.start <= written.start && written.end <= range.end)
        };
        // The crash model has yet to force these writes themselves, but losing them loses nothing.
        state.writeback.dirty.entry(ino).or_default().retain(|&event| {
            !state.trace.events[event].op.write().is_some_and(|write| is_stored(write.range()))
        });
    }

    /// `sync`. Mapped pages that the call writes back arrive just after this.
    pub fn sync_all(&mut self) {
        // A `sync` never reaches a bucket mount.
        if self.state.storage.model.capabilities().is_bucket {
            return;
        }
        self.state.writeback.dirty.clear();
        self.state.actors[self.actor].syncing = true;
        self.record(Op::SyncAll, 0);
    }

    /// Handles `syncfs`, which unlike `sync` reports the writes that were lost.
    pub fn syncfs(&mut self) -> Result<(), Errno> {
        if self.state.storage.model.capabilities().is_bucket {
            return Ok(());
        }
        if let Err(errno) = self.inquire(InquiryKind::Syncfs, ROOT) {
            let dirty: Vec<_> = self.state.writeback.dirty.keys().copied().collect();
            dirty.into_iter().for_each(|ino| self.doom_dirty(ino));
            return Err(errno);
        }
        self.sync_all();
        self.state.writeback.deferred.values().next().map_or(Ok(()), |errno| Err(*errno))
    }
}

/// The same bytes as the fewest ranges, in order.
fn joined(ranges: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut ranges: Vec<_> = ranges.filter(|range| !range.is_empty()).collect();
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        last.end = if touches { last.end.max(next.end) } else { last.end };
        touches
    });
    ranges
}
