//! Tells the scheduler whether the processes of a run have come to rest.

use super::processes::{Pulse, pulse};
use super::supervise::Supervisor;
use crate::scheduler::Scene;

impl Scene for Supervisor<'_> {
    fn is_running(&self, actor: usize) -> bool {
        self.running().contains(&self.host(actor))
    }

    fn has_stranded(&self) -> bool {
        !self.stranded().is_empty()
    }

    /// Two equal looks mean that there was an instant at which every thread slept, since one that
    /// ran in between would have been switched out once more.
    fn all_asleep(&mut self, held: &[bool]) -> bool {
        self.sleepers(held).is_some_and(|first| self.sleepers(held) == Some(first))
            && !self.has_unread_output()
    }

    fn is_napping(&mut self, actor: usize) -> bool {
        let (leader, processes) = (self.leader(actor), &mut self.cell.processes);
        processes.list().iter().any(|process| {
            leader.is_some_and(|leader| process.groups.contains(&leader))
                && processes.is_napping(process.pid)
        })
    }
}

impl Supervisor<'_> {
    /// The pulse of every thread. `None` if one is awake, or a process's start or end is
    /// unreported.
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
        for thread in self.cell.driver.servers()? {
            let read = |file: &str| {
                std::fs::read_to_string(format!("/proc/{thread}/task/{thread}/{file}")).ok()
            };
            // A tracer's thread ends with its process.
            let Some(pulse) = pulse(read) else { continue };
            (pulse.0 == b'S').then(|| pulses.push(pulse))?;
        }
        Some(pulses)
    }
}
