//! What a change of metadata can leave half done, even after it is stored.

use super::model::Metadata;
use super::{Moment, Side, Tear, Unit, Units};
use crate::disk::{Change, Entry, Ino, Op, SyncScope};

impl Side {
    /// The link that `change` takes away on this side.
    pub fn link(self, change: &Change) -> Option<(&Entry, Ino)> {
        match (self, change) {
            (Self::Source, Change::Unlink { ino, entry }) => Some((entry, *ino)),
            (Self::Source, Change::Rename { ino, from, exchange: false, .. }) => Some((from, *ino)),
            (Self::Target, Change::Rename { to, replaced, exchange: false, .. }) => {
                Some((to, (*replaced)?))
            }
            _ => None,
        }
    }
}

impl Units<'_> {
    pub fn change(&self, unit: &Unit) -> &Change {
        self.trace.events[unit.first].op.change().expect("a unit starts with a change")
    }

    pub(super) fn can_leave(&self, unit: &Unit, tear: &Tear, moment: Moment) -> bool {
        let rules = self.model.rules();
        match (&unit.zeroed, &tear.missing[..], &tear.lingering[..]) {
            (_, [], []) if tear.size > 0 => self.logged_length(unit).is_some_and(|(sync, size)| {
                size == tear.size
                    && sync < moment.completed(self.trace)
                    && !self.is_forced(unit, moment)
            }),
            (Some(_), [], []) => rules.in_place && !self.is_forced(unit, moment),
            (Some(_), _, []) => rules.late_zeroing && moment <= self.unzeroed_until(unit),
            (_, [], sides @ [_, ..]) => {
                sides.iter().all(|&side| self.can_linger(unit, side, moment))
            }
            (None, [], []) => self.can_only_unlink(unit, moment),
            _ => false,
        }
    }

    /// Whether a log can hold that a replaced file lost its name, but not the rename. The replaced
    /// file must be in the log, the file renamed must not, and a sync must follow.
    fn can_only_unlink(&self, unit: &Unit, moment: Moment) -> bool {
        let Change::Rename { from, to, replaced: Some(replaced), .. } = self.change(unit) else {
            return false;
        };
        let events = &self.trace.events[..moment.completed(self.trace)];
        let last_sync = |wanted: Ino| {
            events
                .iter()
                .rposition(|event| matches!(event.op, Op::Sync { ino, .. } if ino == wanted))
        };
        // A commit may have emptied the log since the file renamed was synced.
        let is_synced = |ino| last_sync(ino) > last_sync(unit.ino);
        // A stored file enters the log with whatever takes the name that it had.
        let was_moved = || {
            last_sync(unit.ino).is_none() && self.trace.base.get(*replaced).is_ok()
                && events.iter().any(|event| {
                    matches!(event.op, Op::Change(Change::Rename { ino, .. }) if ino == *replaced)
                })
        };
        unit.replaces_loggable
            && self.logs_by_inode()
            && !self.is_forced(unit, moment)
            && (is_synced(*replaced)
                || from.folder != to.folder && is_synced(to.folder)
                || was_moved())
            && last_sync(unit.ino) < Some(unit.first)
            && events.iter().skip(unit.last).any(|event| matches!(event.op, Op::Sync { .. }))
    }

    /// For a truncation: the sync of a folder in which its file has got a name, and the length that
    /// the file has grown back to by then. A log can hold that length without the truncation.
    pub fn logged_length(&self, unit: &Unit) -> Option<(usize, u64)> {
        let Change::Resize { len: cut, .. } = *self.change(unit) else { return None };
        let (mut len, mut folders) = (cut, Vec::new());
        for (index, event) in self.trace.events.iter().enumerate().filter(|_| cut < unit.old_len) {
            match &event.op {
                Op::Sync { ino, .. } if index > unit.first && folders.contains(ino) => {
                    let is_between = cut < len && len < unit.old_len;
                    return (self.logs_by_inode() && is_between).then_some((index, len));
                }
                Op::Change(change) if change.ino() == unit.ino => match change {
                    Change::Rename { to: entry, .. } | Change::Link { entry, .. } => {
                        folders.push(entry.folder)
                    }
                    Change::Write(write) if index > unit.first => len = len.max(write.range().end),
                    Change::Resize { len: new, .. } if index > unit.first => len = *new,
                    _ => {}
                },
                _ => {}
            }
        }
        None
    }

    /// Btrfs does, and so `posix` must allow what comes of it.
    fn logs_by_inode(&self) -> bool {
        matches!(self.model.rules().metadata, Metadata::Unordered | Metadata::TransactionsAndLog)
    }

    /// The last moment at which the tail of a truncation can still hold its old bytes.
    fn unzeroed_until(&self, unit: &Unit) -> Moment {
        // Btrfs writes the zeros only once the file grows over them.
        let dirtied_by = if self.logs_by_inode() { self.regrowth(unit) } else { Some(unit) };
        dirtied_by.map_or(Moment::End, |dirtied_by| self.next_sync(dirtied_by, unit.ino))
    }

    /// The next unit that lengthens the file of `unit`.
    fn regrowth(&self, unit: &Unit) -> Option<&Unit> {
        let mut later = self.all.iter().skip_while(|other| other.first <= unit.first);
        later.find(|other| {
            let end = match self.change(other) {
                Change::Resize { len, .. } => *len,
                Change::Allocate { how, .. } if !how.keep_size => how.range.end,
                _ => other.range.as_ref().map_or(0, |range| range.end),
            };
            other.ino == unit.ino && end > other.old_len
        })
    }

    fn can_linger(&self, unit: &Unit, side: Side, moment: Moment) -> bool {
        let change = self.change(unit);
        let Some((entry, _)) = side.link(change) else { return false };
        let names_change_again = || {
            let mut later = self.trace.changes().skip_while(|(index, _)| *index <= unit.last);
            later.any(|(index, later)| {
                index < moment.begun(self.trace)
                    && later.entries().any(|entry| change.entries().any(|own| own == entry))
            })
        };
        // A folder has one name, and a rename within one folder is whole while it stands.
        let divisible = match (side, change) {
            (Side::Source, Change::Rename { from, to, .. }) => {
                !unit.is_of_folder && (from.folder != to.folder || names_change_again())
            }
            _ => true,
        };
        self.logs_by_inode()
            && !self.waits_its_turn(unit, moment)
            && moment <= self.next_sync(unit, entry.folder)
            && divisible
    }

    /// The last moment after `unit` before all of `ino` is synced.
    fn next_sync(&self, unit: &Unit, ino: Ino) -> Moment {
        let later = self.trace.events[unit.last..].iter().position(|event| match event.op {
            Op::Sync { ino: synced, scope } => synced == ino && scope != SyncScope::LastWrite,
            ref op => matches!(op, Op::SyncAll),
        });
        later.map_or(Moment::End, |distance| Moment::before(unit.last + distance))
    }

    /// Whether `unit` can leave a state that no loss of whole units does.
    pub(super) fn may_leave_residue(&self, unit: &Unit) -> bool {
        unit.zeroed.is_some()
            || self.logged_length(unit).is_some()
            || unit.replaces_loggable
            || matches!(self.change(unit), Change::Rename { from, to, .. } if from.folder != to.folder)
    }

    /// Each with the last moment at which to try it.
    pub(super) fn residues(&self, unit: &Unit) -> Vec<(Tear, Moment)> {
        let whole = Tear::of(unit);
        let logged = self.logged_length(unit).map(|(_, size)| Tear { size, ..whole.clone() });
        let ahead =
            [whole.clone()].into_iter().chain(logged).map(|tear| (tear, self.deadline(unit)));
        let Some(zeroed) = unit.zeroed.clone() else {
            let both_names = match self.change(unit) {
                Change::Rename { from, to, .. } if from.folder != to.folder => Some((
                    Tear { lingering: vec![Side::Source], ..whole },
                    self.next_sync(unit, from.folder),
                )),
                _ => None,
            };
            return ahead.chain(both_names).collect();
        };
        let until = self.unzeroed_until(unit);
        // Unless the file grows again, nobody sees that its tail was not zeroed.
        let is_seen = self.regrowth(unit).is_some_and(|later| Moment::before(later.first) < until);
        let unzeroed = is_seen.then(|| (Tear { missing: vec![zeroed], ..whole }, until));
        ahead.chain(unzeroed).collect()
    }
}
