//! Chooses the interleavings to try, by partial-order reduction with a rising preemption bound.
//!
//! Each run shows where two processes touched the same thing. A new schedule repeats that run up
//! to such a step and lets the other process in first. Steps that conflict with nothing are never
//! reordered, since that could change nothing.
//!
//! Two kinds of schedule come before all others: a preemption at each commit point, and one before a
//! reader's first and last access to each thing that the save changes.
//!
//! The last preemption of a schedule is placed relative to the process's latest call on a file that
//! loads read, so a save that probes or logs a varying number of times is still stopped at the same
//! places. Earlier preemptions, and those before any such call, are placed by counting steps.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::disk::{Digest, Hasher};
use crate::sample::{Effort, Rng, thin};
use crate::scheduler::{Access, Resource, Schedule, Step};

/// How many of a run's cached answers are each tried as the only one that is out of date.
const MOST_ALONE: usize = 8;

/// Hands out schedules: one preemption at each commit point, then those with the fewest
/// preemptions, then seeded samples of the rest.
pub struct Explorer {
    /// Untried schedules that no depth leaves out.
    pressing: Vec<Schedule>,
    /// The other untried schedules, by their number of preemptions.
    frontier: Vec<Vec<Schedule>>,
    preemptions: HashMap<Schedule, usize>,
    /// Digests of the step prefixes that have been run or are queued.
    known: HashSet<Digest>,
    executions: HashSet<Digest>,
    /// `None` until a first run has shown how many steps a process takes.
    patience: Option<usize>,
    /// The prefixes that sampling left out, or that a guess about a waiting process hid.
    unexplored: HashSet<Digest>,
    handed_out: usize,
    sampled: usize,
    /// How many schedules only repeat another with stale caches. The depth does not count those.
    repeats: usize,
    /// The process that loads while the others save.
    reader: Option<usize>,
    /// The schedules that the latest run has led to.
    pub branches: Vec<Schedule>,
    effort: Effort,
    cap: usize,
    rng: Rng,
}

/// A step, and another process that later conflicts with it.
type Branch = (usize, usize);

impl Explorer {
    /// Starts from the schedules in which each of `first` goes first.
    pub fn new(first: impl Iterator<Item = usize>, effort: Effort, cap: usize, rng: Rng) -> Self {
        let roots: Vec<_> = first.map(|then| Schedule { then, ..Schedule::default() }).collect();
        Self {
            preemptions: roots.iter().map(|root| (root.clone(), 0)).collect(),
            pressing: roots,
            frontier: Vec::new(),
            known: HashSet::new(),
            executions: HashSet::new(),
            patience: None,
            unexplored: HashSet::new(),
            handed_out: 0,
            sampled: 0,
            repeats: 0,
            reader: None,
            branches: Vec::new(),
            effort,
            cap,
            rng,
        }
    }

    /// Also lets `reader` go first, and then always preempts it at each thing that it looks at.
    pub fn with_reader(mut self, reader: usize) -> Self {
        let root = Schedule { then: reader, ..Schedule::default() };
        self.preemptions.insert(root.clone(), 0);
        self.pressing.push(root);
        Self { reader: Some(reader), ..self }
    }

    /// At least this many schedules that could differ have not been handed out.
    pub fn left_out(&self) -> usize {
        let waiting = self.pressing.len() + self.frontier.iter().map(Vec::len).sum::<usize>();
        waiting + self.unexplored.difference(&self.known).count()
    }

    /// Queues `schedule` again with stale caches at its `choices` places: all at once, and for a
    /// first run also one by one. Returns how many such runs are left out.
    pub fn add_stale(&mut self, schedule: &Schedule, choices: usize) -> u64 {
        let alone =
            if schedule.turns.is_empty() && choices > 1 { choices.min(MOST_ALONE) } else { 0 };
        let masks = (0..alone).map(|choice| 1 << choice).chain((choices > 0).then_some(u64::MAX));
        self.repeats += alone + choices.min(1);
        self.pressing.extend(masks.map(|stale| Schedule { stale, ..schedule.clone() }));
        if choices > 1 { (choices - alone) as u64 } else { 0 }
    }

    pub fn commit_points_left_out(&self) -> usize {
        self.pressing.len()
    }

