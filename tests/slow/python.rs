//! Python-file workloads.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::python_files::*;
use crate::support::*;

proptest! {
    #![proptest_config(ProptestConfig { cases: 4, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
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
fn a_slow_import_does_not_count_toward_the_timeout() {
    if !lacks_python() {
        let workload = format!("{JSON}import time; time.sleep(1.2){SAVE_BY_RENAME}");
        python(&workload, "--faults power --max-trials 4 --require durable --timeout 1").exits(1);
    }
}
