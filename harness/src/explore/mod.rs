//! The engine's entry points, which lead a scenario through the four stages.

mod replay;
mod session;

use std::time::Instant;

pub use replay::{Replayed, replay};
pub use session::Session;
use session::in_a_session;

use crate::error::Result;
pub use crate::job::{Preview, Resumption, dry_run};
use crate::progress::{Progress, Watcher};
use crate::report::{Gathered, Note, ScenarioReport};
use crate::scenario::{Execution, Scenario};
use crate::triage::Shown;
use crate::wording::Wording;
use crate::workload::Pool;

/// A whole run, in the terms of the command.
pub fn run(scenario: &Scenario, execution: &Execution, watcher: Watcher) -> Result<ScenarioReport> {
    scenario.check()?;
    let started = Instant::now();
    watcher(Progress::Recording);
    let pool = Pool::for_scenario(execution, scenario)?;
    let deadline = execution.time_limit.map(|limit| started + limit);
    let gathered = in_a_session(scenario, &pool, execution, deadline, watcher, |session| {
        session.explore(&scenario.options.faults, Shown::All, deadline, watcher)
    });
    let mut gathered = pool.contained(gathered, Wording::Command, Gathered::blames_the_control)?;
    gathered.notes.extend(pool.notes(Wording::Command).into_iter().map(Note::Worded));
    drop(pool);
    gathered.seconds = started.elapsed().as_secs_f64();
    Ok(gathered.into_report(Wording::Command))
}
