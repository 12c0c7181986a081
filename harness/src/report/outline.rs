//! What savecheck has made of a job.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::training::Part;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Outline {
    /// What `length`, `checkpoints` and each family's `setback` are counted in.
    pub unit: Unit,
    /// The series that is counted, if that is the unit.
    pub counted: Option<String>,
    /// Of an unbroken run.
    pub length: u64,
    pub checkpoints: Vec<Milestone>,
    /// The series of files that were taken for checkpoints.
    pub series: Vec<String>,
    /// The other series that no restart read, logs aside.
    pub unread: Vec<String>,
    /// Whether it saves only when it gets a signal.
    pub saves_on_signal: bool,
    /// If the job's state is compared at each resume.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<StateOutline>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StateOutline {
    pub compared: Vec<Part>,
    /// The parts that savecheck cannot see in this job.
    pub unseen: Vec<Part>,
    /// Whether two unbroken runs have the same weights after every step.
    pub is_deterministic: bool,
}

impl StateOutline {
    /// Whether any part that is dropped would show. Without noise, it does in the weights.
    pub fn shows_all(&self) -> bool {
        self.unseen.is_empty() || self.is_deterministic && self.compared.contains(&Part::Weights)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Unit {
    /// A step, as `--progress` finds it in the output.
    PrintedStep,
    OptimizerStep,
    /// A file or a row that the job writes.
    Write,
    /// A line that it prints.
    Line,
}

/// A checkpoint of the unbroken run, and how much a restart from it skips.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Milestone {
    pub name: String,
    pub at: u64,
}

impl Unit {
    pub fn is_a_step(self) -> bool {
        matches!(self, Self::PrintedStep | Self::OptimizerStep)
    }
}
