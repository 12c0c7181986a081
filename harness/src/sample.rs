//! Seeded choices. Plans depend on these and on the trace, never on the clock.

use std::hash::Hash;
use std::ops::Range;

pub use fastrand::Rng;

use crate::disk::Hasher;

/// How much of a space of faults to try.
#[derive(Clone, Copy, Debug)]
pub struct Effort {
    pub seed: u64,
    /// Points inside each run of writes, besides its ends.
    pub samples: usize,
    /// Trials that a family aims to stay within.
    pub trials: usize,
}

impl Effort {
    /// A generator of its own for each `purpose`, so that one family's plan never shifts another's.
    pub fn rng(&self, purpose: impl Hash) -> Rng {
        Rng::with_seed(Hasher::of((self.seed, purpose)) as u64)
    }
}

/// At most `most` of `items`, in their order, always with the first and the last.
pub fn thin<T>(items: Vec<T>, most: usize, rng: &mut Rng) -> Vec<T> {
    if items.len() <= most {
        return items;
    }
    let mut order: Vec<usize> = (1..items.len() - 1).collect();
    rng.shuffle(&mut order);
    let mut kept = vec![false; items.len()];
    for index in [0, items.len() - 1].into_iter().chain(order).take(most) {
        kept[index] = true;
    }
    items.into_iter().zip(kept).filter_map(|(item, kept)| kept.then_some(item)).collect()
}

/// The ends of `range` and up to `samples` numbers between, one from each equal stretch, rising.
pub fn spread(range: Range<u64>, samples: usize, rng: &mut Rng) -> Vec<u64> {
    let (len, samples) = (range.end.saturating_sub(range.start), samples as u64);
    if len <= samples + 2 {
        return range.collect();
    }
    let edge = |stretch: u64| {
        range.start + 1 + (u128::from(len - 2) * u128::from(stretch) / u128::from(samples)) as u64
    };
    let inside = (0..samples).map(|stretch| rng.u64(edge(stretch)..edge(stretch + 1)));
    [range.start].into_iter().chain(inside).chain([range.end - 1]).collect()
}

/// As `spread`, of the multiples of `step` strictly inside `range`.
pub fn spread_aligned(range: &Range<u64>, step: u64, samples: usize, rng: &mut Rng) -> Vec<u64> {
    spread(range.start / step + 1..range.end.div_ceil(step), samples, rng)
        .into_iter()
        .map(|index| index * step)
        .collect()
}
