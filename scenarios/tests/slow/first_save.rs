//! The safe saver's first save, which also makes the folders above its checkpoints.

use std::path::Path;
use std::{env, io};

use savecheck::{Family, Guarantee};
use savecheck_harness::explore;
use savecheck_harness::report::Status;
use savecheck_harness::scenario::{Depth, Execution, Options, Scenario};
use savecheck_harness::workload::program;
use savecheck_scenarios::safe::SAFE;

use crate::support::played_by;

/// Set when the engine starts this test binary to save or to load.
const PLAYING: &str = "FIRST_SAVE_PLAYS";
const PLAYER: &str = "first_save::an_error_that_it_survives_leaves_no_folder_unsynced";
const ROOT: &str = "run/checkpoints";

fn save(dir: &Path, version: u64, payload: &[u8]) -> io::Result<()> {
    (SAFE.save)(&dir.join(ROOT), version, payload)
}

fn load(dir: &Path) -> io::Result<Vec<u8>> {
    (SAFE.load)(&dir.join(ROOT))
}

#[test]
fn an_error_that_it_survives_leaves_no_folder_unsynced() {
    if env::var_os(PLAYING).is_some() {
        std::process::exit(program::play(|version| program::payload(version, 60), save, load));
    }
    let scenario = Scenario {
        name: "first".into(),
        folder: "/".into(),
        workload: played_by(PLAYER, (PLAYING, "1")),
        options: Options {
            history: 0,
            depth: Depth::Standard,
            faults: [Family::Error, Family::Power].into(),
            ..Options::default()
        },
    };
    let report = explore::run(&scenario, &Execution::default(), &|_| ()).unwrap();
    assert_eq!(report.guarantees[&Guarantee::Durable], Status::Held, "{:#?}", report.findings);
}
