//! Which follow-up saves get faults of their own.
//!
//! One that does something unlike the control, such as clearing a leftover, gets a plan. One that
//! does the same can still be harmed by what adds up, as when each failed save pushes out a good
//! checkpoint. So a fault that leaves the folder changed also strikes again, in the same place.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::disk::{Disk, Hasher, Paths, ROOT, Trace};
use crate::execute::{Executor, Trial};
use crate::fault::{Family, Fault, Locator, Needed, OpKind, Plan, Planner};
use crate::judge::Outcome;
use crate::ledger::{Chain, TrialId};
use crate::record::{Loaded, MOST_IN_A_ROW, Recording, Target, opened};
use crate::sample::Effort;

/// The families that have a plan for a follow-up. The others would interrupt it at the same places.
const PLANNED: [Family; 4] = [Family::Enospc, Family::Error, Family::Kill, Family::Power];

/// A follow-up that is to be struck.
pub struct NextSave {
    pub chain: Chain,
    pub target: Arc<Target>,
    /// The paths that the loads around it read.
    needed: Needed,
    /// The fault that is to strike again, and the save that it has struck.
    repeats: Option<(Fault, Arc<Target>)>,
}

pub struct FollowUps<'a> {
    recording: &'a Recording<'a>,
    struck: Mutex<HashSet<u64>>,
    waiting: Mutex<HashMap<u64, NextSave>>,
}

impl<'a> FollowUps<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        let own =
            signature(&recording.target.control.trace, &recording.loads[0], &recording.needed);
        Self { recording, struck: Mutex::new([own].into()), waiting: Mutex::default() }
    }

    /// Notes the follow-up of `trial`, whose own save was `parent` unless it is the first.
    pub fn note(&self, id: &TrialId, parent: Option<&NextSave>, trial: &Trial) {
        let earlier_faults = trial.faults.len();
        let can_go_on = trial.family().interrupts() && earlier_faults < MOST_IN_A_ROW;
        let Some(target) = trial.next_target().filter(|_| can_go_on) else { return };
        let mut needed = self.recording.needed.clone();
        needed.add(&trial.disk, &opened(&trial.loaded, &trial.disk));
        let add = |signature, repeats| {
            let chain = Chain { signature, earlier_faults, after: id.clone() };
            let mut waiting = self.waiting.lock();
            let is_first = waiting.get(&signature).is_none_or(|other| chain < other.chain);
            if is_first && !self.struck.lock().contains(&signature) {
                let (target, needed) = (target.clone(), needed.clone());
                waiting.insert(signature, NextSave { chain, target, needed, repeats });
            }
        };
        add(signature(&target.control.trace, &trial.loaded, &needed), None);
        let left = leftovers(&trial.saved.trace.base, &target.control.trace.base, &needed);
        let has_failed = trial.outcomes().load == Outcome::Old;
        if has_failed && !left.is_empty() && parent.is_none_or(|it| it.repeats.is_some()) {
            let signature = Hasher::of((trial.family(), left, parent.map(|it| it.chain.signature)));
            add(signature as u64, Some((trial.fault().clone(), trial.target.clone())));
        }
    }

    /// Takes the saves noted since the last call, in the order of their trials.
    pub fn take(&self) -> Vec<NextSave> {
        let mut saves: Vec<_> = self.waiting.lock().drain().map(|(_, next)| next).collect();
        self.struck.lock().extend(saves.iter().map(|next| next.chain.signature));
        saves.sort_by_key(|next| (next.chain.after.clone(), next.is_repeat()));
        saves
    }
}

impl NextSave {
    pub fn is_repeat(&self) -> bool {
        self.repeats.is_some()
    }

    pub fn is_struck_by(&self, family: Family) -> bool {
        self.repeats.as_ref().map_or(PLANNED.contains(&family), |it| it.0.family() == family)
    }

