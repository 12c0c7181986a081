//! Every road to durability counts, its near miss does not, and errors on the way must be heeded.

use crate::support::durability::*;
use crate::support::*;

fn counts(name: &str, near_miss: &str) {
    if !lacks_python() {
        road(name, ALL_SIX).exits(0).breaks("");
        road(near_miss, "--faults power").exits(1).breaks("atomic/power durable/power");
    }
}

#[test]
fn fsync_counts_but_not_of_the_folder_alone() {
    counts("fsync", "fsync-of-the-folder");
}

#[test]
fn fdatasync_counts_but_not_sync_file_range() {
    counts("fdatasync", "sync_file_range");
}

#[test]
fn o_sync_counts_but_not_on_another_descriptor() {
    counts("O_SYNC", "O_SYNC-on-another-descriptor");
}

#[test]
fn o_dsync_counts_but_not_a_plain_close() {
    counts("O_DSYNC", "close");
}

#[test]
fn msync_counts_but_not_munmap() {
    counts("msync", "munmap");
}

#[test]
fn sync_counts_but_not_before_the_write() {
    counts("sync", "sync-too-early");
}

#[test]
fn syncfs_counts_but_not_of_another_filesystem() {
    counts("syncfs", "syncfs-elsewhere");
}

#[test]
fn retrying_a_failed_fsync_breaks_honest() {
    if !lacks_python() {
        for model in ["posix", "xfs"] {
            let done =
                road("fsync-retried", &format!("--faults error --depth standard --model {model}"))
                    .exits(1);
            assert_eq!(done.finding("honest/error")["cause"], "retried-sync");
        }
    }
}

#[test]
fn ignoring_a_short_write_breaks_honest() {
    if !lacks_python() {
        road("one-write", "--faults short-write")
            .exits(1)
            .breaks("honest/short-write atomic/short-write");
    }
}

#[test]
fn a_finding_says_which_real_filesystems_reach_it() {
    let everywhere = run(RENAME, CAT, "--faults power --depth quick");
    assert_eq!(
        everywhere.finding("atomic/power")["reachable_on"],
        serde_json::json!(["ext4", "xfs", "btrfs"])
    );
    // Syncing a new file also stores its name on all three, though POSIX does not say so.
    let (save, load) =
        ("data > v$SAVECHECK_VERSION && sync v$SAVECHECK_VERSION", "cat $(ls v* | tail -1)");
    let nowhere = run(save, load, "--faults power --depth quick").says("portability");
    assert_eq!(nowhere.finding("durable/power")["reachable_on"], serde_json::json!([]));
    for model in ["ext4", "xfs", "btrfs"] {
        run(save, load, &format!("--faults power --depth quick --model {model}"))
            .holds("durable/power");
    }
}

#[test]
fn the_report_says_whether_crash_states_were_enumerated_or_sampled() {
    let enumeration = |save| {
        run(save, CAT, "--faults power --depth quick").scenario()["families"][0]["enumeration"]
            .clone()
    };
    assert_eq!(enumeration(RENAME), "exhaustive");
    assert_eq!(enumeration("for n in $(seq 12); do echo > $n; done; data > model"), "sampled");
}

#[test]
fn an_error_that_is_survived_is_followed_by_a_power_cut() {
    let save = format!("{FSYNC_RENAME} && {{ sync . || true; }}");
    run(&save, CAT, "--faults power --depth quick").breaks("");
    let done = run(&save, CAT, "--faults error,power").breaks("durable/power");
    assert!(
        done.finding("durable/power")["trial"].as_str().unwrap().contains("; then power fails")
    );
}

#[test]
fn the_recovering_save_is_killed_too() {
    // One kill leaves only the backup, and the next save starts by deleting that.
    let save =
        "rm -f backup; data > tmp && { ! test -e model || mv model backup; } && mv tmp model";
    let load = "cat model 2>/dev/null || cat backup";
    let done = run(save, load, "--faults kill").exits(1).breaks("atomic/kill");
    assert_eq!(done.finding("atomic/kill")["faults"].as_array().unwrap().len(), 2);
    run(&save["rm -f backup; ".len()..], load, "--faults kill").exits(0);
}

#[test]
fn where_sync_cannot_be_seen_the_report_says_so() {
    if lacks("FUSE", works("fuse with namespaces")) {
        return;
    }
    // A process can have only one seccomp listener, so a savecheck inside another gets none.
    let lab = Lab::new();
    lab.write("save.sh", format!("{PRELUDE}{RENAME}"));
    let inner = "$SAVECHECK run --save 'sh save.sh' --load 'cat $SAVECHECK_DIR/model' --faults kill > inner";
    lab.savecheck(&[
        "run",
        "--setup",
        inner,
        "--save",
        "false",
        "--load",
        "false",
        "--allow-write",
        ".",
    ])
    .exits(2)
    .says("the save of version 1 fails");
    lab.shell("cat inner").says("does not let savecheck see `sync` and `syncfs`");
}
