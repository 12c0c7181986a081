//! The units of a trace, which reach storage independently, and what ties them.

use std::ops::Range;

use super::{Model, Moment, cut};
use crate::disk::{Ino, Trace};

/// One change, or one run of writes to consecutive bytes of a file.
#[derive(Clone, Debug)]
pub struct Unit {
    /// Indices of its first and last event.
    pub first: usize,
    pub last: usize,
    pub ino: Ino,

    /// The bytes that it writes, if it is a run of writes.
    pub range: Option<Range<u64>>,
    /// The offsets inside `range` at which one call ended and the next began, rising.
    pub seams: Vec<u64>,
    /// The bytes that it zeroes, if it is a truncation to the middle of a page.
    pub zeroed: Option<Range<u64>>,
    /// The length of the file before it.
    pub old_len: u64,
    /// The event that forces it to storage.
    pub forced_by: Option<usize>,
    /// Earlier units that are stored whenever it is, besides those that `order` implies.
    pub needs: Vec<usize>,
    pub order: Order,
    pub(super) is_of_folder: bool,
    /// Whether it is a rename over a file that has another name, or got this one in the trace.
    pub(super) replaces_loggable: bool,
}

/// Whether a unit can reach storage ahead of earlier metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Any,
    InOrder,
    /// In order until this event, a sync, is complete.
    InOrderUntil(usize),
}

impl Unit {
    pub fn is_metadata(&self) -> bool {
        self.range.is_none()
    }
}

pub struct Units<'a> {
    pub trace: &'a Trace,
    pub model: Model,
    pub all: Vec<Unit>,
    /// The events from which a version must survive a power cut, before the save returns.
    pub promises: Vec<usize>,
}

impl<'a> Units<'a> {
    pub fn new(trace: &'a Trace, model: Model) -> Self {
        Self { trace, model, all: cut::into_units(trace, model.rules()), promises: Vec::new() }
    }

    /// The units begun and not yet forced at `moment`, as indices into `all`.
    pub fn pending(&self, moment: Moment) -> Vec<usize> {
        let begun = moment.begun(self.trace);
        let started = self.all.iter().enumerate().take_while(|(_, unit)| unit.first < begun);
        started.filter(|(_, unit)| !self.is_forced(unit, moment)).map(|(index, _)| index).collect()
    }

    pub fn is_forced(&self, unit: &Unit, moment: Moment) -> bool {
        unit.forced_by.is_some_and(|event| event < moment.completed(self.trace))
    }

    /// Whether `unit` is lost at `moment` if any earlier metadata is.
    pub(super) fn waits_its_turn(&self, unit: &Unit, moment: Moment) -> bool {
        match unit.order {
            Order::Any => false,
            Order::InOrder => true,
            Order::InOrderUntil(sync) => sync >= moment.completed(self.trace),
        }
    }

    /// The last moment at which `unit` can still be lost.
    pub fn deadline(&self, unit: &Unit) -> Moment {
        unit.forced_by.map_or(Moment::End, Moment::before)
    }

    /// For each unit, whether it is lost at `moment` if those that start at the events `lost` are.
    /// What is forced stays whatever `lost` says, so a crash recorded before a fix is still fair.
    pub fn losses(&self, moment: Moment, lost: &[usize]) -> Vec<bool> {
        let mut losses = Vec::with_capacity(self.all.len());
        let mut stalled = false;
        for unit in &self.all {
            // Nothing reaches a bucket ahead of time.
            let chosen = self.model.capabilities().is_bucket
                || lost.binary_search(&unit.first).is_ok()
                || unit.needs.iter().any(|&need| losses[need])
                || stalled && self.waits_its_turn(unit, moment);
            let is_lost = chosen && !self.is_forced(unit, moment);
            stalled |= is_lost && unit.is_metadata();
            losses.push(is_lost);
        }
        losses
    }
}
