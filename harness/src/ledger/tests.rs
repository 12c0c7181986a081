use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use super::*;
use crate::explain::Cause;
use crate::fault::Family::{self, Control, Corrupt, Enospc, Kill};
use crate::judge::Guarantee::{self, Atomic, Honest, Recoverable, Verified};
use crate::judge::{Outcome, SaveOutcome, tested_by};

const GAPS: [Gap; 6] = [
    Gap::NotFired,
    Gap::Hangs,
    Gap::Time,
    Gap::Unsound,
    Gap::Unmodelled(Blind::SharedMapping),
    Gap::Untold,
];

fn record(family: Family, broken: &[Guarantee]) -> Record {
    let (broken, held): (Vec<_>, _) =
        tested_by(family).iter().partition(|one| broken.contains(one));
    Record {
        id: TrialId::new(family, 0),
        family,
        chain: None,
        state: String::new(),
        event: None,
        save: SaveOutcome::Ok,
        load: Outcome::New,
        save_message: String::new(),
        load_message: String::new(),
        held,
        broken: broken.into_iter().map(|guarantee| (guarantee, Cause::Unknown)).collect(),
        litter: false,
        setback: None,
    }
}

fn held_under(families: &[Family]) -> Ledger {
    let records = [Control].iter().chain(families).map(|family| record(*family, &[]));
    Ledger { records: records.collect(), ..Ledger::default() }
}

fn requiring(guarantees: &[Guarantee]) -> Policy {
    Policy { require: Some(guarantees.into()), ..Policy::default() }
}

#[test]
fn the_control_alone_tests_nothing() {
    let alone = judge(&held_under(&[]), &Policy::default());
    assert_eq!(
        (alone.verdict, alone.reasons),
        (Verdict::Inconclusive, vec![Reason::NothingTested])
    );
    let killed = judge(&held_under(&[Kill]), &requiring(&[Honest, Atomic]));
    assert_eq!(killed.guarantees[&Honest], Status::Untested);
    assert_eq!(killed.reasons, [Reason::NeverTested(Honest)]);
}

#[test]
fn a_control_that_breaks_fails_whatever_is_required() {
    let confirmed = [(Honest, Control)].into();
    let ledger =
        Ledger { records: vec![record(Control, &[Honest])], confirmed, ..Ledger::default() };
    assert_eq!(judge(&ledger, &requiring(&[Atomic])).verdict, Verdict::Fail);
}

#[test]
fn sampling_can_pass_and_a_gap_cannot() {
    let mut ledger = held_under(&[Enospc, Kill]);
    ledger.omit(Kill, None, Omitted::Sampled, 500);
    assert_eq!(judge(&ledger, &Policy::default()).verdict, Verdict::Pass);
    ledger.omit(Kill, None, Omitted::Gap(Gap::NotFired), 1);
    let judged = judge(&ledger, &Policy::default());
    assert_eq!(
        judged.reasons,
        [Reason::Gap { gap: Gap::NotFired, families: vec![Kill], trials: 1 }]
    );
    assert_eq!(judged.status(Pair { guarantee: Atomic, fault: Enospc }), Status::Held);
    assert_eq!(judged.guarantees[&Atomic], Status::Untested);
    assert_eq!(judge(&ledger, &requiring(&[Honest])).verdict, Verdict::Pass);
}

#[test]
fn doubt_about_an_optional_guarantee_leaves_it_untested_and_the_verdict_alone() {
    let mut ledger = held_under(&[Kill, Corrupt]);
    ledger.records.push(record(Kill, &[Recoverable]));
    ledger.omit(Corrupt, None, Omitted::Gap(Gap::Hangs), 3);
    let judged = judge(&ledger, &Policy::default());
    assert_eq!(judged.verdict, Verdict::Pass);
    assert_eq!([Recoverable, Verified].map(|one| judged.guarantees[&one]), [Status::Untested; 2]);
    assert_eq!(judge(&ledger, &requiring(&[Recoverable])).verdict, Verdict::Inconclusive);
}

#[test]
fn an_empty_shard_holds_nothing() {
    let judged = judge(&held_under(&[]), &Policy { is_shard: true, ..Policy::default() });
    assert_eq!(judged.verdict, Verdict::Pass);
    assert!(judged.guarantees.values().all(|status| *status == Status::Untested));
}

