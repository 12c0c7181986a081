//! What the quick and the slow tests of random changes share.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::support::containment::*;
use crate::support::*;

pub const PROGRAM: &str = include_str!("workloads/changes.py");

/// `changes.py` takes each number modulo the number of its ways, or of its paths.
pub fn changes() -> impl Strategy<Value = Vec<[u16; 3]>> {
    prop::collection::vec(any::<[u16; 3]>(), 20..40)
}

/// The program first makes the changes without savecheck, in trees like the real ones. With
/// namespaces, every run must then see just what that saw.
pub fn assert_contained(host: Host, changes: &[[u16; 3]], as_a_command: bool) {
    let (lab, elsewhere) = (Lab::new(), Lab::new());
    lab.write("changes.py", PROGRAM);
    lab.write("changes.json", serde_json::to_string(changes).unwrap());
    let far = elsewhere.path("").display().to_string();
    let owner = if host.root { 0 } else { 65534 };
    let own = |work: &str| lab.shell(&format!("{PYTHON} -B changes.py {work}")).exits(0).stdout;
    own(&format!("plant {owner} {far} near twin-near {far}/far {far}/twin-far"));
    let before = own(&format!("describe near {far}/far"));

    let plain = format!(
        "mkdir plain; TMPDIR=/dev/shm {PYTHON} -B changes.py change twin-near {far}/twin-far > expected"
    );
    let compare = if host.namespaces { "EXPECTED=expected" } else { "" };
    let workload = match as_a_command {
        true => workload(&format!("{PYTHON} -S changes.py change near {far}/far || exit")),
        false => "changes.py".into(),
    };
    let script =
        format!("{plain} && TREES='near {far}/far' {compare} check {workload} --max-trials 1");
    let done = host.run(&lab, &script);

    assert_eq!(own(&format!("describe near {far}/far")), before, "{changes:?} on {host:?}");
    assert_ne!(own(&format!("describe twin-near {far}/twin-far")), before);
    done.exits(0).says(if host.namespaces { "were discarded" } else { "were refused" });
}

pub fn assert_seeds_contained(seeds: std::ops::Range<u8>) {
    for seed in seeds {
        let random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
        let mut runner = TestRunner::new_with_rng(Config::default(), random);
        for host in Host::all() {
            let (changes, as_a_command) =
                (changes(), any::<bool>()).new_tree(&mut runner).unwrap().current();
            assert_contained(host, &changes, as_a_command);
        }
    }
}
