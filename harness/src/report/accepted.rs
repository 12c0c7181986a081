//! What a baseline excuses.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::finding::Finding;
use crate::explain::Cause;
use crate::fault::Family;
use crate::judge::Guarantee;
use crate::ledger::Pair;
use crate::training::Part;

/// One cause that breaks one pair.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Flaw {
    pub cause: Cause,
    pub fault: Family,
    pub guarantee: Guarantee,
    /// The parts of a job's state that are dropped. A baseline without this key excuses any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parts: Option<BTreeSet<Part>>,
}

/// What a baseline has of one scenario.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Accepted {
    pub flaws: Vec<Flaw>,
    /// Whether it excuses only those causes, or else whatever breaks their pairs.
    pub by_cause: bool,
    /// The families that did not exist when it was made. It excuses all that they break.
    pub predates: Vec<Family>,
}

impl Flaw {
    pub fn of(finding: &Finding) -> Self {
        let parts = finding.parts.as_ref().map(|parts| parts | &finding.other_parts);
        Self { cause: finding.cause, fault: finding.fault, guarantee: finding.guarantee, parts }
    }

    /// Whether a baseline with this flaw has all of `other`.
    pub fn covers(&self, other: &Self) -> bool {
        (self.cause, self.pair()) == (other.cause, other.pair()) && self.has_the_parts_of(other)
    }

    fn has_the_parts_of(&self, other: &Self) -> bool {
        self.parts
            .as_ref()
            .zip(other.parts.as_ref())
            .is_none_or(|(own, other)| other.is_subset(own))
    }

    pub fn pair(&self) -> Pair {
        Pair { guarantee: self.guarantee, fault: self.fault }
    }
}

impl Accepted {
    /// `existed` are the families of the release that made the baseline.
    pub fn new(flaws: Vec<Flaw>, by_cause: bool, existed: &[Family]) -> Self {
        let predates = Family::EVERY.iter().copied().filter(|family| !existed.contains(family));
        Self { flaws, by_cause, predates: predates.collect() }
    }

    pub(super) fn excuses(&self, flaw: &Flaw) -> bool {
        let is_listed = |known: &Flaw| match self.by_cause {
            true => known.covers(flaw),
            false => known.pair() == flaw.pair() && known.has_the_parts_of(flaw),
        };
        self.predates.contains(&flaw.fault) || self.flaws.iter().any(is_listed)
    }
}
