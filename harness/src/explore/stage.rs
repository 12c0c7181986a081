//! A save that is about to be tried.

use std::sync::Arc;

use super::save::Saved;
use crate::fault::Fault;
use crate::history::History;

/// The most faults in one trial, each on a new attempt to save.
pub const MOST_IN_A_ROW: usize = 3;

pub struct Stage {
    pub version: u64,
    pub previous: Option<u64>,
    /// The faults of the attempts before it.
    pub earlier: Vec<Fault>,
    /// This save, run without a fault.
    pub control: Arc<Saved>,
    /// Whether the control goes wrong on the chosen storage, though it works on a local disk.
    pub works_only_locally: bool,
}

impl Stage {
    /// The last version that it saves.
    pub fn last(&self) -> u64 {
        *self.control.conduct.acknowledged.versions.end()
    }

    /// The history of `saved`, which is one run of this save.
    pub fn history<'a>(&self, saved: &'a Saved, is_job: bool) -> History<'a> {
        let (run, rivals) = (&saved.conduct.acknowledged, saved.conduct.writers as u64 - 1);
        History { previous: self.previous, run, rivals, redoes_work: is_job }
    }
}
