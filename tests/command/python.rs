//! Python-file workloads.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::*;

const FELL_BACK: &str = "when it is forked";
const JSON: &str = "
import json, os
def state(version): return {'step': version, 'rows': [[version, 0.5], ('a', None)], 'name': 'x' * 40}
def load(dir): return json.loads((dir / 'state').read_text())
";
const SAVE_BY_RENAME: &str = "
def save(state, dir):
    temp = dir / f'tmp{os.getpid()}'
    temp.write_text(json.dumps(state, sort_keys=True))
    temp.rename(dir / 'state')
";

fn python(source: &str, flags: &str) -> Done {
    Lab::new().python(source, &[], flags)
}

#[track_caller]
fn assert_was_forked(done: &Done) {
    let notes = done.scenario()["notes"].to_string();
    assert!(!notes.contains(FELL_BACK), "{notes}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    #[ignore = "slow, and run by .ci/run"]
    fn forked_and_spawned_workers_give_the_same_verdicts(
        name in prop::sample::select(vec!["'state'", "'tmp'", "f'tmp{os.getpid()}'"]),
        steps in prop::sample::subsequence(vec!["file.flush()", "os.fsync(file.fileno())", "file.close()"], 0..=3),
    ) {
        if lacks_python() {
            return Ok(());
        }
        let write = format!("global file; file = open(dir / {name}, 'w'); json.dump(state, file)");
        let save = [vec![&*write], steps, vec!["os.rename(file.name, dir / 'state')"]].concat().join("; ");
        let [forked, spawned] = ["fork", "spawn"].map(|isolation| {
            python(&format!("{JSON}def save(state, dir): {save}"), &format!("--max-trials 2 --depth quick --isolation {isolation}"))
        });
        prop_assert_eq!(forked.pairs("broken"), spawned.pairs("broken"));
        prop_assert_eq!(forked.pairs("held"), spawned.pairs("held"));
        prop_assert_eq!(&forked.scenario()["notes"], &spawned.scenario()["notes"]);
    }
}

#[test]
fn a_forked_save_joins_its_threads_runs_exit_handlers_and_flushes_its_files() {
    if lacks_python() {
        return;
    }
    let workload = "
import atexit, gzip, threading, time
kept = []
def state(version): return [str(version)] * 3
def save(state, dir):
    threading.Thread(target=lambda: (time.sleep(0.02), (dir / 'a').write_text(state[0]))).start()
    atexit.register((dir / 'b').write_text, state[1])
    kept.append(open(dir / 'c', 'w'))
    kept[0].write(state[2])
def load(dir): return [(dir / name).read_text() for name in 'abc']";
    let done = python(workload, "--faults truncate --require honest,detectable")
        .breaks("detectable/truncate");
    assert_was_forked(&done);
}

#[test]
fn a_workload_that_dies_only_when_forked_is_spawned_and_says_so() {
    if !lacks_python() {
        let save =
            SAVE_BY_RENAME.replace("    temp =", "    assert os.getpgrp() == importer\n    temp =");
        python(&format!("{JSON}importer = os.getpgrp(){save}"), "--faults kill")
            .exits(0)
            .says(FELL_BACK);
    }
}

#[test]
fn the_files_own_imports_work_and_may_read_their_rank() {
    if lacks_python() {
        return;
    }
    let lab = Lab::new();
    lab.write("deep/who.py", "import os\nRANK = os.environ.get('RANK', '0')");
    let workload = "
from who import RANK
def state(version): return [f'{version}:0', f'{version}:1']
def save(state, dir): (dir / RANK).write_text(state[int(RANK)])
def load(dir): return [(dir / rank).read_text() for rank in '01']";
    lab.write("deep/w.py", workload);
    let done = lab
        .savecheck(&["run", "deep/w.py", "--ranks", "2", "--faults", "kill"])
        .exits(1)
        .breaks("atomic/kill detectable/kill");
    assert_eq!(done.scenario()["name"], "w");
    assert_was_forked(&done);
}

#[test]
#[ignore = "slow, and run by .ci/run"]
fn trouble_in_the_file_is_shown_as_its_traceback() {
    if lacks_python() {
        return;
    }
    let shown = python(&format!("{JSON}def save(state, dir): 1 / 0"), "")
        .exits(2)
        .says("workload.py\", line 5, in save")
        .says("ZeroDivisionError");
    assert!(!shown.stderr.contains("savecheck_"));
    python(&format!("import no_such_module\n{JSON}"), "")
        .exits(2)
        .says("line 1")
        .says("ModuleNotFoundError");
    python("def state(:", "").exits(2).says("SyntaxError");
    python(JSON, "").exits(2).says("does not define save(state, dir)");
    python(&format!("{JSON}{SAVE_BY_RENAME}def state(version): return {{'x': object()}}"), "")
        .exits(2)
        .says("state()['x'] is a object");
    python(&format!("{JSON}{SAVE_BY_RENAME}def state(version): return os.urandom(9).hex()"), "")
        .exits(2)
        .says("differs between two runs");
    python(JSON, "--python no/such/python").exits(2).says("cannot find the interpreter");
}

#[test]
fn a_wrong_load_says_which_keys_differ_and_how() {
    if lacks_python() {
        return;
    }
    let workload = "
def state(version): return {key: bytes([version]) * 64 for key in ['same', 'old', 'zeroed', 'missing', 'garbled']}
def save(state, dir): (dir / 'model').write_bytes(state['same'])
def load(dir):
    new = (dir / 'model').read_bytes()
    return {'same': new, 'old': bytes([1]) * 64, 'zeroed': new[:32] + bytes(32), 'garbled': new[1:] + b'!', 'extra': 1}";
    let done = python(workload, "").exits(1).breaks("honest/control").says("state['old'] is old");
    let differences = done.finding("honest/control")["differences"].as_array().unwrap();
    assert_eq!(differences.len(), 5);
    for difference in differences {
        assert_eq!(difference["key"], format!("state['{}']", difference["how"].as_str().unwrap()));
    }
}

#[test]
fn among_several_saves_a_mix_is_compared_with_the_save_that_was_struck() {
    if lacks_python() {
        return;
    }
    let workload = "
def state(version): return {'first': version, 'second': version}
def save(state, dir):
    for key, value in state.items():
        (dir / 'part').write_text(str(value))
        (dir / 'part').rename(dir / key)
def load(dir): return {key: int((dir / key).read_text()) for key in ['first', 'second']}";
    let done = python(workload, "--faults kill --saves 3").exits(1);
    let message = &done.finding("detectable/kill")["load_message"];
    assert_eq!(message, "state['second']: got 1, expected 2");
}

#[test]
fn an_operation_has_its_source_line() {
    if !lacks_python() {
        python(&format!("{JSON}{SAVE_BY_RENAME}"), "--faults power --depth quick")
            .exits(1)
            .says("workload.py:8")
            .says("workload.py:9");
    }
}

#[test]
#[ignore = "slow, and run by .ci/run"]
fn a_slow_import_does_not_count_toward_the_timeout() {
    if !lacks_python() {
        let workload = format!("{JSON}import time; time.sleep(1.2){SAVE_BY_RENAME}");
        python(&workload, "--faults power --max-trials 4 --require durable --timeout 1").exits(1);
    }
}
