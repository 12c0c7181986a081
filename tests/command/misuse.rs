//! Bad calls, bad scenario files and bad workloads end in a message that names the cause.

use crate::support::*;

const QUICK: &str = "--faults kill";

#[test]
fn bad_flags_are_named() {
    for (flags, message) in [
        ("--faults enospace", "enospc"),
        ("--fault kill", "--faults"),
        ("--model zfs", "btrfs"),
        ("--ranks 0", "from 1 to"),
        ("--ranks 40", "64 processes"),
        ("--timeout 0", "`timeout`"),
        ("--timeout nan", "`timeout`"),
        ("--history 99999", "at most 1000"),
        ("--jobs 0", "--jobs"),
        ("--shard 3/2", "K/N"),
        ("missing.toml", "cannot read missing.toml"),
        ("notes.txt", "neither a Python file"),
    ] {
        run(RENAME, CAT, flags).exits(2).says(message);
    }
    Lab::new().savecheck(&["run"]).exits(2).says("there is no workload");
    Lab::new().savecheck(&["run", "--save", "true"]).exits(2).says("needs a `load`");
}

#[test]
fn a_workload_that_cannot_be_judged_is_told_why() {
    for (save, load, message) in [
        ("echo no disk >&2; exit 7", CAT, "fails without any fault:\nno disk"),
        ("no-such-program", CAT, "not found"),
        ("data > $TMPDIR/model", CAT, "writes nothing under SAVECHECK_DIR"),
        (RENAME, "cat other", "the load of version 1 fails"),
        ("echo same > model", CAT, "prints the same for versions 1 and 2"),
        (RENAME, "true", "prints the same for versions 1 and 2"),
        (RENAME, "cat model; date +%N", "differs between two runs"),
        (RENAME, "cat model; echo $$", "differs between two runs"),
        ("data >> model", CAT, "--cumulative"),
        ("date +%N > model", CAT, "--expect"),
    ] {
        run(save, load, QUICK).exits(2).says(message);
    }
    run(RENAME, CAT, "--setup false").exits(2).says("the setup command fails");
    run("sleep 60", CAT, "--timeout 0.3").exits(2).says("hangs without any fault");
}

#[test]
fn an_error_replaces_the_report_of_an_earlier_run() {
    let lab = Lab::new();
    lab.run(RENAME, CAT, QUICK).exits(0);
    let failed = lab.run("false", CAT, QUICK).exits(2);
    assert_eq!(failed.report["scenarios"], serde_json::json!([]));
}

fn scenario(rest: &str) -> String {
    format!("save = '''\n{PRELUDE}\n{RENAME}\n'''\nload = 'cat $SAVECHECK_DIR/model'\n{rest}\n")
}

#[test]
fn a_scenario_files_error_names_the_line_the_key_and_the_near_match() {
    for (line, message) in [
        ("histroy = 2", "line 6: unknown key `histroy`. Did you mean `history`?"),
        ("time_limit = 2", "Did you mean `time-limit`?"),
        ("faults = ['kill', 'powr']", "line 6: `faults` cannot be `powr`. Did you mean `power`?"),
        ("model = 'apfs4000'", "posix, ext4, xfs, btrfs, nfs"),
        ("ranks = 'two'", "`ranks` cannot be `two`"),
        ("ranks = [1]", "`ranks` takes a single value"),
        ("setup = 3", "`setup` takes a command"),
        ("seed = ", "line 6"),
        ("load = 'again'", "line 6"),
        ("new-key = 1\nformat = 2", "upgrade"),
    ] {
        let lab = Lab::new();
        lab.write("s.toml", scenario(line));
        lab.savecheck(&["run", "s.toml"]).exits(2).says("s.toml").says(message);
    }
}

#[test]
fn a_bom_and_crlf_change_nothing_and_flags_override_the_file() {
    let (lab, plain) =
        (Lab::new(), scenario("faults = ['kill', 'power']\ndepth = 'quick'\nno-prune = true"));
    lab.write("s.toml", &plain);
    let expected = lab.savecheck(&["run", "s.toml"]).exits(1).timeless();
    assert_eq!(expected["name"], "s");
    lab.write("s.toml", format!("\u{feff}{}", plain.replace('\n', "\r\n")));
    assert_eq!(lab.savecheck(&["run", "s.toml"]).exits(1).timeless(), expected);
    lab.savecheck(&["run", "s.toml", "--faults", "kill"]).exits(0);
}

#[test]
fn of_several_scenarios_a_misuse_comes_before_a_failure_and_a_failure_before_no_verdict() {
    let lab = Lab::new();
    lab.write("fails.toml", scenario("faults = 'power'"));
    lab.write("untested.toml", scenario("faults = 'corrupt'"));
    lab.write("misused.toml", scenario("setup = 'false'"));
    let run = |files: &[&str]| lab.savecheck(&[&["run", "--depth", "quick"], files].concat());
    run(&["untested.toml", "fails.toml"]).exits(1);
    assert_eq!(run(&["misused.toml", "fails.toml"]).exits(2).scenario()["name"], "fails");
    run(&["fails.toml", "fails.toml"]).exits(2).says("two scenarios are named");
}

#[test]
fn out_keeps_what_savecheck_did_not_write() {
    let lab = Lab::new();
    let mine = ["savecheck-out/notes.txt", "savecheck-out/findings/mine.json"];
    mine.iter().for_each(|file| lab.write(file, "mine"));
    lab.run(IN_PLACE, CAT, QUICK).exits(1);
    lab.shell("cp savecheck-out/findings/run.atomic.* savecheck-out/findings/kept.json").exits(0);
    lab.run(RENAME, CAT, QUICK).exits(0);
    assert_eq!(lab.shell("ls savecheck-out/findings").stdout, "kept.json\nmine.json\n");
    lab.write("savecheck-out/report.json", "mine");
    lab.run(RENAME, CAT, QUICK).exits(2).says("was not written by savecheck");
    for file in mine.iter().chain(&["savecheck-out/report.json"]) {
        assert_eq!(std::fs::read(lab.path(file)).unwrap(), b"mine");
    }
}

#[test]
fn a_scenario_files_extension_may_be_in_capitals() {
    let lab = Lab::new();
    lab.savecheck(&["init", "SAVE.TOML"]).exits(0);
    lab.savecheck(&["run", "SAVE.TOML", "--faults", "power", "--require", "atomic"]).exits(0);
}

#[test]
fn bash_completes_commands_and_their_values_but_no_hidden_one() {
    let script = r#"source <("$SAVECHECK" completions bash)
        offer() { COMP_WORDS=(savecheck "$@") COMP_CWORD=$#; _savecheck savecheck "${@: -1}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"; }
        offer b; offer mount --model x"#;
    let lab = Lab::new();
    let offered = lab.finish(lab.command("bash").args(["-c", script])).exits(0).stdout;
    assert!(
        offered.contains("bench") && !offered.contains("built-in") && offered.ends_with("\nxfs\n"),
        "{offered}"
    );
}
