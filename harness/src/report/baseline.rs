//! How a scenario stands against an earlier report of it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ScenarioReport, Status};
use crate::fault::Family;
use crate::judge::Guarantee;

/// One cell of the grid.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Pair {
    pub fault: Family,
    pub guarantee: Guarantee,
}

impl fmt::Display for Pair {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} under {}", self.guarantee, self.fault)
    }
}

/// The pairs that are broken here or in the baseline.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    /// Whether the baseline has a scenario of this name.
    pub matched: bool,
    /// Broken only here.
    pub new: Vec<Pair>,
    /// Broken in both. These do not fail the scenario.
    pub known: Vec<Pair>,
    /// Broken in the baseline, and held here.
    pub fixed: Vec<Pair>,
    /// Broken in the baseline, and not tested here, or not in full.
    pub untested: Vec<Pair>,
}

impl Comparison {
    /// What the baseline has broken, or `None` if it lacks the scenario.
    pub fn accepted(&self) -> Option<Vec<Pair>> {
        let mut pairs = [&self.known[..], &self.fixed, &self.untested].concat();
        pairs.sort();
        self.matched.then_some(pairs)
    }
}

/// What a broken pair means for the verdict, the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Standing {
    #[strum(to_string = "required")]
    Fails,
    #[strum(to_string = "known from the baseline")]
    Known,
    #[strum(to_string = "not required")]
    Optional,
}

impl ScenarioReport {
    pub fn broken_pairs(&self) -> Vec<Pair> {
        self.pairs_with(Status::Broken)
    }

    pub fn pairs_with(&self, status: Status) -> Vec<Pair> {
        self.pairs(status).into_iter().map(|(guarantee, fault)| Pair { guarantee, fault }).collect()
    }

    /// `accepted` is what the baseline has broken, or `None` if it lacks the scenario.
    pub fn compared(&self, accepted: Option<Vec<Pair>>) -> Comparison {
        let (matched, accepted) = (accepted.is_some(), accepted.unwrap_or_default());
        let (known, new): (Vec<_>, _) =
            self.broken_pairs().into_iter().partition(|pair| accepted.contains(pair));
        // A part of the plan may just have missed the trial that breaks.
        let whole = self.shard.is_none() && self.reasons.is_empty();
        let held = self.pairs_with(Status::Held);
        let (fixed, untested) = accepted
            .into_iter()
            .filter(|pair| !known.contains(pair))
            .partition(|pair| whole && held.contains(pair));
        Comparison { matched, new, known, fixed, untested }
    }

    /// From now on, only what the baseline lacks is a failure.
    pub fn gate(&mut self, accepted: Option<Vec<Pair>>) {
        let comparison = self.compared(accepted);
        self.verdict = self.verdict_counting(|guarantee, fault| {
            comparison.new.contains(&Pair { guarantee, fault })
        });
        self.baseline = Some(comparison);
    }

    pub fn standing(&self, pair: Pair) -> Standing {
        if !self.required.contains(&pair.guarantee) {
            Standing::Optional
        } else if self.baseline.as_ref().is_some_and(|baseline| baseline.known.contains(&pair)) {
            Standing::Known
        } else {
            Standing::Fails
        }
    }
}
