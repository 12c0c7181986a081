//! The results of one scenario, as `report.json` holds them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::accepted::{Accepted, Flaw};
use super::finding::Finding;
use super::gathered::Gathered;
use super::outline::Outline;
use super::stored_shard;
use crate::backend::Backend;
use crate::explain::Cause;
use crate::fault::Family;
use crate::judge::{Guarantee, Outcome, SaveOutcome};
use crate::ledger::{Pair, Setback, Status, Verdict};
use crate::scenario::Scenario;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ScenarioReport {
    pub name: String,
    pub verdict: Verdict,
    /// Why there is no verdict, if there is none.
    pub reasons: Vec<String>,
    pub required: Vec<Guarantee>,
    /// All six.
    pub guarantees: BTreeMap<Guarantee, Status>,
    pub coverage: Coverage,
    pub families: Vec<FamilyReport>,
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
    /// The operations of the save without faults, with what a fault at each leads to.
    pub timeline: Vec<TimelineEntry>,
    /// For a job: its checkpoints, and how its progress was told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Outline>,
    /// The backend that was used.
    pub backend: Backend,
    /// The workload and its options.
    pub scenario: Scenario,
    pub seconds: f64,
    /// The families that the release which wrote this had.
    #[serde(default = "first_families")]
    pub existing_families: Vec<Family>,
    /// With `--baseline`. The verdict then counts only the `new` pairs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Comparison>,
    /// For a shard: what `savecheck merge` needs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Value>")]
    #[serde(with = "stored_shard")]
    pub shard: Option<Box<Gathered>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Coverage {
    /// Faults that really fired and states really derived, each once.
    pub trials: usize,
    /// The distinct disks that they left.
    pub states: usize,
    /// The loads really run to judge them.
    pub loads: usize,
    /// The trials that were interleavings.
    pub schedules: usize,
    /// At least this many more trials were possible, and sampling left them out.
    #[serde(default)]
    pub left_out: u64,
    /// Those of them that are commit points, which only a cap on the trials leaves out.
    #[serde(default)]
    pub commit_points_left_out: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FamilyReport {
    pub fault: Family,
    pub trials: usize,
    /// At least this many more were possible, and sampling left them out.
    #[serde(default)]
    pub left_out: u64,
    pub guarantees: BTreeMap<Guarantee, Status>,
    /// For `power` and `concurrent`: whether every combination was tried.
    pub enumeration: Option<Enumeration>,
    /// What of it could not be tried, and why.
    pub untested: Option<String>,
    /// What its trials led to, the commonest first.
    pub outcomes: Vec<OutcomeCount>,
    /// For a job whose steps are known: the most that a restart repeated.
    #[serde(default)]
    pub worst_loss: Option<u64>,
    /// For a job: the trial whose restart went back furthest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setback: Option<Setback>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Enumeration {
    Exhaustive,
    Sampled,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OutcomeCount {
    pub save: SaveOutcome,
    pub load: Outcome,
    pub trials: usize,
    /// Of the first such trial.
    pub save_message: String,
    pub load_message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TimelineEntry {
    pub operation: String,
    pub source: Option<String>,
    /// How many trials with their fault here gave each outcome.
    pub outcomes: BTreeMap<Outcome, usize>,
    pub broken: Vec<Guarantee>,
    /// The worst that each family's faults here led to.
    #[serde(default)]
    pub dangers: BTreeMap<Family, Danger>,
    /// The checkpoint that it is part of, in a run that saves several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
}

/// What a fault leads to, the least harmful first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Danger {
    Safe,
    /// A checkpoint loads, but a guarantee is broken.
    Weak,
    /// The checkpoint is lost.
    Lost,
    /// Wrong data, or a hang.
    Wrong,
}

/// The families of the first release, whose files do not list them.
fn first_families() -> Vec<Family> {
    use Family::*;
    vec![Enospc, Error, ShortWrite, Kill, Power, Torn, Concurrent, Truncate, Corrupt]
}

impl ScenarioReport {
    /// Each pair of guarantee and family that has `status`.
    pub fn pairs(&self, status: Status) -> Vec<(Guarantee, Family)> {
        let cells = self.families.iter().flat_map(|family| {
            family.guarantees.iter().map(|(guarantee, status)| (*guarantee, family.fault, *status))
        });
        cells
            .filter(|cell| cell.2 == status)
            .map(|(guarantee, family, _)| (guarantee, family))
            .collect()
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
    /// What the baseline has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted: Option<Accepted>,
}

impl Comparison {
    /// `None` if the baseline lacks the scenario. The first release stored only the pairs.
    pub fn accepted(&self) -> Option<Accepted> {
        let pairs = [&self.known[..], &self.fixed, &self.untested].concat().into_iter();
        let mut flaws: Vec<_> = pairs
            .map(|Pair { fault, guarantee }| Flaw {
                cause: Cause::Unknown,
                fault,
                guarantee,
                parts: None,
            })
            .collect();
        flaws.sort();
        self.accepted
            .clone()
            .or(self.matched.then(|| Accepted::new(flaws, false, &first_families())))
    }
}
