//! Lets one process at a time through to the disk, as a schedule says.

use std::collections::{HashMap, HashSet, VecDeque};

use super::{Access, Resource, Schedule, Step, Turn};
use crate::disk::{Digest, Ino};

/// A process that repeats this many queries in a row, changing nothing, is taken to be polling.
const SPIN_LIMIT: usize = 60;

/// How a call takes part in scheduling.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Never held: its order matters to no other process.
    Free,
    Step,
    /// Looking up this name. The kernel may ask twice in a row, which is one step.
    Lookup(Digest),
    /// A piece of a read or write. One that follows on from a `full` piece is the same step.
    Transfer {
        ino: Ino,
        offset: u64,
        len: u64,
        full: bool,
    },
    /// The writeback of a mapping.
    Writeback,
}

pub struct Gate {
    scheduled: bool,
    plan: VecDeque<Turn>,
    then: usize,
    /// Whose turn it is, and for how many more steps if the plan says.
    current: usize,
    left: Option<usize>,
    /// Whether `current` has yet to take the first step of a turn that the schedule named.
    awaited: bool,
    /// The actor that goes first whenever it can: a load that starts as soon as a rank returns.
    urgent: Option<usize>,
    held: Vec<bool>,
    last: HashMap<usize, Pace>,
    asked: HashSet<Resource>,
    repeats: usize,
    patience: usize,
    /// Processes that have spun since the disk last changed.
    stalled: HashSet<usize>,
    pub steps: Vec<Step>,
    /// Rises with every call, so that steering can tell whether what it saw still holds.
    activity: u64,
}

/// A snapshot of the gate. Inspecting processes is too slow to do with the gate locked.
pub struct Glance {
    pub(super) activity: u64,
    pub(super) current: usize,
    pub(super) held: Vec<bool>,
    pub(super) expects: Expectation,
}

/// Whether the schedule counts on more steps from the current process.
#[derive(Clone, Copy)]
pub(super) enum Expectation {
    None,
    /// The schedule names the process, but no run has shown that it has a step to take.
    FirstStep,
    /// An earlier run took the steps.
    Repeat,
}

/// What came of offering the turn to another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handover {
    Done,
    /// A process has made a call meanwhile, so it was not at rest.
    TooLate,
    /// No process is ready to do anything but wait.
    Nobody,
}

impl Glance {
    /// Whether time counts toward `actor`'s timeout. It does not while another process has the
    /// turn that this one may be waiting for.
    pub fn charges(&self, actor: usize) -> bool {
        actor == self.current || !self.held.contains(&true)
    }
}

impl Gate {
    /// Holds nobody.
    pub fn open() -> Self {
        Self { scheduled: false, ..Self::new(&Schedule::default(), 0, None) }
    }

    pub fn new(schedule: &Schedule, actors: usize, urgent: Option<usize>) -> Self {
        let mut gate = Self {
            scheduled: true,
            plan: schedule.turns.iter().copied().filter(|turn| turn.actor < actors).collect(),
            then: schedule.then.min(actors.saturating_sub(1)),
            current: 0,
            left: None,
            awaited: false,
            urgent,
            held: vec![false; actors],
            last: HashMap::new(),
            asked: HashSet::new(),
            repeats: 0,
            patience: schedule.patience,
            stalled: HashSet::new(),
            steps: Vec::new(),
            activity: 0,
        };
        gate.next_turn();
        gate
    }

    pub fn is_scheduled(&self) -> bool {
        self.scheduled
    }

    pub fn current(&self) -> usize {
        self.current
    }

    pub fn glance(&self) -> Glance {
        let expects = match self.left {
            Some(1..) => Expectation::Repeat,
            None if self.awaited => Expectation::FirstStep,
            _ => Expectation::None,
        };
        Glance { activity: self.activity, current: self.current, held: self.held.clone(), expects }
    }

    fn next_turn(&mut self) {
        let turn = self.plan.pop_front();
        self.current = turn.map_or(self.then, |turn| turn.actor);
        self.left = turn.map(|turn| turn.steps);
        self.awaited = true;
        // Each step waits for every rank that can return to do so.
        if turn.is_none() && self.urgent.is_some() {
            self.left = Some(0);
            self.awaited = false;
        }
    }

