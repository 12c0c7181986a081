//! What the quick and the slow tests of bounds share.

use std::process::Command;
use std::time::Duration;

use crate::support::*;

pub const DAEMON: &str = "(setsid sh -c 'trap \"\" TERM HUP INT; sleep 600' &)";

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

pub fn with_scratch(lab: &Lab, mut command: Command, save: &str) -> Command {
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
