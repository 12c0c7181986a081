//! The third stage: tries each family's plan, and the faults that follow from those trials.

mod anchors;
mod classifier;
mod excerpt;
mod follow_ups;
mod novelty;
mod races;
mod survivals;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

pub use classifier::{Classifier, Results, Suspect};
pub use excerpt::Excerpt;
use follow_ups::{FollowUps, NextSave, PURPOSES};
pub use races::races;
use races::run_race;

use survivals::{Survival, is_survivable};

use crate::disk::Hasher;
use crate::error::Result;
use crate::execute::{Attempt, Executor, Then};
use crate::fault::{Family, Fault, Plan, Race};
use crate::ledger::{Blind, Gap, Omitted, TrialId};
use crate::limits::Limits;
use crate::progress::{Progress, Watcher};
use crate::record::Target;
use crate::report::{FamilyRun, Idle, Note};
use crate::sample::Effort;
use crate::scenario::{Options, Shard};

/// What the plans of some families gave.
pub struct Searched {
    pub results: Results,
    pub families: Vec<FamilyRun>,
    /// A digest of the plans, which the shards of one run share.
    pub plan: String,
}

/// The stage that takes over the suspects.
pub trait ToTriage: Send {
    /// Gets each family's suspects once all are known, and last those with several faults in a row.
    fn add(&mut self, suspects: Vec<Suspect>) -> Result<()>;

    /// Does its slow work on the suspects so far, while the follow-ups are struck.
    fn catch_up(&mut self) -> Result<()>;
}

struct Planned<'a> {
    id: TrialId,
    /// The follow-up that it strikes, unless it is a first fault.
    follow_up: Option<&'a NextSave>,
    target: Arc<Target>,
    fault: Fault,
    /// How many power cuts and kills may be tried after this fault, if the save survives it.
    cuts: usize,
    kills: usize,
}

struct Search<'a> {
    executor: Executor<'a>,
    classifier: Classifier<'a>,
    follow_ups: FollowUps<'a>,
    chosen: BTreeSet<Family>,
    watcher: Watcher<'a>,
    done: AtomicUsize,
    total: AtomicUsize,
}

/// Tries the control, and the whole plan of each of `families`.
pub fn search(
    executor: Executor,
    families: &[Family],
    shard: Option<Shard>,
    deadline: Option<Instant>,
    watcher: Watcher,
    triage: &mut dyn ToTriage,
) -> Result<Searched> {
    let is_tried =
        |family: &Family| *family != Family::Control && family.can_strike(executor.model);
    let chosen = families.iter().copied().filter(is_tried).collect();
    let (classifier, follow_ups) = (Classifier::new(executor), FollowUps::new(executor.recording));
    let (done, total) = Default::default();
    Search { executor, classifier, follow_ups, chosen, watcher, done, total }
        .run(shard, deadline, triage)
}

