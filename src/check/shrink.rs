//! Makes a failing case smaller, for as long as it fails for the same cause.

use proptest::strategy::ValueTree;
use savecheck_harness::error::{Error, Result};
use savecheck_harness::explain::Cause;
use savecheck_harness::explore::Session;
use savecheck_harness::report::Finding;

use super::faults::Pick;
use super::payloads::Tree;
use super::rig::{Case, Found, Rig, picks_break, plan_for};
use crate::{Outcome, SaveOutcome};

const MOST_STEPS: usize = 64;

/// Walks `tree` down to its simplest value that `fails`, and returns the last failure.
fn descend<V: PartialEq, F>(
    tree: &mut impl ValueTree<Value = V>,
    mut smallest: F,
    mut fails: impl FnMut(&V, &F) -> Result<Option<F>>,
) -> Result<F> {
    let mut tried = vec![(tree.current(), true)];
    let mut moved = tree.simplify();
    while moved && tried.len() <= MOST_STEPS {
        let value = tree.current();
        let failed = match tried.iter().find(|(earlier, _)| *earlier == value) {
            Some((_, failed)) => *failed,
            None => {
                let failed = fails(&value, &smallest)?.map(|smaller| smallest = smaller).is_some();
                tried.push((value, failed));
                failed
            }
        };
        moved = if failed { tree.simplify() } else { tree.complicate() };
    }
    Ok(smallest)
}

/// Whether the finding is a hang, for which every shrinking step would take the whole timeout.
fn hangs(finding: &Finding) -> bool {
    finding.save == SaveOutcome::Hung || finding.load == Outcome::Hung
}

fn is_as_good(other: &Finding, finding: &Finding) -> bool {
    other.faults.len() <= finding.faults.len()
        && (other.cause == finding.cause || finding.cause == Cause::Unknown)
}

/// The fewest faults that do what those of `tree` did. No picks are left if the plan has one.
pub fn faults(
    session: &Session,
    tree: &mut impl ValueTree<Value = Vec<Pick>>,
    finding: Finding,
) -> Result<(Vec<Pick>, Finding)> {
    let pair = finding.pair();
    if hangs(&finding) {
        return Ok((tree.current(), finding));
    }
    // Dropping a fault moves the places of those after it, so look for one that does it alone.
    let planned = plan_for(session, pair)?.findings;
    if let Some(alone) = planned.into_iter().find(|other| other.faults.len() == 1) {
        return Ok((Vec::new(), alone));
    }
    let start = (tree.current(), finding);
    descend(tree, start, |picks, (_, finding)| {
        let other = picks_break(session, picks, pair)?;
        Ok(other.filter(|other| is_as_good(other, finding)).map(|other| (picks.clone(), other)))
    })
}

pub fn payloads(rig: &Rig, tree: &mut Tree, found: Found) -> Result<Found> {
    let pair = found.finding.pair();
    if hangs(&found.finding) {
        return Ok(found);
    }
    descend(tree, found, |payloads, Found { case, finding }| {
        if !payloads.are_distinct() {
            return Ok(None);
        }
        let others = rig.with_session(case.seed, payloads, |session| match &case.faults[..] {
            [] => Ok(plan_for(session, pair)?.findings),
            picks => picks_break(session, picks, pair).map(Vec::from_iter),
        });
        let others = match others {
            // A save that rejects this payload outright is a different failure.
            Err(Error::Workload(_)) => return Ok(None),
            others => others?,
        };
        let case = Case { payloads: payloads.clone(), ..case.clone() };
        let other = others.into_iter().find(|other| is_as_good(other, finding));
        Ok(other.map(|finding| Found { case, finding }))
    })
}
