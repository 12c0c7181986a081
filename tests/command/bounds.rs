//! Workloads that hang, fork or flood are bounded, and savecheck leaves nothing when it is killed.

use crate::support::bounds::*;
use crate::support::*;

#[test]
fn a_load_that_prints_without_end_is_hung() {
    let done = run(
        RENAME,
        "test -s model || ! test -e model || yes; cat model",
        "--faults truncate --depth quick --timeout 1",
    )
    .exits(1);
    assert!(
        done.scenario()["findings"]
            .as_array()
            .unwrap()
            .iter()
            .any(|finding| finding["load"] == "hung")
    );
}

#[test]
fn a_flood_of_output_is_noted_and_not_kept() {
    let done =
        run(&format!("head -c 70M /dev/zero >&2; {RENAME}"), CAT, "--faults kill --max-trials 1")
            .exits(0)
            .says("prints a great deal");
    assert!(done.report.to_string().len() < 100_000);
}

#[test]
fn daemons_are_killed_and_reported() {
    let lab = Lab::new();
    lab.finish(
        with_scratch(&lab, lab.command(SAVECHECK), &format!("{DAEMON}; {RENAME}"))
            .args(["--faults", "kill"]),
    )
    .exits(0)
    .says("leaves processes running");
    assert_eq!(leftovers(&lab), [""; 0]);
}
