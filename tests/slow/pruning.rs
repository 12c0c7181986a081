//! Skipping loads never changes what is found.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use crate::support::*;

/// The report without what is meant to differ.
fn findings(done: &Done) -> Value {
    let mut report = done.timeless();
    report["coverage"]["loads"].take();
    report
}

/// The loads run with pruning and without.
#[track_caller]
fn pruned_soundly(save: &str, load: &str, flags: &str) -> (u64, u64) {
    let lab = Lab::new();
    let [pruned, unpruned] = ["--jobs 3", "--no-prune --jobs 1"]
        .map(|mode| lab.run(save, load, &format!("{flags} {mode}")));
    assert_eq!(findings(&pruned), findings(&unpruned), "save: {save}\nload: {load}");
    (pruned.covered("loads"), unpruned.covered("loads"))
}

const CRASHES: &str = "--faults kill,power,torn --depth quick";

#[test]
fn states_of_a_temp_file_that_the_load_never_opens_share_their_loads() {
    let (pruned, unpruned) = pruned_soundly(FSYNC_RENAME_FSYNC, CAT, "--faults kill,power,torn");
    assert!(pruned * 20 <= unpruned, "{pruned} and {unpruned}");
}

#[test]
fn a_load_that_repairs_is_pruned_soundly() {
    let load = "if test -e tmp; then mv tmp model; fi; cat model";
    pruned_soundly("data > tmp && sync tmp && mv tmp model", load, CRASHES);
    run("data > tmp && sync tmp && mv tmp model", load, CRASHES).exits(1);
}

#[test]
fn a_load_that_lists_the_folder_or_looks_at_sizes_and_times_is_pruned_soundly() {
    for load in [
        "cat *",
        "cat $(ls -t | head -1)",
        "cat $(ls -Sr | head -1)",
        "find . -empty -name 'tmp*' | grep -q . || cat model",
    ] {
        pruned_soundly("data > tmp && sync tmp && mv tmp model", load, CRASHES);
    }
}

#[test]
fn a_load_that_maps_its_file_is_pruned_soundly() {
    if lacks_python() {
        return;
    }
    let workload = "
import mmap
def state(version): return bytes([version]) * 20000
def save(state, dir): (dir / 'model').write_bytes(state)
def load(dir):
    with open(dir / 'model') as file: return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)[:]";
    let lab = Lab::new();
    let [pruned, unpruned] = ["", "--no-prune"]
        .map(|mode| lab.python(workload, &[], &format!("{CRASHES} {mode}")).exits(1));
    assert_eq!(findings(&pruned), findings(&unpruned));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 10, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn generated_savers_are_pruned_soundly(
        before in prop::sample::subsequence(vec!["rm -f model", "! test -e model || ln -f model backup", "touch busy", "mkdir -p sub"], 0..3),
        between in prop::sample::subsequence(vec!["sync tmp", "chmod 600 tmp", "sync .", "cp tmp copy"], 0..3),
        commit in prop::sample::select(vec!["mv tmp model", "cp tmp model", "ln -f tmp model && rm tmp"]),
        load in prop::sample::select(vec![
            "cat model",
            "test -s model && cat model || cat backup",
            "! test -e busy && cat model",
            "test tmp -nt model && cat tmp || cat model",
            "rm -f tmp busy; cat model",
        ]),
    ) {
        let steps = [before, vec!["data > tmp"], between, vec![commit, "rm -f busy"]].concat();
        pruned_soundly(&format!("set -e; {}", steps.join("; ")), load, "--faults kill,power,truncate --depth quick --max-trials 25");
    }
}
