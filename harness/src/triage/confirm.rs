//! Repeats the trials that broke something, with nothing cached, and shrinks one for each cause.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::error::Result;
use crate::execute::{Executor, Then, Trial};
use crate::interruption::{is_interrupted, unless_interrupted};
use crate::judge::Guarantee;
use crate::ledger::Pair;
use crate::search::Suspect;

/// A workload with threads or random content may not fail the same way every time.
const TRIES: usize = 6;
const MOST_SHRINKS: usize = 24;

pub struct Confirmed {
    pub suspect: Suspect,
    pub trial: Trial,
}

/// One trial for each cause of each pair, if any breaks it again, with all the suspects that it
/// speaks for. Only those that will be `shown` are shrunk.
pub fn confirm(
    executor: Executor,
    mut suspects: Vec<Suspect>,
    shown: &(dyn Fn(Pair) -> bool + Sync),
) -> Result<Vec<(Confirmed, Vec<Suspect>)>> {
    suspects.sort_by_key(|suspect| (suspect.weight, suspect.id.clone()));
    let mut groups: BTreeMap<_, Vec<Suspect>> = BTreeMap::new();
    for suspect in suspects {
        let (pair, cause) = (suspect.pair, shown(suspect.pair).then_some(suspect.cause));
        groups.entry((pair.guarantee, pair.fault, cause)).or_default().push(suspect);
    }
    let groups: Vec<_> = groups.into_values().collect();
    // One trial often breaks several guarantees, and need be run again only once for them all.
    let mut by_first: BTreeMap<_, Vec<_>> = BTreeMap::new();
    groups.iter().for_each(|group| by_first.entry(&group[0].id).or_default().push(group));
    let anew = executor.repeating();
    let confirm_alike = |alike: &Vec<&Vec<Suspect>>| {
        let mut confirmed: Vec<(Confirmed, Vec<Suspect>)> = Vec::new();
        for group in alike.iter().rev() {
            let (pair, first) = (group[0].pair, &group[0]);
            let known = confirmed.iter().find(|(it, _)| {
                it.suspect.id == first.id && it.trial.breaks(pair.guarantee).is_some()
            });
            let again = match known {
                Some((known, _)) => {
                    Some(Confirmed { suspect: first.clone(), trial: known.trial.clone() })
                }
                None => first_to_reproduce(anew, group, pair.guarantee)?,
            };
            let Some(mut again) = again else { continue };
            if shown(pair) && again.trial.hang().is_none() {
                again.trial = shrunk(executor, anew, again.trial, pair.guarantee)?;
            }
            confirmed.push((again, group.to_vec()));
        }
        Ok(confirmed)
    };
    let confirmed = anew.runner.pool.map(&Vec::from_iter(by_first.into_values()), |alike| {
        unless_interrupted(confirm_alike(alike))
    })?;
    Ok(confirmed.into_iter().flatten().flatten().collect())
}

fn first_to_reproduce(
    executor: Executor,
    suspects: &[Suspect],
    guarantee: Guarantee,
) -> Result<Option<Confirmed>> {
    for (tried, suspect) in suspects.iter().cycle().take(TRIES).enumerate() {
        let trial = match (&suspect.origin, suspect.faults.last()) {
            (Some((target, saved)), Some(last)) if tried >= TRIES / 2 => {
                let attempt = executor.conclude(target, saved, last, Then::Until(guarantee))?;
                attempt.ok().filter(|trial| trial.breaks(guarantee).is_some())
            }
            _ => executor.reproduce(&suspect.faults, guarantee)?,
        };
        if let Some(trial) = trial {
            return Ok(Some(Confirmed { suspect: suspect.clone(), trial }));
        }
    }
    Ok(None)
}

/// The guarantees that also break in fresh processes, so that forking is not to blame. Each
/// process pays for its imports, so one trial speaks for as many guarantees as it can.
pub fn confirmed_without_forks(
    executor: Executor,
    suspects: &[Suspect],
) -> Result<BTreeSet<Guarantee>> {
    let suspects = || suspects.iter();
    let mut doubted: BTreeSet<_> = suspects().map(|suspect| suspect.pair.guarantee).collect();
    if !executor.runner.forks() || is_interrupted() {
        return Ok(doubted);
    }
    let mut breaks: HashMap<_, BTreeSet<_>> = HashMap::new();
    suspects().for_each(|it| _ = breaks.entry(&it.id).or_default().insert(it.pair.guarantee));
    // Prefer derived faults: they need no fresh save, which halves the time.
    let cost = |suspect: &Suspect| {
        let reruns = suspect.faults.iter().filter(|fault| fault.injected.is_some()).count();
        (suspect.faults.len(), reruns, std::cmp::Reverse(breaks[&suspect.id].len()), suspect.weight)
    };
    let fresh = executor.fresh();
    let mut trusted = BTreeSet::new();
    while !doubted.is_empty() {
        let (mut round, mut covered) = (Vec::new(), BTreeSet::new());
        // Start with the last guarantees: they need the most runs, which also test the earlier
        // ones.
        for &guarantee in doubted.iter().rev() {
            if covered.insert(guarantee) {
                let own = suspects().filter(|suspect| suspect.pair.guarantee == guarantee);
                let mut own: Vec<_> = own.cloned().collect();
                own.sort_by_key(cost);
                covered.extend(breaks[&own[0].id].iter().filter(|other| **other < guarantee));
                round.push((guarantee, own));
            }
        }
        let confirm = |(guarantee, own): &(_, Vec<_>)| first_to_reproduce(fresh, own, *guarantee);
        for confirmed in fresh.runner.pool.map(&round, confirm)?.into_iter().flatten() {
            let verdicts = confirmed.trial.verdicts().into_iter();
            trusted.extend(verdicts.filter_map(|(guarantee, witness)| witness.map(|_| guarantee)));
        }
        doubted.retain(|it| !trusted.contains(it) && round.iter().all(|(tried, _)| tried != it));
    }
    Ok(trusted)
}

/// Shrinks `trial`. The search may use the cache, but its result is run again by `anew`.
fn shrunk(cached: Executor, anew: Executor, trial: Trial, guarantee: Guarantee) -> Result<Trial> {
    let (earlier, mut smallest) = (&trial.target.earlier[..], None);
    let mut untried = trial.fault().simplifications().into_iter();
    for _ in 0..MOST_SHRINKS {
        let Some(simpler) = untried.next() else { break };
        let faults = [earlier, &[simpler]].concat();
        if let Some(smaller) = cached.reproduce(&faults, guarantee)? {
            untried = smaller.fault().simplifications().into_iter();
            smallest = Some(faults);
        }
    }
    let smaller = smallest.map(|faults| anew.reproduce(&faults, guarantee)).transpose()?;
    Ok(smaller.flatten().unwrap_or(trial))
}
