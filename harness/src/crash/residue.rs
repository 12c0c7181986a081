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
            (Some(_), [], []) => rules.in_place && !self.is_forced(unit, moment),
            (Some(_), _, []) => rules.late_zeroing && moment <= self.next_sync(unit, unit.ino),
            (_, [], sides @ [_, ..]) => {
                sides.iter().all(|&side| self.can_linger(unit, side, moment))
            }
            (None, [], []) => self.can_only_unlink(unit, moment),
            _ => false,
        }
    }

    /// Whether a log can hold that a replaced file lost its name, but not the rename. It takes a
    /// sync that logs the replaced file, one after the rename, and none of the file renamed.
    fn can_only_unlink(&self, unit: &Unit, moment: Moment) -> bool {
        let Some((entry, replaced)) = Side::Target.link(self.change(unit)) else { return false };
        let events = &self.trace.events[..moment.completed(self.trace)];
        let synced = |from: usize| {
            events.iter().skip(from).filter_map(|event| match event.op {
                Op::Sync { ino, .. } => Some(ino),
                _ => None,
            })
        };
        unit.replaces_loggable
            && self.logs_by_inode()
            && !self.is_forced(unit, moment)
            && synced(unit.last).next().is_some()
            && synced(0).any(|ino| ino == replaced || ino == entry.folder)
            && synced(0).all(|ino| ino != unit.ino)
    }

    /// Btrfs does, and so `posix` must allow what comes of it.
    fn logs_by_inode(&self) -> bool {
        matches!(self.model.rules().metadata, Metadata::Unordered | Metadata::TransactionsAndLog)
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
    pub(super) fn next_sync(&self, unit: &Unit, ino: Ino) -> Moment {
        let later = self.trace.events[unit.last..].iter().position(|event| match event.op {
            Op::Sync { ino: synced, scope } => synced == ino && scope != SyncScope::LastWrite,
            ref op => matches!(op, Op::SyncAll),
        });
        later.map_or(Moment::End, |distance| Moment::before(unit.last + distance))
    }

    /// Whether `unit` can leave a state that no loss of whole units does.
    pub(super) fn may_leave_residue(&self, unit: &Unit) -> bool {
        unit.zeroed.is_some()
            || unit.replaces_loggable
            || matches!(self.change(unit), Change::Rename { from, to, .. } if from.folder != to.folder)
    }

    /// Each with the last moment at which to try it.
    pub(super) fn residues(&self, unit: &Unit) -> Vec<(Tear, Moment)> {
        let whole = Tear::of(unit);
        let ahead = (whole.clone(), self.deadline(unit));
        let Some(zeroed) = unit.zeroed.clone() else {
            let both_names = match self.change(unit) {
                Change::Rename { from, to, .. } if from.folder != to.folder => Some((
                    Tear { lingering: vec![Side::Source], ..whole },
                    self.next_sync(unit, from.folder),
                )),
                _ => None,
            };
            return [ahead].into_iter().chain(both_names).collect();
        };
        let until = self.next_sync(unit, unit.ino);
        // Unless the file grows again, nobody sees that its tail was not zeroed.
        let changes_again = self.all.iter().any(|later| {
            later.ino == unit.ino
                && (unit.first + 1..until.begun(self.trace)).contains(&later.first)
                && self.change(later).alters_content()
        });
        let unzeroed = changes_again.then(|| (Tear { missing: vec![zeroed], ..whole }, until));
        [ahead].into_iter().chain(unzeroed).collect()
    }
}
