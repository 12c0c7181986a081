//! The timing of a signal that comes during work, and so between two calls.

use std::time::{Duration, Instant};

use super::signs::steps;
use super::state::State;
use super::upset::Upset;
use crate::fault::{Alarm, Cue};

impl State {
    /// Starts the alarm's delay if its cue has come, and returns how much of that is left.
    pub(super) fn watch_alarm(&mut self) -> Option<Duration> {
        let Alarm { cue, delay, .. } = self.injector.alarm.as_ref()?;
        let has_come = || match cue {
            Cue::Start => self.signs.first_call.is_some(),
            Cue::Call(_) => self.injector.has_passed_the_cue,
            Cue::Step(count) => steps(&self.signs.all).len() >= *count,
        };
        if self.pending.due.is_none() && has_come() {
            self.pending.due = Some(Instant::now() + *delay);
        }
        Some(self.pending.due?.saturating_duration_since(Instant::now()))
    }

    /// The alarm's signal, if it is time for it.
    pub(super) fn go_off(&mut self) -> Option<Upset> {
        self.watch_alarm().filter(Duration::is_zero)?;
        (self.injector.fired, self.injector.fired_at) = (true, Some(self.trace.events.len()));
        Some(Upset::Signal(self.injector.alarm.take()?.signal.number()))
    }
}
