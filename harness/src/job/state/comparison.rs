//! One rank of a restart against the run that saved, step by step.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::origin::Origin;
use super::usual::{Usual, moves_weights, same};
use crate::training::{Call, Detail, Dropped, Generator, Item, Part, Step};

pub struct Comparison<'a> {
    usual: &'a Usual,
    origin: &'a Origin,
    /// The place of the step that is being compared.
    at: usize,
    /// Whether the weights have been those of the saving run so far, bit for bit.
    is_in_step: bool,
    /// The parts that differ, but may only follow from others.
    implied: BTreeSet<Part>,
}

fn shown(value: &str) -> Option<String> {
    (!value.starts_with('#')).then(|| value.into())
}

/// What `own` has otherwise than `saved`. An optimizer that has restored nothing has no items.
fn differences<'i>(
    own: impl Iterator<Item = &'i Item>,
    saved: impl Iterator<Item = &'i Item>,
) -> Vec<Detail> {
    let own =
        HashMap::<_, _>::from_iter(own.flat_map(|item| item.keys().map(move |key| (key, item))));
    let detail = |saved: &Item| {
        let (part, name) = (saved.part, saved.name.to_string());
        match saved.keys().find_map(|key| own.get(&key)) {
            Some(own) if own.value != saved.value => Some(Detail::Value {
                part,
                name,
                own: shown(&own.value),
                saved: shown(&saved.value),
            }),
            None if part == Part::Optimizer => Some(Detail::Missing { part, name }),
            _ => None,
        }
    };
    saved.filter_map(detail).collect()
}

fn held(step: &Step) -> impl Iterator<Item = &Item> {
    step.used.iter().chain(&step.idle)
}

/// Each buffer as the first call of its module found it.
fn buffers(calls: &[Call]) -> impl Iterator<Item = &Item> {
    let mut seen = HashSet::new();
    calls.iter().flat_map(|call| &call.buffers).filter(move |item| seen.insert(item.key))
}

/// The last `count`. A restart may have tried its model out before, or resumed between two batches.
fn last_calls(step: &Step, count: usize) -> &[Call] {
    &step.calls[step.calls.len().saturating_sub(count)..]
}

/// Between the first steps of each optimizer in two restarts, without the generators and the data.
/// Only the first rank is sure to have the same buffers and copies as another.
pub fn of_restored(
    usual: &Usual,
    own: &[Arc<Step>],
    right: &[Arc<Step>],
    is_first_rank: bool,
) -> Vec<Detail> {
    let trained = own
        .iter()
        .zip(right)
        .flat_map(|(own, right)| differences(own.before.iter(), right.before.iter()));
    let rest = own.first().zip(right.first()).filter(|_| is_first_rank).map(|(own, right)| {
        let is_kept =
            |it: &&Item| it.part == Part::Weights && it.keys().any(|key| usual.kept.contains(&key));
        differences(
            held(own).chain(buffers(&own.calls)),
            held(right).filter(is_kept).chain(buffers(&right.calls)),
        )
    });
    trained.chain(rest.into_iter().flatten()).collect()
}

impl<'a> Comparison<'a> {
    pub fn new(usual: &'a Usual, origin: &'a Origin) -> Self {
        Self { usual, origin, at: origin.at, is_in_step: true, implied: BTreeSet::new() }
    }

    pub fn of(mut self, own: &[Arc<Step>]) -> Option<Dropped> {
        let (usual, start, mut first) = (self.usual, self.origin.at, None::<(usize, Vec<Detail>)>);
        for (step, at) in own.iter().zip(start..usual.control.len()) {
            self.at = at;
            let details = self.step(step);
            self.is_in_step = details.is_empty()
                && self.saved().is_some_and(|it| same(&it.after, &step.after, Part::Weights));
            match &mut first {
                // Another optimizer's part of the same step.
                Some((number, known)) if *number == usual.number(at) && step.is_first => {
                    known.extend(
                        details
                            .into_iter()
                            .filter(|it| it.part() != Part::Data && it.name().is_some()),
                    );
                }
                Some((_, known)) => {
                    let is_of_chance = |part| matches!(part, Part::Random | Part::Data);
                    let may_follow = known.iter().any(|it| is_of_chance(it.part()));
                    let parts = details.iter().map(Detail::part);
                    self.implied.extend(parts.filter(|it| {
                        *it == Part::LearningRate || is_of_chance(*it) && !may_follow
                    }));
                }
                None => first = (!details.is_empty()).then(|| (usual.number(at), details)),
            }
        }
        let first_step = usual.number(start);
        let (step, details) =
            first.or_else(|| Some((first_step, vec![self.other_length(own)?])))?;
        Some(Dropped { step, first_step, details, other_parts: self.implied })
    }

