//! Finds the run that saved, and the step that a restart goes on from, by the restart's weights.

use std::collections::HashSet;
use std::sync::Arc;

use super::usual::{Steps, Usual, moves_weights, of_part, same};
use crate::training::{Item, Part, Step};

/// A run, whose first step is at `start` among those of an unbroken one.
pub struct Saver {
    start: usize,
    steps: Steps,
}

pub struct Origin {
    /// The place of the restart's first step.
    pub at: usize,
    /// `None` if no run has told of the state that it saved.
    pub saver: Option<Arc<Saver>>,
}

/// The control comes first.
pub struct Savers(Vec<Arc<Saver>>);

impl Saver {
    pub fn step(&self, at: usize) -> Option<&Step> {
        self.steps.get(at.checked_sub(self.start)?).map(|step| &**step)
    }

    /// The weights and the state of the optimizer that takes `own`, from the place `at` on. A run
    /// that ended before that has left them as its last step did.
    pub fn state_for(&self, own: &Step, at: usize) -> Option<&[Item]> {
        if let Some(step) = self.step(at).filter(|step| step.optimizer == own.optimizer) {
            return Some(&step.before);
        }
        let earlier = self.steps.iter().take(at.checked_sub(self.start)?).rev();
        let mut alike = earlier.filter(|step| step.optimizer == own.optimizer);
        // Two optimizers can have one name.
        let twin = alike.clone().take(2).find(|it| same(&it.after, &own.before, Part::Weights));
        twin.or(alike.next()).map(|step| &step.after[..])
    }

    /// How many of the weights and optimizer items that a restart loaded are not those at `at`.
    fn unlikeness(&self, restart: &[Arc<Step>], at: usize) -> [usize; 2] {
        [Part::Weights, Part::Optimizer].map(|part| {
            let unlike = |(own, at): (&Arc<Step>, usize)| {
                let loaded = HashSet::<_>::from_iter(of_part(&own.before, part));
                let saved = of_part(self.state_for(own, at).unwrap_or_default(), part);
                saved.filter(|item| !loaded.contains(item)).count()
            };
            restart.iter().zip(at..).filter(|(own, _)| own.is_first).map(unlike).sum()
        })
    }

    /// The places that it can have saved at. A restart's first step has a state that it only loaded.
    fn places(&self) -> impl Iterator<Item = usize> {
        self.start + 1..=self.start + self.steps.len()
    }
}

impl Savers {
    pub fn starting_with(control: Steps) -> Self {
        Self(vec![Saver { start: 0, steps: control }.into()])
    }

    /// Whether some run from the start has had the weights of `step` at first. Without a seed they differ.
    fn begin_with(&self, step: &Step) -> bool {
        let mut firsts = self.0.iter().filter_map(|saver| saver.step(0));
        firsts.any(|first| same(&first.before, &step.before, Part::Weights))
    }

    pub fn add(&mut self, usual: &Usual, steps: Steps) {
        let Some(first) = steps.first() else { return };
        let beginning = &usual.control[0].before;
        let has_first_weights = self.begin_with(first);
        let has_resumed = of_part(&first.before, Part::Optimizer).count()
            > of_part(beginning, Part::Optimizer).count();
        let start = match self.with_the_weights_of(&steps, 0) {
            _ if has_first_weights && !has_resumed => 0,
            Some(origin) => origin.at,
            // It has dropped its weights, and would pass for the saver of the next to do so.
            None if has_first_weights => return,
            None => 0,
        };
        let has_all = |saver: &Arc<Saver>| {
            let has = |(own, at): (&Arc<Step>, usize)| {
                saver.step(at).is_some_and(|it| {
                    [Part::Weights, Part::Optimizer]
                        .iter()
                        .all(|part| same(&it.after, &own.after, *part))
                })
            };
            steps.iter().zip(start..).all(has)
        };
        if !self.0.iter().any(has_all) {
            self.0.push(Saver { start, steps }.into());
        }
    }

    /// `None` if there is nothing to compare: the restart starts again, or trains no more.
    pub fn origin(&self, usual: &Usual, own: &[Arc<Step>]) -> Option<Origin> {
        let first = own.first().filter(|_| own.iter().any(|step| moves_weights(step)))?;
        let by_count = usual.control.len().saturating_sub(own.len());
        if by_count == 0 && self.begin_with(first) {
            return None;
        }
        self.with_the_weights_of(own, by_count).or_else(|| {
            if by_count == 0 && !usual.is_seeded {
                return None;
            }
            let likeness = |saver: &&Arc<Saver>| {
                let saved = saver.state_for(first, by_count).unwrap_or_default();
                let pairs = first.before.iter().zip(saved);
                (!saved.is_empty(), pairs.filter(|(own, saved)| own.value == saved.value).count())
            };
            let saver = self.0.iter().rev().max_by_key(likeness).cloned();
            let is_told = usual.weights_rest || usual.is_deterministic;
            Some(Origin { at: by_count, saver: saver.filter(|_| is_told) })
        })
    }

    /// A step at a rate of 0 leaves the weights as they were, so several places can have them. And
    /// runs that differ in one optimizer's weights may still agree in another's.
    fn with_the_weights_of(&self, restart: &[Arc<Step>], expected: usize) -> Option<Origin> {
        let own = restart.first()?;
        let places = self.0.iter().flat_map(|saver| saver.places().map(move |at| (saver, at)));
        let found = places.filter_map(|(saver, at)| {
            let next = saver.step(at);
            let state = saver
                .state_for(own, at)
                .filter(|_| next.is_none_or(|it| it.optimizer == own.optimizer))?;
            same(state, &own.before, Part::Weights).then_some(())?;
            let rank = (at.abs_diff(expected), saver.unlikeness(restart, at), next.is_none());
            Some((rank, saver, at))
        });
        let (_, saver, at) = found.min_by_key(|(rank, ..)| *rank)?;
        Some(Origin { at, saver: Some(saver.clone()) })
    }
}
