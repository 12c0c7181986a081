//! The words for what a restart has not restored.

use std::collections::BTreeSet;

use super::{Cause, Explanation, Fix};
use crate::text::counted;
use crate::training::{Detail, Dropped, Generator, Part};

const SCHEDULE: &str = "save `scheduler.state_dict()`, and call `scheduler.load_state_dict(...)`; make the scheduler before you load the optimizer, and step it before you save";

const MOST_NAMED: usize = 2;

fn joined(items: impl IntoIterator<Item = String>, last: &str) -> String {
    match &Vec::from_iter(items)[..] {
        [first @ .., end] if !first.is_empty() => format!("{} {last} {end}", first.join(", ")),
        one => one.concat(),
    }
}

fn what(detail: &Detail) -> &'static str {
    match (detail, detail.part()) {
        (Detail::Gradients, _) => "something that the loss depends on",
        (Detail::Steps { .. } | Detail::Turn, _) => "its place in the run",
        (_, Part::Weights) => "all the weights",
        (_, Part::Buffers) => "the buffers",
        (_, Part::Optimizer) => "the optimizer's state",
        (_, Part::LearningRate) => "the learning rate's schedule",
        (_, Part::Random) => "a random generator",
        (_, Part::Data) => "its place in the data",
    }
}

fn how(detail: &Detail) -> String {
    match detail {
        Detail::Value { name, own: Some(own), saved: Some(saved), .. } => {
            format!("{name} is {own} in place of {saved}")
        }
        Detail::Value { name, .. } => format!("{name} differs"),
        Detail::Missing { name, .. } => format!("{name} is missing"),
        Detail::Generator(generator) => format!("the global generator of {generator} differs"),
        Detail::AccumulatedGradients => {
            "the gradients of the batches before the save are missing".into()
        }
        Detail::Gradients => {
            "the gradients differ, though the weights and all else that is compared do not".into()
        }
        Detail::Update => "the same gradients give other weights".into(),
        Detail::Steps { own, saved } => {
            format!("it has {} to go in place of {saved}", counted(*own, "step"))
        }
        Detail::Turn => "another optimizer takes its turn".into(),
    }
}

/// Such as "at step 3, the first after the resume, `lr` is 0.1 in place of 0.081".
pub fn differences(dropped: &Dropped) -> String {
    let of_part = |part: Part| {
        let own = Vec::from_iter(dropped.details.iter().filter(|it| it.part() == part));
        let most = if part == Part::Random { own.len() } else { MOST_NAMED };
        let more = own.len().saturating_sub(most);
        let named = joined(own.into_iter().take(most).map(how), "and");
        if more > 0 { format!("{named} (and {more} more)") } else { named }
    };
    let when = match dropped.first_step {
        first if first == dropped.step => "the first after the resume".into(),
        first => format!("in a restart that began at step {first}"),
    };
    let parts = Vec::from_iter(dropped.parts().into_iter().map(of_part));
    format!("at step {}, {when}, {}", dropped.step, parts.join("; "))
}

/// `is_of_a_restart` if the checkpoint was saved by a job that had resumed itself.
pub fn not_restored(dropped: &Dropped, is_of_a_restart: bool) -> Explanation {
    let things = BTreeSet::from_iter(dropped.details.iter().map(|it| (it.part(), what(it))));
    let from = if is_of_a_restart { " from a checkpoint that a resumed job has saved" } else { "" };
    let things = joined(things.into_iter().map(|it| it.1.into()), "or");
    Explanation {
        cause: Cause::IncompleteState,
        summary: format!("a restart{from} does not restore {things}"),
        fix: Some(Fix::Restore(lines(dropped))),
        files: Vec::new(),
    }
}

/// The lines that save and restore each thing.
fn lines(dropped: &Dropped) -> Vec<&'static str> {
    let line = |detail: &Detail| match (detail, detail.part()) {
        (Detail::Generator(Generator::Python), _) => {
            "save `random.getstate()`, and call `random.setstate(...)` just before the loop"
        }
        (Detail::Generator(Generator::Numpy), _) => {
            "save `numpy.random.get_state()`, and call `numpy.random.set_state(...)` just before the loop"
        }
        (Detail::Generator(Generator::Cuda), _) => {
            "save `torch.cuda.get_rng_state()` on each rank, and call `torch.cuda.set_rng_state(...)` just before the loop"
        }
        (_, Part::Random) => {
            "save `torch.get_rng_state()` on each rank, and call `torch.set_rng_state(...)` at the point of the loop where you saved it. Making a `DataLoader`'s iterator draws from it, so restore it before that if you saved between epochs, and after that if within one. If the loader has `persistent_workers=True`, turn that off"
        }
        (Detail::AccumulatedGradients, _) => {
            "save only right after `optimizer.step()`, and never between the batches of one step"
        }
        (Detail::Gradients, _) => {
            "save and restore each variable that the loop carries from step to step, such as a loss's weight or a generator of its own"
        }
        (Detail::Update, _) => {
            "keep all of the optimizer's state in `state` or `param_groups`, which are what `state_dict()` saves"
        }
        (Detail::Steps { .. } | Detail::Turn, _) => {
            "save the number of steps that are done, and go on with the next one"
        }
        (_, Part::Weights | Part::Buffers) => {
            "save `model.state_dict()`, and call `model.load_state_dict(...)`, for the model and for each copy that changes, such as an average of weights"
        }
        (_, Part::Optimizer) => {
            "save `optimizer.state_dict()`, and call `optimizer.load_state_dict(...)`, for each optimizer and likewise for a gradient scaler"
        }
        (_, Part::LearningRate) => SCHEDULE,
        (_, Part::Data) => {
            "save the epoch and the place in it, seed each epoch's order as `sampler.set_epoch(epoch)` does, and skip the batches that are done; or save and load the `state_dict()` of torchdata's `StatefulDataLoader`"
        }
    };
    let lines = BTreeSet::from_iter(dropped.details.iter().map(|it| (it.part(), line(it))));
    let mut lines = Vec::from_iter(lines.into_iter().map(|it| it.1));
    // A schedule that differs only later is an omission of its own.
    lines.extend(dropped.other_parts.contains(&Part::LearningRate).then_some(SCHEDULE));
    lines.dedup();
    lines
}
