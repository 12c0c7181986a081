//! Workloads that hang, fork or flood are bounded, and savecheck leaves nothing when it is killed.

use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::*;

const DAEMON: &str = "(setsid sh -c 'trap \"\" TERM HUP INT; sleep 600' &)";

/// What is left of runs whose scratch folder was `lab`'s, once that has had time to go.
pub fn leftovers(lab: &Lab) -> Vec<String> {
    let scratch = lab.path("scratch");
    let mentions = |file: std::path::PathBuf| {
        std::fs::read(file)
            .is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(scratch.to_str().unwrap()))
    };
    let look = || {
        let processes = std::fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter(|process| mentions(process.path().join("environ")));
        let files = std::fs::read_dir(&scratch).unwrap().flatten();
        let mounts = mentions("/proc/self/mounts".into()).then(|| "a mount".into());
        processes
            .chain(files)
            .map(|item| item.path().display().to_string())
            .chain(mounts)
            .collect::<Vec<_>>()
    };
    for _ in 0..600 {
        if look().is_empty() {
            break;
        }
        std::thread::sleep(Duration::from_millis(25));
    }
    look()
}

fn with_scratch(lab: &Lab, mut command: Command, save: &str) -> Command {
    std::fs::create_dir_all(lab.path("scratch")).unwrap();
    command.current_dir(lab.path("")).env("SAVECHECK_SCRATCH", lab.path("scratch"));
    command.args([
        "run",
        "--save",
        &format!("{PRELUDE}{save}"),
        "--load",
        "cksum < $SAVECHECK_DIR/model",
    ]);
    command
}

#[test]
#[ignore = "slow, and run by .ci/run"]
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

#[test]
#[ignore = "slow, and run by .ci/run"]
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
#[ignore = "slow, and run by .ci/run"]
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
