//! Python-file workloads.

use crate::support::python_files::*;
use crate::support::*;

const FELL_BACK: &str = "when it is forked";

#[track_caller]
fn assert_was_forked(done: &Done) {
    let notes = done.scenario()["notes"].to_string();
    assert!(!notes.contains(FELL_BACK), "{notes}");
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
