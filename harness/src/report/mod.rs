//! The results of a run as data: what `report.json` holds, and what every rendering is made from.

mod baseline;
mod gathered;
mod stored;
mod summary;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use baseline::{Comparison, Pair, Standing};
pub use gathered::{FamilyRun, Gathered, Record, TrialId};

use crate::backend::Backend;
use crate::crash::Model;
use crate::explain::{Cause, Operation};
use crate::fault::{Family, Fault};
use crate::judge::{Guarantee, Outcome, SaveOutcome};
use crate::scenario::Scenario;
use crate::workload::Difference;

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
    /// The backend that was used.
    pub backend: Backend,
    /// The workload and its options.
    pub scenario: Scenario,
    pub seconds: f64,
    /// With `--baseline`. The verdict then counts only the `new` pairs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Comparison>,
    /// For a shard: what `savecheck merge` needs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Value>")]
    pub shard: Option<Box<Gathered>>,
}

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
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FamilyReport {
    pub fault: Family,
    pub trials: usize,
    pub guarantees: BTreeMap<Guarantee, Status>,
    /// For `power` and `concurrent`: whether every combination was tried.
    pub enumeration: Option<Enumeration>,
    /// What of it could not be tried, and why.
    pub untested: Option<String>,
    /// What its trials led to, the commonest first.
    pub outcomes: Vec<OutcomeCount>,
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
}

/// One root cause that breaks one guarantee under one family, shown by its smallest trial.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub guarantee: Guarantee,
    pub fault: Family,
    pub cause: Cause,
    /// What goes wrong.
    pub summary: String,
    /// What to change, if the cause is known.
    pub fix: Option<String>,
    /// The fault of the smallest trial.
    pub trial: String,
    /// For `recoverable`, these four are of the next save and its load.
    pub save: SaveOutcome,
    pub load: Outcome,
    pub save_message: String,
    pub load_message: String,
    /// For a `wrong` load of a Python state.
    pub differences: Vec<Difference>,
    /// The names of the trial's processes, if there are several.
    pub processes: Vec<String>,
    pub operations: Vec<Operation>,
    /// For `power` and `torn` under `posix`: the real filesystems on which it also breaks.
    pub reachable_on: Option<Vec<Model>>,
    /// How many trials have this cause.
    pub trials: usize,
    /// A shell command that exits 1 while the failure is there.
    pub replay: String,
    /// Of two findings with one cause, the lower is shown.
    #[schemars(with = "serde_json::Value")]
    pub order: (usize, TrialId),
    /// The trial as `savecheck replay` reads it: one fault for each attempt to save.
    #[schemars(with = "Vec<serde_json::Value>")]
    #[serde(with = "stored::fault")]
    pub faults: Vec<Fault>,
}

impl Finding {
    pub fn pair(&self) -> Pair {
        Pair { guarantee: self.guarantee, fault: self.fault }
    }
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

    /// The verdict if only the broken pairs that `counts` accepts are failures.
    pub fn verdict_counting(&self, counts: impl Fn(Guarantee, Family) -> bool) -> Verdict {
        if self.pairs(Status::Broken).into_iter().any(|(guarantee, family)| {
            self.required.contains(&guarantee) && counts(guarantee, family)
        }) {
            Verdict::Fail
        } else if self.reasons.is_empty() {
            Verdict::Pass
        } else {
            Verdict::Inconclusive
        }
    }
}
