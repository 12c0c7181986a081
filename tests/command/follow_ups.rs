//! The saves after a fault are judged too, and so is a save that stores through a mapping.

use crate::support::*;

const KILLS: &str = "--faults kill --depth quick";

/// Each version's data is a blob of its own, and `head` names the current one.
fn blob_store(write_blob: &str) -> String {
    format!(
        "set -e; blob=blob-$SAVECHECK_VERSION; test -e $blob || {{ {write_blob}; }}
        echo $blob > next; mv next head"
    )
}

#[test]
fn a_retry_that_trusts_a_cut_file_fails_the_run_until_that_is_fixed() {
    let lab = Lab::new();
    let run = |write_blob, flags: &str| {
        lab.write("save.sh", blob_store(write_blob));
        lab.run(r#". "$OLDPWD/save.sh""#, "cat $(cat head)", &format!("{KILLS} {flags}"))
    };
    let flawed = run("data > $blob", "").exits(1).says("next save  ok");
    let flawed = flawed.breaks("honest/kill detectable/kill atomic/kill recoverable/kill");
    let finding = flawed.finding("honest/kill");
    assert_eq!(finding["cause"], "visible-before-complete");
    let replay = finding["replay"].as_str().unwrap().replace("savecheck-out", "kept");
    lab.shell("cp -r savecheck-out kept").exits(0);
    lab.shell(&replay).exits(1);

    let fixed = run("data > part; mv part $blob", "--baseline kept/report.json").exits(0);
    assert_eq!(fixed.pairs("held"), ["atomic/kill", "detectable/kill", "recoverable/kill"]);
    assert_eq!(fixed.scenario()["baseline"]["fixed"].as_array().unwrap().len(), 4);
    lab.shell(&replay).exits(0).says("is gone");
}

#[test]
fn a_retry_that_fails_is_loaded_too() {
    let save = "mkdir busy || { rm model; exit 1; }; data > new; mv new model; rmdir busy";
    run(save, CAT, KILLS).exits(1).breaks("atomic/kill recoverable/kill");
    let harmless = save.replace("rm model; ", "");
    run(&harmless, CAT, KILLS).exits(0).breaks("recoverable/kill");
}

#[test]
fn a_later_save_that_goes_wrong_by_itself_has_its_own_cause() {
    let save = |order| {
        format!(
            "data > new; mv new at-$((SAVECHECK_VERSION + 6))
            ls | grep at- | sort {order} | head -n -2 | xargs rm -f"
        )
    };
    let (load, expect) =
        ("cat $(ls at-* | sort -V | tail -n 1)", "seq -f $SAVECHECK_VERSION-%05g 1100");
    let run = |order| {
        let [save, load] = [&save(order), load].map(|command| format!("{PRELUDE}{command}"));
        let commands = ["run", "--save", &save, "--load", &load, "--expect", expect];
        Lab::new().savecheck(&[&commands[..], &["--faults", "kill", "--depth", "quick"]].concat())
    };
    let by_text =
        run("").exits(1).breaks("honest/kill recoverable/kill").says("the save of version 4");
    for pair in ["honest/kill", "recoverable/kill"] {
        assert_eq!(by_text.finding(pair)["cause"], "pruned-wrong-checkpoint");
    }
    run("-V").exits(0).breaks("");
}

#[test]
fn an_earlier_version_that_loads_wrongly_is_not_passed_over() {
    if lacks_python() {
        return;
    }
    let workload = "
def state(version): return str(version)
def save(state, dir): (dir / 'model').write_text(state.replace('1', 'one'))
def load(dir): return (dir / 'model').read_text()";
    Lab::new()
        .python(workload, &[], "--history 3")
        .exits(2)
        .says("version 1 does not load as itself");
}

#[test]
fn failed_saves_that_each_push_out_a_checkpoint_add_up() {
    let prune = "ls | head -n -2 | xargs rm -f";
    let write = "last=$(ls | tail -n 1); data > $((${last:-100} + 1))";
    let load = "for n in $(ls -r); do test $(wc -l < $n) = 1100 && exec cat $n; done; exit 1";
    for family in ["kill", "enospc"] {
        let flags = format!("--faults {family} --depth quick --history 3");
        let early = run(&format!("set -e; {prune}; {write}"), load, &flags).exits(1);
        let faults = &early.finding(&format!("atomic/{family}"))["faults"];
        assert_eq!(faults.as_array().unwrap().len(), 3);
        run(&format!("set -e; {write}; {prune}"), load, &flags).exits(0);
    }
}

/// A save that commits `model` by a rename, while it has `flags` mapped.
fn beside_a_mapping(stores: &str, load: &str) -> String {
    format!(
        "
import mmap, os
def state(version): return bytes([version]) * 5000
def save(state, dir):
    fd = os.open(dir / 'flags', os.O_CREAT | os.O_RDWR)
    os.ftruncate(fd, 64)
    with mmap.mmap(fd, 0) as flags:
        (dir / 'new').write_bytes(state)
        os.rename(dir / 'new', dir / 'model')
        {stores}
def load(dir):
    flags, model = (dir / 'flags').read_bytes(), (dir / 'model').read_bytes()
    return {load}"
    )
}

#[test]
fn stores_through_a_mapping_are_a_gap_only_if_the_load_depends_on_them() {
    if lacks_python() {
        return;
    }
    let count = "flags[1] = state[0]";
    let set_and_clear = "flags[0] = 1; flags[1] = state[0]; flags[0] = 0";
    for family in ["kill", "enospc"] {
        let judged = |stores, load| {
            let flags = format!("--faults {family} --depth quick");
            Lab::new().python(&beside_a_mapping(stores, load), &[], &flags)
        };
        judged(count, "model").exits(0).breaks("");
        let dependent = judged(set_and_clear, "b'garbage' if flags[0] else model");
        dependent.exits(3).says("the order of those stores").breaks("");
        // ptrace learns of stores by comparing bytes, so it cannot see these.
        if works("fuse with namespaces") {
            judged("flags[0] = 1; flags[0] = 0", "b'garbage' if flags[0] else model").exits(3);
        }
    }
}

#[test]
fn a_mapped_file_that_is_renamed_into_place_is_a_gap_only_if_it_may_get_more_stores() {
    if lacks_python() || !works("fuse with namespaces") {
        return;
    }
    let judged = |before: &str, after: &str| {
        let workload = format!(
            "
import mmap, os
def state(version): return bytes([version]) * 5000
def save(state, dir):
    fd = os.open(dir / 'new', os.O_CREAT | os.O_RDWR)
    os.ftruncate(fd, len(state))
    with mmap.mmap(fd, 0) as model:
        model[:] = state
        {before}
        os.rename(dir / 'new', dir / 'model')
        {after}
def load(dir): return (dir / 'model').read_bytes()"
        );
        Lab::new().python(&workload, &[], KILLS)
    };
    judged("model.flush()", "").exits(0).holds("atomic/kill");
    for before in ["model.flush()", ""] {
        let done = judged(before, "model[0] = 255; model[0] = state[0]");
        done.exits(3).says("the order of those stores").breaks("");
    }
}

#[test]
fn stores_that_only_the_next_save_depends_on_are_a_gap_too() {
    if lacks_python() {
        return;
    }
    let trusting = beside_a_mapping("flags[0] = 1; flags[1] = state[0]; flags[0] = 0", "model")
        .replace("(dir / 'flags').read_bytes()", "None")
        .replace("as flags:", "as flags:\n        if flags[0]: return");
    let done = Lab::new().python(&trusting, &[], KILLS);
    done.exits(3).says("the order of those stores").breaks("");
}

#[test]
fn sqlite_with_a_write_ahead_log_passes_despite_its_mapped_index() {
    if lacks_python() {
        return;
    }
    let workload = "
import contextlib, sqlite3
def opened(dir): return contextlib.closing(sqlite3.connect(dir / 'db', isolation_level=None))
def state(version): return version
def save(state, dir):
    with opened(dir) as db:
        db.executescript(f'pragma journal_mode = wal; pragma user_version = {state}')
def load(dir):
    with opened(dir) as db: return db.execute('pragma user_version').fetchone()[0]";
    let done = Lab::new().python(workload, &[], "--faults kill,enospc --depth quick");
    done.exits(0).holds("atomic/kill atomic/enospc honest/enospc");
}
