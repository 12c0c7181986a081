//! Where a run does something that the control does not.

use std::collections::{BTreeSet, HashSet};

use crate::disk::{Change, Hasher, Paths, Trace};
use crate::fault::{Needed, OpKind};

/// The changes of a run, each as its kind and its file's class together with those of the one before.
pub struct Moves(Vec<(usize, u64)>);

impl Moves {
    /// Leaves out the writing of files that no load reads, such as logs.
    pub fn of(trace: &Trace, needed: &Needed) -> Self {
        let (inodes, mut paths) = (needed.inodes(trace), Paths::new(&trace.base));
        let (mut moves, mut previous, mut current) = (Vec::new(), 0, 0);
        for (event, change) in trace.changes() {
            paths.follow(change);
            let is_removal = matches!(change, Change::Unlink { .. } | Change::Rename { .. });
            if is_removal || inodes.contains(&change.ino()) {
                let kind = OpKind::of(&trace.events[event].op).map(|(kind, _)| kind);
                let own = Hasher::of((kind, needed.class(&paths.of(change.ino()))));
                if own != current {
                    (previous, current) = (current, own);
                }
                // The files of one checkpoint are removed in whatever order they are listed.
                let before = (!matches!(change, Change::Unlink { .. })).then_some(previous);
                let before = before
                    .filter(|_| !matches!(change, Change::Create { .. } | Change::Resize { .. }));
                moves.push((event, Hasher::of((before, own)) as u64));
            }
        }
        Self(moves)
    }

    pub fn known(&self) -> HashSet<u64> {
        self.0.iter().map(|(_, made)| *made).collect()
    }

    /// The events from `first` on whose moves are not `known`, and those moves.
    pub fn new_from(&self, first: usize, known: &HashSet<u64>) -> (BTreeSet<usize>, BTreeSet<u64>) {
        self.0
            .iter()
            .filter(|(event, made)| *event >= first && !known.contains(made))
            .copied()
            .unzip()
    }

    /// The first of these events after `event`.
    pub fn after(&self, event: usize) -> Option<usize> {
        self.0.iter().map(|(own, _)| *own).find(|own| *own > event)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::fault::StableWords;
    use crate::script;

    fn new_in(steps: &str) -> usize {
        let base = script::disk("write last a; write stale b");
        let [control, own] =
            ["write tmp b; rename tmp last", steps].map(|it| script::run(&base, it).0);
        let needed = Needed::nothing(&Arc::new(StableWords::between(&control, &control)));
        Moves::of(&own, &needed).new_from(0, &Moves::of(&control, &needed).known()).0.len()
    }

    #[test]
    fn a_clean_up_or_another_way_to_save_is_new_and_saving_more_often_is_not() {
        assert_eq!(new_in("write tmp b; rename tmp last; write tmp c; rename tmp last"), 0);
        assert_eq!(new_in("remove stale; write tmp b; rename tmp last"), 1);
        assert_eq!(new_in("write last b"), 2);
    }
}
