//! Known savers get their known verdicts.

use crate::support::*;

const CRASHES: &str = "--faults enospc,kill,power,torn --depth quick";

/// Refuses a file that is not whole, so that a broken save is detectable.
const STRICT_CAT: &str =
    r#"test "$(cut -d- -f1 model | uniq -c | tr -d ' ' | cut -c-4)" = 1100 && cat model"#;

#[test]
fn saving_in_place_breaks_atomic() {
    let done = run(IN_PLACE, CAT, CRASHES).exits(1).holds("honest/enospc");
    for family in ["enospc", "kill", "power", "torn"] {
        assert_eq!(done.finding(&format!("atomic/{family}"))["cause"], "overwritten-in-place");
    }
    let full = done.finding("atomic/enospc");
    assert_eq!(full["save"], "failed");
    assert!(full["save_message"].as_str().unwrap().contains("No space left on device"));
}

#[test]
fn a_rename_survives_a_full_disk_and_a_kill_but_not_a_power_cut() {
    run(RENAME, CAT, CRASHES).exits(1).holds("atomic/enospc atomic/kill").breaks(
        "atomic/power atomic/torn detectable/power detectable/torn durable/power durable/torn",
    );
}

#[test]
fn an_fsync_of_the_file_leaves_only_durable_broken() {
    run(FSYNC_RENAME, CAT, CRASHES).exits(0).breaks("durable/power");
    run(FSYNC_RENAME, CAT, "--faults power --require durable").exits(1);
}

#[test]
fn an_fsync_of_the_folder_too_holds() {
    run(
        FSYNC_RENAME_FSYNC,
        CAT,
        &format!("{CRASHES} --require honest,detectable,atomic,durable,recoverable"),
    )
    .exits(0)
    .breaks("");
}

#[test]
fn without_a_checksum_even_that_misses_truncation() {
    run(FSYNC_RENAME_FSYNC, CAT, "--faults truncate,corrupt --depth quick")
        .exits(1)
        .breaks("detectable/truncate verified/corrupt");
    let save = "{ data | cksum; data; } > tmp && mv tmp model";
    let load = r#"test "$(head -1 model)" = "$(tail -n +2 model | cksum)" && tail -n +2 model"#;
    run(save, load, "--faults truncate,corrupt --depth quick --require detectable,verified")
        .exits(0)
        .breaks("");
}

#[test]
fn a_swallowed_error_breaks_honest() {
    let done = run("data > tmp; mv tmp model; true", CAT, "--faults enospc --depth quick").exits(1);
    assert_eq!(done.finding("honest/enospc")["save"], "ok");
}

#[test]
fn a_save_that_swallows_only_the_error_on_its_last_byte_breaks_honest_at_every_depth() {
    let save = "data > tmp || exit; printf . >> tmp; mv tmp model";
    for seed in 0..3 {
        let done = run(save, CAT, &format!("--faults enospc --depth quick --seed {seed}")).exits(1);
        assert!(
            done.finding("honest/enospc")["trial"]
                .as_str()
                .unwrap()
                .contains("after 8,801 more bytes")
        );
    }
}

#[test]
fn an_in_place_save_of_equal_size_fails_only_if_a_neighbour_takes_what_it_frees() {
    let done = run(IN_PLACE, CAT, "--faults enospc --depth quick");
    assert!(done.finding("atomic/enospc")["trial"].as_str().unwrap().contains("a neighbour takes"));
}

#[test]
fn a_loader_that_starts_afresh_on_damage_has_not_detected_it() {
    let load = format!("{{ {STRICT_CAT}; }} 2>/dev/null || echo afresh");
    let done = run(FSYNC_RENAME_FSYNC, &load, "--faults truncate --depth quick").exits(1);
    assert_eq!(done.finding("detectable/truncate")["load"], "wrong");
}

#[test]
fn with_no_history_a_refusal_is_no_loss() {
    let load = "test $(wc -c < model) = 8800 && cat model";
    run(IN_PLACE, load, "--faults kill,enospc --depth quick --history 0")
        .exits(0)
        .holds("atomic/kill atomic/enospc");
    run(IN_PLACE, load, "--faults kill,enospc --depth quick")
        .exits(1)
        .breaks("atomic/kill atomic/enospc");
}

#[test]
fn falling_back_past_the_previous_version_is_older() {
    let save = "rm -f $((SAVECHECK_VERSION - 1)).x; test -e 1.keep || data > 1.keep; data > tmp && mv tmp $SAVECHECK_VERSION.x";
    let done = run(
        save,
        "cat $(ls 1.keep *.x 2>/dev/null | sort | tail -1)",
        "--faults kill --history 2 --cumulative",
    )
    .exits(1);
    assert_eq!(done.finding("atomic/kill")["load"], "older");
}

#[test]
fn a_lock_file_left_by_a_kill_breaks_recoverable() {
    let done = run(&format!("mkdir lock && {RENAME} && rmdir lock"), CAT, "--faults kill")
        .exits(0)
        .breaks("recoverable/kill");
    assert!(
        done.finding("recoverable/kill")["save_message"].as_str().unwrap().contains("File exists")
    );
}

