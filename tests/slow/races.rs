//! Ranks, rivals and readers.

use std::panic::UnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::support::races::*;
use crate::support::*;

const FIXED_TEMP: &str = "data > tmp && mv tmp model";

const EARLY: &str = "--ranks 2 --faults concurrent --races early-reader";

const SHARDS: &str = "data > tmp.$$ && mv tmp.$$ shard$RANK";

#[test]
fn a_fixed_temp_name_is_caught_and_a_unique_one_holds() {
    if lacks_scheduling() {
        return;
    }
    let caught = run(FIXED_TEMP, CAT, RIVALS).exits(1).says("writer 1").says("writer 2");
    let finding = caught.finding("detectable/concurrent");
    assert_eq!(finding["cause"], "shared-temp-name");
    let mut turns: Vec<_> = finding["operations"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|operation| operation["process"].as_u64())
        .collect();
    turns.dedup();
    assert_eq!(turns.len(), 3, "one preemption is enough:\n{}", caught.stdout);
    run(RENAME, CAT, "--faults concurrent --writers 3").exits(0).breaks("");
}

#[test]
fn a_save_that_takes_other_steps_in_each_run_is_preempted_at_the_same_places() {
    if lacks_scheduling() {
        return;
    }
    let probes = "for n in $(seq $(od -An -N1 -tu1 /dev/urandom)); do test -e probe$n; done";
    let flags = format!("{RIVALS} --depth quick --max-trials 8");
    for seed in 0..3 {
        let caught =
            run(&format!("{probes}; {FIXED_TEMP}"), CAT, &format!("{flags} --seed {seed}"));
        assert_eq!(caught.exits(1).finding("detectable/concurrent")["cause"], "shared-temp-name");
    }
    run(&format!("{probes}; {RENAME}"), CAT, &flags).exits(0).breaks("");
}

#[test]
fn each_kind_of_lock_keeps_rivals_apart() {
    if lacks_scheduling() || lacks_python() {
        return;
    }
    let locked = |lock, flags| {
        Lab::new().python(
            include_str!("../support/workloads/locks.py"),
            &[("LOCK", lock)],
            &format!("{RIVALS} --depth quick {flags}"),
        )
    };
    for lock in ["flock", "fcntl", "ofd", "O_EXCL"] {
        assert!(locked(lock, "").exits(0).covered("schedules") > 1, "{lock}");
    }
    locked("disjoint-ranges", "--depth standard").exits(1);
    locked("flock", "--locks ineffective --depth standard").exits(1);
}

#[test]
fn appends_of_ranks_are_neither_lost_nor_split() {
    if lacks_scheduling() {
        return;
    }
    // One write() of 300 KB, which reaches the disk in three pieces.
    let save = "head -c 300000 /dev/zero | tr '\\0' $RANK | dd of=log.$SAVECHECK_VERSION bs=300000 iflag=fullblock oflag=append conv=notrunc status=none";
    let load = "f=$(ls log.* | tail -1); echo $f $(wc -c < $f) $(tr -s 01 < $f | wc -c)";
    let done = run(save, load, "--ranks 2 --faults concurrent --races ranks").exits(0);
    assert!(done.covered("schedules") >= 2);
    run(
        &save.replace("bs=300000", "bs=100000"),
        load,
        "--ranks 2 --faults concurrent --races ranks",
    )
    .exits(1);
}

#[test]
fn a_rank_that_returns_before_the_save_is_done_is_caught_and_a_barrier_holds() {
    if lacks_scheduling() {
        return;
    }
    let caught = run(RANK_0_SAVES, CAT, EARLY).exits(1).breaks("honest/concurrent");
    assert_eq!(caught.finding("honest/concurrent")["load"], "old");
    run(&format!("{RANK_0_SAVES}; {PIPE_BARRIER}"), CAT, EARLY).exits(0);
    for wait in ["sleep 0.01", ":"] {
        let flag = "done.$SAVECHECK_VERSION";
        run(&format!("{RANK_0_SAVES}; test $RANK != 0 || touch {flag}; until test -e {flag}; do {wait}; done"), CAT, &format!("{EARLY} --depth quick")).exits(0);
    }
}

