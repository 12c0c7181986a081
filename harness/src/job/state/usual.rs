//! What two unbroken runs show of one rank: what they agree on, and how large their noise is.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use crate::training::{Generator, Item, Part, Step};

/// How far apart rounding can put two gradients, relative to their size. Even a deterministic job
/// may round otherwise after a resume, as DDP does when it sums in another order.
const ROUNDING: f64 = 1e-4;
/// The same where two unbroken runs differ, as sums in 16 bits do. Their own first step may show more.
const NOISE: f64 = 5e-2;
const TIMES_THE_NOISE_SEEN: f64 = 100.0;

pub type Steps = Vec<Arc<Step>>;

pub struct Usual {
    pub control: Steps,
    pub again: Steps,
    /// Whether both begin with the same weights and the same input.
    pub is_seeded: bool,
    pub is_deterministic: bool,
    /// Whether nothing but a step changes the weights.
    pub weights_rest: bool,
    /// The keys of the tensors beside the trained ones that are part of the state.
    pub kept: HashSet<u64>,
    tolerance: f64,
    noise: f64,
}

pub fn of_part(items: &[Item], part: Part) -> impl Iterator<Item = (u64, &str)> {
    items.iter().filter(move |item| item.part == part).map(|item| (item.key, &*item.value))
}

pub fn same(one: &[Item], other: &[Item], part: Part) -> bool {
    of_part(one, part).eq(of_part(other, part))
}

pub fn moves_weights(step: &Step) -> bool {
    !same(&step.before, &step.after, Part::Weights)
}

fn distance(one: &[f64], other: &[f64]) -> f64 {
    one.iter().zip(other).map(|(one, other)| (one - other).abs()).sum()
}

impl Usual {
    pub fn new(control: Steps, again: Steps, tolerance: f64) -> Option<Self> {
        let (first, other) = (control.get(1).and(control.first())?, again.first()?);
        let input = |step: &Step| step.calls.first().map(|call| call.input.clone());
        let is_seeded =
            same(&first.before, &other.before, Part::Weights) && input(first) == input(other);
        let ends_alike =
            |(own, other): (&Arc<Step>, &Arc<Step>)| same(&own.after, &other.after, Part::Weights);
        let rests = |(index, step): (usize, &Arc<Step>)| {
            let mut later =
                control[index + 1..].iter().filter(|it| it.optimizer == step.optimizer).peekable();
            later.peek().is_none()
                || later.any(|next| same(&step.after, &next.before, Part::Weights))
        };
        Some(Self {
            is_seeded,
            is_deterministic: control.len() == again.len()
                && control.iter().zip(&again).all(ends_alike),
            weights_rest: control.iter().enumerate().all(rests),
            kept: kept(&control),
            noise: if is_seeded { distance(&first.gradients, &other.gradients) } else { 0.0 },
            tolerance,
            control,
            again,
        })
    }

    pub fn unseen(&self) -> BTreeSet<Part> {
        let mut unseen = BTreeSet::from_iter(self.control.iter().flat_map(|it| it.unseen.clone()));
        unseen.extend(self.control.iter().all(|it| it.calls.is_empty()).then_some(Part::Data));
        // A run that stops right after its save has then not told of the weights that it saved.
        unseen.extend((!self.weights_rest && !self.is_deterministic).then_some(Part::Weights));
        unseen
    }

    /// What both unbroken runs have at a step, if that is the same.
    pub fn agreed<'a, T: PartialEq>(
        &'a self,
        at: usize,
        of: impl Fn(&'a Step) -> Option<T>,
    ) -> Option<T> {
        of(self.control.get(at)?)
            .filter(|own| self.again.get(at).and_then(|it| of(it)).as_ref() == Some(own))
    }

    pub fn is_drawn_in_every_step(&self, generator: Generator) -> bool {
        self.control.windows(2).all(|pair| {
            pair[1].optimizer != self.control[0].optimizer
                || pair[0].random.get(&generator) != pair[1].random.get(&generator)
        })
    }

    pub fn is_beyond_noise(&self, own: &[f64], saved: &[f64]) -> bool {
        let relative = self.tolerance.max(if self.is_deterministic { ROUNDING } else { NOISE });
        let allowed = relative * saved.iter().map(|it| it.abs()).sum::<f64>();
        distance(own, saved) > allowed.max(self.noise * TIMES_THE_NOISE_SEEN)
    }

    /// The number of the step at a place, where several optimizers take each step together.
    pub fn number(&self, at: usize) -> usize {
        let first = &self.control[0].optimizer;
        let earlier = self.control.iter().take(at + 1).filter(|it| it.optimizer == *first);
        earlier.count() + (at + 1).saturating_sub(self.control.len())
    }
}

/// A tensor counts if every step uses it, or if it gets values of its own, as an average does. One
/// that never changes, or only ever copies another, such as a model for evaluation, does not.
fn kept(control: &[Arc<Step>]) -> HashSet<u64> {
    let (mut values, mut present, mut kept) = (HashSet::new(), HashSet::new(), HashSet::new());
    for step in control {
        for item in step.before.iter().chain(&step.used).chain(&step.idle).chain(&step.after) {
            let is_original = values.insert(&item.value);
            if !present.insert(item.key) && is_original {
                kept.extend(item.keys());
            }
        }
    }
    let of_the_first = || control.iter().filter(|step| step.optimizer == control[0].optimizer);
    let idle = HashSet::<u64>::from_iter(of_the_first().flat_map(|it| &it.idle).map(|it| it.key));
    kept.extend(
        of_the_first().flat_map(|it| &it.used).map(|it| it.key).filter(|it| !idle.contains(it)),
    );
    kept
}
