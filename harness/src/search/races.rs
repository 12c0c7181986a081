//! Runs the races. Each schedule is found from the runs before it, so they go in waves.

use std::collections::{BTreeSet, HashMap};

use super::anchors::{self, Anchors};
use super::classifier::{Classifier, Results};
use crate::error::Result;
use crate::execute::{Executor, Miss, Then};
use crate::fault::{Explorer, Family, Fault, Injection, Race, commits};
use crate::interruption::unless_interrupted;
use crate::judge::SaveOutcome;
use crate::ledger::{Blind, Gap, Omitted, TrialId};
use crate::limits::Limits;
use crate::record::Saved;
use crate::scenario::Options;
use crate::scheduler::Schedule;

const FAMILY: Family = Family::Concurrent;
/// A wave's disks exist at once, so it has at most this many, of about this many bytes in all.
const WAVE: usize = 12;
const WAVE_BYTES: u64 = 1 << 30;

/// The races that apply, with the number of processes in each.
pub fn races(options: &Options) -> Vec<(Race, usize)> {
    let processes = |race| match race {
        Race::Ranks => Some(options.ranks).filter(|ranks| *ranks > 1),
        Race::Rivals => (options.writers > 1).then_some(options.ranks * options.writers),
        Race::Threads => (options.writers > 1).then_some(options.writers),
        Race::Reader => Some(options.ranks + 1),
        Race::EarlyReader => Some(options.ranks),
    };
    let chosen = BTreeSet::from_iter(options.races.iter().copied());
    chosen.into_iter().filter_map(|race| Some((race, processes(race)?))).collect()
}

/// The race at `position` among `races`. `advance` is told of each schedule.
pub fn run_race(
    executor: &Executor,
    classifier: &Classifier,
    position: usize,
    limits: &mut Limits,
    advance: &(dyn Fn(usize) + Sync),
) -> Result<Results> {
    let (options, target, pool) =
        (executor.options(), &executor.recording.target, executor.runner.pool);
    let (all, effort, mut results) =
        (races(options), options.schedule_effort(), Results::default());
    let (race, processes) = all[position];
    if matches!(race, Race::Rivals | Race::Threads) && options.cumulative {
        results.ledger.omit(
            FAMILY,
            None,
            Omitted::Gap(Gap::Unmodelled(Blind::CumulativeRivals)),
            1,
        );
        return Ok(results);
    }
    let cap =
        options.max_trials.map_or(usize::MAX, |cap| (cap + all.len() - 1 - position) / all.len());
    // No conflict shows which rank returns first, so each rank gets to go first. Rivals store
    // different bytes, so each gets to be the one that is preempted.
    let firsts = match race {
        Race::EarlyReader => (0..processes).step_by(1),
        Race::Rivals | Race::Threads => (0..2 * options.ranks).step_by(options.ranks),
        _ => (0..1).step_by(1),
    };
    let mut explorer = Explorer::new(firsts, effort, cap, effort.rng(race));
    if race == Race::Reader {
        explorer = explorer.with_reader(options.ranks);
    }
    let size = ((WAVE_BYTES / target.control.disk.used().max(1)) as usize).clamp(2, WAVE);
    let (mut tried, mut anchored) = (0, HashMap::new());
    loop {
        let wave = explorer.next_wave(size);
        let strike = |schedule: &Schedule| {
            anchors::strike(executor, race, schedule, anchored.get(&schedule.turns).cloned())
        };
        let hangs = |struck: &Result<(_, std::sync::Arc<Saved>), Miss>| {
            struck.iter().filter(|(_, saved)| saved.hangs()).map(|(_, saved)| saved.id).collect()
        };
        let struck = limits.map(pool, &wave, hangs, strike)?;
        let (cut, mut novel) = (wave.len() - struck.len(), Vec::new());
        for (schedule, struck) in wave.iter().zip(struck) {
            tried += 1;
            let id = TrialId::new(FAMILY, position).in_same_save(tried);
            match struck {
                Ok((fault, saved)) if schedule.stale != 0 => novel.push((id, fault, saved)),
                Ok((fault, saved)) => {
                    let pivots = pivots(executor, &saved, schedule);
                    let is_new = explorer.learn(schedule, &saved.result.steps, &pivots);
                    let anchors = Anchors::of(executor, &saved);
                    // An early reader's turns are single steps, whatever the schedule says.
                    for branch in explorer.branches.drain(..).filter(|_| race != Race::EarlyReader)
                    {
                        let anchor = anchors.anchor(branch.turns.iter().map(|it| it.steps).sum());
                        anchored.extend(anchor.map(|anchor| (branch.turns, anchor)));
                    }
                    if is_new {
                        novel.push((id, fault, saved));
                    }
                }
                Err(miss) => results.absorb(classifier.enter(&id, None, FAMILY, &Err(miss))?),
            }
        }
        let judged = pool.map(&novel, |(id, fault, saved)| {
            let attempt =
                unless_interrupted(executor.conclude(target, saved, fault, Then::Recover))?;
            classifier.enter(id, None, FAMILY, &attempt.unwrap_or(Err(Miss::Gap(limits.gap()))))
        })?;
        for ((_, fault, saved), one) in novel.iter().zip(judged) {
            let left_out = add_stale(&mut explorer, options, fault, saved, &one);
            results.ledger.omit(FAMILY, None, Omitted::Sampled, left_out);
            results.absorb(one);
        }
        limits.count(&results.hangs);
        advance(wave.len());
        if cut > 0 || wave.is_empty() {
            results.ledger.omit(FAMILY, None, Omitted::Gap(limits.gap()), cut as u64);
            break;
        }
    }
    advance(effort.trials.saturating_sub(tried));
    results.ledger.omit(FAMILY, None, Omitted::Sampled, explorer.left_out() as u64);
    let capped = if tried == cap { explorer.commit_points_left_out() } else { 0 };
    results.ledger.omit(FAMILY, None, Omitted::CommitPointsCapped, capped as u64);
    Ok(results)
}

