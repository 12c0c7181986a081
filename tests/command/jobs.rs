//! `savecheck job`: an unchanged command, struck and restarted.

use serde_json::Value;

use crate::support::jobs::*;
use crate::support::*;

#[test]
fn a_sound_job_holds_everything_in_every_family_whatever_it_logs() {
    if lacks_python() {
        return;
    }
    let done =
        job("", "--result total --require honest,detectable,atomic,durable,verified,recoverable");
    let done = done.exits(0).breaks("").says("the check will take about");
    done.holds(
        "atomic/kill atomic/signal honest/enospc honest/stall durable/power verified/corrupt",
    );
}

#[test]
fn a_job_that_overwrites_its_checkpoint_cannot_restart_and_the_finding_replays() {
    if lacks_python() {
        return;
    }
    let lab = Lab::new();
    let done = job_in(&lab, "in-place", "--result total --faults kill", "job.py {dir}").exits(1);
    assert_eq!(causes(&done), ["overwritten-in-place"]);
    assert_eq!(done.finding("recoverable/kill")["load"], "refused");
    let replay = done.finding("atomic/kill")["replay"].as_str().unwrap();
    lab.shell(&format!("FLAW=in-place {replay}")).exits(1);
    lab.shell(replay).exits(0).says("is gone");
}

#[test]
fn a_restart_that_ends_right_but_repeats_saved_work_breaks_atomic() {
    if !lacks_python() {
        let done = job("forgives", "--result total --faults kill").exits(1).breaks("atomic/kill");
        assert_eq!(done.finding("atomic/kill")["load"], "nothing");
    }
}

#[test]
fn a_checkpoint_that_a_power_cut_takes_back_breaks_only_durable() {
    for flaw in ["unsynced", "synced-last"].into_iter().filter(|_| !lacks_python()) {
        let done = job(flaw, "--result total --faults power").exits(0).breaks("durable/power");
        assert_eq!(causes(&done), ["no-folder-sync"]);
    }
}

#[test]
fn a_result_that_is_not_synced_is_named_though_no_restart_reads_it() {
    if !lacks_python() {
        let done = job("unsynced-result", "--result total --faults power,torn").exits(0);
        assert_eq!(causes(&done), ["no-file-sync"]);
        done.breaks("durable/power durable/torn").says("`total` is renamed into place before");
    }
}

#[test]
fn a_checkpoint_that_no_restart_reads_is_a_finding_unless_it_is_a_copy() {
    if lacks_python() {
        return;
    }
    let lab = Lab::new();
    lab.write("numbered.py", include_str!("../support/workloads/numbered_job.py"));
    let check = |flaw| job_in(&lab, flaw, "--result total --faults kill", "numbered.py {dir}");
    assert_eq!(causes(&check("text").exits(1)), ["wrong-checkpoint-chosen"]);
    assert_eq!(causes(&check("text-pruned").exits(1)), ["pruned-wrong-checkpoint"]);
    assert_eq!(causes(&check("wary").exits(1)), ["wrong-checkpoint-chosen"]);
    for sound in ["number", "copies"] {
        check(sound).exits(0).breaks("");
    }
}

#[test]
fn a_folder_that_is_named_too_early_is_the_one_cause_whatever_strikes_its_first_call() {
    if lacks_python() {
        return;
    }
    let lab = Lab::new();
    lab.write("folders.py", include_str!("../support/workloads/folder_job.py"));
    let flags = "--result total --faults signal,power,torn --signals TERM";
    let done = job_in(&lab, "", flags, "folders.py {dir}").exits(1);
    assert_eq!(causes(&done), ["visible-before-complete"]);
    for pair in ["atomic/signal", "durable/power"] {
        assert_eq!(done.finding(pair)["load"], "refused");
    }
}

#[test]
fn an_incomplete_checkpoint_is_reported_once_and_hides_no_other_fault() {
    if !lacks_python() {
        let done = job("reseeds", "--result total --faults kill,enospc").exits(1);
        assert_eq!(causes(&done), ["incomplete-state"]);
        done.breaks("honest/control").holds("atomic/kill detectable/kill detectable/enospc");
    }
}

#[test]
fn without_a_result_to_compare_detectable_is_untested_and_files_are_suggested() {
    if lacks_python() {
        return;
    }
    let unnamed = job("", "--faults kill").exits(0).says("would serve as --result: `total`");
    let differing = job("unseeded", "--result total --faults kill");
    for done in [unnamed, differing.exits(3).says("`total` differs")] {
        assert_eq!(done.scenario()["guarantees"]["detectable"], "untested");
        done.holds("atomic/kill");
    }
}

