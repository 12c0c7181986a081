//! Which follow-up saves get faults of their own.
//!
//! One that does something unlike the control, such as clearing a leftover, gets a plan. One that
//! does the same can still be harmed by what adds up, as when each failed save pushes out a good
//! checkpoint. So a fault that leaves the folder changed also strikes again, in the same place.
//!
//! A load that goes on with the work is its own follow-up. It is struck in its first save, wherever
//! it leaves the control, and just after its own checkpoints. So is what a signal's handler does.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::novelty::Moves;
use crate::crash::Moment;
use crate::disk::{Disk, Hasher, Paths, ROOT, Trace};
use crate::execute::{Executor, Trial};
use crate::fault::{
    Cue, Derivation, Family, Fault, Injection, Locator, Needed, OpKind, Plan, Planner, Warning,
};
use crate::history::before_exit;
use crate::judge::{Outcome, is_whole};
use crate::ledger::{Chain, TrialId};
use crate::record::{Loaded, Recording, Saved, Target, opened};
use crate::sample::{Effort, thin};

pub const PURPOSES: usize = 7;
/// How many of a resumed run's own checkpoints are resumed from in their turn.
const MOST_RESUMED: usize = 2;

/// The families that have a plan for a follow-up. The others would interrupt it at the same places.
const PLANNED: [Family; 4] = [Family::Enospc, Family::Error, Family::Kill, Family::Power];

/// A follow-up that is to be struck.
pub struct NextSave {
    pub chain: Chain,
    pub target: Arc<Target>,
    /// The paths that the loads around it read.
    needed: Needed,
    purpose: Purpose,
}

enum Purpose {
    /// This fault, which has struck this save, is to strike again.
    Repeat(Fault, Arc<Target>),
    Plan,
    /// A resumed run is struck at these events.
    FirstSave(BTreeSet<usize>),
    Departure(BTreeSet<usize>),
    /// It is killed when each of its first checkpoints is complete.
    Resume {
        of_a_handler: bool,
    },
    /// What this run does after this signal is struck, at these events.
    Handler(Injection, Arc<Saved>, BTreeSet<usize>),
}

pub struct FollowUps<'a> {
    recording: &'a Recording<'a>,
    /// What the control does.
    known: HashSet<u64>,
    struck: Mutex<HashSet<u64>>,
    waiting: Mutex<HashMap<u64, NextSave>>,
}