#[test]
fn a_deadlock_is_a_hang() {
    if lacks_scheduling() {
        return;
    }
    let save = format!(
        "exec 8>>$((SAVECHECK_VERSION % 2)) 9>>$((1 - SAVECHECK_VERSION % 2)); flock 8 && flock 9 && {RENAME}"
    );
    let done = run(&save, CAT, &format!("{RIVALS} --timeout 1.5"))
        .exits(1)
        .breaks("detectable/concurrent");
    assert_eq!(done.finding("detectable/concurrent")["save"], "hung");
}

#[test]
fn a_fault_can_hit_one_rank_while_the_rest_go_on() {
    if lacks_scheduling() {
        return;
    }
    // Rank 1 commits without waiting to hear that rank 0 is done, which it always is without faults.
    let save = "mkdir -p v$SAVECHECK_VERSION && data > v$SAVECHECK_VERSION/$RANK && { test $RANK = 0 || { ln -s v$SAVECHECK_VERSION l$$ && mv -T l$$ latest; }; }";
    let done = run(save, "cat latest/0 latest/1", "--ranks 2 --faults kill,error").exits(1);
    assert!(done.finding("atomic/kill")["trial"].as_str().unwrap().contains("rank 0"));
    assert!(done.finding("atomic/error")["trial"].as_str().unwrap().contains("rank 0"));
}

#[test]
fn eight_ranks_finish_and_the_report_counts_their_schedules() {
    if lacks_scheduling() {
        return;
    }
    let flags = "--ranks 8 --faults concurrent --races ranks";
    let apart = run(SHARDS, "cat shard*", flags).exits(0).says("1 schedule, exhaustive");
    assert_eq!(apart.covered("schedules"), 1);
    assert!(run(FIXED_TEMP, CAT, flags).says("schedules, sampled").covered("schedules") > 20);
}

#[test]
fn at_length_a_race_replays_alike_a_hundred_times_on_a_busy_host() {
    let replayed = |save: &str, flags, pair| {
        let lab = Lab::new();
        let replay = lab.run(save, CAT, flags).finding(pair)["replay"].as_str().unwrap().to_owned();
        let first = lab.shell(&replay).exits(1).says("still there").stdout;
        (1..100).for_each(|_| assert_eq!(lab.shell(&replay).exits(1).stdout, first));
    };
    on_a_busy_host(|| {
        replayed(FIXED_TEMP, RIVALS, "detectable/concurrent");
        replayed(RANK_0_SAVES, EARLY, "honest/concurrent");
    });
}

#[test]
fn at_length_a_process_that_waits_for_savecheck_itself_keeps_its_turn_on_a_busy_host() {
    on_a_busy_host(|| {
        for wait in [
            "exec 9>>lock; flock -s 9",
            "exec 9<.; flock -s 9",
            "sync -f .",
            "head -c 2M /dev/zero >&2",
        ] {
            let save = format!("{wait}; data > tmp; {wait}; mv tmp model");
            let found = || {
                let done = run(&save, CAT, RIVALS).exits(1);
                (
                    done.covered("schedules"),
                    done.scenario()["findings"]
                        .as_array()
                        .unwrap()
                        .iter()
                        .map(|finding| finding["operations"].clone())
                        .collect::<Vec<_>>(),
                )
            };
            let first = found();
            (1..5).for_each(|_| assert_eq!(found(), first, "{wait}"));
        }
    });
}

fn on_a_busy_host(check: impl FnOnce() + UnwindSafe) {
    let stop = AtomicBool::new(false);
    let result = std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while !stop.load(Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let result = std::panic::catch_unwind(check);
        stop.store(true, Relaxed);
        result
    });
    result.unwrap();
}
