//! Finds the event of a recorded save at which a fault strikes.

use std::sync::Arc;

use super::kinds::Fault;
use super::site::{Masking, Site, StableWords, sites};
use crate::crash::Moment;
use crate::disk::{Op, Trace};

pub struct Locator<'a> {
    trace: &'a Trace,
    sites: Vec<Option<Site>>,
}

impl<'a> Locator<'a> {
    pub fn new(trace: &'a Trace, words: &Arc<StableWords>) -> Self {
        Self { trace, sites: sites(trace, words, Masking::Random) }
    }

    /// The index of the event that `fault` strikes: the trace's length for a fault after the save,
    /// and `None` for a fault with no single place.
    pub fn event(&self, fault: &Fault) -> Option<usize> {
        match (&fault.injected, &fault.derived) {
            (Some(injection), None) => injection.site()?.position_among(&self.sites),
            // What a kill or a power cut leaves is the work of the operation before it.
            (None, Some(_)) => match fault.moment() {
                None | Some(Moment::End) => Some(self.trace.events.len()),
                Some(moment) => {
                    let begun = &self.trace.events[..moment.begun(self.trace)];
                    begun
                        .iter()
                        .rposition(|event| !matches!(event.op, Op::Open { .. } | Op::Read { .. }))
                }
            },
            _ => None,
        }
    }
}
