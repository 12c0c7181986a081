//! Chooses the power cuts to try.
//!
//! A state that is possible at some moment stays possible until the next sync, so it is enough to
//! look just before each sync, and after the save returned.

use std::collections::{BTreeSet, HashSet};

use super::{Crash, Moment, Order, Unit, Units};
use crate::disk::PAGE;
use crate::sample::{Effort, Rng, spread_aligned, thin};

/// The fewest states to try at a moment, however many moments there are.
const FEWEST_PER_MOMENT: usize = 8;

pub struct PowerCuts {
    pub crashes: Vec<Crash>,
    /// Whether these are all the combinations of whole units that the model allows. The points
    /// inside a run of writes are samples even so.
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

pub fn power_cuts(units: &Units, effort: &Effort) -> PowerCuts {
    let mut rng = effort.rng("power");
    let mut moments: BTreeSet<_> = units.all.iter().map(|unit| units.deadline(unit)).collect();
    moments.insert(Moment::End);
    let most_moments = (effort.trials / FEWEST_PER_MOMENT).max(2);
    let mut exhaustive = moments.len() <= most_moments;
    let moments = thin(Vec::from_iter(moments), most_moments, &mut rng);
    let mut moments: Vec<_> = moments.into_iter().map(|at| (at, units.pending(at))).collect();
    // What the moments with few states leave of their share goes to those with many.
    moments.sort_by_key(|(_, pending)| pending.len());
    let mut crashes = Vec::new();
    for (done, (at, pending)) in moments.iter().enumerate() {
        let left = effort.trials.saturating_sub(crashes.len());
        let share = (left / (moments.len() - done)).max(FEWEST_PER_MOMENT);
        let losses = units.every_loss(*at, pending, share).unwrap_or_else(|| {
            exhaustive = false;
            let shapes = shapes(pending.len(), share, &mut rng);
            shapes.into_iter().map(|shape| units.loss(*at, pending, shape)).collect()
        });
        crashes.extend(losses.into_iter().map(|lost| units.earliest(*at, lost)));
    }
    crashes.sort_by_key(|crash| crash.at);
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
    PowerCuts { crashes, exhaustive }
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
    /// Every set of the units `pending` at `at` that can be lost together, unless there are more
    /// than `most`. Each set lists first events, as `Crash::lost` does.
    pub fn every_loss(
        &self,
        at: Moment,
        pending: &[usize],
        most: usize,
    ) -> Option<Vec<Vec<usize>>> {
        if self.model.capabilities().is_bucket {
            return Some(vec![pending.iter().map(|&id| self.all[id].first).collect()]);
        }
        // With each set, whether it holds any metadata.
        let mut sets: Vec<(Vec<usize>, bool)> = vec![(Vec::new(), false)];
        for unit in pending.iter().map(|&id| &self.all[id]) {
            for index in 0..sets.len() {
                let (set, stalled) = &sets[index];
                let blocked = *stalled && self.waits_its_turn(unit, at)
                    || unit
                        .needs
                        .iter()
                        .any(|&need| set.binary_search(&self.all[need].first).is_ok());
                if !blocked {
                    sets.push(sets[index].clone());
                }
                sets[index].0.push(unit.first);
                sets[index].1 |= unit.is_metadata();
            }
            if sets.len() > most {
                return None;
            }
        }
        Some(sets.into_iter().map(|(set, _)| set).collect())
    }

    fn loss(&self, at: Moment, pending: &[usize], shape: Shape) -> Vec<usize> {
        let chosen: Vec<usize> = match shape {
            Shape::From(position) => pending[position..].to_vec(),
            Shape::Only(position) => vec![pending[position]],
            Shape::AllBut(position) => {
                let mut kept: HashSet<usize> = pending.get(position).copied().into_iter().collect();
                let mut committed = false;
                for &id in pending.iter().rev() {
                    let unit = &self.all[id];
                    if kept.contains(&id) || committed && unit.is_metadata() {
                        kept.insert(id);
                        kept.extend(&unit.needs);
                        committed |= self.waits_its_turn(unit, at);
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
        self.with_dependants(at, pending, chosen)
    }

    fn with_dependants(&self, at: Moment, pending: &[usize], chosen: Vec<usize>) -> Vec<usize> {
        let chosen: Vec<_> = chosen.into_iter().map(|id| self.all[id].first).collect();
        let losses = self.losses(at, &chosen);
        pending.iter().filter(|&&id| losses[id]).map(|&id| self.all[id].first).collect()
    }

    /// The same state at the first moment that can leave it, so that it is tried only once.
    /// A state means more after a promise or the return, since it is judged for durability, so it
    /// is not moved back past one.
    fn earliest(&self, at: Moment, mut lost: Vec<usize>) -> Crash {
        if at == Moment::End || self.model.capabilities().is_bucket {
            return Crash { at, lost, torn: Vec::new() };
        }
        let begun = at.begun(self.trace);
        let promised = self.promises.iter().filter(|event| **event <= at.completed(self.trace));
        let (mut event, mut stalled) = (promised.copied().max().unwrap_or(0), false);
        for unit in self.all.iter().take_while(|unit| unit.first < begun) {
            match (lost.binary_search(&unit.first), unit.order) {
                (Ok(_), _) => stalled |= unit.is_metadata(),
                // Only that sync could store it out of turn.
                (_, Order::InOrderUntil(sync)) if stalled => event = event.max(sync + 1),
                _ => event = event.max(unit.last + 1),
            }
        }
        lost.retain(|&first| first < event);
        Crash { at: Moment::before(event), lost, torn: Vec::new() }
    }

    /// The power fails at `at`, and takes the pending units that are `chosen`.
    pub fn cut(&self, at: Moment, chosen: impl Fn(&Unit) -> bool) -> Crash {
        let pending = self.pending(at);
        let chosen = pending.iter().copied().filter(|&id| chosen(&self.all[id])).collect();
        self.earliest(at, self.with_dependants(at, &pending, chosen))
    }

    /// The power fails just after `event`, and takes all that its change does not need.
    pub fn cut_sparing(&self, event: usize) -> Crash {
        let at = Moment::before(event + 1);
        let pending = self.pending(at);
        let spared = pending.iter().position(|&id| self.all[id].first == event);
        self.earliest(at, self.loss(at, &pending, Shape::AllBut(spared.unwrap_or(pending.len()))))
    }

    /// Where a run of writes can stop: between two calls, or at a page within one.
    pub fn moments_inside(&self, unit: &Unit, samples: usize, rng: &mut Rng) -> Vec<Moment> {
        let Some(range) = &unit.range else { return Vec::new() };
        let writes: Vec<_> = (unit.first..=unit.last)
            .filter_map(|event| Some((event, self.trace.events[event].op.write()?)))
            .collect();
        let moment_at = |offset: u64| {
            let (event, write) =
                writes[writes.partition_point(|(_, write)| write.offset <= offset) - 1];
            Moment::During { event, bytes: offset - write.offset }
        };
        let calls = thin(unit.seams.clone(), samples + 2, rng);
        let pages = spread_aligned(range, PAGE, samples, rng);
        let mut moments: Vec<_> = calls.into_iter().chain(pages).map(moment_at).collect();
        moments.sort_unstable();
        moments.dedup();
        moments
    }
}
