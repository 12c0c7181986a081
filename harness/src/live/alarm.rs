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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::disk::Disk;
    use crate::fault::{Aim, Injection, Injector, Signal};
    use crate::live::{Conditions, Sign, SignKind};

    const HOUR: Duration = Duration::from_secs(3600);

    /// A signal that is aimed at the work after the first step is sent `late`, after `steps`.
    fn timing(work: Duration, late: Duration, steps: u64) -> Timing {
        let (cue, signal) = (Cue::Step(1), Signal::Term);
        let injection = Injection::SignalInWork { cue, percent: 50, signal };
        let aim = Aim { work, ..Aim::new(injection, &Arc::default()) };
        let injector = Injector::new(Some(aim), &Disk::default());
        let mut state = State::new(Conditions { injector, ..Conditions::plain(0) }, 0);
        let kinds = (1..=steps).map(|number| SignKind::Step { wording: 0, number });
        state.signs.all.extend(kinds.map(|kind| Sign { event: 0, time: 0, actor: 0, kind }));
        state.pending.due = Some(Instant::now() - late);
        assert!(state.go_off().is_some());
        state.time_the_alarm();
        state.injector.timing
    }

    #[test]
    fn a_signal_may_be_late_by_an_eighth_of_its_work() {
        let second = Duration::from_secs(1);
        assert_eq!(timing(HOUR, second, 1), Timing::AsAimed);
        assert_eq!(timing(second * 7, second, 1), Timing::HeldUp);
    }

    #[test]
    fn work_that_is_too_short_to_aim_at_holds_nothing_up() {
        assert_eq!(timing(Duration::from_micros(900), Duration::from_secs(1), 1), Timing::AsAimed);
    }

    #[test]
    fn a_signal_that_is_on_time_can_still_find_its_step_over() {
        assert_eq!(timing(HOUR, Duration::ZERO, 2), Timing::StepWasOver);
    }
}
