//! Keeps the trace of a long run short, by joining its small writes as it grows.
//!
//! A joined event remembers where each call began, so the plan is the same. But the events are
//! renumbered, and so a finding's `joins_writes` says which numbering it uses.

use super::State;
use crate::error::Error;

/// Events are joined this many at a time, and so many of the latest are left as they are: the
/// ptrace backend can take back those of the call in progress. A shorter trace is never touched.
const BATCH: usize = 1024;

#[derive(Default)]
pub(super) struct Joining {
    is_on: bool,
    /// The events before this one have been dealt with.
    done: usize,
    /// How many events joining has removed from the trace.
    pub removed: usize,
}

impl Joining {
    pub fn new(is_on: bool) -> Self {
        Self { is_on, ..Self::default() }
    }
}

impl State {
    pub(super) fn join_older_writes(&mut self) {
        let end = self.joining.done + BATCH;
        if self.joining.is_on && self.trace.events.len() >= end + BATCH {
            self.join_up_to(end);
        }
    }

    pub(super) fn join_last_writes(&mut self) {
        if self.joining.removed > 0 {
            self.join_up_to(self.trace.events.len());
        }
    }

    fn join_up_to(&mut self, end: usize) {
        let start = self.joining.done;
        let (receipts, fired_at) = (&mut self.receipts.all, &mut self.injector.fired_at);
        let begins_anew = |event| {
            *fired_at == Some(event) || receipts.binary_search_by_key(&event, |it| it.event).is_ok()
        };
        let moved = match self.trace.join(start..end, begins_anew, &mut self.disk) {
            Ok(moved) => moved,
            Err(cause) => {
                self.trouble.get_or_insert(Error::scratch_is_full(&cause));
                return;
            }
        };
        self.joining.done = moved.of(end);
        self.joining.removed += moved.removed();
        if moved.removed() == 0 {
            return;
        }
        let marks = receipts.iter_mut().map(|receipt| &mut receipt.event).chain(fired_at);
        let steps = self.gate.steps.iter_mut().map(|step| &mut step.event);
        marks.chain(steps).for_each(|event| *event = moved.of(*event));
        for dirty in self.writeback.dirty.values_mut() {
            let mut recent = dirty.split_off(dirty.partition_point(|event| *event < start));
            recent.iter_mut().for_each(|event| *event = moved.of(*event));
            recent.dedup();
            dirty.append(&mut recent);
        }
    }
}
