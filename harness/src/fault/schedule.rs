//! Schedules: whose operation goes next, and which interleavings are worth trying.
//!
//! Each run shows where two processes touched the same thing. A new schedule repeats that run up
//! to such a step and lets the other process in first. Steps that conflict with nothing are never
//! reordered, since that could change nothing.

use std::collections::{HashMap, HashSet};

use crate::disk::{Digest, Hasher};
use crate::sample::{Effort, Rng, thin};
pub use crate::scheduler::{Access, Resource, Schedule, Step, Turn};

/// Hands out schedules: those with the fewest preemptions first, then seeded samples of the rest.
pub struct Explorer {
    /// Untried schedules, by their number of preemptions.
    frontier: Vec<Vec<Schedule>>,
    preemptions: HashMap<Schedule, usize>,
    /// The beginnings of runs that have happened or are in the frontier.
    known: HashSet<Digest>,
    executions: HashSet<Digest>,
    handed_out: usize,
    effort: Effort,
    rng: Rng,
}

impl Explorer {
    /// Starts from the schedules in which each of `first` goes first.
    pub fn new(first: impl Iterator<Item = usize>, effort: Effort, rng: Rng) -> Self {
        let roots: Vec<_> = first.map(|then| Schedule { then, ..Schedule::default() }).collect();
        let preemptions = roots.iter().map(|root| (root.clone(), 0)).collect();
        Self {
            frontier: vec![roots],
            preemptions,
            known: HashSet::new(),
            executions: HashSet::new(),
            handed_out: 0,
            effort,
            rng,
        }
    }

    /// Whether every schedule that could differ has been handed out.
    pub fn is_exhausted(&self) -> bool {
        self.frontier.iter().all(Vec::is_empty)
    }

    /// Up to `most` more schedules; none once the effort is spent.
    pub fn next_wave(&mut self, most: usize) -> Vec<Schedule> {
        let mut wave = Vec::new();
        while wave.len() < most && self.handed_out < self.effort.trials {
            let levels: Vec<_> = (0..self.frontier.len())
                .filter(|&level| !self.frontier[level].is_empty())
                .collect();
            let Some(&lowest) = levels.first() else { break };
            // Many ranks have more orders than any budget, so those must not crowd out the rest.
            let share = (lowest + 1).min(3) * self.effort.trials / 4;
            let level = if self.handed_out < share {
                lowest
            } else {
                levels[self.rng.usize(..levels.len())]
            };
            let untried = &mut self.frontier[level];
            wave.push(untried.swap_remove(self.rng.usize(..untried.len())));
            self.handed_out += 1;
        }
        wave
    }

    /// Takes in what `schedule` did. False if an earlier run differed only in independent steps.
    pub fn learn(&mut self, schedule: &Schedule, steps: &[Step]) -> bool {
        if !self.executions.insert(signature(steps)) {
            return false;
        }
        // Each prefix of the run, by a digest of who took its steps.
        let extend = |prefix: Digest, actor: usize| Hasher::of((prefix, actor));
        let mut prefixes = vec![0];
        for step in steps {
            prefixes.push(extend(prefixes[prefixes.len() - 1], step.actor));
        }
        self.known.extend(&prefixes);
        // Also before this schedule's own switch: a conflict may only have shown because of it.
        let mut branches = self.branches(steps);
        branches.retain(|&(index, rival)| !self.known.contains(&extend(prefixes[index], rival)));
        let spent = self.preemptions.remove(schedule).unwrap_or(0);
        for (index, rival) in thin(branches, self.effort.trials * 2, &mut self.rng) {
            let branch = Schedule::repeating(&steps[..index], rival);
            let preempts = index > 0 && steps[index - 1].actor == steps[index].actor;
            let level = spent.min(branch.turns.len().saturating_sub(1)) + usize::from(preempts);
            self.known.insert(extend(prefixes[index], rival));
            self.preemptions.insert(branch.clone(), level);
            self.frontier.resize(self.frontier.len().max(level + 1), Vec::new());
            self.frontier[level].push(branch);
        }
        true
    }

