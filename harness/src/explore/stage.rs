//! A save that is about to be tried.

use std::sync::Arc;

use super::save::Saved;
use crate::fault::Fault;
use crate::history::{AFTER_EXIT, Ack, History};
use crate::judge::SaveOutcome;

/// The most faults in one trial, each on a new attempt to save.
pub const MOST_IN_A_ROW: usize = 3;

pub struct Stage {
    pub version: u64,
    pub previous: Option<u64>,
    /// The faults of the attempts before it.
    pub earlier: Vec<Fault>,
    /// How it goes without a fault.
    pub control: Arc<Saved>,
    /// Whether that goes wrong, though not on a local disk.
    pub works_only_locally: bool,
}

impl Stage {
    /// Of one run of this save.
    pub fn history(&self, saved: &Saved) -> History {
        let version = self.version;
        let succeeded = saved.conduct.outcome == SaveOutcome::Ok;
        History {
            previous: self.previous,
            versions: version..=version,
            rivals: saved.conduct.writers as u64 - 1,
            acks: Vec::from_iter(succeeded.then_some(Ack { version, event: AFTER_EXIT })),
        }
    }
}
