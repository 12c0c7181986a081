//! Which of a family's possible faults are tried, and how many are left out.

use std::collections::HashMap;

use super::commit::Commit;
use super::kinds::Fault;
use crate::sample::{Effort, Rng, thin};

#[derive(Default)]
pub struct Plan {
    pub faults: Vec<Fault>,
    /// At least this many more could have been tried.
    pub left_out: u64,
    /// How many of those are commit points, which only a cap leaves out.
    pub commit_points_left_out: usize,
    /// For `power`: whether the states are all that the model allows.
    pub exhaustive: Option<bool>,
}

/// How strong a fault's claim to a place in the plan is, the strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Claim {
    Decisive,
    CommitPoint,
    /// Kept at every depth, as the first and the last byte of each file are.
    Kept,
    Sample,
}

impl Claim {
    pub fn of(commit: &Commit) -> Self {
        if commit.decisive { Self::Decisive } else { Self::CommitPoint }
    }

    pub fn kept_if(kept: bool) -> Self {
        if kept { Self::Kept } else { Self::Sample }
    }
}

/// The faults that a family could try, each once and with its strongest claim.
#[derive(Default)]
pub(super) struct Candidates {
    faults: Vec<(Claim, Fault)>,
    places: HashMap<Fault, usize>,
    /// How many there would be if no point inside a run of writes were sampled away.
    pub possible: u64,
    pub exhaustive: Option<bool>,
}

impl Candidates {
    pub fn add(&mut self, claim: Claim, fault: impl Into<Fault>) {
        let fault = fault.into();
        let place = *self.places.entry(fault.clone()).or_insert(self.faults.len());
        match self.faults.get_mut(place) {
            Some((known, _)) => *known = claim.min(*known),
            None => self.faults.push((claim, fault)),
        }
    }

    pub fn len(&self) -> u64 {
        self.faults.len() as u64
    }

    /// The depth thins only samples. The cap is hard, and is filled from the strongest claim down.
    pub fn into_plan(self, effort: Effort, cap: usize, rng: &mut Rng) -> Plan {
        let mut chosen = vec![false; self.faults.len()];
        let (mut taken, mut commit_points_left_out) = (0, 0);
        for claim in [Claim::Decisive, Claim::CommitPoint, Claim::Kept, Claim::Sample] {
            let alike: Vec<_> =
                (0..chosen.len()).filter(|&at| self.faults[at].0 == claim).collect();
            let mut room = cap - taken;
            if claim == Claim::Sample {
                room = room.min(effort.trials.saturating_sub(taken).max(effort.trials / 2));
            } else if claim != Claim::Kept {
                commit_points_left_out += alike.len().saturating_sub(room);
            }
            for at in thin(alike, room, rng) {
                chosen[at] = true;
                taken += 1;
            }
        }
        let (possible, all) = (self.possible.max(self.len()), taken == chosen.len());
        let faults = self.faults.into_iter().zip(chosen).filter(|(_, chosen)| *chosen);
        Plan {
            faults: faults.map(|((_, fault), _)| fault).collect(),
            left_out: possible - taken as u64,
            commit_points_left_out,
            exhaustive: self.exhaustive.map(|exhaustive| exhaustive && all),
        }
    }
}
