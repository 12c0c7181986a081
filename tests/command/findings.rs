//! What a finding tells its reader: a tested cause, what is lost, and the likeliest trial first.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::*;

const EXPECT: &str = "seq -f $SAVECHECK_VERSION-%05g 1100";

/// With a known reference, so that the control can be wrong.
fn unaided(save: &str, load: &str, history: &str) -> Done {
    let [save, load] = [save, load].map(|command| format!("{PRELUDE}{command}"));
    let flags = ["--expect", EXPECT, "--history", history, "--faults", "kill"];
    Lab::new().savecheck(&[&["run", "--save", &save, "--load", &load], &flags[..]].concat())
}

#[test]
fn a_save_that_is_wrong_without_any_fault_has_a_cause() {
    let newest = "cat $(ls -v | tail -n 1)";
    let numbered = "data > step-$SAVECHECK_VERSION";
    let parts = "data | split -l $((300 * SAVECHECK_VERSION))";
    for (save, load, history, cause) in [
        (
            &*format!("{numbered}; ls | head -n -2 | xargs rm -f"),
            newest,
            "9",
            "pruned-wrong-checkpoint",
        ),
        (numbered, "cat $(ls | tail -n 1)", "9", "wrong-checkpoint-chosen"),
        (parts, "cat *", "1", "stale-file"),
        ("touch model; (sleep 50; data > model) &", CAT, "0", "returns-early"),
    ] {
        assert_eq!(unaided(save, load, history).exits(1).finding("honest/control")["cause"], cause);
    }
    unaided(IN_PLACE, "cat modle", "1").exits(2).says("modle: No such file");
}

#[test]
fn a_small_value_shows_both_sides_and_another_type_says_so() {
    if lacks_python() {
        return;
    }
    let source = "
import json
def state(version): return {'step': 6 * version, 'rate': 0.5, 'seen': 100}
def save(state, dir): (dir / 'state').write_text(json.dumps({**state, 'rate': '0.5'}))
def load(dir): return {**json.loads((dir / 'state').read_text()), 'seen': 0}";
    let done = Lab::new().python(source, &[], "--faults kill").exits(1);
    let finding = done.finding("honest/control");
    assert_eq!(finding["cause"], "incomplete-state");
    assert_eq!(
        finding["load_message"],
        "state['rate'] has another type: got str, expected float, state['seen']: got 0, expected 100"
    );
}

#[test]
fn a_file_that_the_load_reads_but_does_not_trip_over_is_not_blamed() {
    let save = "echo saving >> log; data > notes; data > step-$SAVECHECK_VERSION";
    let load = "echo loading >> log; cat notes > /dev/null; cat $(ls step-* | tail -n 1)";
    let done = run(save, load, "--faults kill --depth quick").exits(1);
    for finding in done.scenario()["findings"].as_array().unwrap() {
        assert_eq!(finding["cause"], "visible-before-complete", "{}", done.stdout);
    }
}

#[test]
fn a_harmless_shared_file_hides_no_shared_temp_name() {
    if !lacks_scheduling() {
        let save = "echo 1 1<> format; data > next && mv next model";
        let done =
            run(save, "cat format > /dev/null; cat model", "--faults concurrent --races rivals")
                .exits(1);
        assert_eq!(done.finding("atomic/concurrent")["cause"], "shared-temp-name");
    }
}

#[test]
fn two_ranks_that_rewrite_one_index_lose_an_update() {
    if lacks_scheduling() {
        return;
    }
    let save = "{ cat index; echo $SAVECHECK_VERSION $RANK; } > next.$RANK && mv next.$RANK index";
    let lab = Lab::new();
    let flags = "--ranks 2 --cumulative --faults concurrent --races ranks --depth quick --setup";
    let call = format!(
        "$SAVECHECK run {flags} 'touch $SAVECHECK_DIR/index' --save 'cd $SAVECHECK_DIR; {save}' --load 'sort $SAVECHECK_DIR/index'"
    );
    assert_eq!(lab.shell(&call).exits(1).finding("honest/concurrent")["cause"], "lost-update");
}

