//! Runs a finding again, to see whether its failure is still there.

use super::{Progress, Session};
use crate::disk::Disk;
use crate::error::Result;
use crate::explain::Cause;
use crate::fault::Family;
use crate::report::Finding;
use crate::scenario::{Execution, Scenario};
use crate::workload::Pool;

/// A race whose processes differ from run to run may need more than one try.
const TRIES: usize = 3;

pub enum Replayed {
    /// `moved` if the save has changed, and another trial now shows the same failure.
    Failing { finding: Box<Finding>, disk: Disk, moved: bool },
    /// With the other causes that break the same guarantee under the same family.
    Gone { others: Vec<Finding> },
    /// The family cannot be tested now, for this reason.
    Untested(String),
}

pub fn replay(
    scenario: &Scenario,
    finding: &Finding,
    execution: &Execution,
    progress: &(dyn Fn(Progress) + Sync),
) -> Result<Replayed> {
    scenario.check()?;
    progress(Progress::Recording);
    let pool = Pool::open(execution, scenario.options.ranks)?;
    let session = Session::open(scenario, &pool, execution, finding.faults.len().max(1) as u64)?;
    let same_cause =
        |other: &Finding| other.cause == finding.cause || finding.cause == Cause::Unknown;
    let runner = crate::workload::Runner { with_sources: true, ..session.runner };
    let show = |shown: &Finding, moved| -> Result<Option<Replayed>> {
        for _ in 0..if shown.fault == Family::Concurrent { TRIES } else { 1 } {
            let Some(trial) = session.reproduce(runner, &shown.faults, shown.guarantee)? else {
                continue;
            };
            let again = Finding {
                reachable_on: shown.reachable_on.clone(),
                trials: shown.trials,
                ..session.finding(shown.order.1, &trial, shown.guarantee)?
            };
            return Ok(same_cause(&again).then(|| Replayed::Failing {
                finding: Box::new(again),
                disk: trial.left.disk,
                moved,
            }));
        }
        Ok(None)
    };
    if let Some(failing) = show(finding, false)? {
        return Ok(failing);
    }
    // A changed save moves every fault point, so one trial that passes proves little.
    let families: Vec<_> = finding
        .faults
        .iter()
        .flat_map(|fault| {
            [fault.family(), crate::fault::Fault { derived: None, ..fault.clone() }.family()]
        })
        .collect();
    let report = session.explore(&families, None, progress)?.into_report();
    let mut others: Vec<_> = report
        .findings
        .into_iter()
        .filter(|other| {
            other.fault == Family::Control
                || (other.guarantee, other.fault) == (finding.guarantee, finding.fault)
        })
        .collect();
    if let Some(failing) = others
        .iter()
        .find(|other| same_cause(other))
        .map(|other| show(other, true))
        .transpose()?
        .flatten()
    {
        return Ok(failing);
    }
    others.retain(|other| !same_cause(other));
    let untested = report
        .families
        .into_iter()
        .find(|family| family.fault == finding.fault && family.trials == 0);
    Ok(match untested.and_then(|family| family.untested) {
        Some(reason) if !others.is_empty() || finding.fault == Family::Concurrent => {
            Replayed::Untested(reason)
        }
        _ => Replayed::Gone { others },
    })
}
