//! What a power cut can leave of a trace, under each persistence model.
//!
//! A trace is cut into units, each of which reaches storage whole or not at all (`units`). The
//! model says when each is forced there, and which units it needs there first (`model`). A crash
//! is then a moment, the units lost, and the writes that landed in part (`state`). `enumerate` and
//! `tear` choose the crashes to try.

mod enumerate;
mod model;
mod state;
mod tear;
mod units;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use enumerate::{Enumeration, power_cuts};
pub use model::Model;
pub use state::{applied, settled};
pub use tear::torn_writes;
pub use units::{Unit, Units};

use crate::disk::Trace;

/// A place in a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Moment {
    /// After the events before `event`, and after `bytes` of it if it is a write.
    During { event: usize, bytes: u64 },
    /// After the save returned.
    End,
}

impl Moment {
    pub fn before(event: usize) -> Self {
        Self::During { event, bytes: 0 }
    }

    /// How many events are complete.
    pub fn completed(self, trace: &Trace) -> usize {
        match self {
            Self::During { event, .. } => event.min(trace.events.len()),
            Self::End => trace.events.len(),
        }
    }

    /// How many events have begun.
    pub fn begun(self, trace: &Trace) -> usize {
        let partly = matches!(self, Self::During { bytes: 1.., .. });
        (self.completed(trace) + usize::from(partly)).min(trace.events.len())
    }
}

/// One state that a power cut leaves. Units are named by the index of their first event.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Crash {
    pub at: Moment,
    /// In rising order.
    pub lost: Vec<usize>,
    pub torn: Vec<Tear>,
}

/// A run of writes that landed in part.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tear {
    pub unit: usize,
    /// The file grew to this length, if it was shorter.
    pub size: u64,
    /// Whole sectors of the file that kept what they had, in rising order.
    pub missing: Vec<Range<u64>>,
}
