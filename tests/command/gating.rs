//! Baselines, `diff`, shards, `init` and `schema`.

use serde_json::json;

use crate::support::gating::*;
use crate::support::*;

const QUICK: &str = "--depth quick --faults enospc,kill,power";

#[test]
fn a_baseline_excuses_its_own_pairs_and_no_others() {
    let lab = Lab::new();
    record(&lab, "old", RENAME, QUICK).exits(1);
    let gated =
        |save, more| lab.run(save, CAT, &format!("{QUICK} --baseline old/report.json {more}"));

    let same = gated(RENAME, "").exits(0).says("broken as in the baseline: detectable, atomic");
    assert_eq!(same.scenario()["verdict"], "pass");
    assert_eq!(same.scenario()["guarantees"]["atomic"], "broken");

    gated(IN_PLACE, "")
        .exits(1)
        .says("New since the baseline: detectable, atomic under enospc, kill\n");
    let better = gated(FSYNC_RENAME, "")
        .exits(0)
        .says("Fixed since the baseline: detectable, atomic under power\n");
    let durable = json!([{"fault": "power", "guarantee": "durable"}]);
    assert_eq!(better.scenario()["baseline"]["known"], durable);
    gated(RENAME, "--name other").exits(1).says("no scenario of this name");
}

#[test]
fn what_was_not_tested_is_not_called_fixed() {
    let lab = Lab::new();
    record(&lab, "old", RENAME, QUICK).exits(1);
    let done = lab.run(RENAME, CAT, "--faults kill --baseline old").exits(0).says("not tested");
    assert_eq!(done.scenario()["baseline"]["fixed"], json!([]));
    lab.savecheck(&["diff", "old", "savecheck-out"])
        .exits(0)
        .says("no longer tested")
        .says("the runs differ in --depth, --faults");
    lab.run(RENAME, CAT, "--baseline old --time-limit 0").exits(3);
    lab.savecheck(&["diff", "old", "savecheck-out"]).exits(3);
}

#[test]
fn a_scenario_file_finds_its_baseline_beside_it() {
    let lab = Lab::new();
    lab.write("ci/run.toml", "baseline = 'known'");
    record(&lab, "ci/known", IN_PLACE, "--faults kill").exits(1);
    lab.run(IN_PLACE, CAT, "ci/run.toml --faults kill").exits(0);
}

#[test]
fn diff_says_what_changed_and_fails_on_a_regression() {
    let lab = Lab::new();
    let flags = "--depth quick --faults enospc,kill";
    record(&lab, "a", IN_PLACE, &format!("{flags} --name 0.1")).exits(1);
    record(&lab, "b", RENAME, &format!("{flags} --name 0.2")).exits(0);
    assert_eq!(
        lab.savecheck(&["diff", "a/report.json", "b/report.json"]).exits(0).stdout,
        "0.1 -> 0.2: FAIL -> PASS
  fixed: detectable, atomic under enospc, kill
    `model` is overwritten in place, so the old checkpoint is gone before the new one is complete
"
    );
    lab.savecheck(&["diff", "b", "a"]).exits(1).says("newly broken: detectable, atomic under");
    lab.savecheck(&["diff", "a", "a"]).exits(0).says("no guarantee changed");
}

#[test]
fn merge_keeps_the_baseline_of_its_shards() {
    let lab = Lab::new();
    record(&lab, "old", IN_PLACE, "--faults kill").exits(1);
    record(&lab, "s1", IN_PLACE, "--faults kill --shard 1/2 --baseline old").exits(0);
    record(&lab, "s2", IN_PLACE, "--faults kill --shard 2/2 --baseline old").exits(0);
    record(&lab, "bare", IN_PLACE, "--faults kill --shard 2/2");
    lab.savecheck(&["merge", "s1", "s2"]).exits(0).says("Known from the baseline");
    lab.savecheck(&["merge", "s1", "bare"]).exits(2).says("differ in their baseline");
}

#[test]
fn a_missing_or_foreign_shard_is_refused() {
    let lab = Lab::new();
    let shard =
        |name, save, flags: &str| record(&lab, name, save, &format!("--faults kill {flags}"));
    shard("first", RENAME, "--shard 1/2").exits(0).says("shard 1/2 only");
    shard("second", RENAME, "--shard 2/2");
    shard("seeded", RENAME, "--shard 2/2 --seed 1");
    shard("other-save", FSYNC_RENAME, "--shard 2/2");
    shard("other-name", RENAME, "--shard 2/2 --name other");
    shard("of-three", RENAME, "--shard 2/3");
    shard("whole", RENAME, "");
    shard("failed", "false", "--shard 2/2").exits(2);
    lab.shell(r#"sed 's/"savecheck": "/&9/' second/report.json > other-release"#).exits(0);
    for (other, complaint) in [
        ("first", "shard 1/2 of `run` again"),
        ("seeded", "its options differ"),
        ("other-save", "the workload or its options differ"),
        ("other-name", "shard 2/2 of `run` is missing"),
        ("of-three", "the number of shards differs"),
        ("whole", "whole is not a shard"),
        ("failed", "has no results for `run`"),
        ("other-release", "is from savecheck 9"),
    ] {
        lab.savecheck(&["merge", "first", other]).exits(2).says(complaint);
    }
    lab.savecheck(&["merge", "second"]).exits(2).says("shard 1/2 of `run` is missing");
    lab.savecheck(&["diff", "first", "whole"]).exits(2).says("one shard of a run");
    assert!(!lab.path("savecheck-out").exists());
    lab.savecheck(&["merge", "first", "second"]).exits(0);
}

#[test]
fn the_committed_schemas_are_current() {
    for file in ["report", "scenario"] {
        let path = format!("schemas/{file}.schema.json");
        let committed = std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR")));
        let current = Lab::new().savecheck(&["schema", file]).exits(0).stdout;
        assert!(committed.unwrap() == current, "run: cargo run -q -- schema {file} > {path}");
    }
}

#[test]
fn the_reference_of_options_is_current() {
    let current = Lab::new().savecheck(&["reference"]).exits(0).stdout;
    assert_eq!(current.matches("- `--faults ").count(), 1);
    let is_current = include_str!("../../docs/options.md") == current;
    assert!(is_current, "run: cargo run -q -- reference > docs/options.md");
}
