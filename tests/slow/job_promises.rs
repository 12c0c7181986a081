//! What a job has promised, for each kind of habit that could hide a flaw or feign one.

use serde_json::Value;

use crate::support::jobs::*;
use crate::support::*;

const STEPS: &str = r"--progress 'step (\d+)'";

fn check(habits: &str, flags: &str) -> Done {
    with_habits(&Lab::new(), habits, &format!("--result final --signals TERM {flags}"))
}

#[track_caller]
fn passes(habits: &str, flags: &str) -> Done {
    check(habits, flags).exits(0)
}

#[track_caller]
fn fails(habits: &str, flags: &str, cause: &str) -> Done {
    let done = check(habits, flags).exits(1);
    assert_eq!(causes(&done), [cause], "{}", done.stdout);
    done
}

fn worst_loss<'a>(done: &'a Done, fault: &str) -> &'a Value {
    let mut families = done.scenario()["families"].as_array().unwrap().iter();
    &families.find(|family| family["fault"] == fault).unwrap()["worst_loss"]
}

#[test]
fn the_output_leads_with_the_steps_that_a_fault_loses() {
    if lacks_python() {
        return;
    }
    let done = passes("prints seldom", &format!("--faults kill,enospc {STEPS}"));
    assert_eq!(worst_loss(&done, "kill"), 4);
    done.says("A kill or a full disk loses at most 4 steps.").says("`last`, in 2 saves");
    assert_eq!(worst_loss(&passes("", "--faults kill"), "kill"), &Value::Null);
    fails("prints seldom", &format!("--faults kill --max-lost 3 {STEPS}"), "too-much-lost");
}

#[test]
fn a_job_that_saves_and_never_resumes_fails() {
    if lacks_python() {
        return;
    }
    fails("ignores", "--faults kill", "never-resumes").breaks("atomic/control");
    fails("ignores numbered prints", &format!("--faults kill {STEPS}"), "never-resumes");
    fails("never-loads numbered prints", "--faults kill", "never-resumes");
    check("never-loads numbered", "--faults kill --max-trials 4").exits(3).says("--progress");
    fails("never-loads seldom", "--faults kill", "never-resumes");
    let marked = with_habits(&Lab::new(), "ignores only-a-marker", "--faults kill").exits(1);
    assert_eq!(causes(&marked), ["never-resumes"]);
    let resume = format!("--resume '{} habits.py {{dir}} fails'", interpreter());
    fails("", &format!("--faults kill {resume}"), "never-resumes").says("no momentum");
}

#[test]
fn state_that_a_checkpoint_lacks_is_one_finding() {
    if lacks_python() {
        return;
    }
    for habits in ["forgets-step", "skips-after-epoch", "set-order"] {
        fails(habits, "--faults kill", "incomplete-state").breaks("honest/control");
    }
    fails("set-order", "--faults kill --isolation spawn --max-trials 2", "incomplete-state");
}

#[test]
fn a_restart_may_save_the_step_that_it_resumes_from() {
    if lacks_python() {
        return;
    }
    let check = |habits| with_habits(&Lab::new(), habits, "--result last --faults kill");
    check("saves-first short").exits(0);
    assert_eq!(causes(&check("saves-first short unsaved-noise").exits(1)), ["incomplete-state"]);
}

#[test]
fn a_restart_is_struck_too() {
    if lacks_python() {
        return;
    }
    for family in ["kill", "enospc"] {
        let done = fails("counts-from-start", &format!("--faults {family}"), "incomplete-state");
        done.says("a checkpoint that a resumed job has saved");
    }
}

#[test]
fn what_else_lies_in_the_folder_changes_no_verdict() {
    if lacks_python() {
        return;
    }
    fails("cache deletes-first", "--faults kill", "deleted-before-saving");
    for log in ["cuts-log-back", "history", "history prints", "unread-history"] {
        passes(log, "--faults kill,enospc --max-trials 30");
    }
    passes("short skips-when-done", "--faults kill,truncate");
    with_habits(&Lab::new(), "numbered digit", "--result model18.pt --faults kill").exits(0);
}

#[test]
fn no_cache_hides_the_size_of_a_log() {
    if lacks_python() {
        return;
    }
    passes("header", "--faults kill --result-cmd 'grep -c header {dir}/log'");
}

#[test]
fn rows_that_a_restart_adds_again_are_named() {
    if lacks_python() {
        return;
    }
    fails("log", "--faults kill --result log", "incomplete-state").says("cut the file back");
    passes("cuts-log-back", "--faults kill --result log --max-trials 20");
}

