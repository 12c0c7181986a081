//! The scheduler: it lets one process at a time through to the disk, in the order of a `Schedule`.
//!
//! The `Gate` decides whose turn it is, and holds the calls of the others. `Steering` decides when
//! the turn moves on. Which schedules are worth trying is for the planner to say.
//!
//! A schedule is a list of turns, each a process and a number of steps. After the last turn, each
//! process runs until it exits or blocks. One that repeats the same queries and changes nothing is
//! taken to be polling, and loses its turn. That is a guess, so the search also tries the schedules
//! in which it goes on.

mod gate;
mod steering;

pub use gate::{Gate, Glance, Handover, Pace};
pub use steering::{Move, Scene, Steering};

use crate::disk::{Entry, Ino};

/// After its turns, each process runs until it exits or blocks, starting with `then`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Schedule {
    pub turns: Vec<Turn>,
    pub then: usize,
    /// How many extra repeated queries a process may make before it is taken to be polling.
    pub patience: usize,
    /// A bit for each time that a node's cache differs from the server: set if it has not expired.
    pub stale: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Turn {
    pub actor: usize,
    pub steps: usize,
}

/// One request that the scheduler let through.
#[derive(Clone, Debug)]
pub struct Step {
    pub actor: usize,
    pub touches: Vec<(Resource, Access)>,
    /// The length of the trace when it began.
    pub event: usize,
    /// Whether the process then lost its turn, because it seemed to be waiting for another.
    pub spun: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Resource {
    Name(Entry),
    Listing(Ino),
    File(Ino),
    Lock(Ino),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    Read,
    Write,
    /// A write whose order among its like does not matter: adding two names to one listing.
    Add,
}

impl Access {
    pub fn conflicting(self) -> &'static [Self] {
        match self {
            Self::Read => &[Self::Write, Self::Add],
            Self::Write => &[Self::Read, Self::Write, Self::Add],
            Self::Add => &[Self::Read, Self::Write],
        }
    }
}

impl Schedule {
    /// This schedule with a much longer last turn, so that something else ends that turn. The turn
    /// stays finite, since a polling process keeps it for as long as the schedule says.
    pub fn open_ended(&self) -> Self {
        let mut schedule = self.clone();
        schedule.turns.last_mut().into_iter().for_each(|last| last.steps = last.steps * 2 + 1000);
        schedule
    }

    /// Repeats `steps`, then goes on with `then`.
    pub fn repeating(steps: &[Step], then: usize) -> Self {
        let turns = steps
            .chunk_by(|a, b| a.actor == b.actor)
            .map(|turn| Turn { actor: turn[0].actor, steps: turn.len() });
        Self { turns: turns.collect(), then, patience: 0, stale: 0 }
    }
}
