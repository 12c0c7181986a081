//! The save that a fault is about to strike.

use std::sync::Arc;

use super::save::Saved;
use crate::fault::Fault;
use crate::history::History;
use crate::workload::Epoch;

/// The most faults in one trial, each on a new attempt to save.
pub const MOST_IN_A_ROW: usize = 3;

pub struct Target {
    pub version: u64,
    pub previous: Option<u64>,
    /// The faults of the attempts before it.
    pub earlier: Vec<Fault>,
    /// This save, run without a fault.
    pub control: Arc<Saved>,
    /// Whether the control goes wrong on the chosen storage, though it works on a local disk.
    pub works_only_locally: bool,
}

impl Target {
    /// The save under test, which comes after the versions before its own and after no fault.
    pub fn first(control: Arc<Saved>) -> Self {
        let version = *control.result.acknowledged.versions.start();
        let previous = Some(version - 1).filter(|previous| *previous > 0);
        Self { version, previous, earlier: Vec::new(), control, works_only_locally: false }
    }

    /// The last version that it saves.
    pub fn last(&self) -> u64 {
        *self.control.result.acknowledged.versions.end()
    }

    pub fn epoch(&self) -> Epoch {
        Epoch::Attempt(self.earlier.len())
    }

    /// The history of `saved`, which is one run of this save.
    pub fn history<'a>(&self, saved: &'a Saved, redoes_work: bool) -> History<'a> {
        let (run, rivals) = (&saved.result.acknowledged, saved.result.writers as u64 - 1);
        History { previous: self.previous, run, rivals, redoes_work }
    }
}
