//! Workloads that hang, fork or flood are bounded, and savecheck leaves nothing when it is killed.

use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::bounds::*;
use crate::support::*;

#[test]
fn a_save_that_hangs_on_a_full_disk_is_reported_after_a_few_trials() {
    let done = run(
        "until data > tmp; do sleep 0.05; done; mv tmp model",
        CAT,
        "--faults enospc --timeout 1",
    )
    .exits(1)
    .says("left out after 2 hangs");
    assert_eq!(done.finding("detectable/enospc")["save"], "hung");
    assert_eq!(done.covered("trials"), 2);
}

#[test]
fn nothing_remains_whenever_and_however_savecheck_is_ended() {
    let save = format!("{DAEMON}; head -c 3M /dev/zero > $TMPDIR/large; {RENAME}");
    let signals =
        [Signal::SIGKILL, Signal::SIGINT, Signal::SIGKILL, Signal::SIGTERM].into_iter().cycle();
    for backend in ["auto", "ptrace"].into_iter().filter(|backend| {
        *backend == "auto" || !lacks("ptrace", works("ptrace without namespaces"))
    }) {
        for (milliseconds, signal) in
            [8, 15, 25, 40, 70, 120, 200, 400].into_iter().zip(signals.clone())
        {
            let lab = Lab::new();
            let mut command = with_scratch(&lab, Command::new(SAVECHECK), &save);
            let mut child = command
                .args(["--backend", backend, "--ranks", "2"])
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap();
            std::thread::sleep(Duration::from_millis(milliseconds));
            kill(Pid::from_raw(child.id() as i32), signal).unwrap();
            assert_eq!(leftovers(&lab), [""; 0], "{signal} after {milliseconds} ms on {backend}");
            assert!(!child.wait().unwrap().success());
        }
    }
}

#[test]
fn a_checkpoint_larger_than_memorys_share_spills_and_is_judged() {
    let save = "yes $SAVECHECK_VERSION | head -c 110M > tmp && mv tmp model";
    let done = run(
        save,
        "head -c 9 model; wc -c < model",
        "--faults kill,truncate --max-trials 3 --require atomic",
    )
    .exits(0)
    .holds("atomic/kill");
    assert_eq!(done.finding("detectable/truncate")["load"], "wrong");
}