    /// Up to `most` more schedules; none once the effort is spent.
    pub fn next_wave(&mut self, most: usize) -> Vec<Schedule> {
        let most = most.min(self.cap - self.handed_out);
        let mut wave: Vec<_> = self.pressing.drain(..most.min(self.pressing.len())).collect();
        let allowed = |explorer: &Self, in_wave: usize| {
            explorer.handed_out + in_wave < explorer.effort.trials + explorer.repeats
                || explorer.sampled < explorer.effort.trials / 2
        };
        while wave.len() < most && allowed(self, wave.len()) {
            let levels: Vec<_> = (0..self.frontier.len())
                .filter(|&level| !self.frontier[level].is_empty())
                .collect();
            let Some(&lowest) = levels.first() else { break };
            // Many ranks have more orders than any budget, so those must not crowd out the rest.
            let share = (lowest + 1).min(3) * self.effort.trials / 4;
            let level =
                if self.sampled < share { lowest } else { levels[self.rng.usize(..levels.len())] };
            let untried = &mut self.frontier[level];
            wave.push(untried.swap_remove(self.rng.usize(..untried.len())));
            self.sampled += 1;
        }
        self.handed_out += wave.len();
        wave
    }

    /// Learns from a run of `schedule`. False if an earlier run differed only in independent steps.
    ///
    /// `pivots` are the places in the run's trace at which a preemption is always tried, rising.
    pub fn learn(&mut self, schedule: &Schedule, steps: &[Step], pivots: &[usize]) -> bool {
        self.branches.clear();
        let spent = self.preemptions.remove(schedule).unwrap_or(0);
        let patience = *self.patience.get_or_insert_with(|| patience_for(steps));
        // Each prefix of the run, by a digest of who took its steps.
        let extend = |prefix: Digest, actor: usize| Hasher::of((prefix, actor));
        let mut prefixes = vec![0];
        for step in steps {
            prefixes.push(extend(prefixes[prefixes.len() - 1], step.actor));
        }
        if let Some(spun) = steps.iter().position(|step| step.spun) {
            if schedule.patience < patience {
                let again = Schedule { patience, ..schedule.clone() };
                self.preemptions.insert(again.clone(), spent);
                self.pressing.push(again);
                return self.executions.insert(signature(steps));
            }
            self.unexplored.insert(extend(prefixes[spun + 1], steps[spun].actor));
        }
        let is_new = self.executions.insert(signature(steps));
        let is_root = schedule.turns.is_empty();
        if !is_new && !is_root {
            return false;
        }
        self.known.extend(&prefixes);
        // Include the steps before this schedule's own switch, which may have revealed the
        // conflict.
        let mut contested = contested(steps);
        contested.retain(|&(index, rival)| !self.known.contains(&extend(prefixes[index], rival)));
        self.unexplored.extend(contested.iter().map(|&(at, rival)| extend(prefixes[at], rival)));
        let pressing = match self.reader {
            _ if !is_root => Vec::new(),
            Some(reader) if reader == schedule.then => at_looks(steps, &contested, reader),
            _ => at_pivots(steps, &contested, pivots),
        };
        contested.retain(|branch| !pressing.contains(branch));
        let sampled = self.sample(steps, &contested);
        for (index, rival) in pressing.iter().copied().chain(sampled) {
            let branch = Schedule { patience, ..Schedule::repeating(&steps[..index], rival) };
            let preempts = index > 0 && steps[index - 1].actor == steps[index].actor;
            let level = spent.min(branch.turns.len().saturating_sub(1)) + usize::from(preempts);
            self.known.insert(extend(prefixes[index], rival));
            self.preemptions.insert(branch.clone(), level);
            self.branches.push(branch.clone());
            if pressing.contains(&(index, rival)) {
                self.pressing.push(branch);
            } else {
                self.frontier.resize(self.frontier.len().max(level + 1), Vec::new());
                self.frontier[level].push(branch);
            }
        }
        is_new
    }

