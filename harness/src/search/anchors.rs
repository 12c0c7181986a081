//! Aims a preemption by what a process has done, and not only by how many steps it has taken.
//!
//! A save that probes or logs a varying number of times takes other steps in every run, so a count
//! would preempt it anywhere. The last turn of a schedule therefore counts its steps from an anchor:
//! that turn's last call on something that loads read.

use std::sync::Arc;

use crate::disk::{Event, Op};
use crate::error::Result;
use crate::execute::{Executor, Miss};
use crate::fault::{Anchor, Fault, Injection, Masking, Race, Site, sites};
use crate::ledger::Gap;
use crate::record::Saved;
use crate::scheduler::{Schedule, Step};

const MOST_AIMS: usize = 6;

/// The calls of one run that can be anchors.
pub struct Anchors<'a> {
    steps: &'a [Step],
    /// Each call's step and site, in order.
    calls: Vec<(usize, Site)>,
}

fn is_a_call(event: &Event) -> bool {
    match event.op.write() {
        Some(write) => !write.mapped && !write.continues,
        None => matches!(event.op, Op::Change(_) | Op::Open { .. } | Op::Sync { .. }),
    }
}

impl<'a> Anchors<'a> {
    pub fn of(executor: &Executor, saved: &'a Saved) -> Self {
        let (recording, trace, steps) = (executor.recording, &saved.trace, &saved.result.steps);
        let needed = recording.needed.inodes(trace);
        let all = sites(trace, &recording.words, Masking::Numbers).into_iter().zip(&trace.events);
        let calls = all.enumerate().filter_map(|(index, (site, event))| {
            let step = steps.partition_point(|step| step.event <= index).checked_sub(1)?;
            let counts = is_a_call(event) && needed.contains(&event.op.ino());
            Some((step, site.filter(|_| counts && steps[step].actor == event.actor)?))
        });
        Self { steps, calls: calls.collect() }
    }

    /// The anchor for a schedule that repeats the first `repeated` steps of this run.
    pub fn anchor(&self, repeated: usize) -> Option<Anchor> {
        let (step, site) = self.calls[..self.calls.partition_point(|it| it.0 < repeated)].last()?;
        let is_in_last_turn = self.steps[*step..repeated].iter().all(|it| it.actor == site.rank);
        is_in_last_turn.then(|| Anchor { site: site.clone(), steps: repeated - 1 - step })
    }
}

/// Runs `schedule`. If its only preemption keeps missing the anchor, the result is a gap.
pub fn strike(
    executor: &Executor,
    race: Race,
    schedule: &Schedule,
    mut anchor: Option<Anchor>,
) -> Result<Result<(Fault, Arc<Saved>), Miss>> {
    for _ in 0..MOST_AIMS {
        let injection =
            Injection::Race { race, schedule: schedule.clone(), anchor: anchor.clone() };
        let struck = executor.strike(&executor.recording.target, &injection.into())?;
        // After other turns, what a process does can depend on their timing.
        let (Ok((_, saved)), Some(Anchor { site, .. }), [turn]) =
            (&struck, anchor, &schedule.turns[..])
        else {
            return Ok(struck);
        };
        let (trace, words, steps) = (&saved.trace, &executor.recording.words, &saved.result.steps);
        let taken = steps.iter().take_while(|step| step.actor == turn.actor).count();
        let switch = steps.get(taken).map_or(trace.events.len(), |step| step.event);
        let reached = site.nearest_in(trace, words);
        let event = site.event_in(trace, words).filter(|_| reached.as_ref() == Some(&site));
        let last_call = Anchors::of(executor, saved).calls.into_iter().rfind(|it| it.0 < taken);
        let has_landed = event.is_some_and(|event| {
            event < switch && last_call.is_none_or(|(step, _)| steps[step].event <= event)
        });
        if has_landed || saved.hangs() {
            return Ok(struck);
        }
        anchor = Some(Anchor { site: reached.unwrap_or(site), steps: 0 });
    }
    Ok(Err(Miss::Gap(Gap::NotFired)))
}