    /// Passes the turn on, if no call has come since every process was `seen` at rest.
    pub fn hand_over(&mut self, seen: &Glance) -> Handover {
        if seen.activity != self.activity {
            return Handover::TooLate;
        }
        if !self.scheduled {
            return Handover::Nobody;
        }
        if self.is_spinning() {
            self.stalled.insert(self.current);
            self.steps.last_mut().into_iter().for_each(|step| step.spun = true);
            self.repeats = 0;
        }
        let previous = self.current;
        if self.follows_plan() {
            self.next_turn();
        } else {
            self.awaited = false;
            let actors = self.held.len();
            let preferred =
                self.urgent.into_iter().flat_map(|urgent| [urgent, self.then, previous]);
            let in_turn = (1..=actors).map(|step| (previous + step) % actors);
            let mut ready = preferred
                .chain(in_turn.clone())
                .filter(|actor| !self.stalled.contains(actor))
                .chain(in_turn);
            let Some(next) = ready.find(|&actor| self.held[actor]) else { return Handover::Nobody };
            self.current = next;
            self.left = self.urgent.filter(|urgent| *urgent != next).map(|_| 1);
        }
        if self.current != previous {
            self.repeats = 0;
        }
        if self.left != Some(0) {
            self.held[self.current] = false;
        }
        if self.stalled.contains(&self.current) { Handover::Nobody } else { Handover::Done }
    }

    /// Ends the schedule's last turn after `steps` more steps, if that turn is on and is `actor`'s.
    pub(crate) fn end_last_turn_after(&mut self, actor: usize, steps: usize) {
        if self.plan.is_empty() && self.follows_plan() && self.current == actor {
            self.left = Some(steps);
        }
    }

    fn follows_plan(&self) -> bool {
        self.left.is_some() && self.awaited
    }

    fn is_spinning(&self) -> bool {
        !self.follows_plan() && self.repeats > SPIN_LIMIT.saturating_add(self.patience)
    }

    pub(crate) fn continues(&self, actor: usize, pace: &Pace) -> bool {
        match (self.last.get(&actor), pace) {
            (
                Some(Pace::Transfer { ino, offset, len, full: true }),
                Pace::Transfer { ino: next, offset: at, .. },
            ) => ino == next && offset + len == *at,
            (Some(last @ Pace::Lookup(_)), _) => last == pace,
            _ => false,
        }
    }

    pub(crate) fn admit(&mut self, actor: usize, pace: &Pace, event: usize) -> bool {
        self.activity += 1;
        if self.scheduled && *pace != Pace::Free {
            let same_step = self.continues(actor, pace)
                && self.steps.last().is_some_and(|step| step.actor == actor);
            if actor != self.current || self.is_spinning() || self.left == Some(0) && !same_step {
                return false;
            }
            self.held[actor] = false;
            if !same_step {
                self.steps.push(Step { actor, touches: Vec::new(), event, spun: false });
                self.left = self.left.map(|left| left - 1);
                self.awaited &= self.left.is_some();
            } else if matches!(pace, Pace::Lookup(_)) {
                // The kernel asks at most twice, so a third lookup is a new step by the program.
                self.last.remove(&actor);
                return true;
            }
        }
        if *pace != Pace::Free {
            self.last.insert(actor, pace.clone());
        }
        true
    }

    /// Marks `actor` as held, and returns true if it was not already.
    pub(crate) fn hold(&mut self, actor: usize) -> bool {
        self.held.get_mut(actor).is_some_and(|held| !std::mem::replace(held, true))
    }

    /// Forgets a process that has ended.
    pub fn release(&mut self, actor: usize) {
        if let Some(held) = self.held.get_mut(actor) {
            *held = false;
        }
    }

    /// The write just made was cut short or failed, so the next one is a new call.
    pub(crate) fn end_call(&mut self, actor: usize) {
        self.last.remove(&actor);
    }

    pub(crate) fn touch(&mut self, actor: usize, resource: Resource, access: Access) {
        let Some(step) = self.steps.last_mut().filter(|step| step.actor == actor) else { return };
        let touch = (resource, access);
        if step.touches.contains(&touch) {
            return;
        }
        let new = self.asked.insert(touch.0.clone());
        match touch {
            (Resource::File(_), Access::Read) if !new => {}
            (_, Access::Read) | (Resource::Lock(_), _) if !new => self.repeats += 1,
            _ => {
                self.repeats = 0;
                self.stalled.retain(|stalled| *stalled != actor && access == Access::Read);
            }
        }
        step.touches.push(touch);
    }
}
