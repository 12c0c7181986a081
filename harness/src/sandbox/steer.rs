//! Passes the turn between the processes of a run.
//!
//! A process at a barrier makes no call, so nothing says that it is blocked. The turn therefore
//! moves only when every thread is seen asleep, which also makes the choice of who is ready the
//! same in every run, however busy the host.

use std::time::{Duration, Instant};

use super::cell::Status;
use super::processes::{Pulse, pulse};
use super::supervise::Supervisor;
use crate::live::{Fate, Handover};

const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);
/// How long to wait for a sleeping process whose steps an earlier run saw here.
const WAIT_FOR_REPEAT: Duration = Duration::from_secs(1);
/// How long to wait for a process that a schedule wants next, and that is only taking a nap.
const WAIT_FOR_NAP: Duration = Duration::from_millis(250);
/// How long a process may compute in its turn, once one has been seen to spin.
const WAIT_FOR_SPINNER: Duration = Duration::from_millis(500);

pub(super) struct Steering {
    activity: u64,
    since: Instant,
}

impl Steering {
    pub fn new() -> Self {
        Self { activity: 0, since: Instant::now() }
    }

    pub fn note_progress(&mut self) {
        self.since = Instant::now();
    }
}

impl Supervisor<'_> {
    /// Moves the turn on if it is time to, and says how soon to look again.
    pub(super) fn steer(&mut self) -> Duration {
        let (activity, current, expected, held) = {
            let gate = &self.cell.live.lock().gate;
            (
                gate.activity,
                gate.current(),
                gate.expects_more(),
                (0..self.children.len()).map(|actor| gate.is_held(actor)).collect::<Vec<_>>(),
            )
        };
        let working = !held[current] && self.running().contains(&current);
        if std::mem::replace(&mut self.steering.activity, activity) != activity {
            self.steering.note_progress();
            if working {
                return SHORTEST_PAUSE * 4;
            }
        }
        let quiet = self.steering.since.elapsed();
        let pause = (quiet / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let stranded = self.stranded();
        // With nobody waiting, the turn matters only once someone asks for it, which rings the bell.
        if !held.contains(&true) && stranded.is_empty() {
            return LONGEST_PAUSE;
        }
        let patience = if self.cell.has_spun { WAIT_FOR_SPINNER } else { self.run.timeout / 2 };
        if !self.all_asleep(&held) {
            if quiet < patience {
                return pause;
            }
            self.cell.has_spun = true;
        }
        let awaited = match expected.filter(|_| working) {
            Some(true) => quiet < WAIT_FOR_REPEAT,
            Some(false) => quiet < WAIT_FOR_NAP && self.is_napping(current),
            None => false,
        };
        if awaited {
            return pause;
        }
        self.cell.live.update(|state| {
            let unchanged = state.gate.activity == activity;
            if unchanged
                && (!state.gate.is_scheduled() || state.gate.hand_over() == Handover::Nobody)
            {
                stranded.iter().for_each(|&actor| state.actors[actor].fate = Fate::Fenced);
            }
        });
        self.steering.note_progress();
        SHORTEST_PAUSE
    }

    /// Ranks of a save of which another rank has failed. They run until they block.
    fn stranded(&self) -> Vec<usize> {
        let team = |actor: usize| self.run.launches[actor].team;
        let failed = |actor: usize| {
            self.children[actor]
                .as_ref()
                .is_some_and(|child| child.status.is_some_and(|status| status != Status::Code(0)))
        };
        let unsentenced = |actor: usize| {
            self.children[actor].as_ref().is_some_and(|child| child.sentence.is_none())
        };
        let mut running = self.running();
        running.retain(|&actor| {
            unsentenced(actor)
                && (0..self.children.len()).any(|other| team(other) == team(actor) && failed(other))
        });
        running
    }

    fn leader(&self, actor: usize) -> Option<i32> {
        self.children[actor].as_ref()?.pid
    }

    fn is_napping(&mut self, actor: usize) -> bool {
        let (leader, processes) = (self.leader(actor), &mut self.cell.processes);
        processes.list().iter().any(|process| {
            leader.is_some_and(|leader| process.groups.contains(&leader))
                && processes.is_napping(process.pid)
        })
    }

    /// Two equal looks mean that there was an instant at which every thread slept, since one that
    /// ran in between would have been switched out once more.
    fn all_asleep(&mut self, held: &[bool]) -> bool {
        self.sleepers(held).is_some_and(|first| self.sleepers(held) == Some(first))
            && !self.has_unread_output()
    }

    /// `None` as soon as any thread is awake, or a process has started or ended without a word yet.
    fn sleepers(&mut self, held: &[bool]) -> Option<Vec<Pulse>> {
        let mut pulses = Vec::new();
        let processes = self.cell.processes.list();
        let leaders: Vec<_> =
            self.running().into_iter().map(|actor| self.leader(actor)).collect::<Option<_>>()?;
        leaders
            .iter()
            .all(|leader| processes.iter().any(|process| process.pid == *leader))
            .then_some(())?;
        for process in &processes {
            let is_held = (0..held.len()).any(|actor| {
                held[actor]
                    && self.leader(actor).is_some_and(|leader| process.groups.contains(&leader))
            });
            let before = pulses.len();
            for pulse in self.cell.processes.pulses(process.pid) {
                // The threads of a held process can wait on kernel locks, or in the tracer's hands.
                (b"SZT".contains(&pulse.0) || is_held && pulse.0 != b'R')
                    .then(|| pulses.push(pulse))?;
            }
            let ended = pulses[before..].iter().all(|(state, _)| *state == b'Z');
            (!ended || !leaders.contains(&process.pid)).then_some(())?;
        }
        for thread in self.cell.servers()? {
            let read = |file: &str| {
                std::fs::read_to_string(format!("/proc/self/task/{thread}/{file}")).ok()
            };
            // A tracer's thread ends with its process.
            let Some(pulse) = pulse(read) else { continue };
            (pulse.0 == b'S').then(|| pulses.push(pulse))?;
        }
        Some(pulses)
    }
}
