//! What the quick and the slow tests of differential share.

use std::ops::Range;

use crate::support::*;

pub const SEQUENCES: &str = include_str!("workloads/sequences.py");

pub fn lacks_a_backend() -> bool {
    lacks_python()
        || lacks("FUSE", works("fuse with namespaces"))
        || lacks("ptrace", works("ptrace with namespaces"))
}

pub fn assert_same_results(seeds: Range<u32>) {
    let lab = Lab::new();
    lab.write("sequences.py", SEQUENCES);
    let program = |folder: &str, output: &str| {
        format!(
            "{} sequences.py {folder} {} {} > {output}",
            interpreter(),
            seeds.start,
            seeds.len()
        )
    };
    let results = |output: &str| std::fs::read_to_string(lab.path(output)).unwrap();
    lab.shell(&program("folder", "real")).exits(0);
    let real = results("real");
    let failed = real.lines().filter(|line| line.contains("= E")).count();
    assert!((seeds.len() * 10..seeds.len() * 40).contains(&failed), "{failed} calls fail");
    for backend in ["fuse", "ptrace"] {
        let setup = program("$SAVECHECK_DIR", backend);
        // The save fails, since only the setup is wanted.
        let flags = ["--backend", backend, "--timeout", "250", "--save", "false", "--load", "true"];
        let done = lab
            .savecheck(&[&["run", "--allow-write", ".", "--setup", &setup], &flags[..]].concat());
        let (found, mut differences) = (results(backend), Vec::new());
        differences.extend(real.lines().zip(found.lines()).filter(|(real, found)| real != found));
        // The later differences in a sequence follow from its first.
        differences.dedup_by_key(|(real, _)| real.split(' ').next());
        assert!(differences.is_empty(), "real, then {backend}: {differences:#?}");
        done.exits(2).says("the save of version 1 fails");
        assert_eq!(found.lines().count(), seeds.len() * 50);
    }
}
