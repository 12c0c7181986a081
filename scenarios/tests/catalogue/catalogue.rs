//! Every strategy breaks exactly what the catalogue says.

use savecheck_scenarios::Strategy;

use crate::support::catalogue::CATALOGUE;

property_tests!(crate::properties::holds_all_but_what_it_is_known_to_break);

/// With the property tests, which show that each entry breaks what it lists and no more.
#[test]
fn every_broken_strategy_has_a_twin_that_breaks_less() {
    for entry in CATALOGUE.iter().filter(|entry| !entry.breaks.is_empty()) {
        let twin = CATALOGUE.iter().find(|other| other.strategy.name == entry.twin.unwrap().name);
        let (own, twins) = (entry.pairs(), twin.unwrap().pairs());
        let is_better = twins.len() < own.len() && twins.iter().all(|pair| own.contains(pair));
        assert!(is_better, "{}", entry.strategy.name);
    }
}

#[test]
fn every_built_in_strategy_is_listed() {
    for Strategy { name, .. } in savecheck_scenarios::BUILT_IN {
        assert!(CATALOGUE.iter().any(|entry| entry.strategy.name == *name), "{name}");
    }
}
