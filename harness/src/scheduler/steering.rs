//! Decides when the turn passes to another process.
//!
//! A process at a barrier makes no call, so nothing says that it is blocked. The turn therefore
//! moves only when every thread is seen asleep, which also makes the choice of who is ready the
//! same in every run, however busy the host.

use std::time::Duration;

use super::gate::{Expectation, Glance};

const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);
/// How long to wait for a sleeping process whose steps an earlier run saw here.
const WAIT_FOR_REPEAT: Duration = Duration::from_secs(1);
/// How long to wait for a process that a schedule wants next, and that is only taking a nap.
const WAIT_FOR_NAP: Duration = Duration::from_millis(250);
/// How long a process may compute in its turn, once one has been seen to spin.
const WAIT_FOR_SPINNER: Duration = Duration::from_millis(500);

/// What steering needs to know of the processes of a run.
pub trait Scene {
    fn is_running(&self, actor: usize) -> bool;
    /// Whether a rank is still running although another of its save has failed.
    fn has_stranded(&self) -> bool;
    /// Whether there was an instant, just now, at which every thread slept.
    fn all_asleep(&mut self, held: &[bool]) -> bool;
    /// Whether `actor` is in a timed sleep, rather than waiting for something.
    fn is_napping(&mut self, actor: usize) -> bool;
}

pub enum Move {
    /// Look again after this long.
    Wait(Duration),
    /// Offer the turn to another process, and look again after this long.
    HandOver(Duration),
}

/// This state outlasts a run, since a workload that spins in one run will do so in the next.
#[derive(Clone, Copy, Default)]
pub struct Steering {
    activity: u64,
    /// How long no call has come, and no process has started or ended.
    quiet: Duration,
    /// Whether a process has been seen to wait by spinning, out of the gate's sight.
    has_spun: bool,
}

impl Steering {
    pub fn pass_time(&mut self, elapsed: Duration) {
        self.quiet += elapsed;
    }

    pub fn note_progress(&mut self) {
        self.quiet = Duration::ZERO;
    }

    pub fn next_move(&mut self, gate: &Glance, scene: &mut impl Scene, timeout: Duration) -> Move {
        let working = !gate.held.get(gate.current).is_some_and(|held| *held)
            && scene.is_running(gate.current);
        if std::mem::replace(&mut self.activity, gate.activity) != gate.activity {
            self.note_progress();
            if working {
                return Move::Wait(SHORTEST_PAUSE * 4);
            }
        }
        // If no process is held, the turn need not move. A process that asks for it wakes the
        // supervisor.
        if !gate.held.contains(&true) && !scene.has_stranded() {
            return Move::Wait(LONGEST_PAUSE);
        }
        let wait = Move::Wait((self.quiet / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        if !scene.all_asleep(&gate.held) {
            if self.quiet < if self.has_spun { WAIT_FOR_SPINNER } else { timeout / 2 } {
                return wait;
            }
            self.has_spun = true;
        }
        let awaited = match gate.expects {
            Expectation::Repeat => working && self.quiet < WAIT_FOR_REPEAT,
            Expectation::FirstStep => {
                working && self.quiet < WAIT_FOR_NAP && scene.is_napping(gate.current)
            }
            Expectation::None => false,
        };
        if awaited {
            return wait;
        }
        self.note_progress();
        Move::HandOver(SHORTEST_PAUSE)
    }
}
