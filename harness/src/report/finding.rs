//! A finding, as reports and finding files store it.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{stored_fault, twins};
use crate::crash::Model;
use crate::explain::{Cause, Operation};
use crate::fault::{Family, Fault};
use crate::judge::{Guarantee, Outcome, SaveOutcome};
use crate::ledger::{Pair, TrialId};
use crate::training::Part;
use crate::workload::Difference;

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
    /// Every file that the cause was seen to apply to.
    #[serde(default)]
    pub files: Vec<String>,
    /// What the smallest trial costs its user.
    #[serde(default)]
    pub lost: String,
    /// The fault of the smallest trial.
    pub trial: String,
    /// Whether its save is a whole job, and its load that job's restart.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub of_a_job: bool,
    /// Whether a later save, without faults, is what breaks the guarantee.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub of_a_follow_up: bool,
    /// For a follow-up, these four are of that save and its load.
    pub save: SaveOutcome,
    pub load: Outcome,
    pub save_message: String,
    pub load_message: String,
    /// For a `wrong` load of a Python state.
    pub differences: Vec<Difference>,
    /// For `incomplete-state` in a job whose state is seen: what differs at the first step that does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parts: Option<BTreeSet<Part>>,
    /// What differs only at later steps or other checkpoints, or may follow from those parts.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub other_parts: BTreeSet<Part>,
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
    #[serde(with = "twins::order")]
    pub order: (usize, TrialId),
    /// The trial as `savecheck replay` reads it: one fault for each attempt to save.
    #[schemars(with = "Vec<serde_json::Value>")]
    #[serde(with = "stored_fault")]
    pub faults: Vec<Fault>,
    /// Whether `faults` count several small writes in a row as one event.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub joins_writes: bool,
}

impl Finding {
    pub fn pair(&self) -> Pair {
        Pair { guarantee: self.guarantee, fault: self.fault }
    }
}
