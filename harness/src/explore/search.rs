//! The planner as a source of trials: each family's plan, and the faults that follow from those.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use super::books::{Books, Clerk, Suspect};
use super::executor::{Executor, Then};
use super::limits::Limits;
use super::progress::{Progress, Watcher};
use super::races::{races, run_race};
use super::stage::Stage;
use super::trial::Trial;
use super::ways::{Way, Ways};
use crate::crash::Moment;
use crate::disk::{Event, Hasher, Op};
use crate::error::Result;
use crate::fault::{Derivation, Family, Fault, Plan, Planner, Race};
use crate::judge::{Outcome, SaveOutcome};
use crate::ledger::{Blind, Gap, Omitted, Sequel, TrialId};
use crate::report::{FamilyRun, Idle, Note};
use crate::sample::Effort;
use crate::scenario::Shard;

/// The families that strike a recovering save. The others would interrupt it at the same places.
const IN_SEQUELS: [Family; 4] = [Family::Enospc, Family::Error, Family::Kill, Family::Power];

/// What the plans of some families gave.
pub struct Searched {
    pub books: Books,
    pub families: Vec<FamilyRun>,
    /// A digest of the plans, which the shards of one run share.
    pub plan: String,
}

/// Receives each family's suspects once all are known, except those with several faults in a row.
pub type Settle<'a> = &'a mut dyn FnMut(Vec<Suspect>) -> Result<()>;

struct Planned {
    id: TrialId,
    sequel: Option<Sequel>,
    stage: Arc<Stage>,
    fault: Fault,
    /// How many power cuts may be tried after this fault, if the save survives it.
    cuts: usize,
}

struct Search<'a> {
    executor: Executor<'a>,
    clerk: Clerk<'a>,
    ways: Ways<'a>,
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
    settle: Settle,
) -> Result<Searched> {
    let chosen = families.iter().copied().filter(|family| *family != Family::Control).collect();
    let (clerk, ways) = (Clerk::new(executor), Ways::new(executor.subject));
    let (done, total) = Default::default();
    Search { executor, clerk, ways, chosen, watcher, done, total }.run(shard, deadline, settle)
}

