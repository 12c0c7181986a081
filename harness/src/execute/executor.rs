//! The one way from a row of faults to a trial. Plans, generated cases, confirmations and replays
//! are only different sources of rows.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::follow_up::{FollowUp, Then};
use super::trial::Trial;
use crate::backend::Backend;
use crate::crash::{Model, applied, part, settled};
use crate::disk::{Digest, Disk};
use crate::error::{OnHost, Result};
use crate::fault::{
    Aim, Derivation, Failure, Family, Fault, Injection, Plan, Planner, Race, SHORTEST_WORK, Site,
    Span, Timing,
};
use crate::history::Answer;
use crate::interruption::check_time;
use crate::judge::Guarantee;
use crate::ledger::{Blind, Gap};
use crate::record::{Cache, Load, Loaded, Recording, SaveResult, Saved, Target, save};
use crate::sample::Effort;
use crate::scenario::Options;
use crate::workload::{Epoch, Runner, clear_tmp};

/// A save that does not make the same calls in every run gets this many runs to reach a site.
const MOST_AIMS: usize = 10;
/// How often a signal that has come after its work is sent earlier. By then it has no delay left,
/// so work that it still misses is shorter than the host's quickest answer.
const MOST_LATE: usize = 8;

/// The runs so far.
#[derive(Default)]
pub struct RunCache {
    follow_ups: Cache<SaveResult>,
    /// The ids of the loads that needed a process.
    load_ids: Mutex<HashSet<Digest>>,
}

#[derive(Clone, Copy)]
pub struct Executor<'a> {
    pub runner: Runner<'a>,
    pub recording: &'a Recording<'a>,
    cache: &'a RunCache,
    /// Whether a cached run may be used in place of a new one.
    use_cache: bool,
    /// Whether it matters only that a trial fails, and not why.
    only_confirms: bool,
    pub model: Model,
}

/// Why a fault gave no trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    Gap(Gap),
    /// The fault leaves the same disk as the control, which has already been judged.
    ChangesNothing,
}

pub type Attempt = Result<Trial, Miss>;

/// A fault that may depend on how the save that it strikes goes.
pub trait Choice {
    /// The fault for the save of `target`, or `None` if that save offers nothing to strike.
    fn fault_for(&self, executor: &Executor, target: &Target) -> Option<Fault>;
}

impl Choice for Fault {
    fn fault_for(&self, _: &Executor, _: &Target) -> Option<Fault> {
        Some(self.clone())
    }
}

impl RunCache {
    fn count(&self, load: Digest) {
        self.load_ids.lock().insert(load);
    }

    pub fn loads_run(&self) -> usize {
        self.load_ids.lock().len()
    }
}

impl<'a> Executor<'a> {
    pub fn new(recording: &'a Recording<'a>, cache: &'a RunCache, use_cache: bool) -> Self {
        let runner = recording.runner;
        let model = runner.scenario.options.model;
        Self { runner, recording, cache, use_cache, only_confirms: false, model }
    }