    /// If the restart trains for longer or shorter than was left.
    fn other_length(&self, own: &[Arc<Step>]) -> Option<Detail> {
        let left = self.usual.control.get(self.origin.at..).unwrap_or_default();
        let shared = own.len().min(left.len());
        let matters = own[shared..].iter().chain(&left[shared..]).any(|step| moves_weights(step));
        let steps = |count: usize| {
            self.usual.number((self.origin.at + count).max(1) - 1) + 1
                - self.usual.number(self.origin.at)
        };
        (matters && self.usual.control.len() == self.usual.again.len())
            .then(|| Detail::Steps { own: steps(own.len()), saved: steps(left.len()) })
    }

    /// The saving run's own step, while the restart must equal it in everything.
    fn saved(&self) -> Option<&'a Step> {
        self.origin.saver.as_ref()?.step(self.at).filter(|_| self.is_in_step)
    }

    /// What the restart must have: what the saving run had, or else what any run has.
    fn expected<T: PartialEq>(&self, of: impl Fn(&'a Step) -> Option<T>) -> Option<T> {
        self.saved().map_or_else(|| self.usual.agreed(self.at, &of), &of)
    }

    fn expected_items<I: Iterator<Item = &'a Item>>(
        &self,
        of: impl Fn(&'a Step) -> I,
    ) -> Vec<&'a Item> {
        if let Some(saved) = self.saved() {
            return of(saved).collect();
        }
        let again = self.usual.again.get(self.at).into_iter().flat_map(|step| of(step));
        let again = HashSet::<_>::from_iter(again.map(|item| (item.key, &item.value)));
        of(&self.usual.control[self.at]).filter(|it| again.contains(&(it.key, &it.value))).collect()
    }

    fn step(&mut self, own: &Step) -> Vec<Detail> {
        if self.expected(|step| Some(&step.optimizer)).is_some_and(|it| *it != own.optimizer) {
            return vec![Detail::Turn];
        }
        let is_a_setting = |item: &&Item| item.part == Part::LearningRate;
        let saver = self.origin.saver.as_ref().filter(|_| own.is_first || self.saved().is_some());
        let trained = saver.and_then(|it| it.state_for(own, self.at)).unwrap_or_default();
        let settings = self.expected_items(|step| step.before.iter().filter(is_a_setting));
        let mut details = differences(
            own.before.iter(),
            trained.iter().filter(|it| !is_a_setting(it)).chain(settings),
        );
        let mut late_buffers = Vec::new();
        if self.is_in_step {
            let is_kept = |item: &&Item| item.keys().any(|key| self.usual.kept.contains(&key));
            let expected = self.expected_items(|step| held(step).filter(is_kept));
            let (weights, buffers): (Vec<_>, _) = differences(held(own), expected.into_iter())
                .into_iter()
                .partition(|it| it.part() == Part::Weights);
            details.extend(weights);
            late_buffers = buffers;
        }
        let reference = self.saved().unwrap_or(&self.usual.control[self.at]);
        let count = own.calls.len().min(reference.calls.len());
        if self.at == self.origin.at {
            let expected = self.expected_items(|step| buffers(last_calls(step, count)));
            details.extend(differences(buffers(last_calls(own, count)), expected.into_iter()));
            let adds = |step| last_calls(step, count).first().map(|it| it.adds_to_gradients);
            let is_lost = count < reference.calls.len()
                && (adds(own), adds(reference)) == (Some(false), Some(true));
            details.extend(is_lost.then_some(Detail::AccumulatedGradients));
        }
        let (input, (drawn, drawn_before)) = (self.input(own, count), self.generators(own, count));
        let is_sure = |it: &&Generator| {
            !self.usual.is_deterministic && self.usual.is_drawn_in_every_step(**it)
        };
        let is_chosen = input.is_some() && !drawn_before.is_empty();
        let blamed = drawn_before.iter().filter(|it| is_chosen || is_sure(it));
        details.extend(
            BTreeSet::from_iter(drawn.iter().chain(blamed))
                .into_iter()
                .map(|it| Detail::Generator(*it)),
        );
        match input {
            // It may be that the generator has chosen it.
            Some(_) if is_chosen => _ = self.implied.insert(Part::Data),
            input => details.extend(input),
        }
        // These have been through this step's calls, and so follow from anything else.
        let details = if details.is_empty() { late_buffers } else { details };
        if details.is_empty() { self.outcome(own, &drawn_before) } else { details }
    }

    fn input(&self, own: &Step, count: usize) -> Option<Detail> {
        let is_first = self.at == self.origin.at;
        let differs = |(index, call): (usize, &Call)| {
            let of = |step: &'a Step| last_calls(step, count).get(index).map(|it| &it.input);
            // A later call may be given what an earlier one has computed, with its noise.
            let is_exact = is_first && index == 0
                || !self.usual.is_seeded
                || self.usual.agreed(self.at, of).is_some();
            let saved = self.expected(of).filter(|it| is_exact && **it != call.input)?;
            let name = format!("the input of `{}`", call.module);
            Some(Detail::Value {
                part: Part::Data,
                name,
                own: shown(&call.input),
                saved: shown(saved),
            })
        };
        last_calls(own, count).iter().enumerate().find_map(differs)
    }

    /// The generators that differ, and that the saving run drew from: in its calls, and before them.
    fn generators(&self, own: &Step, count: usize) -> (Vec<Generator>, Vec<Generator>) {
        fn at_start(step: &Step, count: usize) -> &BTreeMap<Generator, u64> {
            last_calls(step, count).first().map_or(&step.random, |call| &call.random)
        }
        let (mut drawn, mut drawn_before) = (Vec::new(), Vec::new());
        let saver = self.saved().and(self.origin.saver.as_ref());
        let earlier = self.at.checked_sub(1).and_then(|at| match saver {
            Some(saver) => saver.step(at),
            None => Some(&self.usual.control[at]),
        });
        for (generator, end) in &own.random {
            let both = |step: &'a Step| {
                at_start(step, count).get(generator).zip(step.random.get(generator))
            };
            let Some((saved_start, saved_end)) = self.expected(both) else { continue };
            // Alike at either end, it was seeded anew, or has been drawn from for other data.
            if end != saved_end && at_start(own, count).get(generator) != Some(saved_start) {
                drawn.extend((saved_start != saved_end).then_some(generator));
                let was_drawn =
                    earlier.is_some_and(|it| it.random.get(generator) != Some(saved_start));
                drawn_before.extend(was_drawn.then_some(generator));
            }
        }
        (drawn, drawn_before)
    }

    /// All that went into the step was the same. What comes out shows the state that is not seen.
    fn outcome(&self, own: &Step, drawn_before: &[Generator]) -> Vec<Detail> {
        let Some(saved) = self.saved().filter(|it| !same(&it.after, &own.after, Part::Weights))
        else {
            return Vec::new();
        };
        let has_gradients = own.gradients.iter().any(|size| *size > 0.0);
        match self.usual.is_beyond_noise(&own.gradients, &saved.gradients) {
            true if drawn_before.is_empty() => vec![Detail::Gradients],
            true => drawn_before.iter().copied().map(Detail::Generator).collect(),
            false
                if self.usual.is_deterministic
                    && has_gradients
                    && own.gradients == saved.gradients =>
            {
                vec![Detail::Update]
            }
            false => Vec::new(),
        }
    }
}
