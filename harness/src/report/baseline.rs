//! How a scenario stands against an earlier result of it.

use super::accepted::{Accepted, Flaw};
use super::finding::Finding;
use super::results::{Comparison, ScenarioReport};
use crate::ledger::{Pair, Policy, Standing, Status, Verdict};

impl ScenarioReport {
    pub fn broken_pairs(&self) -> Vec<Pair> {
        self.pairs_with(Status::Broken)
    }

    pub fn pairs_with(&self, status: Status) -> Vec<Pair> {
        self.pairs(status).into_iter().map(|(guarantee, fault)| Pair { guarantee, fault }).collect()
    }

    pub fn flaws(&self) -> Vec<Flaw> {
        let mut flaws: Vec<_> = self.findings.iter().map(Flaw::of).collect();
        flaws.sort();
        flaws
    }

    /// This whole report as a baseline, which goes by pairs.
    pub fn as_baseline(&self) -> Accepted {
        Accepted::new(self.flaws(), false, &self.existing_families)
    }

    /// `accepted` is `None` if the baseline lacks the scenario.
    pub fn compared(&self, accepted: Option<Accepted>) -> Comparison {
        let (matched, accepted) = (accepted.is_some(), accepted.unwrap_or_default());
        let flaws = self.flaws();
        let is_excused = |pair: &Pair| {
            let mut own = flaws.iter().filter(|flaw| flaw.pair() == *pair).peekable();
            own.peek().is_some() && own.all(|flaw| accepted.excuses(flaw))
        };
        let broken = self.broken_pairs();
        let (known, new) = broken.iter().copied().partition(is_excused);
        // A part of the plan may just have missed the trial that breaks.
        let whole = self.shard.is_none() && self.reasons.is_empty();
        let held = self.pairs_with(Status::Held);
        let mut gone: Vec<_> = accepted.flaws.iter().map(|flaw| flaw.pair()).collect();
        gone.retain(|pair| !broken.contains(pair));
        gone.sort();
        gone.dedup();
        let (fixed, untested) =
            gone.into_iter().partition(|pair| whole && held.contains(&pair.proxy()));
        Comparison { matched, new, known, fixed, untested, accepted: matched.then_some(accepted) }
    }

    /// From now on, only what the baseline lacks is a failure.
    pub fn gate(&mut self, accepted: Option<Accepted>) {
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

    /// A cause is called known only if the baseline has it.
    pub fn standing_of(&self, finding: &Finding) -> Standing {
        let accepted = self.baseline.as_ref().and_then(|baseline| baseline.accepted.as_ref());
        let is_listed =
            accepted.map(|accepted| accepted.flaws.iter().any(|it| it.covers(&Flaw::of(finding))));
        match (self.standing(finding.pair()), is_listed) {
            (Standing::Fails, Some(true)) => Standing::Known,
            (Standing::Known, Some(false)) => Standing::Excused,
            (standing, _) => standing,
        }
    }

    fn policy(&self, accepted: &[Pair]) -> Policy {
        let require = Some(self.required.clone());
        Policy { require, accepted: accepted.into(), is_shard: self.shard.is_some() }
    }
}