#[test]
fn a_command_can_give_the_result_and_another_the_restart() {
    if lacks_python() {
        return;
    }
    let lab = Lab::new();
    lab.write("job.py", JOB);
    let scenario = |rounded: &str| {
        let keys = format!(
            "job = ['{0}', 'job.py', '{{dir}}']\nresume = 'FLAW=reseeds {0} job.py {{dir}}'\n\
             result-cmd = '{rounded} {{dir}}/total'\nfaults = 'kill'\nisolation = 'spawn'",
            interpreter()
        );
        lab.write("job.toml", keys);
        lab.savecheck(&["run", "job.toml", "--max-trials", "6"])
    };
    assert_eq!(causes(&scenario("cat").exits(1)), ["incomplete-state"]);
    scenario("test -s").exits(0).holds("detectable/kill");
}

#[test]
fn the_folder_can_be_put_at_a_built_in_path_and_what_is_there_stays() {
    if lacks_python()
        || lacks("namespaces", works("fuse with namespaces") && works("ptrace with namespaces"))
    {
        return;
    }
    let lab = Lab::new();
    let flags = "--result total --faults kill --at runs/first";
    job_in(&lab, "in-place", flags, "job.py").exits(1);
    assert!(!lab.path("runs").exists());
    lab.write("runs/first/state", "a real checkpoint");
    job_in(&lab, "", &format!("{flags} --backend ptrace"), "job.py").exits(0).holds("atomic/kill");
    assert_eq!(std::fs::read(lab.path("runs/first/state")).unwrap(), b"a real checkpoint");
    assert_eq!(std::fs::read_dir(lab.path("runs/first")).unwrap().count(), 1);
    job_in(&lab, "", "--at .", "job.py").exits(2).says("would hide the working folder");
}

#[test]
fn a_module_is_forked_and_a_job_takes_shards_and_a_baseline() {
    if lacks_python() {
        return;
    }
    let lab = Lab::new();
    let run = |flags: &str| {
        job_in(&lab, "in-place", &format!("--result total --faults kill {flags}"), "-m job {dir}")
    };
    run("--shard 1/2 --out a");
    run("--shard 2/2 --out b");
    let merged = lab.savecheck(&["merge", "a", "b"]).exits(1);
    let operations = merged.finding("atomic/kill")["operations"].as_array().unwrap();
    let is_from_the_job =
        |it: &Value| it["source"].as_str().is_some_and(|line| line.starts_with("job.py:"));
    assert!(operations.iter().any(is_from_the_job), "{}", merged.stdout);
    lab.shell("$SAVECHECK baseline savecheck-out > known.json").exits(0);
    run("--baseline known.json").exits(0).says("Known from the baseline");
}

#[test]
fn a_job_that_needs_a_call_which_its_store_refuses_breaks_atomic() {
    if !lacks_python() && !lacks("FUSE with namespaces", works("fuse with namespaces")) {
        let done = job("", "--result total --faults kill --model mountpoint-s3").exits(1);
        assert_eq!(done.finding("atomic/control")["cause"], "unsupported-call");
    }
}

#[test]
fn a_name_with_the_time_in_it_keeps_the_forks_and_a_real_difference_is_told() {
    if !lacks_python() {
        let flags = "--result total --faults kill --max-trials 4";
        let timed = job("timed-log", flags).exits(0);
        assert!(!timed.stderr.contains("fresh process"), "{}", timed.stderr);
        job("knows-forks", flags).exits(0).says("than in a fork: the calls on `forked` differ");
    }
}

#[test]
fn a_library_that_keeps_the_arguments_as_it_is_imported_has_those_of_each_fork() {
    if lacks_python() {
        return;
    }
    let lab = Lab::new();
    lab.write("library/words.py", "import sys\nWORDS = sys.argv");
    let count = "import pathlib, words
step = pathlib.Path(words.WORDS[1], 'step')
for done in range(int(step.read_text()) if step.exists() else 0, 3):
    step.write_text(str(done + 1))";
    lab.write("own/count.py", count);
    let check =
        "PYTHONPATH=$PWD/library $SAVECHECK job --faults kill -- python3 own/count.py {dir}";
    let done = lab.shell(check).exits(1).says("overwritten in place");
    assert!(!done.stderr.contains("fresh process"), "{}", done.stderr);
}

#[test]
fn the_help_of_job_lists_only_what_a_job_takes() {
    let help = |command| Lab::new().savecheck(&[command, "--help"]).exits(0).stdout;
    let (job, run) = (help("job"), help("run"));
    for option in ["--save <", "--saves <", "--history <", "--load-ranks <", "--cumulative["] {
        assert!(run.contains(option) && !job.contains(option), "{option}");
    }
    assert!(job.contains("--result <") && job.contains("--ranks <"), "{job}");
}
