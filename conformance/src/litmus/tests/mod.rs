//! The crash models by themselves. The conformance suite holds them against the kernel.

mod enumeration;
mod guarantees;
mod rules;
mod scale;

use std::collections::BTreeSet;

use crate::litmus::calls::{create, write};
use crate::litmus::{Call, Tracer, planned_states};
use savecheck_harness::crash::{Model, Moment, Units};
use savecheck_harness::disk::Trace;
use savecheck_harness::sample::Effort;

const EFFORT: Effort = Effort { seed: 0, samples: 12, trials: 400 };
const MODELS: [Model; 5] = [Model::Posix, Model::Ext4, Model::Xfs, Model::Btrfs, Model::Nfs];

/// Of `save`, on a disk that has `file=O10000`.
fn trace(save: &[Call]) -> Trace {
    Tracer::trace_of(&[create("file"), write("file", 0, 10_000, b'O')], save).unwrap()
}

fn planned(trace: &Trace, model: Model, when: impl Fn(Moment) -> bool) -> BTreeSet<String> {
    let states = planned_states(&Units::new(trace, model)).into_iter();
    states.filter(|(at, _)| when(*at)).map(|(_, state)| state.to_string()).collect()
}

fn after_return(trace: &Trace, model: Model) -> Vec<String> {
    planned(trace, model, |at| at == Moment::End).into_iter().collect()
}

/// The models that plan `state` for a cut after `save` has returned.
fn reaching(save: &[Call], state: &str) -> Vec<Model> {
    let trace = trace(save);
    MODELS
        .into_iter()
        .filter(|&model| after_return(&trace, model).iter().any(|one| one == state))
        .collect()
}