impl<'a> FollowUps<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        let own =
            signature(&recording.target.control.trace, &recording.loads[0], &recording.needed);
        let known = Moves::of(&recording.target.control.trace, &recording.needed).known();
        Self { recording, known, struck: Mutex::new([own].into()), waiting: Mutex::default() }
    }

    /// Notes the follow-up of `trial`, whose own save was `parent` unless it is the first.
    pub fn note(&self, id: &TrialId, parent: Option<&NextSave>, trial: &Trial) {
        let mut needed = self.recording.needed.clone();
        needed.add(&trial.disk, &opened(&trial.loaded, &trial.disk));
        let add = |signature: u128, target: &Arc<Target>, purpose| {
            let (signature, earlier_faults) = (signature as u64, trial.faults.len());
            let chain = Chain { signature, earlier_faults, after: id.clone() };
            let mut waiting = self.waiting.lock();
            let is_first = waiting.get(&signature).is_none_or(|other| chain < other.chain);
            if is_first && !self.struck.lock().contains(&signature) {
                let (target, needed) = (target.clone(), needed.clone());
                waiting.insert(signature, NextSave { chain, target, needed, purpose });
            }
        };
        if let Some((signature, handler)) = self.handler(trial, &needed) {
            add(signature, &trial.target, handler);
        }
        let can_go_on =
            trial.family().interrupts() && trial.faults.len() < self.recording.sampling.in_a_row;
        let Some(target) = &can_go_on.then(|| trial.next_target()).flatten() else { return };
        match trial.load_kind.resumes {
            true => self
                .resumed(trial, target, &needed)
                .into_iter()
                .for_each(|(signature, it)| add(signature, target, it)),
            false => add(
                signature(&target.control.trace, &trial.loaded, &needed).into(),
                target,
                Purpose::Plan,
            ),
        }
        let left = leftovers(&trial.saved.trace.base, &target.control.trace.base, &needed);
        let has_failed = trial.outcomes().load == Outcome::Old && !trial.load_kind.resumes;
        if has_failed
            && !left.is_empty()
            && parent.is_none_or(|it| matches!(it.purpose, Purpose::Repeat(..)))
        {
            let signature = Hasher::of((trial.family(), left, parent.map(|it| it.chain.signature)));
            add(signature, target, Purpose::Repeat(trial.fault().clone(), trial.target.clone()));
        }
    }

    /// What to strike in a load that has gone on with the work, each with its signature.
    fn resumed(&self, trial: &Trial, target: &Target, needed: &Needed) -> Vec<(u128, Purpose)> {
        let (trace, saves) = (&target.control.trace, &target.control.result.course.saves);
        let (moves, mut purposes) = (Moves::of(trace, needed), Vec::new());
        let (new, kinds) = moves.new_from(0, &self.known);
        if !new.is_empty() {
            let next = Vec::from_iter(new.iter().filter_map(|event| moves.after(*event)));
            let events = new.into_iter().chain(next).collect();
            purposes.push((
                Hasher::of(("departure", kinds, target.previous.is_some())),
                Purpose::Departure(events),
            ));
        }
        if target.previous.is_some() && moves.after(0).is_some() {
            let end = saves.get(1).map_or(trace.events.len(), |second| second.start);
            purposes.push((
                Hasher::of(("first save", saves.len().min(2))),
                Purpose::FirstSave((0..end).collect()),
            ));
            purposes.push((
                Hasher::of(("resume", target.version)),
                Purpose::Resume { of_a_handler: false },
            ));
        }
        // A handler's checkpoint lies between the control's, and has a name or a step that none has.
        let (struck, paths) = (&trial.saved, Paths::new(&trace.base));
        let since = struck.result.fired_at.filter(|_| trial.family() == Family::Signal);
        // A save that the signal came into is the job's own.
        let own_save = |at| struck.result.course.commits.iter().find(|it| it.contains(&at));
        let since = since.map(|at| own_save(at).filter(|it| it.start < at).map_or(at, |it| it.end));
        let later = struck.trace.changes().filter(|(event, _)| since.is_some_and(|at| *event > at));
        let later: HashSet<_> = later.map(|(_, change)| change.ino()).collect();
        let read = opened(&trial.loaded, &trace.base).into_iter().filter(|ino| later.contains(ino));
        let read = BTreeSet::from_iter(read.map(|ino| paths.of(ino)));
        if !read.is_empty() && moves.after(0).is_some() {
            let signature = Hasher::of(("resume a handler's", target.version, read));
            purposes.push((signature, Purpose::Resume { of_a_handler: true }));
        }
        purposes
    }

    /// The save that a signal has made a job begin, if it has gone well.
    fn handler(&self, trial: &Trial, needed: &Needed) -> Option<(u128, Purpose)> {
        let (fault, saved) = (trial.fault(), &trial.saved);
        let is_plain =
            trial.load_kind.resumes && trial.family() == Family::Signal && fault.warning.is_none();
        let at = saved.result.fired_at.filter(|_| is_plain && is_whole(trial.outcomes().load))?;
        let (moves, signal) = (Moves::of(&saved.trace, needed), fault.injected.clone()?);
        let (new, kinds) = moves.new_from(at, &self.known);
        // What is like the control's saves gets one trial, and only a job that has stopped has a handler.
        let has_stopped = trial.review.setback.is_none_or(|it| {
            it.reached < self.recording.outline.as_ref().map_or(0, |job| job.length)
        });
        moves.after(at).filter(|_| has_stopped || !new.is_empty())?;
        let first = if new.is_empty() { at } else { *new.first()? };
        let signature = Hasher::of((
            "handler",
            kinds,
            trial.expected().previous.is_some(),
            signal.site().is_some(),
        ));
        Some((
            signature,
            Purpose::Handler(signal, saved.clone(), (first..saved.trace.events.len()).collect()),
        ))
    }

    /// Takes the saves noted since the last call, in the order of their trials.
    pub fn take(&self) -> Vec<NextSave> {
        let mut saves: Vec<_> = self.waiting.lock().drain().map(|(_, next)| next).collect();
        self.struck.lock().extend(saves.iter().map(|next| next.chain.signature));
        saves.sort_by_key(|next| (next.chain.after.clone(), next.purpose()));
        saves
    }
}

impl NextSave {
    /// Below `PURPOSES`.
    pub fn purpose(&self) -> usize {
        match self.purpose {
            Purpose::Repeat(..) => 0,
            Purpose::Plan => 1,
            Purpose::FirstSave(_) => 2,
            Purpose::Departure(_) => 3,
            Purpose::Resume { of_a_handler } => 4 + usize::from(of_a_handler),
            Purpose::Handler(..) => 6,
        }
    }