    /// A run of writes or reads is tried at its ends and at samples inside.
    fn sample(&mut self, steps: &[Step], contested: &[Branch]) -> Vec<Branch> {
        let by_step: Vec<_> = contested.chunk_by(|a, b| a.0 == b.0).collect();
        let alike = |a: &&[Branch], b: &&[Branch]| {
            let (a, b) = (&steps[a[0].0], &steps[b[0].0]);
            a.actor == b.actor && a.touches == b.touches
        };
        let points = by_step
            .chunk_by(alike)
            .flat_map(|run| thin(run.to_vec(), self.effort.samples + 2, &mut self.rng));
        let branches = points.flatten().copied().collect();
        thin(branches, self.effort.trials * 2, &mut self.rng)
    }
}

/// A process that asks the same questions over and over may be waiting for another, or may only
/// look around a lot. One that is not waiting gets through within the steps that it took before.
fn patience_for(steps: &[Step]) -> usize {
    let mut taken: HashMap<usize, usize> = HashMap::new();
    steps.iter().for_each(|step| *taken.entry(step.actor).or_default() += 1);
    2 * taken.into_values().max().unwrap_or(0)
}

/// The first branch at or after each pivot, and the same rival let in at the pivot itself: a write
/// to a temp file conflicts with nothing until a rival has opened that file too. Of many ranks, the
/// next one stands for all.
fn at_pivots(steps: &[Step], contested: &[Branch], pivots: &[usize]) -> Vec<Branch> {
    let mut branches = Vec::new();
    for pivot in pivots {
        let next = contested.partition_point(|branch| steps[branch.0].event < *pivot);
        let Some(&(at, rival)) = contested.get(next) else { continue };
        let own = steps.partition_point(|step| step.event <= *pivot).saturating_sub(1);
        branches.extend((own < at && steps[own].actor == steps[at].actor).then_some((own, rival)));
        branches.push((at, rival));
    }
    branches.sort_unstable();
    branches.dedup();
    branches
}

/// The branches before the reader's first and last look at each thing that a save changes. A
/// checkpoint can vanish between two looks, such as after it is listed and before it is opened.
fn at_looks(steps: &[Step], contested: &[Branch], reader: usize) -> Vec<Branch> {
    let mut ends = HashMap::new();
    for &branch in contested.iter().filter(|branch| steps[branch.0].actor == reader) {
        ends.entry(&steps[branch.0].touches).or_insert([branch; 2])[1] = branch;
    }
    Vec::from_iter(ends.into_values().flatten().collect::<BTreeSet<_>>())
}

fn contested(steps: &[Step]) -> Vec<Branch> {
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
        contested.extend(rivals.into_iter().rev().map(|rival| (index, rival)));
        for (resource, access) in &step.touches {
            let actors = later.entry((resource, *access)).or_default();
            if !actors.contains(&step.actor) {
                actors.push(step.actor);
            }
        }
    }
    contested.reverse();
    contested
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
        let mut explorer = Explorer::new(0..1, effort, usize::MAX, effort.rng(0));
        let mut orders = Vec::new();
        while let Some(schedule) = explorer.next_wave(1).pop() {
            let steps = run(&schedule, files);
            if explorer.learn(&schedule, &steps, &[]) {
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
    fn no_depth_spares_a_reader_a_save_between_two_of_its_looks() {
        let effort = Effort { seed: 0, samples: 0, trials: 0 };
        let mut explorer = Explorer::new(0..0, effort, usize::MAX, effort.rng(0)).with_reader(1);
        let root = explorer.next_wave(9).pop().unwrap();
        let step = |actor, ino, access| Step {
            actor,
            touches: vec![(Resource::File(ino), access)],
            event: 0,
            spun: false,
        };
        let mut steps = vec![step(1, 7, Access::Read); 30];
        steps.extend([
            step(1, 8, Access::Read),
            step(0, 7, Access::Write),
            step(0, 8, Access::Write),
        ]);
        explorer.learn(&root, &steps, &[]);
        let taken = |it: &Schedule| it.turns.iter().map(|turn| turn.steps).sum::<usize>();
        assert_eq!(Vec::from_iter(explorer.next_wave(9).iter().map(taken)), [0, 29, 30]);
    }

    #[test]
    fn independent_steps_are_tried_in_one_order() {
        assert_eq!(distinct_orders([7, 8]), [[0, 0, 1, 1]]);
    }
}
