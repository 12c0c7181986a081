//! From a ledger and a policy to guarantees and a verdict. Every front end gets its verdict here.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::entries::{Gap, Ledger, Omitted};
use crate::fault::Family;
use crate::judge::{Guarantee, tested_by};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Verdict {
    Pass,
    Fail,
    Inconclusive,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Status {
    Untested,
    Held,
    Broken,
}

/// One cell of the grid.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Pair {
    pub fault: Family,
    pub guarantee: Guarantee,
}

impl Pair {
    /// The pair whose trials tell whether this one still breaks. That is itself, unless only a
    /// follow-up can break it: follow-ups show nothing to hold but `recoverable`.
    pub fn proxy(self) -> Self {
        let tests = |guarantee| tested_by(self.fault).contains(&guarantee);
        let only_follow_ups = !tests(self.guarantee) && tests(Guarantee::Recoverable);
        if only_follow_ups && self.guarantee == Guarantee::Honest {
            Self { guarantee: Guarantee::Recoverable, ..self }
        } else {
            self
        }
    }
}

impl fmt::Display for Pair {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} under {}", self.guarantee, self.fault)
    }
}

/// What a user asks of a run.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// `None` requires those of the default guarantees that the chosen families test.
    pub require: Option<Vec<Guarantee>>,
    /// Pairs that may be broken.
    pub accepted: Vec<Pair>,
    /// A shard need not test everything, as long as the merged whole does.
    pub is_shard: bool,
}

/// What a broken pair means for the verdict, the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Standing {
    #[strum(to_string = "required")]
    Fails,
    /// The cause is new to the baseline, but the baseline excuses its pair or its family.
    #[strum(to_string = "new, but the baseline excuses it")]
    Excused,
    #[strum(to_string = "known from the baseline")]
    Known,
    #[strum(to_string = "not required")]
    Optional,
}

/// Why a run cannot pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    Gap { gap: Gap, families: Vec<Family>, trials: u64 },
    Unreproduced(Pair),
    NeverTested(Guarantee),
    NothingTested,
}

#[derive(Clone, Debug)]
pub struct Judgement {
    /// Pairs that are absent are untested.
    pairs: BTreeMap<Pair, Status>,
    pub guarantees: BTreeMap<Guarantee, Status>,
    /// Pairs that broke in a trial, but not when it was repeated.
    pub unreproduced: Vec<Pair>,
    pub reasons: Vec<Reason>,
    pub verdict: Verdict,
}

impl Policy {
    pub fn required(&self) -> Vec<Guarantee> {
        self.require.clone().unwrap_or_else(|| Guarantee::DEFAULT.into())
    }

    /// A save that is wrong without any fault fails whatever is required.
    pub fn standing(&self, pair: Pair) -> Standing {
        if pair.fault != Family::Control && !self.required().contains(&pair.guarantee) {
            Standing::Optional
        } else if self.accepted.contains(&pair) {
            Standing::Known
        } else {
            Standing::Fails
        }
    }

    /// The last step of `judge`, which a stored report takes again under another baseline.
    pub fn verdict(&self, mut broken: impl Iterator<Item = Pair>, has_reasons: bool) -> Verdict {
        if broken.any(|pair| self.standing(pair) == Standing::Fails) {
            Verdict::Fail
        } else if has_reasons {
            Verdict::Inconclusive
        } else {
            Verdict::Pass
        }
    }
}

impl Judgement {
    pub fn status(&self, pair: Pair) -> Status {
        self.pairs.get(&pair).copied().unwrap_or(Status::Untested)
    }
}

/// A pair has `held` only if all its planned trials were judged, and each of them held.
pub fn judge(ledger: &Ledger, policy: &Policy) -> Judgement {
    let pair = |guarantee: &Guarantee, fault| Pair { guarantee: *guarantee, fault };
    let broken: BTreeSet<_> =
        ledger.confirmed.iter().map(|(one, fault)| pair(one, *fault)).collect();
    let suspected = ledger.records.iter().flat_map(|record| {
        record.broken.iter().map(|(guarantee, _)| pair(guarantee, record.family))
    });
    let unreproduced = &BTreeSet::from_iter(suspected) - &broken;
    let mut gaps: BTreeMap<Gap, BTreeMap<Family, u64>> = BTreeMap::new();
    for omission in &ledger.omissions {
        if let Omitted::Gap(gap) = omission.why {
            *gaps.entry(gap).or_default().entry(omission.family).or_default() += omission.trials;
        }
    }
    let incomplete = gaps
        .values()
        .flat_map(BTreeMap::keys)
        .flat_map(|family| tested_by(*family).iter().map(|guarantee| pair(guarantee, *family)));
    let in_doubt: BTreeSet<_> = incomplete.chain(unreproduced.iter().copied()).collect();

    // The control is left out here, since it alone tests no fault.
    let held = ledger.trials().flat_map(|record| {
        record.held.iter().map(|guarantee| (pair(guarantee, record.family), Status::Held))
    });
    let mut pairs: BTreeMap<_, _> = held.collect();
    pairs.extend(in_doubt.iter().map(|pair| (*pair, Status::Untested)));
    pairs.extend(broken.iter().map(|pair| (*pair, Status::Broken)));
    let overall = |guarantee: Guarantee| {
        let own = pairs.iter().filter(|(pair, _)| pair.guarantee == guarantee);
        let statuses: Vec<_> = own.map(|(_, status)| *status).collect();
        let order = [Status::Broken, Status::Untested, Status::Held];
        order.into_iter().find(|status| statuses.contains(status)).unwrap_or(Status::Untested)
    };

    let required = policy.required();
    let mut reasons = Vec::new();
    for (gap, mut families) in gaps {
        let bears = |family| tested_by(family).iter().any(|one| required.contains(one));
        // These rule out a pass, whichever families they concern.
        let is_general = matches!(gap, Gap::Time | Gap::Interrupted | Gap::Doubt(_));
        families.retain(|family, _| is_general || bears(*family));
        let (trials, families) = (families.values().sum(), Vec::from_iter(families.into_keys()));
        reasons.extend((!families.is_empty()).then_some(Reason::Gap { gap, families, trials }));
    }
    let matters = |pair: &&Pair| policy.standing(**pair) == Standing::Fails;
    reasons.extend(unreproduced.iter().filter(matters).copied().map(Reason::Unreproduced));
    let is_tried = |guarantee: &Guarantee| {
        pairs.keys().any(|pair| pair.guarantee == *guarantee && pair.fault != Family::Control)
    };
    match &policy.require {
        _ if policy.is_shard => {}
        Some(named) => reasons
            .extend(named.iter().filter(|one| !is_tried(one)).copied().map(Reason::NeverTested)),
        None => reasons.extend((!required.iter().any(is_tried)).then_some(Reason::NothingTested)),
    }
    Judgement {
        guarantees: Guarantee::ALL.map(|guarantee| (guarantee, overall(guarantee))).into(),
        verdict: policy.verdict(broken.into_iter(), !reasons.is_empty()),
        unreproduced: Vec::from_iter(unreproduced),
        reasons,
        pairs,
    }
}
