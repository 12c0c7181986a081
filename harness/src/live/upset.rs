//! Signals and stalls. A call or an alarm asks for one here, and the supervisor carries it out.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::{Call, Live};
use crate::fault::{Decision, Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upset {
    Signal(Signal),
    Stall,
}

#[derive(Default)]
pub(super) struct Pending {
    upset: Option<Upset>,
    /// The actor whose call is stalled, until its backend claims the stall.
    unclaimed: Option<usize>,
    /// When the injector's alarm goes off, once its cue has come.
    pub due: Option<Instant>,
    /// When its signal must have been sent, once it has gone off.
    pub deadline: Option<Instant>,
}

impl Live {
    pub fn upset(&self) -> Option<Upset> {
        let mut state = self.state.lock();
        state.pending.upset = state.pending.upset.or_else(|| state.go_off());
        state.pending.upset
    }

    /// How long until a signal that is to come between two calls.
    pub fn until_alarm(&self) -> Option<Duration> {
        self.state.lock().watch_alarm()
    }

    /// The signal has been sent, or the stall is over.
    pub fn end_upset(&self) {
        self.update(|state| {
            state.time_the_alarm();
            state.pending.upset = None;
        });
    }

    /// Whether the call that `actor` has just made is stalled. It has taken effect, and its backend
    /// holds back the answer while the process's other threads go on.
    pub fn claim_stall(&self, actor: usize) -> bool {
        self.state.lock().pending.unclaimed.take_if(|stalled| *stalled == actor).is_some()
    }

    pub fn sit_out_stall(&self) {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.pending.upset == Some(Upset::Stall));
    }
}

impl Call<'_> {
    /// What the injected fault does to a call. A signal or a stall lets it go on.
    pub(super) fn decide(&mut self, request: &Request) -> Decision {
        // The supervisor may be late for an alarm, and the run may end before it wakes.
        if self.state.injector.alarm.is_some() {
            self.state.take_receipts();
            if let Some(signal) = self.state.go_off() {
                self.state.time_the_alarm();
                self.cause(signal);
            }
        }
        let upset = match self.state.injector.decide(request) {
            Decision::Signal(signal) => Upset::Signal(signal),
            Decision::Stall => Upset::Stall,
            Decision::EndTurnAfter(steps) => {
                self.state.gate.end_last_turn_after(self.actor, steps);
                return Decision::Proceed;
            }
            decision => {
                self.state.watch_alarm().into_iter().for_each(|_| self.live.ring());
                return decision;
            }
        };
        self.cause(upset);
        Decision::Proceed
    }

    /// A signal is sent before the call goes on, so that the process makes no other call first.
    fn cause(&mut self, upset: Upset) {
        let unclaimed = (upset == Upset::Stall).then_some(self.actor);
        self.state.pending = Pending { upset: Some(upset), unclaimed, ..Pending::default() };
        self.live.ring();
        let is_unsent = |upset| matches!(upset, Some(Upset::Signal(_)));
        self.live.changed.wait_while(&mut self.state, |state| is_unsent(state.pending.upset));
    }
}