impl Search<'_> {
    fn run(
        &self,
        shard: Option<Shard>,
        deadline: Option<Instant>,
        triage: &mut dyn ToTriage,
    ) -> Result<Searched> {
        let (executor, options) = (&self.executor, self.executor.options());
        let (recording, cap) = (executor.recording, options.max_trials.unwrap_or(usize::MAX));
        let (target, none) = (&recording.target, Fault::default());
        let control = match executor.cached().strike(target, &none)? {
            Ok((_, saved)) => executor.conclude(target, &saved, &none, Then::Stop)?,
            Err(miss) => Err(miss),
        };
        let mut results =
            self.classifier.enter(&TrialId::CONTROL, None, Family::Control, &control)?;
        for doubt in recording.doubts.iter().filter(|_| Shard::owns(shard, 0)) {
            results.ledger.omit(Family::Control, None, Omitted::Gap(Gap::Doubt(*doubt)), 1);
        }
        let is_sound = results.suspects.is_empty() || recording.allows_for_control;
        triage.add(std::mem::take(&mut results.suspects))?;

        let plan = |family: &Family| {
            // Each error in a run of several saves is also judged at the next acknowledgement.
            let is_doubled = options.saves > 1 && is_survivable(*family);
            let cap = if is_doubled { (cap / 2).max(1) } else { cap };
            (*family, executor.plan(target, *family, recording.effort(*family), cap))
        };
        let plans: BTreeMap<_, _> = self.chosen.iter().map(plan).collect();
        let own = |items: usize| Vec::from_iter((0..items).filter(|at| Shard::owns(shard, *at)));
        let own_races =
            own(if plans.contains_key(&Family::Concurrent) { races(options).len() } else { 0 });
        let planned: usize = plans.values().map(|plan| own(plan.faults.len()).len()).sum();
        self.total.store(planned + own_races.len() * options.schedule_effort().trials, Relaxed);

        let mut limits: BTreeMap<_, _> =
            plans.keys().map(|family| (*family, Limits::until(deadline))).collect();
        let mut families = Vec::new();
        let mut in_turn: Vec<_> = plans.iter().zip(limits.values_mut()).collect();
        in_turn.sort_by_key(|((family, _), _)| family.rarity());
        for ((&family, plan), limits) in in_turn {
            let mut run = FamilyRun { family, exhaustive: plan.exhaustive, idle: None };
            self.advance(family, 0);
            if !is_sound {
                let trials = plan.faults.len().max(1) as u64;
                results.ledger.omit(family, None, Omitted::Gap(Gap::Unsound), trials);
            } else if family == Family::Concurrent {
                run = self.run_races(&own_races, limits, &mut results)?;
            } else {
                run.idle =
                    (plan.faults.is_empty() && plan.left_out == 0).then_some(Idle::NothingToStrike);
                if Shard::owns(shard, 0) {
                    self.enter_left_out(family, plan, &control, &mut results)?;
                }
                let planned = own(plan.faults.len()).into_iter().map(|index| Planned {
                    id: TrialId::new(family, index),
                    follow_up: None,
                    target: target.clone(),
                    fault: plan.faults[index].clone(),
                    cuts: share(Family::Power, family, index, &plans, cap),
                    kills: share(Family::Kill, family, index, &plans, cap),
                });
                results.absorb(self.try_all(family, &Vec::from_iter(planned), limits)?);
            }
            families.push(run);
            if let Some(gap) = recording.gap {
                results.ledger.omit(family, None, Omitted::Gap(gap), 1);
            }
            triage.add(
                results.suspects.extract_if(.., |suspect| suspect.pair.fault == family).collect(),
            )?;
        }
        families.sort_by_key(|run| run.family);
        let (caught_up, struck) = executor.runner.pool.side_by_side(
            || triage.catch_up(),
            || self.strike_follow_ups(cap, shard, &mut limits, &mut results),
        );
        struck.and(caught_up)?;
        triage.add(std::mem::take(&mut results.suspects))?;
        let faults: Vec<_> = plans.iter().map(|(family, plan)| (family, &plan.faults)).collect();
        Ok(Searched { results, families, plan: format!("{:032x}", Hasher::of(faults)) })
    }

    fn advance(&self, family: Family, by: usize) {
        let (done, total) = (self.done.fetch_add(by, Relaxed) + by, self.total.load(Relaxed));
        (self.watcher)(Progress::Trying { family, done, total: total.max(done) });
    }

    fn enter_left_out(
        &self,
        family: Family,
        plan: &Plan,
        control: &Attempt,
        results: &mut Results,
    ) -> Result<()> {
        let ledger = &mut results.ledger;
        ledger.omit(family, None, Omitted::Sampled, plan.left_out);
        ledger.omit(family, None, Omitted::CommitPointsCapped, plan.commit_points_left_out as u64);
        if let (Family::Enospc, Ok(control)) = (family, control) {
            let (is_harmful, left_out) = self.executor.unseen_shortage(control)?;
            let unknown = Omitted::Gap(Gap::Unmodelled(Blind::MappedStores));
            ledger.omit(family, None, unknown, is_harmful.into());
            ledger.omit(family, None, Omitted::Sampled, left_out as u64);
        }
        Ok(())
    }

    fn run_races(
        &self,
        own: &[usize],
        limits: &mut Limits,
        results: &mut Results,
    ) -> Result<FamilyRun> {
        let (family, options) = (Family::Concurrent, self.executor.options());
        for &position in own {
            let advance = |by| self.advance(family, by);
            results.absorb(run_race(&self.executor, &self.classifier, position, limits, &advance)?);
        }
        let lacks_rivals = options.cumulative && !options.races.contains(&Race::Rivals);
        results.notes.extend(lacks_rivals.then_some(Note::RivalsNotTried));
        let is_whole = results.ledger.omitted(Some(family), Omitted::Sampled) == 0 && !lacks_rivals;
        Ok(match races(options).is_empty() {
            true => FamilyRun { family, exhaustive: None, idle: Some(Idle::NoRaceApplies) },
            false => FamilyRun { family, exhaustive: Some(is_whole), idle: None },
        })
    }

    fn try_all(&self, family: Family, planned: &[Planned], limits: &mut Limits) -> Result<Results> {
        let try_one = |planned: &Planned| {
            let Planned { id, follow_up, target, fault, cuts, kills } = planned;
            let chain = follow_up.map(|it| &it.chain);
            let attempt = match follow_up.and_then(|it| it.run_for(fault)) {
                Some(saved) => self.executor.conclude(target, saved, fault, Then::Recover),
                None => self.executor.attempt(target, fault, Then::Recover),
            }?;
            let mut results = self.classifier.enter(id, chain, family, &attempt)?;
            if let Ok(trial) = &attempt {
                self.follow_ups.note(id, *follow_up, trial);
                let survival =
                    Survival { executor: &self.executor, classifier: &self.classifier, id, trial };
                let is_next = |family| chain.is_none() && self.chosen.contains(&family);
                if !trial.load_kind.resumes {
                    results.absorb(survival.stop()?);
                } else if is_next(Family::Kill) {
                    results.absorb(survival.kill(*kills)?);
                }
                if is_next(Family::Power) {
                    results.absorb(
                        survival.cut_power(follow_up_effort(self.executor.options()), *cuts)?,
                    );
                }
            }
            self.advance(family, 1);
            Ok(results)
        };
        let hangs = |results: &Results| results.hangs.clone();
        let tried = limits.map(self.executor.runner.pool, planned, hangs, try_one)?;
        let mut results = Results::default();
        for cut in &planned[tried.len()..] {
            let chain = cut.follow_up.map(|it| &it.chain);
            results.ledger.omit(family, chain, Omitted::Gap(limits.gap()), 1);
        }
        tried.into_iter().for_each(|one| results.absorb(one));
        Ok(results)
    }

    /// Strikes each new kind of follow-up, and then each that those trials lead to.
    fn strike_follow_ups(
        &self,
        cap: usize,
        shard: Option<Shard>,
        limits: &mut BTreeMap<Family, Limits>,
        results: &mut Results,
    ) -> Result<()> {
        let cap = cap / shard.map_or(1, |shard| shard.count);
        let effort = follow_up_effort(self.executor.options());
        while let saves @ [_, ..] = &self.follow_ups.take()[..] {
            for (&family, limits) in limits.iter_mut() {
                let so_far = results.ledger.records.iter().filter(|it| it.family == family).count();
                // How many have been taken, for each purpose.
                let (mut planned, mut taken) = (Vec::new(), [0; PURPOSES]);
                for next in saves.iter().filter(|next| next.is_struck_by(family)) {
                    let taken = &mut taken[next.purpose()];
                    *taken += 1;
                    let room = cap.saturating_sub(so_far + planned.len());
                    let room =
                        if *taken > effort.trials && next.may_be_left_out() { 0 } else { room };
                    let plan = next.plan(&self.executor, family, effort, room);
                    results.ledger.omit(family, Some(&next.chain), Omitted::Sampled, plan.left_out);
                    // One trial can lead to a follow-up for each purpose, whose ids must differ.
                    let (follow_up, positions) = (Some(next), (next.purpose()..).step_by(PURPOSES));
                    for (fault, position) in plan.faults.into_iter().zip(positions) {
                        let id = next.chain.after.in_next_save(family, position);
                        let target = next.target.clone();
                        planned.push(Planned { id, follow_up, target, fault, cuts: 0, kills: 0 });
                    }
                }
                self.total.fetch_add(planned.len(), Relaxed);
                results.absorb(self.try_all(family, &planned, limits)?);
            }
        }
        Ok(())
    }
}

