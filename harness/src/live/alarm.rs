//! The timing of a signal that comes during work, and so between two calls.

use std::time::{Duration, Instant};

use super::signs::steps;
use super::state::State;
use super::upset::Upset;
use crate::fault::{Alarm, Cue, Timing};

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
        let Alarm { cue, leeway, signal, .. } = self.injector.alarm.take()?;
        self.pending.deadline = self.pending.due.take().zip(leeway).map(|(due, more)| due + more);
        if matches!(cue, Cue::Step(count) if steps(&self.signs.all).len() > count) {
            self.injector.timing = Timing::StepWasOver;
        }
        Some(Upset::Signal(signal.number()))
    }

    /// The job has got no further than this when the alarm's signal reaches it.
    pub(super) fn time_the_alarm(&mut self) {
        if self.pending.deadline.take().is_some_and(|deadline| deadline < Instant::now()) {
            self.injector.timing = Timing::HeldUp;
        }
    }
}
