//! How a scenario stands against an earlier report of it.

use super::results::{Comparison, ScenarioReport};
use crate::ledger::{Pair, Policy, Standing, Status, Verdict};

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
        self.verdict = self.verdict_accepting(&comparison.known);
        self.baseline = Some(comparison);
    }

    pub fn verdict_accepting(&self, accepted: &[Pair]) -> Verdict {
        self.policy(accepted).verdict(self.broken_pairs().into_iter(), !self.reasons.is_empty())
    }

    pub fn standing(&self, pair: Pair) -> Standing {
        self.policy(self.baseline.as_ref().map_or(&[], |baseline| &baseline.known)).standing(pair)
    }

    fn policy(&self, accepted: &[Pair]) -> Policy {
        let require = Some(self.required.clone());
        Policy { require, accepted: accepted.into(), is_shard: self.shard.is_some() }
    }
}