#[test]
fn each_finding_says_what_is_lost() {
    let lost = |save, load, family| {
        let done = run(save, load, &format!("--faults {family} --depth quick"));
        let mut findings = done.scenario()["findings"].as_array().unwrap().iter();
        findings.next_back().unwrap()["lost"].as_str().unwrap().to_owned()
    };
    let zipped = "data | gzip -n > step-$SAVECHECK_VERSION";
    assert!(
        lost(zipped, "zcat $(ls | tail -n 1)", "kill")
            .starts_with("nothing, once `step-2` is removed")
    );
    assert!(lost("data | gzip -n > model", "zcat < model", "kill").starts_with("everything"));
    assert!(lost(IN_PLACE, CAT, "kill").contains("wrong data is loaded, with no error"));
    assert_eq!(lost(FSYNC_RENAME, CAT, "power"), "the work since version 1");
}

#[test]
fn one_cause_is_shown_once_with_its_files_and_its_likeliest_trial() {
    let save = "for f in a b; do data | gzip -n > $f || exit; done";
    let done =
        run(save, "gzip -t a b && zcat b", "--faults enospc,kill,power --depth quick").exits(1);
    assert_eq!(done.stdout.matches("overwritten in place").count(), 1, "{}", done.stdout);
    let first_trial = done.stdout.lines().find(|line| line.contains(" under ")).unwrap();
    assert!(first_trial.contains("under kill"), "{first_trial}");
    let tables =
        done.stdout.lines().filter(|line| line.starts_with("    ") && !line.contains("replay"));
    assert!(tables.clone().all(|line| line.chars().count() <= 100), "{}", done.stdout);
    let timeline = done.scenario()["timeline"].as_array().unwrap();
    assert_eq!(timeline[0]["operation"], "truncate a to 0 bytes");
    assert_ne!(timeline[0]["dangers"]["kill"], "safe");
    done.says("applies to  a, b");
}

#[test]
fn each_thread_and_each_library_gets_its_own_source_line() {
    if lacks_python() {
        return;
    }
    let lab = Lab::new();
    lab.write("site-packages/stash.py", "def put(path, data):\n    path.write_bytes(data)\n");
    let source = "import stash, threading
def state(version): return [b'%d' % version * 9] * 2
def load(dir): return [(dir / name).read_bytes() for name in 'ab']
def one(data, dir): stash.put(dir / 'a', data)
def other(data, dir): (dir / 'b').write_bytes(data)
def save(state, dir):
    threads = [threading.Thread(target=work, args=(state[0], dir)) for work in (one, other)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]";
    let path = lab.path("site-packages");
    let done =
        lab.python(source, &[("PYTHONPATH", path.to_str().unwrap())], "--faults kill").exits(1);
    for step in &done.scenario()["timeline"].as_array().unwrap()[..4] {
        let is_a = step["operation"].as_str().unwrap().contains(" a");
        assert_eq!(
            step["source"],
            if is_a { "workload.py:4, in stash.py:2" } else { "workload.py:5" }
        );
    }
}

#[test]
fn an_emptied_mapping_only_lacks_its_keys() {
    if lacks_python() {
        return;
    }
    let source = "def state(version): return {'step': str(version)}
def load(dir): return {'step': step for step in (dir / 'a').read_text()}
def save(state, dir): (dir / 'a').write_text(state['step'])";
    let done = Lab::new().python(source, &[], "--faults kill").exits(1);
    assert_eq!(done.finding("detectable/kill")["load_message"], "state['step'] is missing");
}

#[test]
fn a_helper_that_has_returned_is_not_the_source() {
    if lacks_python() {
        return;
    }
    let lab = Lab::new();
    lab.write("site-packages/settings.py", "import os\ndef mode(): return os.getpid() and 'w'\n");
    let stash = "import io, settings\ndef put(path): return io.FileIO(path, settings.mode())\n";
    lab.write("site-packages/stash.py", stash);
    let source = "import stash
def state(version): return b'%d' % version * 9
def load(dir): return (dir / 'a').read_bytes()
def save(state, dir): stash.put(f'{dir}/a').write(state)";
    let path = lab.path("site-packages");
    let done =
        lab.python(source, &[("PYTHONPATH", path.to_str().unwrap())], "--faults kill").exits(1);
    assert_eq!(done.scenario()["timeline"][0]["source"], "workload.py:4, in stash.py:2");
}

