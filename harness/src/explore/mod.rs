//! Runs a scenario: record, plan, try, judge, explain.

mod anchors;
mod blame;
mod books;
mod confirm;
mod episode;
mod executor;
mod findings;
mod footing;
mod fresh;
mod job;
mod limits;
mod mappings;
mod memo;
mod oracle;
mod progress;
mod races;
mod references;
mod replay;
mod row;
mod save;
mod search;
mod session;
mod settlement;
mod stage;
mod subject;
mod trial;
mod ways;

use std::time::Instant;

pub use books::{Books, Clerk};
pub use executor::{Choice, Executor, Then};
pub use findings::Explainer;
pub use progress::{Progress, Watcher};
pub use races::races;
pub use replay::{Replayed, replay};
pub use session::Session;
pub use settlement::Shown;
pub use stage::{MOST_IN_A_ROW, Stage};
pub use trial::Trial;

use crate::error::Result;
use crate::report::ScenarioReport;
use crate::scenario::{Execution, Scenario};
use crate::voice::Voice;
use crate::workload::Pool;

/// A whole run, in the terms of the command.
pub fn run(scenario: &Scenario, execution: &Execution, watcher: Watcher) -> Result<ScenarioReport> {
    scenario.check()?;
    let started = Instant::now();
    watcher(Progress::Recording);
    let pool = Pool::for_scenario(execution, scenario)?;
    let deadline = execution.time_limit.map(|limit| started + limit);
    let session = Session::open(scenario, &pool, execution, deadline, watcher)?;
    let mut gathered = session.explore(&scenario.options.faults, Shown::All, deadline, watcher)?;
    drop(session);
    drop(pool);
    gathered.seconds = started.elapsed().as_secs_f64();
    Ok(gathered.into_report(Voice::Command))
}
