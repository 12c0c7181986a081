//! Baselines, `diff`, shards, `init` and `schema`.

use serde_json::Value;

use crate::support::gating::*;
use crate::support::*;

/// Without what depends on the machines: each shard has its own cache of loads.
fn comparable(done: &Done) -> Value {
    let mut scenario = done.timeless();
    scenario["coverage"].as_object_mut().unwrap().remove("loads").unwrap();
    scenario
}

#[test]
fn merged_shards_equal_one_whole_run() {
    let lab = Lab::new();
    let save = "data > model.tmp && mv model.tmp model";
    for shard in 1..=3 {
        record(&lab, &format!("s{shard}"), save, &format!("--depth quick --shard {shard}/3"));
    }
    let whole = record(&lab, "whole", save, "--depth quick").exits(1);
    let merged = lab.savecheck(&["merge", "s3", "s1/report.json", "s2"]).exits(1);
    let [whole, joined] = [&whole, &merged].map(comparable);
    for (key, value) in whole.as_object().unwrap() {
        assert_eq!(&joined[key], value, "{key}");
    }
    assert_eq!(joined, whole);
    lab.shell(merged.finding("atomic/power")["replay"].as_str().unwrap()).exits(1);
    lab.savecheck(&["merge", "s1", "s2", "s3", "--baseline", "whole"]).exits(0);
}

#[test]
fn init_writes_starters_that_pass_and_replaces_nothing() {
    let lab = Lab::new();
    lab.savecheck(&["init", "ci/save.toml"]).exits(0).says("savecheck run ci/save.toml");
    lab.savecheck(&["run", "ci/save.toml", "--depth=quick"]).exits(0).holds("durable/power");
    lab.write("mine.py", "mine");
    lab.savecheck(&["init", "mine.py"]).exits(2).says("is already there");
    assert_eq!(std::fs::read_to_string(lab.path("mine.py")).unwrap(), "mine");
    lab.savecheck(&["init", "notes.txt"]).exits(2).says("must end in .py or .toml");
    if !lacks_python() {
        lab.savecheck(&["init"]).exits(0);
        lab.savecheck(&["run", "workload.py", "--depth=quick"]).exits(0).holds("durable/power");
    }
}
