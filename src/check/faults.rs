//! Generated faults, several in a row, and how they are run.
//!
//! A fault is generated as a place in the plan for its family, so it is fair and can strike
//! whatever the save does.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use savecheck_harness::crash::Units;
use savecheck_harness::error::Result;
use savecheck_harness::explore::{Session, Stage, Trial};
use savecheck_harness::fault::{Fault, Injection, Schedule, Turn};
use savecheck_harness::sample::Effort;
use savecheck_harness::scenario::MOST_PROCESSES;
use serde::{Deserialize, Serialize};

use crate::{Family, Guarantee};

pub const MOST_IN_A_ROW: usize = 3;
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
    // After the others there is no one version that a next save must keep.
    let interrupts = |family: &Family| {
        !matches!(family, Family::Concurrent | Family::Truncate | Family::Corrupt)
    };
    let interrupting: Vec<_> = families.iter().copied().filter(interrupts).collect();
    let earlier = if interrupting.is_empty() {
        Just(Vec::new()).boxed()
    } else {
        let planned = |(family, place)| Pick::Planned { family, place };
        vec((select(interrupting), any::<u8>()).prop_map(planned), 0..most).boxed()
    };
    (earlier, pick(last)).prop_map(|(earlier, last)| [earlier, vec![last]].concat()).boxed()
}

impl Pick {
    /// `None` if this save does nothing that such a fault can strike.
    fn aimed(&self, session: &Session, stage: &Stage) -> Option<Fault> {
        let options = session.options();
        match self {
            Self::Planned { family, place } => {
                let units = Units::new(&stage.control.trace, options.model);
                let effort = Effort { seed: options.seed, samples: 8, trials: PLACES };
                let faults = session.plan(stage, &units, *family, effort).faults;
                faults.get(usize::from(*place) * faults.len() / PLACES).cloned()
            }
            Self::Race { race, turns, then } => {
                let races = session.races();
                let (race, processes) = races[race.checked_rem(races.len())?];
                let turns =
                    turns.iter().map(|&(actor, steps)| Turn { actor: actor % processes, steps });
                let schedule =
                    Schedule { turns: turns.collect(), then: then % processes, patience: 0 };
                Some(Injection::Race { race, schedule }.into())
            }
        }
    }
}

/// Each guarantee that the trial bears on, and whether it broke.
pub fn verdicts(trial: &Trial) -> impl Iterator<Item = (Guarantee, bool)> {
    let verdicts = trial.verdicts().into_iter();
    // A next save follows every trial here, but says nothing of recovery after one that went well.
    verdicts
        .filter(|(guarantee, _)| *guarantee != Guarantee::Recoverable || trial.needs_recovery())
        .map(|(guarantee, witness)| (guarantee, witness.is_some()))
}

/// Tries each fault on what the one before left, for as long as there is a checkpoint to lose.
/// Returns the trials of those that struck.
pub fn run(session: &Session, picks: &[Pick]) -> Result<Vec<Trial>> {
    let options = session.options();
    let (mut stage, mut trials) = (session.stage.clone(), Vec::<Trial>::new());
    for (index, pick) in picks.iter().enumerate() {
        let Some(fault) = pick.aimed(session, &stage) else { continue };
        let earlier = trials.last().map_or(&[][..], |trial| &trial.left.faults);
        let recover =
            index + 1 < picks.len() || options.required().contains(&Guarantee::Recoverable);
        let recover = recover && !matches!(fault.family(), Family::Truncate | Family::Corrupt);
        let Some(trial) =
            session.attempt_whole(session.runner, &stage, earlier, &fault, recover)?
        else {
            continue;
        };
        if trial.left.saved.shares_a_mapping {
            continue;
        }
        let goes_on = trial.is_whole() && trial.breaks(Guarantee::Recoverable).is_none();
        let next = trial.recovery.as_ref().filter(|_| goes_on).map(|next| next.stage.clone());
        trials.push(trial);
        let Some(next) = next else { break };
        stage = next;
    }
    Ok(trials)
}
