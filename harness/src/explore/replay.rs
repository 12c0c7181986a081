//! Runs a finding again, to see whether its failure is still there.

use super::session::Session;
use super::session::in_a_session;
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::explain::Cause;
use crate::fault::{Family, Fault};
use crate::ledger::{Policy, Reason, Status, judge};
use crate::progress::{Progress, Watcher};
use crate::record::MOST_IN_A_ROW;
use crate::report::Finding;
use crate::scenario::{Execution, Scenario};
use crate::triage::{Explainer, Shown};
use crate::wording::Wording;
use crate::workload::Pool;

/// A race whose processes differ from run to run may need more than one try.
const TRIES: usize = 3;

pub enum Replayed {
    /// `moved` if the save has changed, and another trial now shows the same failure.
    Failing { finding: Box<Finding>, disk: Option<Disk>, moved: bool },
    /// The failure is gone. `others` break the same pair with other causes.
    Gone { others: Vec<Finding> },
    /// The replay could not decide, for this reason.
    Untested(String),
}

pub fn replay(
    scenario: &Scenario,
    finding: &Finding,
    execution: &Execution,
    wording: Wording,
    watcher: Watcher,
) -> Result<Replayed> {
    scenario.check()?;
    if finding.faults.len() > MOST_IN_A_ROW
        || finding.faults.last().map(Fault::family) != Some(finding.fault)
    {
        return Err(Error::Workload(format!(
            "the finding has no trial to replay: its `faults` must be 1 to {MOST_IN_A_ROW}, and end with one of `{}`",
            finding.fault
        )));
    }
    watcher(Progress::Recording);
    let execution = &Execution { joins_writes: finding.joins_writes, ..*execution };
    let pool = Pool::for_scenario(execution, scenario)?;
    let replayed = in_a_session(scenario, &pool, execution, None, watcher, |session| {
        replay_in(session, finding, wording, watcher)
    });
    pool.contained(replayed, wording, |_| finding.fault == Family::Control)
}

fn replay_in(
    session: &Session,
    finding: &Finding,
    wording: Wording,
    watcher: Watcher,
) -> Result<Replayed> {
    let is_same = |other: &Finding| {
        other.pair() == finding.pair()
            && (other.cause == finding.cause || finding.cause == Cause::Unknown)
    };
    let (again, disk) = repeat(session, finding)?.unzip();
    // A follow-up that fails in place of the trial's own load is news, and has to be confirmed.
    let is_news = |again: &Finding| again.of_a_follow_up && !finding.of_a_follow_up;
    if let Some(again) = again.filter(|again| is_same(again) && !is_news(again)) {
        return Ok(Replayed::Failing { finding: Box::new(again), disk, moved: false });
    }
    // A changed save moves every fault point, so one trial that passes proves little.
    let parts = |fault: &Fault| [fault.family(), Fault { derived: None, ..fault.clone() }.family()];
    let warned = finding.faults.iter().filter_map(|fault| fault.signal().map(|_| Family::Signal));
    let families: Vec<_> = finding.faults.iter().flat_map(parts).chain(warned).collect();
    let is_own = |pair| pair == finding.pair();
    let mut gathered = session.explore(&families, Shown::Only(&is_own), None, watcher)?;
    if let Some(moved) = gathered.findings.iter().find(|other| is_same(other)) {
        let disk = repeat(session, moved)?.map(|(_, disk)| disk);
        return Ok(Replayed::Failing { finding: Box::new(moved.clone()), disk, moved: true });
    }
    // Trials with this cause may have broken without being confirmed, while another cause was.
    let mut broken = gathered.ledger.records.iter().filter(|it| it.family == finding.fault);
    let came_and_went = disk.is_some() && gathered.findings.is_empty()
        || broken.any(|record| record.broken.contains(&(finding.guarantee, finding.cause)));
    let require = Some(vec![finding.pair().proxy().guarantee]);
    let policy = Policy { require, ..Policy::default() };
    let mut judged = judge(&gathered.ledger, &policy);
    // A save that no longer does what such a fault strikes cannot fail in that way.
    let is_idle =
        gathered.families.iter().all(|run| run.family != finding.fault || run.idle.is_some());
    if finding.fault != Family::Concurrent && is_idle {
        judged.reasons.retain(|reason| !matches!(reason, Reason::NeverTested(_)));
    }
    if came_and_went
        && !judged.unreproduced.contains(&finding.pair())
        && judged.status(finding.pair().proxy()) != Status::Untested
    {
        judged.reasons.push(Reason::Unreproduced(finding.pair()));
    }
    Ok(match judged.reasons.first() {
        Some(reason) => Replayed::Untested(reason.worded(wording)),
        None => Replayed::Gone { others: std::mem::take(&mut gathered.findings) },
    })
}

/// The finding as its own trial gives it now, and the disk that the trial leaves.
fn repeat(session: &Session, finding: &Finding) -> Result<Option<(Finding, Disk)>> {
    let cached = session.executor();
    for _ in 0..if finding.fault == Family::Concurrent { TRIES } else { 1 } {
        if let Some(trial) = cached.repeating().reproduce(&finding.faults, finding.guarantee)? {
            let again =
                Explainer::new(cached).finding(finding.order.clone(), &trial, finding.guarantee)?;
            let (reachable_on, trials) = (finding.reachable_on.clone(), finding.trials);
            return Ok(Some((Finding { reachable_on, trials, ..again }, trial.disk)));
        }
    }
    Ok(None)
}