fn guarantees() -> impl Strategy<Value = Vec<Guarantee>> {
    subsequence(Guarantee::ALL.to_vec(), 0..=6)
}

fn ledgers() -> impl Strategy<Value = Ledger> {
    let family = || select(Family::EVERY);
    let broken = prop_oneof![4 => Just(Vec::new()), 1 => guarantees()];
    let records = prop::collection::vec((family(), broken, any::<bool>()), 0..12);
    let why = prop_oneof![Just(Omitted::Sampled), select(GAPS.to_vec()).prop_map(Omitted::Gap)];
    (records, prop::collection::vec((family(), why, 1..9u64), 0..3)).prop_map(
        |(trials, omitted)| {
            let mut ledger = held_under(&[]);
            for (family, broken, again) in trials {
                let record = record(family, &broken);
                let confirmed = record.broken.iter().filter(|_| again);
                ledger.confirmed.extend(confirmed.map(|(guarantee, _)| (*guarantee, family)));
                ledger.records.push(record);
            }
            omitted
                .into_iter()
                .for_each(|(family, why, trials)| ledger.omit(family, None, why, trials));
            ledger
        },
    )
}

fn policies() -> impl Strategy<Value = Policy> {
    let named = prop::option::of(subsequence(Guarantee::ALL.to_vec(), 1..=6));
    named.prop_map(|require| Policy { require, ..Policy::default() })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_pair_with_a_skipped_or_unfired_trial_has_held(ledger in ledgers(), policy in policies()) {
        let judged = judge(&ledger, &policy);
        for omission in ledger.omissions.iter().filter(|one| matches!(one.why, Omitted::Gap(_))) {
            for &guarantee in tested_by(omission.family) {
                prop_assert_ne!(judged.status(Pair { guarantee, fault: omission.family }), Status::Held);
                prop_assert_ne!(judged.guarantees[&guarantee], Status::Held);
                prop_assert!(judged.verdict != Verdict::Pass || !policy.required().contains(&guarantee));
            }
        }
    }

    #[test]
    fn what_broke_in_any_trial_has_not_held(ledger in ledgers(), policy in policies()) {
        let judged = judge(&ledger, &policy);
        for record in &ledger.records {
            for &(guarantee, _) in &record.broken {
                let confirmed = ledger.confirmed.contains(&(guarantee, record.family));
                let status = if confirmed { Status::Broken } else { Status::Untested };
                prop_assert_eq!(judged.status(Pair { guarantee, fault: record.family }), status);
                if policy.required().contains(&guarantee) {
                    prop_assert!(judged.verdict == Verdict::Fail || !confirmed && judged.verdict == Verdict::Inconclusive);
                }
            }
        }
    }

    #[test]
    fn a_pass_has_held_each_named_guarantee(ledger in ledgers(), policy in policies()) {
        let judged = judge(&ledger, &policy);
        let held = |guarantee: &Guarantee| judged.guarantees[guarantee] == Status::Held;
        if judged.verdict == Verdict::Pass {
            prop_assert!(policy.required().iter().any(held));
            prop_assert!(policy.require.iter().flatten().all(held));
        }
    }

    #[test]
    fn the_order_of_shards_changes_nothing(one in ledgers(), other in ledgers(), policy in policies()) {
        let joined = |mut first: Ledger, second: &Ledger| {
            first.absorb(second.clone());
            let judged = judge(&first, &policy);
            (judged.verdict, judged.guarantees, judged.reasons)
        };
        prop_assert_eq!(joined(one.clone(), &other), joined(other, &one));
    }
}

#[test]
fn trials_have_ids_of_their_own_however_many_faults_are_in_a_row() {
    let mut ids = vec![TrialId::new(Family::Kill, usize::MAX)];
    for _ in 0..40 {
        let last = ids[ids.len() - 1].clone();
        ids.extend([last.in_same_save(1 << 40), last.in_next_save(Family::Power, 1 << 40)]);
    }
    assert_eq!(std::collections::HashSet::<_>::from_iter(&ids).len(), ids.len());
}
