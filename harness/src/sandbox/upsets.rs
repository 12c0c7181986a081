//! The faults that take time, and so need the supervisor: a signal with its grace, and a stall.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::processes::Processes;
use crate::live::{Live, Upset};

/// How often to look whether the processes have ended, or have all come to wait.
const BETWEEN_LOOKS: Duration = Duration::from_millis(2);

/// A run that is dragged is stopped for so many times as long as it then runs.
const DRAG: u32 = 3;

/// How long the faults of a run last.
#[derive(Clone, Copy, Default)]
pub struct Durations {
    /// The time from a signal to SIGKILL.
    pub grace: Duration,
    pub stall: Duration,
    /// Whether a stall lasts even while nothing in the run could make use of the time.
    pub stalls_in_full: bool,
    /// The run is stopped for this long again and again, as if its work were that much slower.
    pub drag: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Upsets {
    grace_left: Option<Duration>,
    stall_left: Option<Duration>,
    /// Whether everything was waiting at the last look, too.
    was_still: bool,
    /// Until a dragged run is next stopped, or let go on.
    drag_left: Option<Duration>,
    is_stopped: bool,
}

impl Upsets {
    /// Does what is due after `elapsed`. True once the grace after a signal has run out.
    pub fn attend(
        &mut self,
        elapsed: Duration,
        durations: Durations,
        live: &Live,
        processes: &mut Processes,
    ) -> bool {
        for left in
            [&mut self.grace_left, &mut self.stall_left, &mut self.drag_left].into_iter().flatten()
        {
            *left = left.saturating_sub(elapsed);
        }
        if let Some(drag) = durations.drag.filter(|_| live.has_been_called())
            && self.drag_left.get_or_insert(drag / DRAG).is_zero()
        {
            self.is_stopped = !self.is_stopped;
            let signal = if self.is_stopped { Signal::SIGSTOP } else { Signal::SIGCONT };
            processes.list().iter().for_each(|process| processes.signal(process.pid, signal));
            self.drag_left = Some(if self.is_stopped { drag } else { drag / DRAG });
        }
        match live.upset() {
            Some(Upset::Signal(signal)) => {
                // Parents first, as a scheduler or a terminal reaches them all at once.
                processes.list().iter().for_each(|process| processes.signal(process.pid, signal));
                self.grace_left = Some(durations.grace);
                live.end_upset();
            }
            Some(Upset::Stall) => {
                let is_still = !durations.stalls_in_full && processes.wait_for_one_thread();
                let is_idle = std::mem::replace(&mut self.was_still, is_still) && is_still;
                if is_idle || self.stall_left.get_or_insert(durations.stall).is_zero() {
                    self.stall_left = None;
                    live.end_upset();
                }
            }
            None => {}
        }
        self.grace_left == Some(Duration::ZERO)
    }

    /// Whether the timeout is paused, as it is during a grace or a stall.
    pub fn stops_the_timeout(&self) -> bool {
        self.grace_left.is_some() || self.stall_left.is_some() || self.is_stopped
    }

    /// Whether the remaining processes may run on for the grace. A shell dies of a signal at once,
    /// while the program that it started may still be saving.
    pub fn spares_the_rest(&self, processes: &mut Processes) -> bool {
        self.grace_left.is_some_and(|left| !left.is_zero()) && !processes.list().is_empty()
    }

    pub fn longest_pause(&self, live: &Live) -> Duration {
        let looks = self.stops_the_timeout().then_some(BETWEEN_LOOKS);
        [looks, self.drag_left, live.until_alarm()]
            .into_iter()
            .flatten()
            .min()
            .unwrap_or(Duration::MAX)
    }
}