#[test]
fn a_small_baseline_excuses_only_its_own_causes() {
    let (lab, flags) = (Lab::new(), "--faults kill --require atomic");
    lab.run("rm -f model; data > next; mv next model", CAT, &format!("{flags} --out before"))
        .exits(1);
    let small = lab.savecheck(&["baseline", "before"]).exits(0).stdout;
    assert_eq!(
        small,
        include_str!("../samples/baseline-format-1.json").replace("\"stall\"", &later_families())
    );
    lab.write("small.json", include_str!("../samples/baseline-format-1.json"));
    lab.run(
        "rm -f model; data > other; mv other model",
        CAT,
        &format!("{flags} --baseline small.json"),
    )
    .exits(0);
    lab.run(IN_PLACE, CAT, &format!("{flags} --baseline small.json")).exits(1);
    let by_pairs = lab.run(IN_PLACE, CAT, &format!("{flags} --baseline before")).exits(0);
    assert!(!by_pairs.stdout.contains("(known from the baseline)"), "{}", by_pairs.stdout);
    by_pairs.says("new, but the baseline excuses it");
    lab.savecheck(&["diff", "before", "savecheck-out"])
        .says("new cause of atomic under kill: overwritten-in-place");
}

/// `stall` and the families after it, as a baseline lists them.
fn later_families() -> String {
    let later =
        savecheck::Family::EVERY.iter().skip_while(|family| **family != savecheck::Family::Stall);
    Vec::from_iter(later.map(|family| format!("\"{family}\""))).join(",")
}

#[test]
fn a_baseline_from_before_a_family_does_not_fail_on_it() {
    let lab = Lab::new();
    lab.run(IN_PLACE, CAT, "--faults kill --out before").exits(1);
    let flags = "--faults kill,signal --depth quick --baseline before";
    lab.run(IN_PLACE, CAT, flags).exits(1);
    lab.shell("sed -i s/existing_families/other_key/ before/report.json").exits(0);
    lab.run(IN_PLACE, CAT, flags).exits(0).says("The baseline is older than these families");
}

#[test]
fn an_interrupted_run_reports_what_it_has_found_and_never_passes() {
    // Each error leaves the save waiting, so the run is surely still under way.
    for (save, signal, verdict) in
        [(IN_PLACE, Signal::SIGTERM, "fail"), (RENAME, Signal::SIGINT, "inconclusive")]
    {
        let lab = Lab::new();
        let waiting = lab.path("waiting");
        let save = format!("{PRELUDE}{save} || {{ touch {}; sleep 100; }}", waiting.display());
        let mut run = Command::new(SAVECHECK);
        run.args([
            "run",
            "--save",
            &save,
            "--load",
            "cat $SAVECHECK_DIR/model",
            "--faults",
            "kill,enospc",
            "--allow-write=.",
        ]);
        let mut run = run
            .current_dir(lab.path(""))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        while !waiting.exists() {
            assert!(run.try_wait().unwrap().is_none());
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        kill(Pid::from_raw(run.id() as i32), signal).unwrap();
        let said: Vec<_> =
            BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap).collect();
        assert_eq!(run.wait().unwrap().signal(), Some(signal as i32));
        let before = said.iter().take_while(|line| !line.starts_with("interrupted"));
        assert_eq!(
            before.filter(|line| line.contains("found: ")).count(),
            usize::from(verdict == "fail")
        );
        let done = lab.shell("test -s savecheck-out/report.html").exits(0);
        assert_eq!(done.scenario()["verdict"], verdict);
        assert!(done.scenario()["reasons"][0].as_str().unwrap().contains("interrupted"));
    }
}
