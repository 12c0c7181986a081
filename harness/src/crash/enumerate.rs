//! Chooses the power cuts to try.
//!
//! A state that is possible at some moment stays possible until the next sync, so it is enough to
//! look just before each sync, and after the save returned.

use std::collections::{BTreeSet, HashSet};

use super::{Crash, Moment, Unit, Units};
use crate::disk::PAGE;
use crate::sample::{Effort, Rng, spread_aligned, thin};

/// The fewest states to try at a moment, however many moments there are.
const FEWEST_PER_MOMENT: usize = 8;

pub struct Enumeration {
    pub crashes: Vec<Crash>,
    /// Whether these are all the combinations of units that the model allows.
    pub exhaustive: bool,
}

/// Which of the pending units, by position, to lose.
#[derive(Clone, Copy)]
enum Shape {
    From(usize),
    Only(usize),
    AllBut(usize),
    Random(u64),
}

pub fn power_cuts(units: &Units, effort: &Effort) -> Enumeration {
    let mut rng = effort.rng("power");
    let mut moments: BTreeSet<_> = units.all.iter().map(|unit| units.deadline(unit)).collect();
    moments.insert(Moment::End);
    let most_moments = (effort.trials / FEWEST_PER_MOMENT).max(2);
    let mut exhaustive = moments.len() <= most_moments;
    let moments = thin(Vec::from_iter(moments), most_moments, &mut rng);
    let share = (effort.trials / moments.len()).max(FEWEST_PER_MOMENT);
    let mut crashes = Vec::new();
    for at in moments {
        let pending = units.pending(at);
        let losses = units.every_loss(&pending, share).unwrap_or_else(|| {
            exhaustive = false;
            let shapes = shapes(pending.len(), share, &mut rng);
            shapes.into_iter().map(|shape| units.loss(at, &pending, shape)).collect()
        });
        crashes.extend(losses.into_iter().map(|lost| units.earliest(at, lost)));
    }
    let inside = units
        .all
        .iter()
        .flat_map(|unit| units.moments_inside(unit, effort.samples / 2, &mut rng))
        .collect();
    for at in thin(inside, effort.trials / 4, &mut rng) {
        let pending = units.pending(at);
        let rest = units.loss(at, &pending, Shape::AllBut(pending.len().saturating_sub(1)));
        crashes.extend([Vec::new(), rest].map(|lost| Crash { at, lost, torn: Vec::new() }));
    }
    let mut seen = HashSet::new();
    crashes.retain(|crash| seen.insert(crash.clone()));
    Enumeration { crashes, exhaustive }
}

/// All prefixes, each single loss and each single survivor, as far as `most` goes; then samples.
fn shapes(pending: usize, most: usize, rng: &mut Rng) -> Vec<Shape> {
    let mut shapes = vec![Shape::From(pending)];
    for shape in [Shape::From, Shape::Only, Shape::AllBut] {
        shapes.extend(thin((0..pending).map(shape).collect(), (most / 3).max(2), rng));
    }
    shapes.resize_with(most.max(shapes.len()), || Shape::Random(rng.u64(..)));
    shapes
}

impl Units<'_> {
    /// Every set of `pending` units that can be lost together, unless there are more than `most`.
    /// Each set lists first events, as `Crash::lost` does.
    pub fn every_loss(&self, pending: &[usize], most: usize) -> Option<Vec<Vec<usize>>> {
        let mut sets: Vec<Vec<usize>> = vec![Vec::new()];
        for unit in pending.iter().map(|&id| &self.all[id]) {
            for index in 0..sets.len() {
                let set = &sets[index];
                if !unit.needs.iter().any(|&need| set.binary_search(&self.all[need].first).is_ok())
                {
                    sets.push(set.clone());
                }
                sets[index].push(unit.first);
            }
            if sets.len() > most {
                return None;
            }
        }
        Some(sets)
    }

    fn loss(&self, at: Moment, pending: &[usize], shape: Shape) -> Vec<usize> {
        let chosen: Vec<usize> = match shape {
            Shape::From(position) => pending[position..].to_vec(),
            Shape::Only(position) => vec![pending[position]],
            Shape::AllBut(position) => {
                let mut kept: HashSet<usize> = pending.get(position).copied().into_iter().collect();
                for id in pending.iter().rev() {
                    if kept.contains(id) {
                        kept.extend(&self.all[*id].needs);
                    }
                }
                pending.iter().filter(|id| !kept.contains(id)).copied().collect()
            }
            Shape::Random(seed) => {
                let mut rng = Rng::with_seed(seed);
                let odds = rng.f64();
                pending.iter().filter(|_| rng.f64() < odds).copied().collect()
            }
        };
        let chosen: Vec<_> = chosen.into_iter().map(|id| self.all[id].first).collect();
        let losses = self.losses(at, &chosen);
        pending.iter().filter(|&&id| losses[id]).map(|&id| self.all[id].first).collect()
    }

    /// The same state at the first moment that can leave it, so that it is tried only once.
    /// After the return a state means more, since it is judged for durability, and stays there.
    fn earliest(&self, at: Moment, mut lost: Vec<usize>) -> Crash {
        let mut at = at;
        if at != Moment::End {
            let begun = at.begun(self.trace);
            let last_kept = self
                .all
                .iter()
                .rfind(|unit| unit.first < begun && lost.binary_search(&unit.first).is_err());
            let event = last_kept.map_or(0, |unit| unit.last + 1);
            lost.retain(|&first| first < event);
            at = Moment::before(event);
        }
        Crash { at, lost, torn: Vec::new() }
    }

    /// Where a run of writes can stop: between two calls, or at a page within one.
    pub fn moments_inside(&self, unit: &Unit, samples: usize, rng: &mut Rng) -> Vec<Moment> {
        let Some(range) = &unit.range else { return Vec::new() };
        let writes: Vec<_> = (unit.first..=unit.last)
            .filter_map(|event| Some((event, self.trace.events[event].op.write()?)))
            .collect();
        let calls = writes
            .iter()
            .skip(1)
            .filter(|(_, write)| !write.continues)
            .map(|(event, _)| Moment::before(*event));
        let mut moments = thin(calls.collect(), samples + 2, rng);
        for offset in spread_aligned(range, PAGE, samples, rng) {
            let (event, write) =
                writes[writes.partition_point(|(_, write)| write.offset <= offset) - 1];
            moments.push(Moment::During { event, bytes: offset - write.offset });
        }
        moments.sort_unstable();
        moments.dedup();
        moments
    }
}
