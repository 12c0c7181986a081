//! Generated calls give the same results on FUSE, on ptrace and on a real folder.

use std::ops::Range;

use serde_json::Value;

use crate::support::differential::*;
use crate::support::*;

fn assert_same_verdicts(seeds: Range<u32>) {
    let mut compared = 0;
    for seed in seeds.clone() {
        let [fuse, ptrace] = ["fuse", "ptrace"].map(|backend| {
            let flags = "--faults enospc,error,short-write,kill,power --depth quick";
            let flags = format!("{flags} --max-trials 12 --backend {backend}");
            let done = Lab::new().python(SEQUENCES, &[("SEED", &seed.to_string())], &flags);
            let timeline = &done.report["scenarios"][0]["timeline"];
            let steps = timeline.as_array().into_iter().flatten();
            let steps: Vec<Value> = steps.map(|step| step["operation"].clone()).collect();
            let pairs = done.report["scenarios"][0]
                .is_object()
                .then(|| ["broken", "held"].map(|s| done.pairs(s)));
            (done.code, pairs, steps)
        });
        assert_eq!(fuse, ptrace, "seed {seed}");
        compared += usize::from(fuse.1.is_some() && fuse.2.iter().any(Value::is_string));
    }
    assert!(compared * 2 > seeds.len(), "only {compared} savers got a verdict");
}

#[test]
fn generated_savers_get_the_same_verdicts_on_both_backends() {
    if !lacks_a_backend() {
        assert_same_verdicts(0..3);
    }
}

#[test]
fn at_length_many_more_calls_agree() {
    if !lacks_a_backend() {
        (0..5).for_each(|batch| assert_same_results(1000 + batch * 400..1400 + batch * 400));
    }
}

#[test]
fn at_length_many_more_savers_agree() {
    if !lacks_a_backend() {
        assert_same_verdicts(100..160);
    }
}
