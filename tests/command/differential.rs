//! Generated calls give the same results on FUSE, on ptrace and on a real folder.

use std::ops::Range;

use serde_json::Value;

use crate::support::*;

const SEQUENCES: &str = include_str!("workloads/sequences.py");

fn lacks_a_backend() -> bool {
    lacks_python()
        || lacks("FUSE", works("fuse with namespaces"))
        || lacks("ptrace", works("ptrace with namespaces"))
}

fn assert_same_results(seeds: Range<u32>) {
    let lab = Lab::new();
    lab.write("sequences.py", SEQUENCES);
    let program = |folder: &str, output: &str| {
        format!("{} sequences.py {folder} {} {} > {output}", python(), seeds.start, seeds.len())
    };
    let results = |output: &str| std::fs::read_to_string(lab.path(output)).unwrap();
    lab.shell(&program("folder", "real")).exits(0);
    let real = results("real");
    let failed = real.lines().filter(|line| line.contains("= E")).count();
    assert!((seeds.len() * 10..seeds.len() * 40).contains(&failed), "{failed} calls fail");
    for backend in ["fuse", "ptrace"] {
        let setup = program("$SAVECHECK_DIR", backend);
        // The save fails, since only the setup is wanted.
        let flags = ["--backend", backend, "--timeout", "250", "--save", "false", "--load", "true"];
        let done = lab
            .savecheck(&[&["run", "--allow-write", ".", "--setup", &setup], &flags[..]].concat());
        let (found, mut differences) = (results(backend), Vec::new());
        differences.extend(real.lines().zip(found.lines()).filter(|(real, found)| real != found));
        // The later differences in a sequence follow from its first.
        differences.dedup_by_key(|(real, _)| real.split(' ').next());
        assert!(differences.is_empty(), "real, then {backend}: {differences:#?}");
        done.exits(2).says("the save of version 1 fails");
        assert_eq!(found.lines().count(), seeds.len() * 50);
    }
}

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
fn calls_give_the_results_and_errors_of_a_real_folder() {
    if !lacks_a_backend() {
        assert_same_results(0..60);
    }
}

#[test]
#[ignore = "slow, and run by .ci/run"]
fn generated_savers_get_the_same_verdicts_on_both_backends() {
    if !lacks_a_backend() {
        assert_same_verdicts(0..3);
    }
}

#[test]
#[ignore = "takes minutes"]
fn at_length_many_more_calls_agree() {
    if !lacks_a_backend() {
        (0..5).for_each(|batch| assert_same_results(1000 + batch * 400..1400 + batch * 400));
    }
}

#[test]
#[ignore = "takes minutes"]
fn at_length_many_more_savers_agree() {
    if !lacks_a_backend() {
        assert_same_verdicts(100..160);
    }
}