impl Search<'_> {
    fn run(
        &self,
        shard: Option<Shard>,
        deadline: Option<Instant>,
        settle: Settle,
    ) -> Result<Searched> {
        let (executor, options) = (&self.executor, self.executor.options());
        let (subject, cap) = (executor.subject, options.max_trials.unwrap_or(usize::MAX));
        let (stage, none) = (&subject.stage, Fault::default());
        let control = match executor.cached().strike(stage, &none)? {
            Ok((_, saved)) => executor.conclude(stage, &saved, &none, Then::Stop)?,
            Err(miss) => Err(miss),
        };
        let mut books = self.clerk.enter(TrialId::CONTROL, None, Family::Control, &control)?;
        // An incomplete checkpoint is reported once, and other faults are judged against its restart.
        let is_sound =
            books.suspects.is_empty() || subject.job.is_some() && !stage.works_only_locally;
        settle(std::mem::take(&mut books.suspects))?;

        let plan = |family: &Family| {
            // The restarts after a job's kills have all been run, to find its checkpoints.
            let effort = if *family == Family::Kill {
                options.effort()
            } else {
                executor.runner.scenario.effort()
            };
            // Each error in a run of several saves is also judged at the next acknowledgement.
            let is_doubled = options.saves > 1 && family.reruns() && *family != Family::Signal;
            (
                *family,
                executor.plan(
                    stage,
                    *family,
                    effort,
                    if is_doubled { (cap / 2).max(1) } else { cap },
                ),
            )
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
                books.ledger.omit(family, None, Omitted::Gap(Gap::Unsound), trials);
            } else if family == Family::Concurrent {
                run = self.run_races(&own_races, limits, &mut books)?;
            } else {
                run.idle =
                    (plan.faults.is_empty() && plan.left_out == 0).then_some(Idle::NothingToStrike);
                if Shard::owns(shard, 0) {
                    self.enter_left_out(family, plan, &mut books);
                }
                let planned = own(plan.faults.len()).into_iter().map(|index| Planned {
                    id: TrialId(family, index, 0),
                    sequel: None,
                    stage: stage.clone(),
                    fault: plan.faults[index].clone(),
                    cuts: cuts_after(family, index, &plans, cap),
                });
                books.absorb(self.try_all(family, &Vec::from_iter(planned), limits)?);
            }
            families.push(run);
            if let Some(gap) = subject.job.as_ref().and_then(|job| job.gap) {
                books.ledger.omit(family, None, Omitted::Gap(gap), 1);
            }
            settle(
                books.suspects.extract_if(.., |suspect| suspect.pair.fault == family).collect(),
            )?;
        }
        families.sort_by_key(|run| run.family);
        self.strike_recoveries(cap, shard, &mut limits, &mut books)?;
        settle(std::mem::take(&mut books.suspects))?;
        let faults: Vec<_> = plans.iter().map(|(family, plan)| (family, &plan.faults)).collect();
        Ok(Searched { books, families, plan: format!("{:032x}", Hasher::of(faults)) })
    }

    fn advance(&self, family: Family, by: usize) {
        let (done, total) = (self.done.fetch_add(by, Relaxed) + by, self.total.load(Relaxed));
        (self.watcher)(Progress::Trying { family, done, total: total.max(done) });
    }

    fn enter_left_out(&self, family: Family, plan: &Plan, books: &mut Books) {
        let ledger = &mut books.ledger;
        ledger.omit(family, None, Omitted::Sampled, plan.left_out);
        ledger.omit(family, None, Omitted::CommitPointsCapped, plan.commit_points_left_out as u64);
        let control = &self.executor.subject.stage.control.trace;
        let takes_space =
            |event: &Event| event.space.cost > 0 && event.op.write().is_some_and(|it| it.mapped);
        if family == Family::Enospc
            && control.events.iter().any(takes_space)
            && !control.mappings_are_in_order()
        {
            ledger.omit(family, None, Omitted::Gap(Gap::Unmodelled(Blind::MappedStores)), 1);
        }
    }

    fn run_races(
        &self,
        own: &[usize],
        limits: &mut Limits,
        books: &mut Books,
    ) -> Result<FamilyRun> {
        let (family, options) = (Family::Concurrent, self.executor.options());
        for &position in own {
            let advance = |by| self.advance(family, by);
            books.absorb(run_race(&self.executor, &self.clerk, position, limits, &advance)?);
        }
        let lacks_rivals = options.cumulative && !options.races.contains(&Race::Rivals);
        books.notes.extend(lacks_rivals.then_some(Note::RivalsNotTried));
        let is_whole = books.ledger.omitted(Some(family), Omitted::Sampled) == 0 && !lacks_rivals;
        Ok(match races(options).is_empty() {
            true => FamilyRun { family, exhaustive: None, idle: Some(Idle::NoRaceApplies) },
            false => FamilyRun { family, exhaustive: Some(is_whole), idle: None },
        })
    }

    fn try_all(&self, family: Family, planned: &[Planned], limits: &mut Limits) -> Result<Books> {
        let try_one = |planned: &Planned| {
            let Planned { id, sequel, stage, fault, cuts } = planned;
            let attempt = self.executor.attempt(stage, fault, Then::Recover)?;
            let mut books = self.clerk.enter(*id, *sequel, family, &attempt)?;
            if let Ok(trial) = &attempt {
                self.ways.note(*id, trial);
                books.absorb(self.stop_after_error(*id, trial)?);
                if sequel.is_none() && self.chosen.contains(&Family::Power) {
                    books.absorb(self.cut_power_after_error(*id, trial, *cuts)?);
                }
            }
            self.advance(family, 1);
            Ok(books)
        };
        let hangs = |books: &Books| books.hangs.clone();
        let tried = limits.map(self.executor.runner.pool, planned, hangs, try_one)?;
        let mut books = Books::default();
        for cut in &planned[tried.len()..] {
            books.ledger.omit(family, cut.sequel, Omitted::Gap(limits.gap()), 1);
        }
        tried.into_iter().for_each(|one| books.absorb(one));
        Ok(books)
    }

    fn sequel_effort(&self) -> Effort {
        let effort = self.executor.options().effort();
        Effort { samples: 0, trials: (effort.samples / 2).max(6), ..effort }
    }

    /// Stops the run at the next acknowledgement, since a later save could hide what an error
    /// damaged.
    fn stop_after_error(&self, id: TrialId, trial: &Trial) -> Result<Books> {
        let (conduct, fault) = (&trial.saved.conduct, trial.fault());
        let is_error = matches!(
            trial.family(),
            Family::Enospc | Family::Error | Family::ShortWrite | Family::Stall
        );
        let struck = conduct.fired_at.filter(|_| is_error && trial.job.is_none());
        let next =
            struck.and_then(|at| conduct.acknowledged.acks.iter().find(|ack| ack.event > at));
        let Some(ack) = next.filter(|ack| ack.event < trial.saved.trace.events.len()) else {
            return Ok(Books::default());
        };
        let fault =
            Fault { derived: Some(Derivation::Stop(Moment::before(ack.event))), ..fault.clone() };
        let attempt = self.executor.conclude(&trial.stage, &trial.saved, &fault, Then::Stop)?;
        self.clerk.enter(id.continued(TrialId::MOST_OFFSPRING - 1), None, trial.family(), &attempt)
    }

    /// Power cuts after an error that the save survived, perhaps by skipping a sync.
    fn cut_power_after_error(&self, id: TrialId, trial: &Trial, most: usize) -> Result<Books> {
        let (executor, saved, mut books) = (&self.executor, &trial.saved, Books::default());
        let survived = trial.fault().derived.is_none()
            && saved.conduct.outcome == SaveOutcome::Ok
            && trial.outcomes().load == Outcome::New;
        // Each of a job's states costs a restart, so there only an error on a sync is followed up.
        let counts = |op: &Op| trial.job.is_none() || matches!(op, Op::Sync { .. });
        let failure = saved
            .trace
            .events
            .iter()
            .position(|event| matches!(&event.op, Op::Failed(op, _) if counts(op)));
        let Some(failure) = failure.filter(|_| survived) else { return Ok(books) };
        let effort = self.sequel_effort();
        let mut planner = Planner { ranks: 1, ..executor.planner(saved) };
        planner.commits.retain(|commit| commit.decisive && commit.event > failure);
        let mut cuts = planner.plan(Family::Power, effort, effort.trials * 2).faults;
        cuts.retain(|cut| cut.moment().is_some_and(|at| at.completed(&saved.trace) > failure));
        let left_out = cuts.split_off(most.min(cuts.len())).len();
        books.ledger.omit(Family::Power, None, Omitted::Sampled, left_out as u64);
        for (position, cut) in cuts.into_iter().enumerate() {
            let fault = Fault { derived: cut.derived, ..trial.fault().clone() };
            let attempt = executor.conclude(&trial.stage, saved, &fault, Then::Recover)?;
            books.absorb(self.clerk.enter(
                id.continued(position),
                None,
                Family::Power,
                &attempt,
            )?);
        }
        Ok(books)
    }

    /// Strikes each new way to recover, and then each that those trials lead to.
    fn strike_recoveries(
        &self,
        cap: usize,
        shard: Option<Shard>,
        limits: &mut BTreeMap<Family, Limits>,
        books: &mut Books,
    ) -> Result<()> {
        let cap = cap / shard.map_or(1, |shard| shard.count);
        while let ways @ [_, ..] = &self.ways.take()[..] {
            for (&family, limits) in limits.iter_mut().filter(|(it, _)| IN_SEQUELS.contains(it)) {
                let so_far = books.ledger.records.iter().filter(|it| it.family == family).count();
                let mut planned = Vec::new();
                for (position, way) in ways.iter().enumerate() {
                    let is_chosen = position < self.sequel_effort().trials;
                    let room =
                        if is_chosen { cap.saturating_sub(so_far + planned.len()) } else { 0 };
                    planned.extend(self.plan_sequels(way, family, room, books));
                }
                self.total.fetch_add(planned.len(), Relaxed);
                books.absorb(self.try_all(family, &planned, limits)?);
            }
        }
        Ok(())
    }

    fn plan_sequels(
        &self,
        way: &Way,
        family: Family,
        room: usize,
        books: &mut Books,
    ) -> Vec<Planned> {
        let (executor, effort, sequel) = (&self.executor, self.sequel_effort(), Some(way.sequel));
        let planner = executor.subject.planner(
            &way.stage.control,
            &way.needed,
            executor.model,
            executor.options(),
        );
        let planner = Planner { ranks: 1, ..planner };
        // A kill needs no run of the save, so it can afford every commit point.
        let share = TrialId::MOST_OFFSPRING / IN_SEQUELS.len();
        let most = if family == Family::Kill { share } else { effort.trials };
        let plan = planner.plan(family, effort, most.min(room));
        books.ledger.omit(family, sequel, Omitted::Sampled, plan.left_out);
        let first = share * IN_SEQUELS.iter().take_while(|other| **other != family).count();
        let planned = plan.faults.into_iter().zip(first..).map(|(fault, position)| {
            let id = way.sequel.after.followed(position);
            Planned { id, sequel, stage: way.stage.clone(), fault, cuts: 0 }
        });
        planned.collect()
    }
}

/// What a cap leaves after the plan for `power` is shared evenly among the errors that a power cut
/// can follow, so that no shard needs to know what the others have used.
fn cuts_after(family: Family, index: usize, plans: &BTreeMap<Family, Plan>, cap: usize) -> usize {
    let size = |family| plans.get(&family).map_or(0, |plan| plan.faults.len());
    let place = match family {
        Family::Enospc => index,
        Family::Error => size(Family::Enospc) + index,
        _ => return 0,
    };
    let (errors, spare) = (size(Family::Enospc) + size(Family::Error), cap - size(Family::Power));
    spare / errors + usize::from(place < spare % errors)
}
