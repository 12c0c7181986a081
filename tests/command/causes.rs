//! Each explanation, on a saver that earns it and on the same saver with the named fix.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::causes::*;
use crate::support::*;

fn causes_of(done: &Done, guarantee: &str) -> Vec<String> {
    let findings = done.scenario()["findings"].as_array().unwrap().iter();
    let causes = findings.filter(|it| it["guarantee"] == guarantee).map(|it| &it["cause"]);
    let causes: BTreeSet<_> = causes.map(|cause| cause.as_str().unwrap().to_owned()).collect();
    causes.into_iter().collect()
}

/// Each operation, followed by its mark.
fn operations(finding: &Value) -> Vec<String> {
    let line = |operation: &Value| {
        let mark = operation["mark"].as_str().map(|mark| format!(" [{mark}]"));
        format!("{}{}", operation["text"].as_str().unwrap(), mark.unwrap_or_default())
    };
    finding["operations"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn overwriting_in_place() {
    let finding = Flaw {
        cause: "overwritten-in-place",
        pairs: "atomic/kill atomic/enospc atomic/power atomic/concurrent",
        flags: "--races reader",
        summary: "`model` is overwritten in place",
        fix: "temp file in the same folder, fsync it, and rename it",
        flawed: [IN_PLACE, CAT],
        fixed: [FSYNC_RENAME, CAT],
    }
    .check();
    let operations = operations(&finding);
    assert_eq!(operations[0], "truncate model to 0 bytes");
    assert_eq!(operations.last().unwrap(), "SIGKILL [fault]");
}

#[test]
fn no_file_sync() {
    let finding = Flaw {
        cause: "no-file-sync",
        pairs: "atomic/power atomic/torn",
        flags: "",
        summary: "`model` is renamed into place before its data is synced",
        fix: "fsync the temp file first",
        flawed: [RENAME, CAT],
        fixed: [FSYNC_RENAME, CAT],
    }
    .check();
    let operations = operations(&finding);
    assert!(operations.iter().any(|line| line.starts_with("write") && line.ends_with("[lost]")));
    assert!(operations.contains(&"rename <temp> -> model".into()), "{operations:?}");
}

#[test]
fn no_file_sync_does_not_blame_a_rename_that_no_load_sees() {
    let save =
        "data > step-$SAVECHECK_VERSION; sync .; date > note; sync note; mv note notes; sync .";
    let flags = "--faults power --require durable";
    let done = Lab::new().run(save, "cat $(ls step-* | tail -n 1)", flags).exits(1);
    assert_eq!(
        done.finding("durable/power")["summary"],
        "the data of `step-2` is not synced, although the load relies on it"
    );
}

#[test]
fn no_file_sync_under_a_pointer() {
    Flaw {
        cause: "no-file-sync",
        pairs: "atomic/power",
        flags: "",
        summary: "`latest` is put in place before the data of `step-2` is synced",
        fix: "fsync `step-2` first",
        flawed: [
            "v=step-$SAVECHECK_VERSION; data > $v; sync .; ln -sf $v new; mv new latest",
            "cat latest",
        ],
        fixed: [
            "v=step-$SAVECHECK_VERSION; data > $v; sync $v .; ln -sf $v new; mv new latest",
            "cat latest",
        ],
    }
    .check();
}

#[test]
fn no_folder_sync() {
    Flaw {
        cause: "no-folder-sync",
        pairs: "durable/power",
        flags: "",
        summary: "the rename to `model` is not synced before the save returns",
        fix: "fsync the folder `$SAVECHECK_DIR`",
        flawed: [FSYNC_RENAME, CAT],
        fixed: [FSYNC_RENAME_FSYNC, CAT],
    }
    .check();
}

#[test]
fn deleting_before_saving() {
    Flaw {
        cause: "deleted-before-saving",
        pairs: "atomic/kill atomic/enospc atomic/power",
        flags: "",
        summary: "`model` is deleted before the new checkpoint is complete",
        fix: "leave it where it is, and rename the finished new file over it",
        flawed: [&format!("rm -f model && {FSYNC_RENAME}"), CAT],
        fixed: [FSYNC_RENAME, CAT],
    }
    .check();
}

#[test]
fn cleaning_up_the_old_checkpoint_after_an_error() {
    let save = "{ data > new && mv new model; } || { rm -f new model; exit 1; }";
    Flaw {
        cause: "deleted-before-saving",
        pairs: "atomic/enospc atomic/error",
        flags: "",
        summary: "after an error the save deletes `model`, which is the old checkpoint",
        fix: "after an error remove only that temp file",
        flawed: [save, CAT],
        fixed: [&save.replace("-f new model", "-f new"), CAT],
    }
    .check();
}

#[test]
fn a_rank_killed_just_after_it_deletes() {
    if lacks_scheduling() {
        return;
    }
    let save = format!("test $RANK != 0 || {{ rm -f model && {RENAME}; }}");
    let done = run(&save, CAT, "--ranks 2 --faults kill --depth quick").exits(1);
    assert_eq!(done.finding("atomic/kill")["cause"], "deleted-before-saving");
}

#[test]
fn of_several_mixed_files_those_where_the_versions_part_are_named() {
    let save = "set -e; for f in a b; do data > $f.$$; mv $f.$$ $f; done
        echo $SAVECHECK_VERSION > .$$; mv .$$ .index";
    run(save, "cat .index a b", "--faults kill --depth quick").says("`a` and `b` are replaced");
}

#[test]
fn rotating_before_saving() {
    let save = "data > new && sync new && mv new step-$SAVECHECK_VERSION && sync .";
    let rotate = "rm -f step-$((SAVECHECK_VERSION - 1))";
    let load = "cat $(ls step-* | tail -n 1) < /dev/null";
    Flaw {
        cause: "deleted-before-saving",
        pairs: "atomic/kill atomic/power",
        flags: "",
        summary: "`step-1` is deleted before",
        fix: "remove an old checkpoint only once the new one is synced and in place",
        flawed: [&format!("{rotate} && {save}"), load],
        fixed: [&format!("{save} && {rotate}"), load],
    }
    .check();
}

#[test]
fn deleting_a_folder_to_rename_another_into_its_place() {
    let fill = "set -e; mkdir -p new; data > new/a; data > new/b";
    Flaw {
        cause: "deleted-before-saving",
        pairs: "atomic/kill",
        flags: "",
        summary: "is deleted before",
        fix: "give each version a folder of its own, and remove the old one last",
        flawed: [&format!("{fill}; rm -rf latest; mv new latest"), LOAD_FOLDER],
        fixed: [COMMIT_FOLDER, LOAD_FOLDER],
    }
    .check();
}

#[test]
fn an_ignored_short_write() {
    let finding = Flaw {
        cause: "ignored-short-write",
        pairs: "honest/short-write",
        flags: "",
        summary: "takes only part of its bytes",
        fix: "write the rest in a loop",
        flawed: ["data | perl -0777 -ne 'syswrite STDOUT, $_' > new && mv new model", CAT],
        fixed: [RENAME, CAT],
    }
    .check();
    assert!(
        operations(&finding)
            .iter()
            .any(|line| line.starts_with("write") && line.ends_with("[fault]"))
    );
}

#[test]
fn a_pointer_before_its_data() {
    let data = "data > step-$SAVECHECK_VERSION && sync step-$SAVECHECK_VERSION .";
    let pointer = "echo step-$SAVECHECK_VERSION > new && sync new && mv new latest";
    let load = r#"cat "$(cat latest)""#;
    Flaw {
        cause: "pointer-before-data",
        pairs: "atomic/kill atomic/enospc",
        flags: "",
        summary: "`latest` points to the new checkpoint before `step-2` is complete",
        fix: "write and sync the data first, and replace `latest` last",
        flawed: [&format!("{pointer} && {data}"), load],
        fixed: [&format!("{data} && {pointer}"), load],
    }
    .check();
}

#[test]
fn a_file_that_a_reader_got_whole_is_not_blamed_for_being_written_in_place() {
    if lacks_scheduling() {
        return;
    }
    // One read gets `step` empty or whole, so a wrong load has it from another version than `model`.
    let step = "echo $SAVECHECK_VERSION > step";
    let saves = [format!("{RENAME}; {step}"), format!("{step}; {RENAME}")];
    for save in saves {
        let load = "dd if=step bs=64 count=1 status=none | grep . && cat model";
        let done = run(&save, load, "--faults concurrent --races reader").exits(1);
        let findings = done.scenario()["findings"].as_array().unwrap();
        let causes = |load: &str| -> BTreeSet<_> {
            let with_outcome = findings.iter().filter(|finding| finding["load"] == load);
            with_outcome.filter_map(|finding| finding["cause"].as_str()).collect()
        };
        assert_eq!(causes("wrong"), ["not-committed-together"].into(), "\n{}", done.stdout);
        assert_eq!(causes("refused"), ["overwritten-in-place"].into(), "\n{}", done.stdout);
    }
}

#[test]
fn a_swallowed_error() {
    let finding = Flaw {
        cause: "swallowed-error",
        pairs: "honest/enospc atomic/enospc",
        flags: "",
        summary: "fails with ENOSPC",
        fix: "let an error fail the save before the checkpoint is replaced",
        flawed: ["data > tmp.$$; mv tmp.$$ model; true", CAT],
        fixed: [RENAME, CAT],
    }
    .check();
    assert!(operations(&finding).iter().any(|line| line.ends_with("fails with ENOSPC [fault]")));
}

#[test]
fn an_error_reported_too_late() {
    Flaw {
        cause: "swallowed-error",
        pairs: "atomic/enospc",
        flags: "",
        summary: "and the save puts that file in place all the same",
        fix: "let an error fail the save before the checkpoint is replaced",
        flawed: ["data > tmp.$$; status=$?; mv tmp.$$ model && exit $status", CAT],
        fixed: [RENAME, CAT],
    }
    .check();
}

#[test]
fn a_shared_temp_name() {
    Flaw {
        cause: "shared-temp-name",
        pairs: "atomic/concurrent",
        flags: "--races rivals",
        summary: "the same temp name, `model.tmp`",
        fix: "give each save a unique temp name",
        flawed: ["data > model.tmp && mv model.tmp model", CAT],
        fixed: [RENAME, CAT],
    }
    .check();
}

#[test]
fn a_file_that_two_saves_write() {
    if lacks_scheduling() {
        return;
    }
    Flaw {
        cause: "shared-file",
        pairs: "honest/concurrent",
        flags: "--races rivals",
        summary: "two processes write to `model` at once",
        fix: "write to a unique temp name and rename it into place",
        flawed: [IN_PLACE, CAT],
        fixed: [RENAME, CAT],
    }
    .check();
}

#[test]
fn an_ignored_close() {
    Flaw {
        cause: "ignored-close",
        pairs: "honest/error",
        flags: "--model nfs",
        summary: "and the save reports success",
        fix: "check the results of fsync and close",
        flawed: [r#"set -e; text=$(data); echo "$text" > new; mv new model"#, CAT],
        fixed: ["data | dd of=new conv=fsync && mv new model", CAT],
    }
    .check();
}

#[test]
fn a_record_that_is_appended_in_part() {
    let save = "echo $SAVECHECK_VERSION $(data) end >> log";
    Flaw {
        cause: "partial-append",
        pairs: "atomic/enospc",
        flags: "--cumulative",
        summary: "`log` is appended to",
        fix: "have the load stop before one that does not verify",
        flawed: [save, "cat log"],
        fixed: [&format!("{DROP_CUT_LINE}; {save}"), "head -n $(wc -l < log) log"],
    }
    .check();
}

#[test]
fn a_move_across_filesystems() {
    Flaw {
        cause: "moved-across-filesystems",
        pairs: "atomic/kill atomic/enospc",
        flags: "",
        summary: "`model` is moved from TMPDIR, which is on another filesystem",
        fix: "make the temp file in the checkpoint's own folder",
        flawed: ["t=$(mktemp) && data > $t && mv $t model", CAT],
        fixed: ["t=$(mktemp -p .) && data > $t && mv $t model", CAT],
    }
    .check();
}

#[test]
fn no_checksum() {
    Flaw {
        cause: "no-checksum",
        pairs: "verified/corrupt detectable/truncate",
        flags: "",
        summary: "the load does not notice that `model` is damaged",
        fix: "store the size and a checksum of every file, and verify them on load",
        flawed: [RENAME, CAT],
        fixed: [
            "{ data | cksum; data; } > tmp.$$ && mv tmp.$$ model",
            r#"[ "$(head -n 1 model)" = "$(tail -n +2 model | cksum)" ] && tail -n +2 model"#,
        ],
    }
    .check();
}

#[test]
fn a_final_name_before_the_data() {
    let load = "cat $(ls step-* | tail -n 1) < /dev/null";
    Flaw {
        cause: "visible-before-complete",
        pairs: "atomic/kill",
        flags: "",
        summary: "`step-2` has its final name before it is complete",
        fix: "write it under a temp name that the load ignores",
        flawed: ["data > step-$SAVECHECK_VERSION", load],
        fixed: ["data > new && sync new && mv new step-$SAVECHECK_VERSION", load],
    }
    .check();
}

#[test]
fn a_retried_fsync() {
    Flaw {
        cause: "retried-sync",
        pairs: "honest/error",
        flags: "",
        summary: "the save trusts a second fsync",
        fix: "treat a failed fsync as a failed save",
        flawed: ["data > tmp.$$ && { sync tmp.$$ || sync tmp.$$; } && mv tmp.$$ model", CAT],
        fixed: [FSYNC_RENAME, CAT],
    }
    .check();
}

#[test]
fn a_load_that_starts_afresh_on_damage() {
    let save = "data | gzip -n > tmp.$$ && mv tmp.$$ model";
    Flaw {
        cause: "swallowed-damage",
        pairs: "detectable/truncate",
        flags: "",
        summary: "the load takes a damaged `model` for no checkpoint at all",
        fix: "let a damaged one fail the load",
        flawed: [save, "gzip -t < model && gzip -d < model || echo afresh"],
        fixed: [save, "if [ -e model ]; then gzip -d < model; else echo afresh; fi"],
    }
    .check();
}

#[test]
fn a_lock_that_outlives_its_save() {
    Flaw {
        cause: "blocked-by-litter",
        pairs: "recoverable/kill",
        flags: "",
        summary: "`lock`",
        fix: "lock with flock, which ends with its process",
        flawed: [&format!("mkdir lock && {RENAME} && rmdir lock"), CAT],
        fixed: [&format!("exec 9> lock && flock 9 && {RENAME}"), CAT],
    }
    .check();
}

#[test]
fn litter_is_not_blamed_for_a_checkpoint_that_was_lost() {
    // The next save fails because it reads the damaged checkpoint, whatever else is lying there.
    let save =
        "set -e; [ ! -e model ] || gzip -t < model; : > busy; data | gzip -n > model; rm busy";
    let done = run(save, "gzip -d < model", "--faults kill --depth quick").exits(1);
    let finding = done.finding("recoverable/kill");
    assert_eq!(finding["cause"], "blocked-by-damage");
    assert!(finding["summary"].as_str().unwrap().contains("`model`"), "{finding}");
}

#[test]
fn a_file_that_is_renamed_before_its_close_fails() {
    if lacks_python() || lacks_nodes() {
        return;
    }
    let source = "def state(version): return b'%d' % version * 9
def load(dir): return (dir / 'a').read_bytes()
def save(state, dir):
    with open(dir / 'tmp', 'wb', buffering=0) as file:
        file.write(state)
        (dir / 'tmp').rename(dir / 'a')";
    let done = Lab::new().python(source, &[], "--model nfs --faults enospc --depth quick").exits(1);
    assert_eq!(causes_of(&done, "atomic"), ["ignored-close"], "\n{}", done.stdout);
}

#[test]
fn damage_is_not_blamed_for_a_save_that_only_litter_stops() {
    let save = "set -e; mkdir lock; data | gzip -n > model; rmdir lock";
    let done = run(save, "gzip -d < model", "--faults kill,enospc --depth quick").exits(1);
    assert_eq!(causes_of(&done, "recoverable"), ["blocked-by-litter"], "\n{}", done.stdout);
}

#[test]
fn files_that_differ_in_every_save_are_still_not_committed_together() {
    let save = "set -e; { date +%N; data; } > a.tmp; data > b.tmp; mv a.tmp a; mv b.tmp b";
    let done = run(save, "tail -n +2 a && cat b", "--faults error --depth quick").exits(1);
    assert_eq!(causes_of(&done, "atomic"), ["not-committed-together"], "\n{}", done.stdout);
}

#[test]
fn a_file_that_was_moved_out_of_sight_is_not_blamed_for_its_content() {
    let save = "set -e; date +%N >> model; mv model backup; data > new; mv new model";
    let load = "grep -vx '[0-9]\\{9\\}' model";
    let done = run(save, load, "--faults error --depth quick").exits(1);
    assert_eq!(causes_of(&done, "atomic"), ["deleted-before-saving"], "\n{}", done.stdout);
}

#[test]
fn a_temp_file_left_by_an_earlier_attempt_is_not_taken_for_the_old_checkpoint() {
    let save = "set -e; for f in a b; do data > $f.tmp; sync $f.tmp; mv $f.tmp $f; done";
    let done = run(save, "cat a b", "--faults kill,power").exits(1);
    for finding in done.scenario()["findings"].as_array().unwrap() {
        let expected = if finding["guarantee"] == "durable" {
            "no-folder-sync"
        } else {
            "not-committed-together"
        };
        assert_eq!(finding["cause"], expected, "\n{}", done.stdout);
    }
}

#[test]
fn where_no_rule_fits_the_trace_is_shown_and_nothing_is_guessed() {
    let load = "[ ! -e busy ] && cat model";
    let done = run(&format!(": > busy && {RENAME} && rm busy"), load, "--faults kill").exits(1);
    let finding = done.finding("atomic/kill");
    assert_eq!((&finding["cause"], &finding["fix"]), (&"unknown".into(), &Value::Null));
    assert_eq!(operations(finding)[0], "create busy");
    assert!(!done.stdout.contains("Fix:"));
}

#[test]
fn a_python_finding_names_the_source_line() {
    if lacks_python() {
        return;
    }
    let lab = Lab::new();
    let workload = "\
def state(version): return bytes([version]) * 5000
def load(dir): return (dir / 'model').read_bytes()
def save(state, dir):
    (dir / 'model').write_bytes(state)
";
    lab.write("plain.py", workload);
    let done =
        lab.savecheck(&["run", "plain.py", "--faults=enospc,kill", "--depth=quick"]).exits(1);
    for pair in ["atomic/enospc", "atomic/kill"] {
        let source = &done.finding(pair)["operations"][0]["source"];
        assert!(
            source.as_str().is_some_and(|line| line.contains("plain.py:4")),
            "{pair}: {source}"
        );
    }
    done.says("plain.py:4");
}
