//! A closure that panics, aborts or hangs is an outcome of its trial.

use std::io::{self};
use std::path::Path;

use savecheck::{Check, Family, Outcome, SaveOutcome};
use savecheck_scenarios::single_file::CHECKSUMMED;

/// A sound strategy whose save or load does `react` with its errors.
fn reacting(family: Family, react: fn(io::Error) -> io::Error) -> Check<'static> {
    let save = move |dir: &Path, version, payload: &[u8]| {
        (CHECKSUMMED.save)(dir, version, payload).map_err(react)
    };
    let load = move |dir: &Path| match (CHECKSUMMED.load)(dir) {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(react(error)),
        loaded => loaded,
    };
    savecheck::check(save, load).faults([family]).sizes([2]).cases(1).without_regressions()
}

fn fails_and_refuses(react: fn(io::Error) -> io::Error) {
    let full = reacting(Family::Enospc, react).run();
    let cut = reacting(Family::Truncate, react).run();
    assert!(full.saw(Family::Enospc, SaveOutcome::Failed, Outcome::Old));
    assert!(cut.saw(Family::Truncate, SaveOutcome::Ok, Outcome::Refused));
}

#[test]
fn a_panic_is_a_failed_save_or_a_refusal() {
    fails_and_refuses(|error| panic!("{error}"));
}

#[test]
fn an_abort_is_a_failed_save_or_a_refusal() {
    fails_and_refuses(|_| std::process::abort());
}

/// The harness would take the closure's panic for this test's success, and exit with 0.
#[test]
#[should_panic(expected = "fails without any fault:\npanicked at")]
fn a_panic_without_any_fault_is_shown_even_in_a_test_that_should_panic() {
    let save = |_: &Path, _, _: &[u8]| -> io::Result<()> { panic!("not written yet") };
    savecheck::check(save, CHECKSUMMED.load).without_regressions().run();
}
