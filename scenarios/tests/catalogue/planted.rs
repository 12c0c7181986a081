//! A bug that is planted in a sound strategy turns its property test red, at a single fault.

use std::fs::{self, File};
use std::io::Write;

use savecheck::{Failure, Family, Guarantee};
use savecheck_scenarios::Strategy;
use savecheck_scenarios::backup::{BACKUP, BACKUP_VERIFIED, overwrite};
use savecheck_scenarios::single_file::{CHECKSUMMED, FILE, checksum, commit, read, replace, stage};

use crate::properties::property;
use crate::support::catalogue::Entry;
use crate::support::check;

pub const DROPPED_FSYNC: Strategy = Strategy {
    save: |dir, _, payload| {
        commit(stage(dir, &[&checksum(payload), payload])?, &dir.join(FILE))?;
        File::open(dir)?.sync_all()
    },
    ..CHECKSUMMED
};

const IGNORED_ERROR: Strategy = Strategy {
    save: |dir, _, payload| {
        let mut temp = stage(dir, &[&checksum(payload)])?;
        let _ = temp.write_all(payload);
        temp.as_file().sync_all()?;
        commit(temp, &dir.join(FILE))?;
        File::open(dir)?.sync_all()
    },
    ..CHECKSUMMED
};

const SKIPPED_CHECKSUM: Strategy = Strategy {
    load: |dir| Ok(read(dir)?.get(16..).ok_or(std::io::ErrorKind::InvalidData)?.into()),
    ..CHECKSUMMED
};

/// After one failed save, the next copies the wreck over the only good copy.
pub const UNVERIFIED_BACKUP: Strategy = Strategy {
    save: |dir, _, payload| {
        if dir.join(FILE).try_exists()? {
            replace(dir, BACKUP, &[&fs::read(dir.join(FILE))?])?;
        }
        overwrite(dir, &[&checksum(payload), payload])
    },
    ..BACKUP_VERIFIED
};

fn failure_of(strategy: Strategy) -> Failure {
    property(Entry { strategy, history: 1, breaks: &[], twin: None }).try_run().unwrap_err()
}

#[test]
fn a_dropped_fsync_shrinks_to_one_power_cut_and_no_bytes() {
    let failure = failure_of(DROPPED_FSYNC);
    assert_eq!(failure.broken(), Some((Guarantee::Atomic, Family::Power)), "{failure}");
    assert_eq!((failure.faults(), failure.size()), (&[Family::Power][..], Some(0)), "{failure}");
    insta::assert_snapshot!(failure);
}

#[test]
fn an_ignored_error_shrinks_to_one_full_disk_and_one_byte() {
    let failure = failure_of(IGNORED_ERROR);
    assert_eq!(failure.broken(), Some((Guarantee::Honest, Family::Enospc)), "{failure}");
    assert_eq!((failure.faults(), failure.size()), (&[Family::Enospc][..], Some(1)), "{failure}");
}

#[test]
fn a_skipped_checksum_shrinks_to_one_cut_and_one_byte() {
    let failure = failure_of(SKIPPED_CHECKSUM);
    assert_eq!(failure.broken(), Some((Guarantee::Detectable, Family::Truncate)), "{failure}");
    assert_eq!((failure.faults(), failure.size()), (&[Family::Truncate][..], Some(1)), "{failure}");
}

#[test]
fn a_bug_that_takes_two_faults_in_a_row_shrinks_to_those() {
    let check = check(UNVERIFIED_BACKUP).faults([Family::Enospc]).sizes([100, 200]).cases(100);
    let failure = check.try_run().unwrap_err();
    assert_eq!(failure.broken(), Some((Guarantee::Atomic, Family::Enospc)), "{failure}");
    assert_eq!(failure.faults(), [Family::Enospc; 2], "{failure}");
}

#[test]
fn a_bug_that_takes_a_certain_size_shrinks_to_the_least_such() {
    let small_buffer = Strategy {
        save: |dir, _, payload| replace(dir, FILE, &[&payload[..payload.len().min(8192)]]),
        load: read,
        ..CHECKSUMMED
    };
    let failure = check(small_buffer).try_run().unwrap_err();
    assert_eq!(failure.broken(), Some((Guarantee::Honest, Family::Control)), "{failure}");
    assert_eq!(failure.size(), Some(8193), "{failure}");
}
