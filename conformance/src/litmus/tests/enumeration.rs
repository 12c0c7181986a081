use std::collections::{BTreeSet, HashSet};

use crate::litmus::calls::*;
use crate::litmus::{Call, Listing, Tracer, WriteMode};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use savecheck_harness::crash::{Crash, Model, Moment, Units, applied, power_cuts, torn_writes};
use savecheck_harness::disk::Trace;
use savecheck_harness::sample::Effort;

use super::{EFFORT, MODELS, trace};

fn creations(count: usize) -> Trace {
    trace(&Vec::from_iter((0..count).map(|index| create(&index.to_string()))))
}

/// Of up to eight calls, less those that fail.
fn any_trace() -> impl Strategy<Value = Trace> {
    let path = || select(&["file", "a", "d", "d/a"][..]);
    let size = || select(&[0, 100, 4096, 10_000][..]);
    let mode = prop_oneof![3 => Just(WriteMode::Buffered), 1 => Just(WriteMode::Sync)];
    let call = prop_oneof![
        path().prop_map(create),
        path().prop_map(remove),
        (path(), path()).prop_map(|(from, to)| rename(from, to)),
        (path(), size()).prop_map(|(path, len)| truncate(path, len)),
        (mode, path(), size()).prop_map(|(mode, path, at)| write_as(mode, path, at, 5000, b'N')),
        select(&["", "file", "a", "d"][..]).prop_map(fsync),
    ];
    prop::collection::vec(call, 0..=8).prop_map(|calls: Vec<Call>| {
        let setup = [create("file"), write("file", 0, 10_000, b'O'), create("a"), mkdir("d")];
        let mut tracer = Tracer::after(&setup).unwrap();
        calls.iter().for_each(|call| tracer.call(call).unwrap_or_default());
        tracer.trace
    })
}

/// Tries to lose every subset of the units, at each of `moments`.
fn by_brute_force(units: &Units, moments: impl Iterator<Item = Moment>) -> BTreeSet<Listing> {
    let mut states = BTreeSet::new();
    for at in moments {
        let pending = units.pending(at);
        for subset in 0..1usize << pending.len() {
            let chosen = pending.iter().enumerate().filter(|(bit, _)| subset >> bit & 1 == 1);
            let lost = chosen.map(|(_, &id)| units.all[id].first).collect();
            states.insert(Listing::of(&units.state(&Crash { at, lost, torn: Vec::new() })));
        }
    }
    states
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_exhaustive_plan_has_every_state_and_no_other(
        trace in any_trace(),
        model in select(&MODELS[..]),
        trials in select(&[16, 400][..]),
    ) {
        let units = Units::new(&trace, model);
        let plan = power_cuts(&units, &Effort { samples: 0, trials, ..EFFORT });
        let is_between_units = |at: &Moment| match *at {
            Moment::During { event, bytes } => {
                bytes == 0 && !units.all.iter().any(|unit| unit.first < event && event <= unit.last)
            }
            Moment::End => true,
        };
        let planned = |when: &dyn Fn(&Moment) -> bool| -> BTreeSet<_> {
            let crashes = plan.crashes.iter().filter(|crash| when(&crash.at));
            crashes.map(|crash| Listing::of(&units.state(crash))).collect()
        };
        let moments = (0..=trace.events.len()).map(Moment::before).filter(is_between_units);
        let possible = by_brute_force(&units, moments);
        prop_assert!(planned(&is_between_units).is_subset(&possible));
        if plan.exhaustive {
            prop_assert_eq!(planned(&is_between_units), possible);
            let at_end = by_brute_force(&units, [Moment::End].into_iter());
            prop_assert_eq!(planned(&|at| *at == Moment::End), at_end);
        }
    }

    #[test]
    fn losing_nothing_leaves_what_the_program_saw(trace in any_trace(), model in select(&MODELS[..])) {
        let units = Units::new(&trace, model);
        for at in (0..=trace.events.len()).map(Moment::before) {
            let state = units.state(&Crash::lossless(at));
            prop_assert_eq!(state.digest(), applied(&trace, at).digest());
        }
    }
}

#[test]
fn a_plan_is_exhaustive_as_long_as_the_states_fit() {
    let plan = |count, model| power_cuts(&Units::new(&creations(count), model), &EFFORT);
    let sizes = [(8, Model::Posix), (300, Model::Ext4)].map(|(count, model)| plan(count, model));
    assert_eq!(sizes.map(|plan| (plan.exhaustive, plan.crashes.len())), [(true, 256), (true, 301)]);
    assert!(!plan(9, Model::Posix).exhaustive);
    assert!(!plan(400, Model::Ext4).exhaustive);
}

#[test]
fn skipping_syncs_is_not_exhaustive() {
    let step = |index: u64| [write("file", index, 1, b'N'), fsync("file")];
    let trace = trace(&Vec::from_iter((0..100).flat_map(step)));
    assert!(!power_cuts(&Units::new(&trace, Model::Posix), &EFFORT).exhaustive);
}

#[test]
fn a_sampled_plan_has_all_prefixes_single_losses_and_single_survivors() {
    const FILES: usize = 100;
    let plan = power_cuts(&Units::new(&creations(FILES), Model::Posix), &EFFORT);
    let losses: HashSet<_> = plan.crashes.iter().map(|crash| crash.lost.clone()).collect();
    let mut systematic = HashSet::from([Vec::new()]);
    for index in 0..FILES {
        systematic.insert(Vec::from_iter(index..FILES));
        systematic.insert(vec![index]);
        systematic.insert((0..FILES).filter(|&other| other != index).collect());
    }
    assert!(losses.is_superset(&systematic));
    assert!(losses.len() > systematic.len() + 50, "samples take the rest of the trials");
    assert!(plan.crashes.len() <= EFFORT.trials);
}

#[test]
fn the_plan_depends_on_the_seed_alone() {
    let files = (0..30).map(|index| index.to_string());
    let save: Vec<_> =
        files.flat_map(|name| [create(&name), write(&name, 0, 100_000, b'N')]).collect();
    for model in MODELS {
        let plan = |seed| {
            let (trace, effort) = (trace(&save), Effort { seed, ..EFFORT });
            let units = Units::new(&trace, model);
            (power_cuts(&units, &effort).crashes, torn_writes(&units, &effort))
        };
        let (first, again, other) = (plan(1), plan(1), plan(2));
        assert_eq!(first, again);
        assert!(first.0 != other.0 && first.1 != other.1, "{model}");
    }
}
