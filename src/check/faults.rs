//! Generated faults, several in a row.
//!
//! A fault is generated as a place in the plan for its family, so it is fair and can strike
//! whatever the save does.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use savecheck_harness::execute::{Choice, Executor};
use savecheck_harness::fault::{Fault, Injection};
use savecheck_harness::record::Target;
use savecheck_harness::sample::Effort;
use savecheck_harness::scenario::MOST_PROCESSES;
use savecheck_harness::scheduler::{Schedule, Turn};
use savecheck_harness::search::races;
use serde::{Deserialize, Serialize};

use crate::Family;

const PLACES: usize = 256;
const MOST_TURNS: usize = 6;
const LONGEST_TURN: usize = 12;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pick {
    /// The fault that is `place` 256ths into the family's plan.
    Planned { family: Family, place: u8 },
    /// Each turn is a process and its number of steps. Races and processes count round.
    Race { race: usize, turns: Vec<(usize, usize)>, then: usize },
}

fn pick(family: Family) -> BoxedStrategy<Pick> {
    if family != Family::Concurrent {
        return any::<u8>().prop_map(move |place| Pick::Planned { family, place }).boxed();
    }
    let turns = vec((0..MOST_PROCESSES, 1..=LONGEST_TURN), 0..=MOST_TURNS);
    // Twelve divides evenly among any number of races.
    (0..12usize, turns, 0..MOST_PROCESSES)
        .prop_map(|(race, turns, then)| Pick::Race { race, turns, then })
        .boxed()
}

/// Up to `most` faults of `families`, one for each attempt to save, that end with one of `last`.
pub fn in_a_row(last: Family, families: &[Family], most: usize) -> BoxedStrategy<Vec<Pick>> {
    let interrupting: Vec<_> = families.iter().copied().filter(|one| one.interrupts()).collect();
    let earlier = if interrupting.is_empty() {
        Just(Vec::new()).boxed()
    } else {
        let planned = |(family, place)| Pick::Planned { family, place };
        vec((select(interrupting), any::<u8>()).prop_map(planned), 0..most).boxed()
    };
    (earlier, pick(last)).prop_map(|(earlier, last)| [earlier, vec![last]].concat()).boxed()
}

impl Choice for Pick {
    fn fault_for(&self, executor: &Executor, target: &Target) -> Option<Fault> {
        let options = executor.options();
        match self {
            Self::Planned { family, place } => {
                let effort = Effort { seed: options.seed, samples: 8, trials: PLACES };
                let faults = executor.plan(target, *family, effort, usize::MAX).faults;
                faults.get(usize::from(*place) * faults.len() / PLACES).cloned()
            }
            Self::Race { race, turns, then } => {
                let races = races(options);
                let (race, processes) = races[race.checked_rem(races.len())?];
                let turns =
                    turns.iter().map(|&(actor, steps)| Turn { actor: actor % processes, steps });
                // Half of all schedules have no cache out of date.
                let stale =
                    if options.nodes > 1 && then / processes % 2 == 1 { u64::MAX } else { 0 };
                let schedule =
                    Schedule { turns: turns.collect(), then: then % processes, patience: 0, stale };
                Some(Injection::race(race, schedule).into())
            }
        }
    }
}
