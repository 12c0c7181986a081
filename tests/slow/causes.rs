//! Each explanation, on a saver that earns it and on the same saver with the named fix.

use crate::support::causes::*;
use crate::support::*;

#[test]
fn a_temp_name_that_the_load_accepts() {
    let save =
        "t=step-$SAVECHECK_VERSION.tmp; data > $t && sync $t && mv $t step-$SAVECHECK_VERSION";
    let load = "cat $(ls step-* | tail -n 1) < /dev/null";
    Flaw {
        cause: "visible-before-complete",
        pairs: "atomic/kill atomic/enospc atomic/power",
        flags: "",
        summary: "the load takes the unfinished temp file `step-2.tmp` for a checkpoint",
        fix: "give temp files a name that the load ignores",
        flawed: [save, load],
        fixed: [&save.replace("t=step", "t=.step"), load],
    }
    .check();
}

#[test]
fn files_not_committed_together() {
    Flaw {
        cause: "not-committed-together",
        pairs: "atomic/kill atomic/power atomic/concurrent",
        flags: "",
        summary: "`a` and `b` are replaced one after the other",
        fix: "write all the files into a new folder, and commit them with one rename",
        flawed: ["set -e; for f in a b; do data > $f.$$; sync $f.$$; mv $f.$$ $f; done", "cat a b"],
        fixed: [COMMIT_FOLDER, LOAD_FOLDER],
    }
    .check();
}

#[test]
fn a_rank_that_returns_early() {
    if lacks_scheduling() {
        return;
    }
    let save = format!("test $RANK != 0 || {{ {RENAME}; }}");
    let barrier = "test $RANK != 0 || touch done.$SAVECHECK_VERSION
        until test -e done.$SAVECHECK_VERSION; do sleep 0.01; done";
    Flaw {
        cause: "no-barrier",
        pairs: "honest/concurrent",
        flags: "--ranks 2 --races early-reader",
        summary: "a rank returns from the save while another has yet to finish",
        fix: "end the save with a barrier",
        flawed: [&save, CAT],
        fixed: [&format!("{save}; {barrier}"), CAT],
    }
    .check();
}

#[test]
fn pruning_under_a_reader() {
    if lacks_scheduling() {
        return;
    }
    // The index names its data, but a reader that is still on the old step never sees it.
    let save = "set -e; new=$(mktemp -d -p .); echo data > $new/index; data > $new/data
        mv $new step-$SAVECHECK_VERSION; rm -rf step-$((SAVECHECK_VERSION - 1))";
    let load = r#"step=$(ls -d step-* | tail -n 1) && cat "$step/$(cat $step/index)""#;
    Flaw {
        cause: "pruned-under-reader",
        pairs: "atomic/concurrent",
        flags: "--races reader",
        summary: "is removed while a load is using it",
        fix: "have the load look again",
        flawed: [save, load],
        fixed: [save, &format!("{load} || {{ {load}; }}")],
    }
    .check();
}