#[test]
fn every_member_of_a_series_is_a_promise() {
    if lacks_python() {
        return;
    }
    fails("numbered prunes-as-text", "--faults kill", "pruned-wrong-checkpoint");
    fails("numbered text-order long", "--faults kill", "wrong-checkpoint-chosen");
    fails("numbered reads-all", "--faults kill", "wrong-checkpoint-chosen");
    fails("short cleans-up", "--faults kill", "deleted-before-saving").says("at its end");
    for seed in 0..3 {
        check("numbered unsorted", &format!("--faults kill --seed {seed}"))
            .exits(1)
            .says("is listed");
    }
}

#[test]
fn a_series_that_no_restart_reads_needs_to_be_named() {
    if lacks_python() {
        return;
    }
    check("from-best", "--faults kill")
        .exits(3)
        .says("--checkpoints GLOB")
        .says("never read   `last`");
    check("from-best last", "--faults kill").exits(3).says("--checkpoints GLOB");
    fails("from-best", "--faults kill --checkpoints last", "wrong-checkpoint-chosen");
}

#[test]
fn signals_come_during_the_work() {
    if lacks_python() {
        return;
    }
    fails("slow saves-in-handler", "--faults signal", "saved-mid-step");
    let flags = format!("--faults signal --signals USR1 --max-lost 1 {STEPS}");
    fails("slow prints seldom stops", &flags, "too-much-lost");
    passes("slow prints seldom saves-and-stops", &flags);
}

#[test]
fn the_save_of_a_handler_is_struck_too() {
    if lacks_python() {
        return;
    }
    passes("log short only-when-told saves-and-stops", "--faults signal")
        .says("only after a signal");
    for second in ["kill", "enospc"] {
        let done = check("overwrites-and-stops", &format!("--faults signal,{second}")).exits(1);
        assert_eq!(causes(&done), ["overwritten-in-place"], "{}", done.stdout);
    }
    passes("log saves-and-stops short", "--faults signal,enospc,error").holds("atomic/enospc");
}

#[test]
fn a_restart_from_the_checkpoint_of_a_handler_is_killed_too() {
    if lacks_python() {
        return;
    }
    // Only a signal in the first step gives a name that sorts last as text.
    let habits = "slow prints numbered fives prunes-as-text saves-and-stops";
    passes(habits, "--faults kill --max-trials 20");
    fails(habits, "--faults kill,signal", "pruned-wrong-checkpoint");
}

#[test]
fn signals_come_early_in_work_that_only_the_control_does_slowly() {
    if !lacks_python() {
        let habits = "computes numbered fives prunes-as-text saves-and-stops";
        fails(habits, "--faults kill,signal", "pruned-wrong-checkpoint");
    }
}

#[test]
fn the_exports_of_a_job_that_saves_only_on_a_signal_are_not_its_checkpoints() {
    if !lacks_python() {
        let habits = "slow only-when-told saves-and-stops exports";
        check(habits, "--faults signal --max-trials 4").exits(3).says("--progress");
    }
}

#[test]
fn the_shards_of_a_cache_do_not_pass_a_job_that_ignores_what_its_handler_saves() {
    if !lacks_python() {
        let habits = "slow only-when-told saves-and-stops cache-in-shards ignores";
        check(habits, "--faults signal --max-trials 4").exits(3).says("--progress");
    }
}

#[test]
fn a_baseline_for_incomplete_state_excuses_nothing_that_a_signal_adds() {
    if lacks_python() {
        return;
    }
    let (lab, flags) = (Lab::new(), "--result final --faults signal --signals TERM");
    with_habits(&lab, "unsaved-noise skips-when-done", flags).exits(1);
    lab.shell("$SAVECHECK baseline savecheck-out > known.json").exits(0);
    let check = |habits| with_habits(&lab, habits, &format!("{flags} --baseline known.json"));
    check("unsaved-noise skips-when-done").exits(0);
    check("unsaved-noise skips-when-done breaks").exits(1).says("takes it for done");
}

#[test]
fn a_fault_that_the_job_survives_is_followed_by_a_kill() {
    if lacks_python() {
        return;
    }
    let done = check("slow short background", "--faults stall,kill --stall 0.3").exits(1);
    assert!(causes(&done).contains(&"live-buffers"), "{}", done.stdout);
}

#[test]
fn a_job_that_saves_by_the_clock_is_judged_by_its_own_saves_or_not_at_all() {
    if lacks_python() {
        return;
    }
    passes("by-the-clock prints", &format!("--faults kill,enospc --max-trials 25 {STEPS}"));
    passes("by-the-clock prints", "--faults kill --max-trials 25");
    fails(
        "by-the-clock prints deletes-first",
        "--faults kill --max-trials 25",
        "deleted-before-saving",
    );
    check("by-the-clock", "--faults kill --max-trials 5").exits(3).says("--progress");
    check("by-the-clock late-at-first", "--faults kill --max-trials 5").exits(3).says("--progress");
}