    /// Each step, with each other process that later conflicts with it.
    fn branches(&mut self, steps: &[Step]) -> Vec<(usize, usize)> {
        let mut later: HashMap<(&Resource, Access), Vec<usize>> = HashMap::new();
        let mut contested = Vec::new();
        for (index, step) in steps.iter().enumerate().rev() {
            let conflicts = step.touches.iter().flat_map(|(resource, access)| {
                access.conflicting().iter().map(move |other| (resource, *other))
            });
            let mut rivals: Vec<usize> = conflicts
                .filter_map(|key| later.get(&key))
                .flatten()
                .copied()
                .filter(|rival| *rival != step.actor)
                .collect();
            rivals.sort_unstable();
            rivals.dedup();
            if !rivals.is_empty() {
                contested.push((index, rivals));
            }
            for (resource, access) in &step.touches {
                let actors = later.entry((resource, *access)).or_default();
                if !actors.contains(&step.actor) {
                    actors.push(step.actor);
                }
            }
        }
        contested.reverse();
        // A run of writes or reads is tried at its ends and at samples inside.
        let alike = |a: &(usize, _), b: &(usize, _)| {
            steps[a.0].actor == steps[b.0].actor && steps[a.0].touches == steps[b.0].touches
        };
        let points: Vec<_> = contested
            .chunk_by(alike)
            .flat_map(|run| thin(run.iter().collect(), self.effort.samples + 2, &mut self.rng))
            .collect();
        points
            .into_iter()
            .flat_map(|(index, rivals)| rivals.iter().map(|rival| (*index, *rival)))
            .collect()
    }
}

/// Equal for runs that put every pair of conflicting steps in the same order.
fn signature(steps: &[Step]) -> Digest {
    let mut taken: HashMap<usize, usize> = HashMap::new();
    let mut earlier: HashMap<(&Resource, Access), Digest> = HashMap::new();
    let mut signature: Digest = 0;
    for step in steps {
        let position = taken.entry(step.actor).or_default();
        *position += 1;
        let id = Hasher::of((step.actor, *position));
        for (resource, access) in &step.touches {
            let before =
                access.conflicting().iter().filter_map(|other| earlier.get(&(resource, *other)));
            signature = signature.wrapping_add(Hasher::of((
                id,
                before.fold(0, |sum: Digest, ids| sum.wrapping_add(*ids)),
            )));
            let ids = earlier.entry((resource, *access)).or_default();
            *ids = ids.wrapping_add(id);
        }
    }
    signature
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::Ino;

    /// Two processes that each write `files[actor]` twice, run as `schedule` says.
    fn run(schedule: &Schedule, files: [Ino; 2]) -> Vec<Step> {
        let mut left = [2, 2];
        let planned = schedule.turns.iter().flat_map(|turn| vec![turn.actor; turn.steps]);
        let rest = [schedule.then, schedule.then, 1 - schedule.then, 1 - schedule.then];
        let order = planned.chain(rest).filter(|&actor| {
            left[actor] -= 1;
            left[actor] >= 0
        });
        order
            .map(|actor| Step {
                actor,
                touches: vec![(Resource::File(files[actor]), Access::Write)],
                event: 0,
                spun: false,
            })
            .collect()
    }

    fn distinct_orders(files: [Ino; 2]) -> Vec<Vec<usize>> {
        let effort = Effort { seed: 0, samples: 4, trials: 100 };
        let mut explorer = Explorer::new(0..1, effort, effort.rng(0));
        let mut orders = Vec::new();
        while let Some(schedule) = explorer.next_wave(1).pop() {
            let steps = run(&schedule, files);
            if explorer.learn(&schedule, &steps) {
                orders.push(steps.iter().map(|step| step.actor).collect());
            }
        }
        orders
    }

    #[test]
    fn conflicting_steps_are_tried_in_every_order_with_fewest_preemptions_first() {
        let orders = distinct_orders([7, 7]);
        let switches: Vec<_> =
            orders.iter().map(|order| order.chunk_by(|a, b| a == b).count() - 1).collect();
        assert_eq!(switches, [1, 1, 2, 2, 3, 3]);
    }

    #[test]
    fn independent_steps_are_tried_in_one_order() {
        assert_eq!(distinct_orders([7, 8]), [[0, 0, 1, 1]]);
    }
}