#[test]
fn process_ids_are_not_reused_by_the_recovering_save() {
    run(
        "set -C; data > tmp.$$ && mv tmp.$$ model",
        CAT,
        "--faults kill,enospc --depth quick --require recoverable",
    )
    .exits(0)
    .breaks("");
}

#[test]
fn the_folders_path_changes_no_verdict() {
    let save = r#"data > v$SAVECHECK_VERSION && sync v$SAVECHECK_VERSION . && ln -s "$PWD/v$SAVECHECK_VERSION" l.$$ && mv -T l.$$ latest && sync ."#;
    run(save, r#"sha256sum "$SAVECHECK_DIR/latest""#, &format!("{CRASHES} --jobs 2"))
        .exits(0)
        .breaks("");
}

#[test]
fn a_load_may_choose_by_modification_time() {
    let save = "data > .tmp && mv .tmp $((9 - SAVECHECK_VERSION))";
    run(
        save,
        "test -n \"$(ls)\" && cat $(ls -t | head -1)",
        "--faults kill,enospc --depth quick --history 3",
    )
    .exits(0)
    .breaks("");
}

#[test]
fn a_move_from_tmpdir_is_atomic_only_on_the_same_filesystem() {
    let save = r#"data > "$TMPDIR/new" && mv "$TMPDIR/new" model"#;
    run(save, CAT, "--faults kill --tmpdir inside").exits(0);
    run(save, CAT, "--faults kill").exits(1);
}

#[test]
fn a_log_is_judged_with_cumulative() {
    let (append, load) = ("echo step $SAVECHECK_VERSION >> log", "grep -x 'step [0-9]' log");
    let flags = "--faults enospc,kill --cumulative";
    let glued = run(append, load, flags).exits(1);
    assert_eq!(glued.finding("honest/enospc")["cause"], "partial-append");
    let whole_lines = "head -n $(wc -l < log) log | grep .";
    let done = run(&format!("{DROP_CUT_LINE}; {append}"), whole_lines, flags).exits(0);
    assert!(done.covered("trials") > 3);
}

#[test]
fn with_a_known_reference_a_control_that_loads_wrongly_breaks_honest() {
    let lab = Lab::new();
    let [save, load] = ["test -e model || echo $SAVECHECK_VERSION > model; touch done", CAT]
        .map(|command| format!("{PRELUDE}{command}"));
    let done = lab
        .savecheck(&[
            "run",
            "--save",
            &save,
            "--load",
            &load,
            "--expect",
            "echo $SAVECHECK_VERSION",
        ])
        .exits(1)
        .breaks("honest/control");
    assert_eq!(done.finding("honest/control")["load"], "old");
    lab.shell(done.finding("honest/control")["replay"].as_str().unwrap()).exits(1);
}

#[test]
fn setup_prepares_the_folder_once() {
    let lab = Lab::new();
    let [save, load] = [format!("cd sub && {RENAME}"), "cat sub/model".into()]
        .map(|command| format!("{PRELUDE}{command}"));
    lab.savecheck(&[
        "run",
        "--save",
        &save,
        "--load",
        &load,
        "--setup",
        "mkdir $SAVECHECK_DIR/sub",
        "--faults",
        "kill",
    ])
    .exits(0);
}

#[test]
fn a_run_that_tested_too_little_gives_no_verdict() {
    run(RENAME, CAT, "--faults corrupt --depth quick")
        .exits(3)
        .says("no trial tested a required guarantee");
    run(RENAME, CAT, "--faults kill --require atomic,durable")
        .exits(3)
        .says("`durable` is required");
    run(RENAME, CAT, "--faults concurrent --races ranks").exits(3).says("--ranks above 1");
    let cut = run(RENAME, CAT, "--faults enospc --time-limit 0").exits(3).says("--time-limit");
    assert_eq!(cut.scenario()["verdict"], "inconclusive");
    run(IN_PLACE, CAT, "--faults kill --require atomic,durable").exits(1);
}

#[test]
fn a_failure_that_does_not_come_again_gives_no_verdict() {
    let lab = Lab::new();
    let load = format!(
        "test -e tmp.* && mkdir {} 2>/dev/null && exit 1; cat model",
        lab.path("once").display()
    );
    lab.run(RENAME, &load, "--faults kill --allow-write .")
        .exits(3)
        .says("but not when that trial was run again")
        .breaks("");
}

#[test]
fn a_replay_fails_until_the_save_is_fixed_and_extracts_the_damage() {
    let lab = Lab::new();
    let edit = |save: &str| lab.write("save.sh", format!("{PRELUDE}{save}"));
    edit(IN_PLACE);
    let done = lab.savecheck(&[
        "run",
        "--save",
        "sh save.sh",
        "--load",
        "cat $SAVECHECK_DIR/model",
        "--faults",
        "kill",
    ]);
    let replay = done.finding("atomic/kill")["replay"].as_str().unwrap();
    lab.shell(&format!("cd / && {replay} --extract {}", lab.path("left").display())).exits(1);
    assert_eq!(std::fs::read(lab.path("left/model")).unwrap().len(), 4096);
    lab.shell(&format!("{replay} --extract left")).exits(2).says("new or empty folder");
    edit(&format!("mkdir -p a b c d; touch e f; {IN_PLACE}"));
    lab.shell(replay).exits(1).says("another trial shows the same failure");
    edit(RENAME);
    lab.shell(replay).exits(0);
}
