//! Generated calls give the same results on FUSE, on ptrace and on a real folder.

use crate::support::differential::*;

#[test]
fn calls_give_the_results_and_errors_of_a_real_folder() {
    if !lacks_a_backend() {
        assert_same_results(0..60);
    }
}