    /// At most `room` faults of `family`.
    pub fn plan(&self, executor: &Executor, family: Family, effort: Effort, room: usize) -> Plan {
        let recording = executor.recording;
        let planner = recording.planner(&self.target.control, &self.needed, executor.model);
        let planner = Planner { ranks: 1, ..planner };
        let Some((fault, struck)) = &self.repeats else {
            // A kill needs no run of the save, so it can afford every commit point.
            let most = if family == Family::Kill { room } else { effort.trials.min(room) };
            return planner.plan(family, effort, most);
        };
        let (kind, class) = places(recording, struck)(fault);
        let place = places(recording, &self.target);
        let candidates = planner.plan(family, recording.effort(family), usize::MAX).faults;
        let nearest = candidates.into_iter().min_by_key(|other| {
            let (other_kind, other_class) = place(other);
            (other_kind != kind, other_class != class, other.weight().abs_diff(fault.weight()))
        });
        let faults = Vec::from_iter(nearest.filter(|_| room > 0));
        Plan { left_out: u64::from(faults.is_empty()), faults, ..Plan::default() }
    }
}

/// Tells where a fault strikes the save of `target`: the kind of call, and the class of its file.
fn places<'a>(
    recording: &'a Recording,
    target: &'a Target,
) -> impl Fn(&Fault) -> (Option<OpKind>, Option<String>) {
    let (trace, mut paths) = (&target.control.trace, Paths::new(&target.control.trace.base));
    trace.changes().for_each(|(_, change)| paths.follow(change));
    let locator = Locator::new(trace, &recording.words);
    move |fault| {
        let op = locator.event(fault).and_then(|event| trace.events.get(event)).map(|it| &it.op);
        (
            op.and_then(OpKind::of).map(|it| it.0),
            op.map(|op| recording.needed.class(&paths.of(op.ino()))),
        )
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Leftover {
    Removed,
    Added { is_empty: bool },
    Altered,
}

/// How a failed save has changed the folder, for each class of path.
fn leftovers(before: &Disk, after: &Disk, needed: &Needed) -> BTreeSet<(String, Leftover)> {
    let removed = before.walk(ROOT).into_iter().filter(|(path, ..)| after.find(path).is_none());
    let others = after.walk(ROOT).into_iter().filter_map(|(path, _, inode)| {
        match before.find(&path).and_then(|ino| before.get(ino).ok()) {
            None => Some((path, Leftover::Added { is_empty: inode.size() == 0 })),
            Some(old) => (!old.is_folder() && old.body_digest() != inode.body_digest())
                .then_some((path, Leftover::Altered)),
        }
    });
    let all = removed.map(|(path, ..)| (path, Leftover::Removed)).chain(others);
    all.map(|(path, leftover)| (needed.class(&path), leftover)).collect()
}

/// Equal for saves that do the same kinds of thing to what loads read, beginning with the same,
/// after loads that read the same. A save may write its files in any order, so no more is asked.
fn signature(trace: &Trace, before: &Loaded, needed: &Needed) -> u64 {
    let (read, inodes) = (opened(before, &trace.base), needed.inodes(trace));
    let mut paths = Paths::new(&trace.base);
    let sources: BTreeSet<_> = read.iter().map(|ino| needed.class(&paths.of(*ino))).collect();
    let read: HashSet<_> = read.into_iter().collect();
    let (mut calls, mut seen) = (Vec::new(), HashSet::new());
    for event in &trace.events {
        let Some(change) = event.op.change() else { continue };
        paths.follow(change);
        let (ino, kind) = (change.ino(), OpKind::of(&event.op).map(|(kind, _)| kind));
        if inodes.contains(&ino) && needed.covers(&paths.of(ino)) && seen.insert((ino, kind)) {
            calls.push(Hasher::of((kind, needed.class(&paths.of(ino)), read.contains(&ino))));
        }
    }
    Hasher::of((sources, calls.first(), BTreeSet::from_iter(&calls))) as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fault::StableWords;
    use crate::script;

    fn left_by(save: &str) -> BTreeSet<(String, Leftover)> {
        let before = script::disk("write step-1 a; write step-2 b; write log a");
        let (trace, after) = script::run(&before, save);
        let needed = Needed::nothing(&Arc::new(StableWords::between(&trace, &trace)));
        leftovers(&before, &after, &needed)
    }

    #[test]
    fn a_failed_save_that_cleans_up_leaves_nothing_to_add_up() {
        assert_eq!(left_by("write tmp half; remove tmp"), [].into());
    }

    #[test]
    fn leftovers_differ_by_kind_and_not_by_number_or_size() {
        assert_eq!(left_by("write step-3 h"), left_by("write step-4 half; write step-5 half"));
        let kinds =
            ["write step-3 h", "remove step-1", "append log b", "remove step-1; write step-3 h"];
        assert_eq!(BTreeSet::from_iter(kinds.map(left_by)).len(), kinds.len());
    }
}