#[test]
fn a_best_model_that_is_written_after_its_checkpoint_is_named() {
    if lacks_python() {
        return;
    }
    let flags = format!("--faults kill --result best {STEPS}");
    fails("prints numbered exports-best", &flags, "not-committed-together")
        .says("write `best` before the checkpoint");
    passes("prints numbered exports-best-first", &flags).says("as `error` is");
}

#[test]
fn a_restart_that_refuses_a_finished_job_is_blamed_for_just_that() {
    if lacks_python() {
        return;
    }
    for habits in ["prints refuses-when-done", "prints refuses-when-done locks-saves"] {
        fails(habits, &format!("--faults kill {STEPS}"), "fails-when-done");
    }
}

#[test]
fn the_lock_of_a_save_is_no_checkpoint() {
    if !lacks_python() {
        let done = passes("prints locks-saves", &format!("--faults kill {STEPS}"));
        assert!(!done.says("`last`, in 4 saves").stdout.contains("saving"));
    }
}

#[test]
fn a_result_that_cannot_be_compared_is_no_pass() {
    if lacks_python() {
        return;
    }
    check("stamped-result", "--faults kill --require atomic").exits(3).says("differ in the result");
}

#[test]
fn a_lock_that_a_kill_leaves_is_the_cause_however_the_restart_ends() {
    if lacks_python() {
        return;
    }
    fails("lock", "--faults kill", "blocked-by-litter");
    fails("lock loudly", "--faults kill", "blocked-by-litter");
    with_habits(&Lab::new(), "lock", "--faults kill").exits(1);
}

#[test]
fn the_rollback_of_a_database_is_no_repeated_work() {
    if lacks_python() {
        return;
    }
    for habits in ["database", "database wal"] {
        passes(habits, "--faults kill,enospc --max-trials 40").says("in 5 saves");
    }
}

#[test]
fn making_the_tables_of_a_database_is_no_checkpoint() {
    if lacks_python() {
        return;
    }
    for habits in ["database never-loads", "database ignores prints"] {
        fails(habits, "--faults kill", "never-resumes");
    }
    passes("database prints slow only-when-told saves-and-stops", "--faults kill,signal");
}

#[test]
fn a_checkpoint_in_two_commits_is_named() {
    if lacks_python() {
        return;
    }
    fails("database commits-twice prints", "--faults kill", "not-committed-together");
}

#[test]
fn a_restart_has_a_time_of_its_own() {
    if lacks_python() {
        return;
    }
    let flags = "--result at-*/final --faults kill --max-trials 8";
    with_habits(&Lab::new(), "timed-folder short skips-when-done", flags).exits(0);
}

#[test]
fn a_move_that_only_at_has_turned_into_a_copy_is_not_blamed_on_the_job() {
    if lacks_python() {
        return;
    }
    if !lacks("FUSE with namespaces", works("fuse with namespaces")) {
        check("built-in-folder short", "--faults kill --at out").exits(3).says("moves `staged`");
    }
}

#[test]
fn outputs_and_rows_that_a_restart_skips_are_promises() {
    if lacks_python() {
        return;
    }
    let job = |result, script| {
        let flags = ["job", "--result", result, "--faults=kill,enospc", "--depth=quick"];
        Lab::new().savecheck(&[&flags[..], &["--", "sh", "-ec", script]].concat())
    };
    let skips = "cd {dir}; for n in 1 2 3; do test -e out$n || { echo $n > t; mv t out$n; }; done";
    job("out*", skips).exits(0).holds("atomic/kill atomic/enospc");
    let starts_afresh = r#"cd {dir}; touch rows; test -z "$(tail -c 1 rows)" || : > rows
            for n in $(seq $(($(wc -l < rows) + 1)) 4); do echo "row $n" >> rows; done"#;
    job("rows", starts_afresh).exits(1).breaks("atomic/enospc");
}

#[test]
fn at_length_retries_that_end_within_the_timeout_are_no_hang() {
    if lacks_python() {
        return;
    }
    passes("retries short", "--faults enospc --max-trials 1 --timeout 120");
}

#[test]
fn a_restart_that_saves_over_what_it_has_yet_to_read_overwrites_in_place() {
    if lacks_python() {
        return;
    }
    fails("lazy in-place", "--faults kill", "overwritten-in-place");
    passes("lazy", "--faults kill");
}
