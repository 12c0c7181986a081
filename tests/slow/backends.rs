//! The ptrace backend sees what FUSE sees, however the bytes are moved, or gives no verdict.

use crate::support::backends::*;
use crate::support::*;

const FAMILIES: &str = "--faults enospc,error,short-write,kill,power --depth quick";

const AS_TEMP_AND_RENAME: &str = "atomic/power detectable/power durable/power";

#[test]
fn every_way_to_move_bytes_gives_the_same_verdicts_on_both() {
    if lacks_ptrace() || lacks_python() {
        return;
    }
    let backends = ["ptrace", "fuse"]
        .into_iter()
        .filter(|backend| *backend == "ptrace" || !lacks("FUSE", works("fuse with namespaces")));
    for backend in backends {
        for calls in [
            "dup",
            "writev",
            "sendfile",
            "copy_file_range",
            "child",
            "thread",
            "O_TMPFILE",
            "mapping-left-open",
        ] {
            // That call does not work across filesystems.
            let tmpdir = if calls == "copy_file_range" { "inside" } else { "outside" };
            let done = Lab::new().python(
                include_str!("../support/workloads/calls.py"),
                &[("CALLS", calls)],
                &format!("{FAMILIES} --tmpdir {tmpdir} --backend {backend}"),
            );
            assert_eq!(done.scenario()["backend"], backend);
            let mut expected: Vec<_> = AS_TEMP_AND_RENAME.split(' ').collect();
            expected.sort_unstable();
            assert_eq!(done.pairs("broken"), expected, "{calls} on {backend}:\n{}", done.stdout);
            done.holds("atomic/enospc atomic/error atomic/kill");
        }
    }
}
