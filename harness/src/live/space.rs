//! How much space an operation takes and frees.

use std::collections::HashSet;
use std::ops::Range;

use super::{Call, State};
use crate::disk::{Backing, Change, Ino, PAGE};

/// The size of the disk as `statfs` gives it, unless a fault makes it smaller.
const CAPACITY: u64 = 1 << 42;

#[derive(Default)]
pub(super) struct Account {
    pub taken: u64,
    pub freed: u64,
    /// Files whose old blocks are gone, so that writing over their bytes copies nothing.
    pub rewritten: HashSet<Ino>,
}

impl State {
    pub(super) fn space_left(&self) -> Option<u64> {
        let planned = self.injector.space_left(self.space.taken, self.space.freed);
        planned.or_else(|| self.manual_space_left())
    }

    /// How many bytes of a write to `range` fit in `room`, and what those cost.
    pub(super) fn fit(&self, ino: Ino, range: Range<u64>, room: u64) -> (u64, u64) {
        let Ok(content) = self.disk.content(ino) else { return (0, 0) };
        if content.allocated() == content.len() && range.start >= content.len() {
            let len = (range.end - range.start).min(room);
            return (len, len);
        }
        let copies = self.storage.model.capabilities().overwrites_take_space
            && !self.space.rewritten.contains(&ino);
        let mut cost = 0;
        for (part, backing) in content.layout(range.clone()) {
            if backing == Backing::Reserved || backing == Backing::Data && !copies {
                continue;
            }
            if part.end - part.start > room - cost {
                let reach = part.start + (room - cost);
                // Blocks are copied whole, so an overwrite cannot stop inside one.
                let stop = if backing == Backing::Data {
                    (reach / PAGE * PAGE).max(range.start)
                } else {
                    reach
                };
                return (stop - range.start, cost + stop.saturating_sub(part.start));
            }
            cost += part.end - part.start;
        }
        (range.end - range.start, cost)
    }

    /// The space that `change` needs. Writes go through `fit` instead.
    pub(super) fn cost(&self, change: &Change) -> u64 {
        match change {
            Change::Create { .. } | Change::Link { .. } => 1,
            Change::Allocate { ino, how } if how.reserve => {
                let layout = self
                    .disk
                    .content(*ino)
                    .map(|content| content.layout(how.range.clone()))
                    .unwrap_or_default();
                layout
                    .iter()
                    .filter(|(_, backing)| *backing == Backing::Hole)
                    .map(|(part, _)| part.end - part.start)
                    .sum()
            }
            _ => 0,
        }
    }

    /// Frees the space of a file that has neither a name nor an open handle left.
    pub(super) fn reclaim(&mut self, ino: Ino) {
        let Ok(inode) = self.disk.get(ino) else { return };
        if inode.links == 0 && !self.handles.values().any(|open| open.ino == ino) {
            self.space.freed += inode.allocated() + 1;
            if !self.recording {
                self.disk.edit(ino, |content| content.resize(0));
            }
        }
    }
}

impl Call<'_> {
    /// The disk's size and its free space, in bytes.
    pub fn capacity(&mut self) -> (u64, u64) {
        let state = &mut *self.state;
        if let Some(observer) = &mut state.observer {
            observer.free_space();
        }
        let used = state.disk.used();
        let shown = state.injector.space_shown(state.space.taken, state.space.freed);
        match shown.or_else(|| state.manual_space_left()) {
            Some(left) => (used.saturating_add(left), left),
            None => (CAPACITY, CAPACITY.saturating_sub(used)),
        }
    }
}