fn follow_up_effort(options: &Options) -> Effort {
    let effort = options.effort();
    Effort { samples: 0, trials: (effort.samples / 2).max(6), ..effort }
}

/// What a cap leaves after the plan for `second` is shared evenly among the faults that it can
/// follow, so that no shard needs to know what the others have used.
fn share(
    second: Family,
    family: Family,
    index: usize,
    plans: &BTreeMap<Family, Plan>,
    cap: usize,
) -> usize {
    let size = |family: &Family| plans.get(family).map_or(0, |plan| plan.faults.len());
    let can_follow = |first: &&Family| match second {
        Family::Power => matches!(first, Family::Enospc | Family::Error),
        _ => is_survivable(**first),
    };
    if !can_follow(&&family) {
        return 0;
    }
    let firsts = Family::EVERY.iter().filter(can_follow);
    let place =
        firsts.clone().take_while(|first| **first != family).map(size).sum::<usize>() + index;
    let (faults, spare) = (firsts.map(size).sum::<usize>(), cap - size(&second));
    spare / faults + usize::from(place < spare % faults)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cuts_after_errors_use_up_what_the_cap_leaves_and_no_more() {
        let plan = |faults| Plan { faults: vec![Fault::default(); faults], ..Plan::default() };
        let sizes = [(Family::Enospc, 3), (Family::Error, 4), (Family::Power, 5)];
        let plans = BTreeMap::from(sizes.map(|(family, size)| (family, plan(size))));
        for cap in 5..30 {
            let of_family = |(family, size)| (0..size).map(move |index| (family, index));
            let cuts = sizes
                .into_iter()
                .flat_map(of_family)
                .map(|(family, index)| share(Family::Power, family, index, &plans, cap));
            assert_eq!(5 + cuts.sum::<usize>(), cap);
        }
    }
}
