//! Random changes outside the folder, in every way that a file can be changed.

use crate::support::random_changes::*;

#[test]
fn at_length_random_changes_leave_the_real_tree_as_it_was() {
    assert_seeds_contained(1..26);
}
