//! Random changes outside the folder, in every way that a file can be changed.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::support::containment::*;
use crate::support::random_changes::*;
use crate::support::*;

#[test]
fn at_length_random_changes_leave_the_real_tree_as_it_was() {
    assert_seeds_contained(1..26);
}
