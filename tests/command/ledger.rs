//! A pass means what it says: work that is left out, for whatever reason, reaches the verdict.

use serde_json::{Value, json};

use crate::support::*;

fn edit(lab: &Lab, file: &str, change: impl FnOnce(&mut Value)) {
    let mut stored = serde_json::from_slice(&std::fs::read(lab.path(file)).unwrap()).unwrap();
    change(&mut stored);
    lab.write(file, stored.to_string());
}

#[test]
fn a_pass_that_was_sampled_says_so_and_a_cap_is_hard() {
    let done = run(FSYNC_RENAME_FSYNC, CAT, "--faults error,power --max-trials 7").exits(0);
    for family in done.scenario()["families"].as_array().unwrap() {
        assert!((1..=7).contains(&family["trials"].as_u64().unwrap()), "{family}");
    }
    let (trials, left_out) = (done.covered("trials"), done.covered("left_out"));
    done.says(&format!("sampled: {trials} of at least {} possible trials", trials + left_out));
}

#[test]
fn a_cap_that_is_not_reached_leaves_the_second_kill_in() {
    let save = "test -e staged && rm -f model; data > staged && mv staged model";
    let done = run(save, CAT, "--faults kill --max-trials 5000").exits(1);
    assert_eq!(done.finding("atomic/kill")["faults"].as_array().unwrap().len(), 2);
}

#[test]
fn the_control_alone_holds_nothing() {
    let done = run("data > staged; mv staged model", CAT, "--faults kill --require honest,atomic");
    assert_eq!(done.scenario()["guarantees"]["honest"], "untested");
    done.exits(3).says("`honest` is required, but no trial tested it");
}

#[test]
fn a_shard_without_trials_holds_nothing_and_is_not_called_a_pass() {
    let done = run(IN_PLACE, CAT, "--faults kill --shard 500/500").exits(0).breaks("");
    assert_eq!(done.pairs("held"), [""; 0]);
    assert!(!done.stdout.contains("PASS"), "{}", done.stdout);
}

#[test]
fn a_fault_finds_its_file_among_others_that_come_and_go() {
    if lacks_python() {
        return;
    }
    let source = r#"
import os, secrets
def state(version): return b"%d" % version * 3000
def save(state, dir):
    for _ in range(secrets.randbelow(20)): os.rmdir((os.mkdir(dir / "try"), dir / "try")[1])
    with open(dir / "staged", "wb", buffering=0) as file: file.write(state)
    os.replace(dir / "staged", dir / "model")
def load(dir): return (dir / "model").read_bytes()
"#;
    let done = Lab::new().python(source, &[], "--faults short-write --depth quick").exits(1);
    assert_eq!(done.finding("honest/short-write")["cause"], "ignored-short-write");
}

#[test]
fn a_fault_that_never_fires_gives_no_verdict() {
    let lab = Lab::new();
    // The first runs write a file that no later one does.
    let count = lab.path("runs").display().to_string();
    let save = format!(
        "echo >> {count}; if [ $(wc -l < {count}) -le 3 ]; then data > early || exit; fi; {RENAME}"
    );
    let done = lab.run(&save, CAT, "--faults short-write --max-trials 2 --jobs 1 --allow-write .");
    assert_eq!(done.pairs("held"), [""; 0]);
    done.exits(3).says("would not fire");
}

#[test]
fn a_load_that_looks_around_a_lot_still_meets_the_save() {
    if lacks_scheduling() {
        return;
    }
    let load = "for look in $(seq 150); do test -e stop; done; cat model";
    let done = run(IN_PLACE, load, "--faults concurrent --races reader --depth quick").exits(1);
    done.finding("atomic/concurrent");
}

#[test]
fn recovery_is_tried_on_each_folder_that_the_next_save_can_tell_apart() {
    // The folder has the same names after every kill, and only some contents stop the next save.
    let save = "test -s model && { tail -n 1 model | grep -q 01100 || exit; }; data > model";
    let done = run(save, CAT, "--faults kill --require recoverable --depth quick").exits(1);
    assert_eq!(done.finding("recoverable/kill")["save"], "failed");
}

#[test]
fn a_cut_line_that_trips_only_the_second_recovery_is_found() {
    // The save reads the log's whole lines, and then appends to whatever is there.
    let save = format!(
        "touch log; head -n $(wc -l < log) log | grep -qvx 'saved;' && exit 1; \
         printf saved >> log; printf ';\\n' >> log; {RENAME}"
    );
    run(&save, CAT, "--faults kill --require recoverable").exits(1).breaks("recoverable/kill");
}

#[test]
fn rivals_on_a_log_are_not_called_exhaustive() {
    if lacks_scheduling() {
        return;
    }
    let save = "{ cat log 2> /dev/null; echo $SAVECHECK_VERSION; } > next && mv next log";
    let flags = "--cumulative --faults concurrent --depth quick";
    let done = run(save, "cat log", flags).exits(0).says("Rivals are not tried");
    assert_eq!(done.scenario()["families"][0]["enumeration"], "sampled");
    run(save, "cat log", &format!("{flags} --races rivals,reader")).exits(3).says("rivals cannot");
}

#[test]
fn merge_refuses_a_shard_that_lacks_a_family() {
    let lab = Lab::new();
    for shard in [1, 2] {
        lab.run(RENAME, CAT, &format!("--faults kill,truncate --shard {shard}/2 --out s{shard}"));
    }
    edit(&lab, "s2/report.json", |report| {
        report["scenarios"][0]["shard"]["families"].as_array_mut().unwrap().pop();
    });
    lab.savecheck(&["merge", "s1", "s2"]).exits(2).says("lacks the family `truncate`");
}

#[test]
fn a_replay_that_proves_nothing_does_not_say_gone() {
    let lab = Lab::new();
    let load = |script: &str| lab.write("load.sh", format!("{PRELUDE}{script}"));
    load("test -e tmp.* && exit 1; cat model");
    let done = lab.run(RENAME, &format!("sh {}", lab.path("load.sh").display()), "--faults kill");
    let file = done.finding("atomic/kill")["replay"].as_str().unwrap().rsplit(' ').next().unwrap();
    // It passes when the finding's own trial is run, in both orders, then fails once, and never again.
    let count = lab.path("loads").display().to_string();
    load(&format!(
        "test -e tmp.* && echo >> {count} && [ $(wc -l < {count}) = 3 ] && exit 1; cat model"
    ));
    lab.savecheck(&["replay", file, "--jobs", "1", "--allow-write", "."])
        .exits(3)
        .says("but not when that trial was run again");
    edit(&lab, file, |stored| stored["finding"]["faults"] = json!([]));
    lab.savecheck(&["replay", file]).exits(2).says("has no trial to replay");
}

#[test]
fn a_load_that_spoils_the_next_save_is_not_taken_for_one_that_saves_on() {
    let keeps_a_stale_copy = "test -e copy || cp model copy; cat copy";
    run(RENAME, keeps_a_stale_copy, "--faults kill --depth quick").exits(1);
    run(RENAME, "cp model copy && cat copy", "--faults kill --depth quick").exits(0);
}

#[test]
fn a_load_that_resumes_and_saves_on_does_not_break_recoverable() {
    let save = "data > tmp.$$ && mv tmp.$$ step-$SAVECHECK_VERSION";
    let load = "cat $(ls step-* | tail -n 1) && echo trained > step-9";
    run(save, load, "--faults kill --require recoverable").exits(0).holds("recoverable/kill");
}
