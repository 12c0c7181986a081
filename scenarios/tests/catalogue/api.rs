//! The settings of a check, and what it says when it is misused.

use std::path::Path;
use std::{fs, io, thread};

use proptest::strategy::{Just, Strategy};
use savecheck::{Check, Family, Guarantee, Model, Race};
use savecheck_scenarios::single_file::{
    CHECKSUMMED, FILE, FSYNC_RENAME, IN_PLACE, read, read_checksummed, replace, replace_checksummed,
};

use crate::support::{can_race, check};

fn brief() -> Check<'static> {
    check(CHECKSUMMED).faults([Family::Kill]).cases(1)
}

#[track_caller]
fn assert_no_verdict(check: Check, words: &str) {
    let failure = check.try_run().unwrap_err();
    assert!(failure.broken().is_none() && failure.to_string().contains(words), "{failure}");
}

#[test]
fn each_of_several_checks_runs_its_own_closures_and_can_depend_on_those_before() {
    for strategy in [CHECKSUMMED, IN_PLACE, CHECKSUMMED] {
        let verdict = check(strategy).faults([Family::Kill]).sizes([9]).cases(1).try_run();
        assert_eq!(verdict.is_ok(), strategy.name == CHECKSUMMED.name);
    }
}

#[test]
fn a_check_that_tested_nothing_does_not_pass() {
    assert_no_verdict(brief().faults([Family::Corrupt]), "no trial tested a required guarantee");
    assert_no_verdict(brief().require([Guarantee::Durable]), "`durable` is required, but no trial");
    // With one rank, no fault of this kind can strike.
    let no_race = brief().faults([Family::Concurrent]).races([Race::Ranks]);
    assert_no_verdict(no_race, "no trial tested a required guarantee");
}

#[test]
#[should_panic(expected = "never run")]
fn a_check_that_is_not_run_does_not_pass() {
    let _ = brief();
}

#[test]
fn a_known_failure_that_is_gone_is_reported() {
    let check = brief().known_broken(Guarantee::Atomic, [Family::Kill]);
    assert_no_verdict(check, "`atomic` is listed as `known_broken` under `kill`, but it held");
}

#[test]
fn a_failure_that_is_known_under_one_family_is_excused_under_no_other() {
    let check = check(IN_PLACE).faults([Family::Kill, Family::Signal]).require([Guarantee::Atomic]);
    let check = check.known_broken(Guarantee::Atomic, [Family::Kill]).sizes([9]).cases(1);
    assert_eq!(check.try_run().unwrap_err().broken(), Some((Guarantee::Atomic, Family::Signal)));
}

#[test]
fn bad_settings_are_named() {
    assert_no_verdict(brief().cases(0), "`cases` must be from 1 to 1000000");
    assert_no_verdict(brief().cases(1_000_001), "`cases` must be from 1 to 1000000");
    assert_no_verdict(brief().faults([]), "`faults` must name at least one family");
    assert_no_verdict(brief().ranks(0), "`ranks`");
    assert_no_verdict(brief().history(u64::MAX), "`history` must be at most");
    assert_no_verdict(brief().sizes([0]), "`sizes` needs a size of at least 2");
    assert_no_verdict(brief().payloads(Just(vec![1])), "different payloads");
}

#[test]
fn a_check_off_the_tests_own_thread_says_so() {
    thread::spawn(|| assert_no_verdict(brief(), "this thread has no name")).join().unwrap();
    let named = thread::Builder::new().name("worker".into());
    let run = || assert_no_verdict(brief(), "the test `worker` was started again");
    named.spawn(run).unwrap().join().unwrap();
}

#[test]
fn a_load_can_say_that_there_is_no_checkpoint() {
    let or_none = |dir: &Path| match (CHECKSUMMED.load)(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        loaded => loaded.map(Some),
    };
    let first_save = |check: Check<'static>| {
        check.history(0).faults([Family::Kill]).cases(2).without_regressions()
    };
    let report = first_save(savecheck::check(CHECKSUMMED.save, or_none)).run();
    assert!(report.sizes().contains(&0));
    let or_empty = move |dir: &Path| or_none(dir).map(Option::unwrap_or_default);
    assert_no_verdict(first_save(savecheck::check(CHECKSUMMED.save, or_empty)), "give `None`");
}

#[test]
fn payloads_can_come_from_a_strategy_and_shrink_in_it() {
    let numbers = (0..1_000_000u32).prop_map(|number| number.to_string().into_bytes());
    let save = |dir: &Path, _, payload: &[u8]| {
        let number: u32 = String::from_utf8_lossy(payload).parse().unwrap();
        replace(dir, FILE, &[number.to_string().as_bytes()])
    };
    let check = savecheck::check(save, read).payloads(numbers).faults([Family::Truncate]);
    let failure = check.without_regressions().try_run().unwrap_err();
    assert!(failure.to_string().contains(r#"payload   "0", saved after "1""#), "{failure}");
}

#[test]
fn the_model_decides_what_a_power_cut_can_lose() {
    let under = |model| {
        let check = check(FSYNC_RENAME).faults([Family::Power]).require([Guarantee::Durable]);
        check.model(model).sizes([9]).cases(1).try_run()
    };
    under(Model::Nfs).unwrap();
    assert_eq!(under(Model::Ext4).unwrap_err().broken(), Some((Guarantee::Durable, Family::Power)));
}

#[test]
fn a_rank_that_returns_before_the_others_have_saved_is_caught() {
    let save = |dir: &Path, _, payload: &[u8]| {
        replace_checksummed(dir, &std::env::var("SAVECHECK_RANK").unwrap(), payload)
    };
    let load = |dir: &Path| read_checksummed(dir, "1");
    let check = savecheck::check(save, load).ranks(2).races([Race::EarlyReader]);
    let check = check.faults([Family::Concurrent]).sizes([9]).cases(1).without_regressions();
    let failure = check.try_run().unwrap_err();
    if failure.broken().is_some() || can_race() {
        assert_eq!(failure.broken(), Some((Guarantee::Honest, Family::Concurrent)), "{failure}");
    }
}

#[test]
fn a_save_outside_the_folder_is_turned_away() {
    let elsewhere = |_: &Path, _, payload: &[u8]| fs::write("/dev/null", payload);
    let check = savecheck::check(elsewhere, read).without_regressions();
    assert_no_verdict(check, "writes nothing under the folder that it is given");
}

#[test]
fn what_the_closures_write_elsewhere_is_real_only_where_it_is_allowed() {
    // A copy of this test has a `TMPDIR` of its own, so both must know the path beforehand.
    let export = Path::new(env!("CARGO_TARGET_TMPDIR")).join("export-of-a-check");
    let exporting = || {
        let save = |dir: &Path, version, payload: &[u8]| {
            let _ = fs::write(&export, "toy");
            (CHECKSUMMED.save)(dir, version, payload)
        };
        let check = savecheck::check(save, CHECKSUMMED.load).faults([Family::Kill]);
        check.sizes([9]).cases(1).without_regressions()
    };
    let is_the_test = std::env::var_os("SAVECHECK_ROLE").is_none();
    let holds = |text| !is_the_test || fs::read_to_string(&export).unwrap() == text;
    if is_the_test {
        fs::write(&export, "real").unwrap();
    }

    let report = exporting().run().to_string();
    assert!(report.contains("export-of-a-check`. `allow_write` lets"), "{report}");
    assert!(holds("real"));

    exporting().allow_write(&export).run();
    assert!(holds("toy"));
}
