//! Saves of many calls or many files get the verdicts of small ones, and past a limit are refused.

use serde_json::Value;

use crate::support::*;

/// 2,200 calls, which is enough to be joined.
const DRIP: &str = "data | dd bs=4 status=none";

#[test]
fn small_writes_get_the_findings_of_large_ones_on_both_backends() {
    let causes = |write: &str, backend: &str| {
        let flags = "--faults kill,power,enospc --depth quick --max-trials 6 --backend";
        let save = format!("{write} > tmp && mv tmp model");
        let done = run(&save, CAT, &format!("{flags} {backend}")).exits(1);
        let findings = done.scenario()["findings"].as_array().unwrap().iter();
        let causes = findings.map(|it| ["guarantee", "fault", "cause"].map(|key| it[key].clone()));
        (causes.collect::<Vec<_>>(), done.pairs("held"))
    };
    let usual = causes("data", "auto");
    assert_eq!(causes(DRIP, "auto"), usual);
    if !lacks("ptrace", works("ptrace without namespaces")) {
        assert_eq!(causes(DRIP, "ptrace"), usual);
    }
}

#[test]
fn a_finding_replays_its_own_trial_whether_or_not_it_counts_each_write() {
    let lab = Lab::new();
    // Only a file that is cut far in is taken for whole.
    let load = "test $(wc -c < model) -gt 8000 && cat model";
    let done = lab.run(&format!("{DRIP} > model"), load, "--faults kill --depth quick").exits(1);
    let finding = done.finding("detectable/kill");
    assert_eq!(finding["joins_writes"], true);
    lab.shell(finding["replay"].as_str().unwrap()).exits(1).says("is still there");

    let file = finding["replay"].as_str().unwrap().rsplit(' ').next().unwrap();
    let mut old: Value = serde_json::from_slice(&std::fs::read(lab.path(file)).unwrap()).unwrap();
    old["finding"].as_object_mut().unwrap().remove("joins_writes");
    old["finding"]["faults"][0]["derived"]["kill"]["during"] =
        serde_json::json!({"event": 2102, "bytes": 0});
    lab.write("old.json", old.to_string());
    lab.savecheck(&["replay", "old.json", "--extract", "left"]).exits(1).says("is still there");
    // The open and the truncation come before the first write.
    assert_eq!(lab.path("left/model").metadata().unwrap().len(), 2100 * 4);
}

#[test]
fn at_length_too_many_files_or_operations_are_refused_within_two_gigabytes() {
    for (save, refusal) in [
        ("seq inf | xargs touch", "more than 100,000 files"),
        ("exec 3> a 4> b; while :; do echo >&3; echo >&4; done", "more than 2,000,000 filesystem"),
    ] {
        let save = format!("cd $SAVECHECK_DIR; {save}");
        let flags = "--load true --timeout 200";
        let call = format!("ulimit -d 2000000; $SAVECHECK run --save '{save}' {flags}");
        Lab::new().shell(&call).exits(2).says(refusal);
    }
}

#[test]
fn the_time_limit_ends_the_control_and_a_trial_that_is_under_way() {
    std::thread::scope(|scope| {
        scope.spawn(|| {
            run("sleep 600", CAT, "--time-limit 0 --timeout 600").exits(3).says("--time-limit")
        });
        let flags = "--faults enospc --time-limit 2 --timeout 600";
        let done = run(&format!("{RENAME} || sleep 600"), CAT, flags).exits(3).says("--time-limit");
        assert_eq!(done.pairs("held").iter().find(|pair| pair.ends_with("enospc")), None);
    });
}
