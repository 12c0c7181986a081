//! Compares the state of a restart with that of the run that saved.
//!
//! What a restart has restored is exact, even where training is not deterministic. So its first step
//! is compared with the step that the saving run took next. Once rounding has parted the two, only
//! what both unbroken runs agree on is compared, such as the rate and the data.

mod comparison;
mod origin;
#[cfg(test)]
mod tests;
mod usual;

use std::collections::{BTreeMap, BTreeSet};

use comparison::Comparison;
use origin::Savers;
use parking_lot::RwLock;
use strum::VariantArray;
use usual::{Steps, Usual};

use crate::report::StateOutline;
use crate::training::{Detail, Dropped, Part, Process};

pub struct States {
    ranks: BTreeMap<usize, (Usual, RwLock<Savers>)>,
}

/// A job may train in several processes, one after the other.
fn by_rank(processes: &[Process]) -> BTreeMap<usize, Steps> {
    processes.iter().fold(BTreeMap::new(), |mut ranks, process| {
        ranks.entry(process.rank).or_default().extend(process.steps.iter().cloned());
        ranks
    })
}

impl States {
    /// From two unbroken runs. `None` if they tell of no steps. `tolerance` is the user's.
    pub fn new(control: &[Process], again: &[Process], tolerance: f64) -> Option<Self> {
        let mut again = by_rank(again);
        let ranks = by_rank(control).into_iter().filter_map(|(rank, control)| {
            let usual = Usual::new(control.clone(), again.remove(&rank)?, tolerance)?;
            Some((rank, (usual, RwLock::new(Savers::starting_with(control)))))
        });
        Some(Self { ranks: ranks.collect() }).filter(|states| !states.ranks.is_empty())
    }

    pub fn outline(&self) -> StateOutline {
        let usual = || self.ranks.values().map(|(usual, _)| usual);
        let unseen = BTreeSet::from_iter(usual().flat_map(Usual::unseen));
        StateOutline {
            compared: Part::VARIANTS.iter().copied().filter(|it| !unseen.contains(it)).collect(),
            unseen: unseen.into_iter().collect(),
            is_deterministic: usual().all(|it| it.is_deterministic),
        }
    }

    /// Notes a run whose checkpoints may be resumed from. The processes of rivals are runs apart.
    pub fn add_saver(&self, processes: &[Process], has_rivals: bool) {
        let runs = processes.chunks(if has_rivals { 1 } else { processes.len().max(1) });
        for (rank, steps) in runs.flat_map(by_rank) {
            let Some((usual, savers)) = self.ranks.get(&rank) else { continue };
            savers.write().add(usual, steps);
        }
    }

    /// What a restart on another number of ranks lacks at its first step, against the `usual` restart
    /// from the same checkpoint. `None` if their optimizers hold the weights in other shapes.
    pub fn on_other_ranks(&self, own: &[Process], usual: &[Process]) -> Option<Option<Dropped>> {
        let (own, usual, (known, _)) = (by_rank(own), by_rank(usual), self.ranks.get(&0)?);
        let right = usual.get(&0).filter(|steps| !steps.is_empty() && !own.is_empty())?;
        let mut details = Vec::new();
        for (rank, steps) in &own {
            let firsts =
                |steps: &Steps| Vec::from_iter(steps.iter().filter(|it| it.is_first).cloned());
            let (own, right) = (firsts(steps), firsts(right));
            own.iter()
                .map(|it| &it.optimizer)
                .eq(right.iter().map(|it| &it.optimizer))
                .then_some(())?;
            if details.is_empty() {
                details = comparison::of_restored(known, &own, &right, *rank == 0);
            }
        }
        let step = known.number(known.control.len().saturating_sub(right.len()));
        Some((!details.is_empty()).then(|| Dropped {
            step,
            first_step: step,
            details,
            other_parts: BTreeSet::new(),
        }))
    }

    /// For a restart that has run to its end.
    pub fn dropped(&self, restart: &[Process]) -> Option<Dropped> {
        let of_rank = |(rank, own): (usize, Steps)| {
            let (usual, savers) = self.ranks.get(&rank)?;
            let origin = savers.read().origin(usual, &own)?;
            Comparison::new(usual, &origin).of(&own)
        };
        let mut all = Vec::from_iter(by_rank(restart).into_iter().filter_map(of_rank));
        all.sort_by_key(|dropped| dropped.step);
        let mut joined = all.into_iter().reduce(|mut first, other| {
            first.other_parts.extend(other.all_parts());
            let is_new = |part| other.step == first.step && !first.parts().contains(&part);
            let new = Vec::from_iter(other.details.iter().filter(|it| is_new(it.part())).cloned());
            first.details.extend(new);
            first
        })?;
        // A gradient that one rank has spoilt reaches all the others.
        if joined.details.iter().any(|it| *it != Detail::Gradients) {
            joined.details.retain(|it| *it != Detail::Gradients);
            joined.other_parts.remove(&Part::Weights);
        }
        joined.other_parts = &joined.other_parts - &joined.parts();
        Some(joined)
    }
}