/// Schedules a run again with stale caches, unless it failed without them: the caches would then
/// get the blame. Returns how many such runs are left out.
fn add_stale(
    explorer: &mut Explorer,
    options: &Options,
    fault: &Fault,
    saved: &Saved,
    judged: &Results,
) -> u64 {
    let Some(Injection::Race { race, schedule: schedule @ Schedule { stale: 0, .. }, .. }) =
        &fault.injected
    else {
        return 0;
    };
    let (required, choices) = (options.required(), saved.result.cache_choices);
    let went_wrong = *race == Race::Ranks && saved.result.outcome != SaveOutcome::Ok
        || judged.suspects.iter().any(|suspect| required.contains(&suspect.pair.guarantee));
    if went_wrong { choices as u64 } else { explorer.add_stale(schedule, choices) }
}

/// Where a first run is always preempted: around each decisive commit, and before the first and
/// the last write to each file that loads read.
fn pivots(executor: &Executor, saved: &Saved, schedule: &Schedule) -> Vec<usize> {
    if !schedule.turns.is_empty() {
        return Vec::new();
    }
    let (trace, mut writes) = (&saved.trace, HashMap::new());
    let needed = executor.recording.needed.inodes(trace);
    for (index, event) in trace.events.iter().enumerate() {
        if let Some(write) = event.op.write().filter(|it| needed.contains(&it.ino) && !it.continues)
        {
            writes.entry((event.actor, write.ino)).or_insert([index; 2])[1] = index;
        }
    }
    let decisive = commits(trace, &needed, &[]).into_iter().filter(|commit| commit.decisive);
    let around = decisive.map(|commit| [commit.event, commit.event + 1]);
    Vec::from_iter(around.chain(writes.into_values()).flatten().collect::<BTreeSet<_>>())
}
