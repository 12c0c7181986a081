//! Signals and stalls. A call asks for one here, and the supervisor of the run carries it out.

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
}

impl Live {
    pub fn upset(&self) -> Option<Upset> {
        self.state.lock().pending.upset
    }

    /// The signal has been sent, or the stall is over.
    pub fn end_upset(&self) {
        self.update(|state| state.pending.upset = None);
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
        let upset = match self.state.injector.decide(request) {
            Decision::Signal(signal) => Upset::Signal(signal),
            Decision::Stall => Upset::Stall,
            Decision::EndTurnAfter(steps) => {
                self.state.gate.end_last_turn_after(self.actor, steps);
                return Decision::Proceed;
            }
            decision => return decision,
        };
        self.cause(upset);
        Decision::Proceed
    }

    /// A signal is sent before the call goes on, so that the process makes no other call first.
    fn cause(&mut self, upset: Upset) {
        let unclaimed = (upset == Upset::Stall).then_some(self.actor);
        self.state.pending = Pending { upset: Some(upset), unclaimed };
        self.live.ring();
        let is_unsent = |upset| matches!(upset, Some(Upset::Signal(_)));
        self.live.changed.wait_while(&mut self.state, |state| is_unsent(state.pending.upset));
    }
}
