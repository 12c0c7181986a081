use savecheck::Guarantee::{Atomic, Detectable, Durable, Honest, Verified};
use savecheck::{Check, Family};

#[test]
fn a_save_succeeds_or_fails_detectably() {
    savecheck::check(|dir, _version, payload| consumer::save(dir, payload), consumer::load)
        .require([Honest, Detectable, Atomic, Durable])
        .run();
}

fn check() -> Check<'static> {
    savecheck::check(|dir, _, payload| consumer::save(dir, payload), consumer::load)
}

/// The first run keeps the failure in `savecheck-regressions/`, and later ones replay it.
#[test]
#[should_panic(expected = "`verified` is broken under `corrupt`")]
fn a_length_is_no_checksum() {
    check().require([Verified]).run();
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "a longer search"]
    fn kills_in_a_row() -> Result<(), savecheck::Failure> {
        let report = check().faults([Family::Kill]).sizes([10, 5000]).cases(20).try_run()?;
        assert_eq!(report.most_in_a_row(), 3);
        Ok(())
    }
}
