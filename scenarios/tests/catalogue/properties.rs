//! The property test that every strategy of the catalogue gets.

use savecheck::{Check, Family, Guarantee};
use savecheck_scenarios::rotation;

use crate::support::catalogue::Entry;
use crate::support::{can_race, check};

/// The whole plan, and then a case for each class of size.
const CASES: usize = 6;

pub fn property(entry: Entry) -> Check<'static> {
    let all = check(entry.strategy).history(entry.history).require(Guarantee::ALL).cases(CASES);
    let allow = |check: Check<'static>, (guarantee, families): &(_, &[Family])| {
        check.known_broken(*guarantee, families.iter().copied())
    };
    entry.breaks.iter().fold(all, allow)
}

pub fn holds_all_but_what_it_is_known_to_break(entry: Entry) {
    let report = property(entry).run();
    println!("{report}");
    let races = report.trials(Family::Concurrent) > 0 || can_race();
    let is_tried = |family: &Family| *family != Family::Concurrent || races;
    for family in Family::EVERY.iter().copied().filter(is_tried) {
        assert!(report.trials(family) > 0, "no `{family}` fault struck");
    }
    for (guarantee, family) in entry.pairs().into_iter().filter(|pair| is_tried(&pair.1)) {
        assert!(report.broke(guarantee, family), "`{guarantee}` never broke under `{family}`");
    }
    let sizes = report.sizes();
    assert!(sizes.contains(&0) && sizes.contains(&1), "{sizes:?}");
    assert!(sizes.iter().any(|size| *size >= 2 << 20), "{sizes:?}");
    assert!(report.most_in_a_row() > 1);
}

#[test]
fn pruning_too_early_goes_unseen_with_a_short_history() {
    let report = check(rotation::PRUNE_BEFORE).faults([Family::Enospc]).cases(1).run();
    assert!(report.trials(Family::Enospc) > 0);
}
