//! A failure is kept in a file, and tried first from then on.

use std::fs;
use std::path::Path;

use savecheck::{Check, Family, Guarantee};
use savecheck_scenarios::Strategy;
use savecheck_scenarios::backup::BACKUP_VERIFIED;
use savecheck_scenarios::single_file::{CHECKSUMMED, IN_PLACE};

use crate::planted::{DROPPED_FSYNC, UNVERIFIED_BACKUP};
use crate::support::check;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/samples/regressions-format-1.json");

fn keeping(strategy: Strategy, file: impl AsRef<Path>) -> Check<'static> {
    check(strategy).sizes([9]).cases(1).regressions(file.as_ref())
}

#[test]
fn a_failure_is_kept_and_replayed_until_it_is_fixed() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("new/kept.json");
    let run =
        |strategy, size| keeping(strategy, &file).sizes([size]).faults([Family::Power]).try_run();
    let (first, again, fixed) =
        (run(DROPPED_FSYNC, 9), run(DROPPED_FSYNC, 99), run(CHECKSUMMED, 9));
    let (first, again) = (first.unwrap_err(), again.unwrap_err());
    assert!(first.to_string().contains(&format!("Kept in {}", file.display())), "{first}");
    assert!(again.to_string().contains("This is a regression"), "{again}");
    assert_eq!((again.broken(), again.size()), (first.broken(), Some(9)));
    assert!(fixed.unwrap().to_string().contains("after 1 regression"));
    assert_eq!(fs::read_to_string(file).unwrap().matches("\"guarantee\"").count(), 1);
}

#[test]
fn a_file_of_the_first_format_is_still_replayed() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("kept.json");
    fs::copy(SAMPLE, &file).unwrap();
    let replayed = |strategy, family| {
        let failure = keeping(strategy, &file).faults([family]).try_run().unwrap_err();
        assert!(failure.to_string().contains("This is a regression"), "{failure}");
        failure
    };
    assert_eq!(replayed(UNVERIFIED_BACKUP, Family::Enospc).faults(), [Family::Enospc; 2]);
    assert_eq!(replayed(IN_PLACE, Family::Kill).broken(), Some((Guarantee::Atomic, Family::Kill)));
    let families = [Family::Enospc, Family::Kill, Family::Concurrent];
    let fixed = keeping(BACKUP_VERIFIED, &file).faults(families).run();
    assert!(fixed.to_string().contains("after 3 regressions"), "{fixed}");
}

#[test]
fn a_file_that_cannot_be_read_is_named_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("kept.json");
    let contents = [
        ("<<<<<<< ours", "it is not JSON"),
        ("[]", "it has no `format`"),
        (r#"{"format": 2}"#, "upgrade savecheck"),
        (r#"{"format": 1, "regressions": [{}]}"#, "missing field"),
    ];
    for (content, words) in contents {
        fs::write(&file, content).unwrap();
        let said = keeping(IN_PLACE, &file).try_run().unwrap_err().to_string();
        assert!(said.contains(words) && said.contains("kept.json"), "{said}");
        assert_eq!(fs::read_to_string(&file).unwrap(), content);
    }
}