    pub fn options(&self) -> &'a Options {
        &self.runner.scenario.options
    }

    pub fn planner<'s>(&'s self, saved: &'s Saved) -> Planner<'s> {
        self.recording.planner(saved, &self.recording.needed, self.model)
    }

    /// Plans the faults for the save of `target`, or for the checkpoint that it has finished.
    pub fn plan(&self, target: &Target, family: Family, effort: Effort, cap: usize) -> Plan {
        let is_first = target.earlier.is_empty();
        let is_damage = matches!(family, Family::Truncate | Family::Corrupt);
        let finished = self.recording.finished.as_ref().filter(|_| is_damage);
        let mut planner = self.planner(finished.unwrap_or(&target.control));
        if is_first && self.options().load_ranks > 1 {
            planner.load_sites = self.recording.load_sites();
        }
        planner.plan(family, effort, cap)
    }

    pub fn cached(self) -> Self {
        Self { use_cache: true, ..self }
    }

    /// This executor with the cache off, so that every run starts a process.
    pub fn uncached(self) -> Self {
        Self { use_cache: false, ..self }
    }

    /// This executor as it repeats a failure: with no cache, with the whole timeout, and with the
    /// source of each operation.
    pub fn repeating(self) -> Self {
        Self {
            runner: Runner { with_sources: true, is_patient: true, ..self.runner },
            ..self.uncached()
        }
    }

    /// This executor as it confirms a failure: with no cache and no forks.
    pub fn fresh(self) -> Self {
        Self { runner: self.runner.fresh(), only_confirms: true, ..self.uncached() }
    }

    /// This executor for the runs that follow `faults` earlier ones.
    pub fn after(self, faults: usize) -> Self {
        Self { runner: Runner { restarts: faults, ..self.runner }, ..self }
    }

    pub fn under(self, model: Model) -> Self {
        Self { model, ..self }
    }

    /// Tries each fault on what the one before left, for as long as there is a checkpoint to lose.
    pub fn run(&self, row: &[impl Choice], then: Then) -> Result<Vec<(Family, Attempt)>> {
        let (mut target, mut attempts) = (self.recording.target.clone(), Vec::new());
        for (index, choice) in row.iter().enumerate() {
            let Some(fault) = choice.fault_for(self, &target) else { continue };
            let then = if index + 1 < row.len() { Then::GoOn } else { then };
            let attempt = self.attempt(&target, &fault, then)?;
            let next = attempt.as_ref().map_or(Some(target), Trial::next_target);
            attempts.push((fault.family(), attempt));
            let Some(next) = next else { break };
            target = next;
        }
        Ok(attempts)
    }

    /// `None` unless every fault strikes, and the last breaks `guarantee`.
    pub fn reproduce(&self, faults: &[Fault], guarantee: Guarantee) -> Result<Option<Trial>> {
        let last = self.run(faults, Then::Until(guarantee))?.pop().and_then(|(_, it)| it.ok());
        Ok(last.filter(|it| it.faults.len() == faults.len() && it.breaks(guarantee).is_some()))
    }

    /// One fault of a row.
    pub fn attempt(&self, target: &Arc<Target>, fault: &Fault, then: Then) -> Result<Attempt> {
        match self.strike(target, fault)? {
            Ok((fault, saved)) => self.conclude(target, &saved, &fault, then),
            Err(miss) => Ok(Err(miss)),
        }
    }

    /// Runs the save under what `fault` injects. Also returns the fault as it was finally aimed.
    pub fn strike(
        &self,
        target: &Target,
        fault: &Fault,
    ) -> Result<Result<(Fault, Arc<Saved>), Miss>> {
        let (control, words) = (&target.control.trace, &self.recording.words);
        let work_in = |saved: &Saved| match &fault.injected {
            Some(Injection::SignalInWork { cue, .. }) => saved.result.course.lasts(cue),
            _ => None,
        };
        let mut work = work_in(&target.control).unwrap_or_default();
        let rerun = |injection: Option<Injection>, work| {
            let aim = injection.map(|injection| Aim {
                warning: fault.warning.clone(),
                work,
                ..Aim::new(injection, words)
            });
            let runner = self.after(target.earlier.len()).runner;
            self.recording.oracle.save(runner, target, aim).map(Saved::new)
        };
        let Some(mut injection) = fault.injected.clone() else {
            let Recording { control, finished, .. } = self.recording;
            let saved = match (&fault.derived, control, finished) {
                (None, Some(control), _) => control.clone(),
                (None, None, _) if !self.use_cache => rerun(None, work)?,
                (_, _, Some(finished)) if fault.strikes_afterwards() => finished.clone(),
                _ => target.control.clone(),
            };
            return Ok(Ok((fault.clone(), saved)));
        };
        let is_for_all = matches!(injection, Injection::NoSpace { .. });
        let is_alone = self.options().ranks == 1 && fault.race().is_none();
        let mode = self.runner.pool.sandbox.mode;
        if !mode.can_schedule() && !is_alone && !is_for_all {
            return Ok(Err(Miss::Gap(Gap::Unmodelled(Blind::NoScheduling))));
        }
        if fault.race() == Some(Race::Threads)
            && (!(mode.backend == Backend::Fuse && mode.namespaces)
                || self.model.capabilities().has_url)
        {
            return Ok(Err(Miss::Gap(Gap::Unmodelled(Blind::Threads))));
        }
        if let Injection::NoSpace { site, .. } = &mut injection {
            // Ranks that share a mount cannot be told apart, so only the bytes can be counted.
            site.take_if(|_| !mode.can_schedule() && !is_alone);
        }
        let most_late = if work < SHORTEST_WORK { 0 } else { MOST_LATE };
        for misses in 0..MOST_AIMS {
            let saved = rerun(Some(injection.clone()), work)?;
            let is_late =
                misses < most_late && is_late(&injection, &saved.result) && !saved.hangs();
            if saved.result.shares_a_mapping && fault.race().is_some() {
                return Ok(Err(Miss::Gap(Gap::Unmodelled(Blind::SharedMapping))));
            } else if saved.result.timing == Timing::HeldUp && !saved.hangs() {
                return Ok(Err(Miss::Gap(Gap::Unmodelled(Blind::BusyHost))));
            } else if saved.result.fired && !is_late {
                return Ok(Ok((Fault { injected: Some(injection), ..fault.clone() }, saved)));
            } else if saved.hangs() {
                break;
            }
            // The work was over before the signal was due. Halving alone would put every such
            // signal into the work's second half.
            if let Some(own) = work_in(&saved).filter(|own| misses == 0 && *own < work) {
                work = own;
            } else if let Injection::SignalInWork { percent, .. } = &mut injection {
                *percent /= 2;
            }
            let nearer = injection.site().and_then(|site| {
                let nearest = site.nearest_in(&saved.trace, words);
                nearest.or_else(|| site.without_numbers(control, words))
            });
            injection = nearer.into_iter().fold(injection, Injection::moved_to);
        }
        Ok(Err(Miss::Gap(Gap::NotFired)))
    }

    /// Loads what `fault` leaves of a save that has been run under its injection.
    pub fn conclude(
        &self,
        target: &Arc<Target>,
        saved: &Arc<Saved>,
        fault: &Fault,
        then: Then,
    ) -> Result<Attempt> {
        let Some(disk) = self.derive(saved, fault)? else { return Ok(Err(Miss::ChangesNothing)) };
        let trial = match &fault.derived {
            Some(Derivation::LoadError(site)) => {
                let Some(loaded) = self.load_failing_at(site, &disk)? else {
                    return Ok(Err(Miss::Gap(Gap::NotFired)));
                };
                self.follow(self.trial(target, saved, fault, disk, loaded)?, then)?
            }
            _ => self.examine(target, saved, fault, disk, then)?,
        };
        if trial.loaded.said.is_uncertain {
            return Ok(Err(Miss::Gap(Gap::Unmodelled(Blind::IncompleteState))));
        }
        let unknown = Miss::Gap(Gap::Unmodelled(Blind::MappedStores));
        Ok(if self.is_a_guess(&trial)? { Err(unknown) } else { Ok(trial) })
    }

    /// Loads `disk` as what `fault` has left, and runs the saves that follow.
    pub(super) fn examine(
        &self,
        target: &Arc<Target>,
        saved: &Arc<Saved>,
        fault: &Fault,
        mut disk: Disk,
        then: Then,
    ) -> Result<Trial> {
        check_time(self.runner.pool.cutoff)?;
        clear_tmp(&mut disk);
        let (next, family) = (self.after(target.earlier.len() + 1), fault.family());
        let own = self.recording.oracle.own_result(next.load_of(&disk, family), saved, fault)?;
        let loaded = own.map_or_else(|| next.load(&disk, family), Ok)?;
        self.follow(next.trial(target, saved, fault, disk, loaded)?, then)
    }

    fn trial(
        &self,
        target: &Arc<Target>,
        saved: &Arc<Saved>,
        fault: &Fault,
        disk: Disk,
        loaded: Loaded,
    ) -> Result<Trial> {
        let reader = saved.result.reader.as_ref().map(|reader| {
            self.cache.count(saved.id);
            match reader.retries {
                true => loaded.said.clone(),
                false => self.recording.oracle.reader(self.runner, &reader.exits, &loaded.said),
            }
        });
        let (oracle, load) = (&self.recording.oracle, self.load_of(&disk, fault.family()));
        let (load_kind, review) =
            (oracle.load_kind(), oracle.review(load, target, saved, fault, &loaded)?);
        let faults = target.earlier.iter().chain([fault]).cloned().collect();
        let (target, saved) = (target.clone(), saved.clone());
        Ok(Trial {
            faults,
            target,
            saved,
            disk,
            loaded,
            reader,
            follow_ups: Vec::new(),
            load_kind,
            review,
        })
    }

    fn follow(&self, mut trial: Trial, then: Then) -> Result<Trial> {
        let saves = match then {
            _ if trial.load_kind.resumes => 0,
            Then::Stop | Then::Until(Guarantee::Durable | Guarantee::Verified) => 0,
            Then::Until(guarantee) if trial.breaks(guarantee).is_some() => 0,
            // Damage can spare the first save and trip the second, as when the first appends to a
            // line that was cut short.
            _ if trial.needs_recovery() => 1 + usize::from(trial.faults.len() == 1),
            Then::Recover => 0,
            Then::GoOn => 1,
            Then::Until(_) => usize::from(trial.family().interrupts()),
        };
        while trial.follow_ups.len() < saves && trial.follow_ups.iter().all(FollowUp::works) {
            let mut follow_up = self.follow_up(&trial)?;
            // A cached run gets new file times, and the save may have stored the old ones. So check
            // a bad load without the cache.
            if self.use_cache
                && (follow_up.breaks(Guarantee::Honest) || follow_up.breaks(Guarantee::Atomic))
            {
                follow_up = self.uncached().follow_up(&trial)?;
            }
            trial.follow_ups.push(follow_up);
        }
        Ok(trial)
    }

    fn derive(&self, saved: &Saved, fault: &Fault) -> Result<Option<Disk>> {
        Ok(match &fault.derived {
            None | Some(Derivation::LoadError(_)) => Some(saved.disk.clone()),
            Some(Derivation::Stop(moment)) => {
                Some(settled(&part(&saved.trace, 0..moment.completed(&saved.trace)), self.model))
            }
            Some(Derivation::Kill(moment)) => Some(applied(&saved.trace, *moment)),
            Some(Derivation::Power(crash) | Derivation::Torn(crash)) => {
                Some(saved.units(self.model).state(crash))
            }
            Some(Derivation::Damage(damage)) => {
                damage.apply(&saved.trace.base, &saved.disk).on_host(
                    "keep a damaged file in the scratch folder (SAVECHECK_SCRATCH chooses another)",
                )?
            }
        })
    }

    /// `None` if the load never reached the call that was meant to fail.
    fn load_failing_at(&self, site: &Site, disk: &Disk) -> Result<Option<Loaded>> {
        let injection =
            Injection::Error { site: site.clone(), error: Failure::Eio, span: Span::Once };
        let aim = Aim::new(injection, &self.recording.words);
        let (loaded, fired) =
            self.recording.oracle.load(self.load_of(disk, Family::Error), Some(aim))?;
        self.cache.count(loaded.id);
        Ok(fired.then_some(loaded))
    }

    fn load_of<'d>(&'d self, disk: &'d Disk, family: Family) -> Load<'d> {
        Load { runner: self.runner, use_cache: self.use_cache, family, disk }
    }

    /// A load that lists a folder is run in both orders, and the worse one counts.
    pub fn load(&self, disk: &Disk, family: Family) -> Result<Loaded> {
        let once = |runner| {
            let load = Load { runner, ..self.load_of(disk, family) };
            let (loaded, _) = self.recording.oracle.load(load, None)?;
            self.cache.count(loaded.id);
            Result::<_>::Ok(loaded)
        };
        let first = once(self.runner)?;
        let lists = first.questions.as_ref().is_some_and(|questions| questions.see_an_order(disk));
        // A restart is costly, and once one has failed the other order can only tell why.
        let has_failed =
            matches!(first.said.answer, Answer::Refusal { as_when_empty: false } | Answer::Other);
        let explains = !self.use_cache && !self.only_confirms;
        let is_settled = has_failed && !explains && self.recording.oracle.load_kind().resumes;
        if !lists || is_settled || first.said.answer == Answer::Hung {
            return Ok(first);
        }
        let second = once(self.runner.reversed())?;
        let [own, other] = [&first, &second].map(|loaded| loaded.said.answer);
        let mut worse = if other.harm() > own.harm() { second } else { first };
        worse.said.depends_on_order = own != other;
        Ok(worse)
    }

    /// Saves once more, on what the trial's latest load left.
    pub fn follow_up(&self, trial: &Trial) -> Result<FollowUp> {
        let (loaded, version) = match trial.follow_ups.last() {
            Some(FollowUp { target, loaded }) => (loaded, target.version + 1),
            _ => (&trial.loaded, trial.next_version()),
        };
        let disk = if self.recording.load_moves_on { &loaded.trace.base } else { &loaded.disk };
        let (mut disk, attempt) = (disk.compacted(), trial.faults.len() + trial.follow_ups.len());
        // New files get the same numbers however far the struck save came, so that the disks of
        // two recoveries can be alike, and need only one load.
        disk.reserve(trial.target.control.disk.next_ino() - 1);
        let runner = Runner { observing: self.use_cache, ..self.runner };
        let run = || save(runner, &disk, version, None, Epoch::Attempt(attempt));
        let input = version << 8 | attempt as u64;
        let saved = if self.use_cache {
            self.cache.follow_ups.get_or_run(input, &disk, run)
        } else {
            run()
        };
        let control = Saved::new(saved?);
        let previous = match loaded.said.answer {
            Answer::Version(loaded) => Some(loaded),
            _ => trial.expected().previous,
        };
        Ok(FollowUp {
            loaded: self.load(&control.disk, Family::Control)?,
            target: Arc::new(Target {
                version,
                previous,
                earlier: trial.faults.clone(),
                control,
                works_only_locally: false,
            }),
        })
    }
}

/// Whether a signal that was meant for the job's work has come only in the step or save after it.
fn is_late(injection: &Injection, result: &SaveResult) -> bool {
    let Injection::SignalInWork { cue, .. } = injection else { return false };
    result.timing == Timing::StepWasOver
        || result.fired_at.is_some_and(|event| result.course.is_over(cue, event))
}