    /// Each checkpoint that a handler saves has its own name or step, so none stands for another.
    pub fn may_be_left_out(&self) -> bool {
        !matches!(self.purpose, Purpose::Resume { of_a_handler: true })
    }

    pub fn is_struck_by(&self, family: Family) -> bool {
        match &self.purpose {
            Purpose::Repeat(fault, _) => fault.family() == family,
            Purpose::Plan => PLANNED.contains(&family),
            Purpose::FirstSave(_) | Purpose::Departure(_) => {
                PLANNED.contains(&family) || family == Family::Signal
            }
            Purpose::Resume { .. } => family.interrupts(),
            // Only a signal that comes at a call comes at the same place again.
            Purpose::Handler(signal, ..) => {
                PLANNED.contains(&family)
                    && (!family.reruns() || matches!(signal, Injection::Signal { .. }))
            }
        }
    }

    /// The run that `fault` is derived from, if that is not the target's control.
    pub fn run_for(&self, fault: &Fault) -> Option<&Arc<Saved>> {
        let Purpose::Handler(_, run, _) = &self.purpose else { return None };
        fault.derived.as_ref().map(|_| run)
    }

    /// At most `room` faults of `family`.
    pub fn plan(&self, executor: &Executor, family: Family, effort: Effort, room: usize) -> Plan {
        let recording = executor.recording;
        let run = if let Purpose::Handler(_, run, _) = &self.purpose {
            run
        } else {
            &self.target.control
        };
        let planner = Planner { ranks: 1, ..recording.planner(run, &self.needed, executor.model) };
        // A kill needs no run of the save, so it can afford every commit point.
        let most = if family == Family::Kill { room } else { effort.trials.min(room) };
        let locator = Locator::new(&run.trace, &recording.words);
        let within = |events: &dyn Fn(usize) -> bool| {
            let mut faults = planner.plan(family, effort, usize::MAX).faults;
            faults.retain(|fault| {
                let work = |cue: &Cue| {
                    planner.work.iter().find(|work| work.cue == *cue).map(|work| work.event)
                };
                let event = match &fault.injected {
                    Some(Injection::SignalInWork { cue, .. }) => work(cue),
                    // A restart has no way to tell a checkpoint that it cannot see from none.
                    Some(Injection::Error { site, .. }) if site.kind.only_looks() => None,
                    _ if fault.moment() == Some(Moment::End) => None,
                    _ => locator.event(fault),
                };
                event.is_some_and(events)
            });
            faults
        };
        let faults = match &self.purpose {
            Purpose::Repeat(fault, struck) => {
                return self.repeat(recording, &planner, fault, struck, room);
            }
            Purpose::Plan => return planner.plan(family, effort, most),
            Purpose::FirstSave(events) | Purpose::Departure(events) => {
                within(&|event| events.contains(&event))
            }
            Purpose::Resume { .. } => {
                let acks =
                    before_exit(&run.result.acknowledged.acks).into_iter().take(MOST_RESUMED);
                let saves = &run.result.course.saves;
                let rests = acks
                    .filter_map(|ack| saves.iter().map(|save| save.end).find(|end| *end >= ack));
                let stop = |rest| match family {
                    Family::Kill => Some(Derivation::Kill(Moment::before(rest)).into()),
                    _ => within(&|event| event >= rest).into_iter().next(),
                };
                let is_needed =
                    family == Family::Kill || !executor.options().faults.contains(&Family::Kill);
                rests.filter(|_| is_needed).filter_map(stop).collect()
            }
            Purpose::Handler(signal, _, events) => {
                let after_signal = |fault: Fault| match (signal.clone(), fault.injected.is_some()) {
                    (signal, false) => Some(Fault { injected: Some(signal), ..fault }),
                    // The call at which the signal arrives is made before it has any effect.
                    (Injection::Signal { site, signal }, true)
                        if locator.event(&fault) > run.result.fired_at =>
                    {
                        Some(Fault { warning: Some(Warning { site, signal }), ..fault })
                    }
                    _ => None,
                };
                within(&|event| events.contains(&event))
                    .into_iter()
                    .filter_map(after_signal)
                    .collect()
            }
        };
        let left_out = faults.len().saturating_sub(most) as u64;
        Plan { faults: thin(faults, most, &mut effort.rng(family)), left_out, ..Plan::default() }
    }

    /// The fault that is most like `fault`, which has struck the save of `struck`.
    fn repeat(
        &self,
        recording: &Recording,
        planner: &Planner,
        fault: &Fault,
        struck: &Target,
        room: usize,
    ) -> Plan {
        let family = fault.family();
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
