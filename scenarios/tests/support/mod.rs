//! What the quick and the slow tests share.
// Each test target uses a part of this.
#![allow(dead_code)]

#[macro_use]
pub mod catalogue;
pub mod crates;

use std::io::Write;

use savecheck::Check;
use savecheck_harness::backend::Backend;
use savecheck_harness::sandbox::Mode;
use savecheck_harness::scenario::{Execution, Workload};
use savecheck_harness::workload::Pool;
use savecheck_scenarios::Strategy;

pub fn check(strategy: Strategy) -> Check<'static> {
    savecheck::check(strategy.save, strategy.load).without_regressions()
}

/// This binary as a workload. It runs the test `player` with the variable set.
pub fn played_by(player: &str, (variable, value): (&str, &str)) -> Workload {
    let mut argv = vec![std::env::current_exe().unwrap().into()];
    // Beside a second thread, each stall would last its whole time.
    argv.extend([player, "--exact", "--test-threads=1"].map(Into::into));
    Workload::Program { argv, env: vec![(variable.into(), value.into())] }
}

/// Says that a test is left out, past the harness's capture. Fails where nothing may be.
pub fn skip(lacking: &str) {
    assert!(std::env::var_os("SAVECHECK_NO_SKIP").is_none(), "this host lacks {lacking}");
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: this host lacks {lacking}");
}

/// How this host runs `backend`, if it can.
pub fn mode_of(backend: Backend) -> Option<Mode> {
    Some(
        Pool::open(
            &Execution { backend, ..Execution::default() },
            &Default::default(),
            "/".as_ref(),
        )
        .ok()?
        .sandbox
        .mode,
    )
}

/// Whether checks can run races here, which FUSE without namespaces cannot do.
pub fn can_race() -> bool {
    let backend = std::env::var("SAVECHECK_BACKEND").ok().and_then(|name| name.parse().ok());
    let can = mode_of(backend.unwrap_or_default()).is_some_and(Mode::can_schedule);
    if !can {
        skip("the namespaces that races need under FUSE");
    }
    can
}
