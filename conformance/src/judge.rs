//! Holds a model against what a kernel left.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use savecheck_conformance::litmus::{Guarantees, Listing, Litmus, Tracer, planned_states};
use savecheck_harness::crash::{Model, Moment, Units};
use savecheck_harness::disk::Trace;

use crate::run::{Origin, Recording, Step};
use crate::witness::witness;

/// A model, or one that is wrong on purpose.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub model: Model,
    pub alter: fn(&mut Units),
}

impl Candidate {
    pub fn real(model: Model) -> Self {
        Self { model, alter: |_| {} }
    }

    fn units(self, trace: &Trace) -> Units<'_> {
        let mut units = Units::new(trace, self.model);
        (self.alter)(&mut units);
        units
    }
}

/// A recording, with its states placed in its trace.
pub struct Evidence {
    pub recording: Recording,
    trace: Trace,
    /// Each state, and the moments of which one must allow it.
    sightings: BTreeSet<(Vec<Moment>, Listing)>,
}

impl Evidence {
    pub fn new(recording: Recording) -> Self {
        let Recording { run, cuts, marks } = &recording;
        let mut tracer = Tracer::after(&run.setup).expect("the setup ran");
        let last_call = run.steps.iter().rposition(|step| matches!(step, Step::Call(_)));
        let mut sightings = BTreeSet::from([(vec![Moment::before(0)], cuts[0].clone())]);
        let (mut before, mut seen) = (Moment::before(0), 0);
        for (index, (step, &mark)) in run.steps.iter().zip(marks).enumerate() {
            let first = tracer.trace.events.len();
            if let Step::Call(call) = step {
                tracer.call(call).expect("the call ran");
            }
            let next = tracer.trace.events.len();
            let after = if Some(index) >= last_call { Moment::End } else { Moment::before(next) };
            let mut during =
                Vec::from_iter([before].into_iter().chain((first + 1..next).map(Moment::before)));
            during.extend((after != before).then_some(after));
            for cut in cuts.iter().take(mark).skip(seen + 1) {
                sightings.insert((during.clone(), cut.clone()));
            }
            // This is the disk at the very time of the return, so that what was synced must be there.
            sightings.insert((vec![after], cuts[mark].clone()));
            (before, seen) = (after, mark);
        }
        Self { trace: tracer.trace, sightings, recording }
    }

    pub fn origin(&self) -> &Origin {
        &self.recording.run.origin
    }

    /// The states that the kernel left and `candidate` forbids.
    pub fn forbidden(&self, candidate: Candidate) -> Vec<Forbidden<'_>> {
        let units = candidate.units(&self.trace);
        self.sightings
            .iter()
            .filter(|(moments, state)| {
                !moments.iter().any(|&at| witness(&units, at, state).is_some())
            })
            .map(|(moments, state)| Forbidden { evidence: self, moments, state })
            .collect()
    }
}

pub struct Forbidden<'a> {
    evidence: &'a Evidence,
    moments: &'a [Moment],
    pub state: &'a Listing,
}

impl fmt::Display for Forbidden<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Recording { run, cuts, marks } = &self.evidence.recording;
        writeln!(out, "{}, left by {} at {:?}:", self.state, run.origin, self.moments)?;
        let mut shown = 0;
        for (step, &mark) in run.steps.iter().zip(marks) {
            write!(out, "    {step}")?;
            if cuts[mark] != cuts[shown] {
                write!(out, "  => {}", cuts[mark])?;
            }
            writeln!(out)?;
            shown = mark;
        }
        Ok(())
    }
}

/// The guarantees of a litmus save in the kernel, over all its runs.
pub fn kernel_guarantees(litmus: &Litmus, evidence: &[Evidence]) -> Guarantees {
    let origin = Origin::Litmus(litmus.name.into());
    let runs = evidence.iter().filter(|run| *run.origin() == origin);
    let states: Vec<_> = runs
        .flat_map(|run| &run.sightings)
        .map(|(moments, state)| (moments[0], state.clone()))
        .collect();
    assert!(!states.is_empty(), "{origin} was not run");
    litmus.judge(&states)
}

pub fn model_guarantees(litmus: &Litmus, candidate: Candidate) -> Guarantees {
    litmus.judge(&planned_states(&candidate.units(&litmus.trace())))
}

/// Distinct states, counted once for each save or sequence.
#[derive(Default)]
pub struct Overlap {
    pub in_kernel: usize,
    pub planned: usize,
    pub in_both: usize,
}

pub fn overlap(model: Model, evidence: &[&Evidence]) -> Overlap {
    let mut saves: BTreeMap<_, (&Trace, BTreeSet<_>)> = BTreeMap::new();
    for run in evidence {
        let (_, found) = saves.entry(run.origin()).or_insert((&run.trace, BTreeSet::new()));
        found.extend(&run.recording.cuts);
    }
    let mut overlap = Overlap::default();
    for (trace, found) in saves.into_values() {
        let states = planned_states(&Units::new(trace, model));
        let planned: BTreeSet<_> = states.iter().map(|(_, state)| state).collect();
        overlap.in_kernel += found.len();
        overlap.planned += planned.len();
        overlap.in_both += planned.intersection(&found).count();
    }
    overlap
}
