//! What a baseline excuses.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::finding::Finding;
use crate::explain::Cause;
use crate::fault::Family;
use crate::judge::Guarantee;
use crate::ledger::Pair;

/// One cause that breaks one pair.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Flaw {
    pub cause: Cause,
    pub fault: Family,
    pub guarantee: Guarantee,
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
        Self { cause: finding.cause, fault: finding.fault, guarantee: finding.guarantee }
    }

    pub fn pair(self) -> Pair {
        Pair { guarantee: self.guarantee, fault: self.fault }
    }
}

impl Accepted {
    /// `existed` are the families of the release that made the baseline.
    pub fn new(flaws: Vec<Flaw>, by_cause: bool, existed: &[Family]) -> Self {
        let predates = Family::EVERY.iter().copied().filter(|family| !existed.contains(family));
        Self { flaws, by_cause, predates: predates.collect() }
    }

    pub(super) fn excuses(&self, flaw: Flaw) -> bool {
        let is_listed =
            |known: &Flaw| if self.by_cause { *known == flaw } else { known.pair() == flaw.pair() };
        self.predates.contains(&flaw.fault) || self.flaws.iter().any(is_listed)
    }
}
