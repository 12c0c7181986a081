//! What a power cut can leave of a trace, under each persistence model.
//!
//! A trace is cut into units, each of which reaches storage whole or not at all (`cut`, `units`). The
//! model says when each is forced there, and which units it needs there first (`model`). A crash
//! is then a moment, the units lost, and the writes that landed in part (`state`). `enumerate`,
//! `tear` and `residue` choose the crashes to try.

mod cut;
mod enumerate;
mod model;
mod residue;
mod state;
mod tear;
mod units;

use std::ops::Range;

pub use enumerate::{PowerCuts, power_cuts};
pub use model::{Capabilities, Model, Renames};
pub use state::{applied, part, settled};
pub use tear::{torn_at_end, torn_writes};
pub use units::{Order, Unit, Units};

use crate::disk::Trace;

/// A place in a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

    /// `None` after the save has returned.
    pub fn event(self) -> Option<usize> {
        match self {
            Self::During { event, .. } => Some(event),
            Self::End => None,
        }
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
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Crash {
    pub at: Moment,
    /// In rising order.
    pub lost: Vec<usize>,
    pub torn: Vec<Tear>,
}

impl Crash {
    /// Everything before `at` is stored whole.
    pub fn lossless(at: Moment) -> Self {
        Self { at, lost: Vec::new(), torn: Vec::new() }
    }
}

/// A unit that landed in part. That is a run of writes, or more rarely:
///
/// - a truncation, whose `Unit::zeroed` bytes landed though it is lost, or are `missing` though it
///   is kept;
/// - a truncation that is lost, though the file has the `size` that it later grew back to;
/// - a rename or an unlink that is kept, but leaves names `lingering`;
/// - a rename that is lost, but took the name from the file that it replaced.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tear {
    pub unit: usize,
    /// The file grew to this length, if it was shorter.
    pub size: u64,
    /// Whole sectors of the file that kept what they had, in rising order. One can also start
    /// where a call ended, if its sector was written back before the next call.
    pub missing: Vec<Range<u64>>,
    /// These names lead to what they did before, unless something else has them by now.
    pub lingering: Vec<Side>,
}

impl Tear {
    /// With nothing missing, and no growth.
    pub fn of(unit: &Unit) -> Self {
        Self { unit: unit.first, size: 0, missing: Vec::new(), lingering: Vec::new() }
    }
}

/// A name that a change takes from a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// The name that was unlinked, or renamed.
    Source,
    /// The name of the file that a rename replaced.
    Target,
}
