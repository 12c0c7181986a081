//! Saves of ordinary size for a large model, on which anything quadratic takes minutes.

use crate::litmus::WriteMode;
use crate::litmus::calls::*;
use savecheck_harness::crash::{Units, power_cuts, torn_writes};
use savecheck_harness::disk::{Disk, PIECE, ROOT, Trace};

use super::{EFFORT, MODELS, trace};

/// Plans under every model, and gives `check` the last state of each plan.
fn plan_and_check(trace: &Trace, check: impl Fn(&Disk)) {
    for model in MODELS {
        let units = Units::new(trace, model);
        let (power, torn) = (power_cuts(&units, &EFFORT).crashes, torn_writes(&units, &EFFORT));
        assert!(power.len() <= 2 * EFFORT.trials && torn.len() <= EFFORT.trials + 1, "{model}");
        check(&units.state(power.iter().max_by_key(|crash| crash.at).unwrap()));
    }
}

#[test]
fn a_thousand_files() {
    let files = (0..1000).map(|index| index.to_string());
    let save = files.flat_map(|name| [create(&name), write(&name, 0, 5000, b'N'), fsync(&name)]);
    let trace = trace(&Vec::from_iter(save.chain([fsync("")])));
    plan_and_check(&trace, |disk| assert_eq!(disk.walk(ROOT).len(), 1001));
}

#[test]
fn four_gibibytes_in_one_call() {
    let len = 35_000 * PIECE as u64;
    for mode in [WriteMode::Buffered, WriteMode::Sync] {
        let trace = trace(&[write_as(mode, "file", 0, len, b'N'), fsync("file")]);
        plan_and_check(&trace, |disk| assert_eq!(disk.used(), len));
    }
}
