//! The one way from a row of faults to a trial. Plans, generated cases, confirmations and replays
//! are only different sources of rows.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::mappings::is_a_guess;
use super::memo::Memo;
use super::oracle::{Loaded, Reading};
use super::save::{Conduct, Saved, save};
use super::stage::Stage;
use super::subject::Subject;
use super::trial::{Comparable, Recovery, Trial};
use crate::backend::Backend;
use crate::crash::{Model, applied, part, settled};
use crate::disk::{Digest, Disk};
use crate::error::{OnHost, Result};
use crate::fault::{Aim, Derivation, Failure, Family, Fault, Injection, Plan, Planner, Race, Span};
use crate::history::Answer;
use crate::interruption::check_time;
use crate::judge::{Guarantee, SaveOutcome};
use crate::ledger::{Blind, Gap};
use crate::sample::Effort;
use crate::sandbox::{Exit, Termination, worst_of};
use crate::scenario::Options;
use crate::workload::{Epoch, Runner, clear_tmp};

/// A save that does not make the same calls in every run gets this many runs to reach a site.
const MOST_AIMS: usize = 10;

/// The runs so far.
#[derive(Default)]
pub struct Cache {
    pub loads: Memo<Reading>,
    saves: Memo<Conduct>,
    /// The ids of the loads that needed a process.
    load_ids: Mutex<HashSet<Digest>>,
}

#[derive(Clone, Copy)]
pub struct Executor<'a> {
    pub runner: Runner<'a>,
    pub subject: &'a Subject,
    pub cache: &'a Cache,
    /// Whether a cached run may be used in place of a new one.
    pub recalls: bool,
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

/// Which saves follow the load of a trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Then {
    Stop,
    /// The saves that test `recoverable`, if the trial needs a recovery.
    Recover,
    /// At least one save, for the next fault to strike.
    GoOn,
}

/// A fault that may depend on how the save that it strikes goes.
pub trait Choice {
    /// The fault for the save of `stage`, or `None` if that save offers nothing to strike.
    fn fault_for(&self, executor: &Executor, stage: &Stage) -> Option<Fault>;
}

impl Choice for Fault {
    fn fault_for(&self, _: &Executor, _: &Stage) -> Option<Fault> {
        Some(self.clone())
    }
}

impl Then {
    pub fn to_judge(guarantee: Guarantee) -> Self {
        if guarantee == Guarantee::Recoverable { Self::Recover } else { Self::Stop }
    }
}

impl Cache {
    pub fn count(&self, load: Digest) {
        self.load_ids.lock().insert(load);
    }

    pub fn loads_run(&self) -> usize {
        self.load_ids.lock().len()
    }
}

impl<'a> Executor<'a> {
    pub fn options(&self) -> &'a Options {
        &self.runner.scenario.options
    }

    pub fn planner<'s>(&self, saved: &'s Saved) -> Planner<'s>
    where
        'a: 's,
    {
        self.subject.planner(saved, &self.subject.needed, self.model, self.options())
    }

    /// Plans the faults for the save of `stage`, or for the checkpoint that it has finished.
    pub fn plan(&self, stage: &Stage, family: Family, effort: Effort, cap: usize) -> Plan {
        let is_first = stage.earlier.is_empty();
        let is_damage = matches!(family, Family::Truncate | Family::Corrupt);
        let mut planner = self.planner(if is_first && is_damage {
            self.subject.finished()
        } else {
            &stage.control
        });
        if is_first && self.runner.scenario.load_ranks() > 1 {
            planner.load_sites = self.subject.load_sites();
        }
        planner.plan(family, effort, cap)
    }

    pub fn cached(self) -> Self {
        Self { recalls: true, ..self }
    }

    /// This executor with the cache off, so that every run starts a process.
    pub fn uncached(self) -> Self {
        Self { recalls: false, ..self }
    }

    /// Tries each fault on what the one before left, for as long as there is a checkpoint to lose.
    pub fn run(&self, row: &[impl Choice], then: Then) -> Result<Vec<(Family, Attempt)>> {
        let (mut stage, mut attempts) = (self.subject.stage.clone(), Vec::new());
        for (index, choice) in row.iter().enumerate() {
            let Some(fault) = choice.fault_for(self, &stage) else { continue };
            let then = if index + 1 < row.len() { Then::GoOn } else { then };
            let attempt = self.attempt(&stage, &fault, then)?;
            let next = attempt.as_ref().map_or(Some(&stage), Trial::next_stage).cloned();
            attempts.push((fault.family(), attempt));
            let Some(next) = next else { break };
            stage = next;
        }
        Ok(attempts)
    }

    /// `None` unless every fault strikes, and the last breaks `guarantee`.
    pub fn reproduce(&self, faults: &[Fault], guarantee: Guarantee) -> Result<Option<Trial>> {
        let last = self.run(faults, Then::to_judge(guarantee))?.pop().and_then(|(_, it)| it.ok());
        Ok(last.filter(|it| it.faults.len() == faults.len() && it.breaks(guarantee).is_some()))
    }

    /// One fault of a row.
    pub fn attempt(&self, stage: &Arc<Stage>, fault: &Fault, then: Then) -> Result<Attempt> {
        match self.strike(stage, fault)? {
            Ok((fault, saved)) => self.conclude(stage, &saved, &fault, then),
            Err(miss) => Ok(Err(miss)),
        }
    }

    /// Runs the save under what `fault` injects. Also returns the fault as it was finally aimed.
    pub fn strike(
        &self,
        stage: &Stage,
        fault: &Fault,
    ) -> Result<Result<(Fault, Arc<Saved>), Miss>> {
        let (control, words) = (&stage.control.trace, &self.subject.words);
        let rerun = |injection: Option<Injection>| {
            let aim = injection.map(|injection| Aim { injection, words: words.clone() });
            let epoch = Epoch::Attempt(stage.earlier.len());
            let row = if self.subject.job.is_some() { 1 } else { stage.last() + 1 - stage.version };
            let mut saved =
                save(Runner { row, ..self.runner }, &control.base, stage.version, aim, epoch)?;
            self.subject
                .job
                .iter()
                .for_each(|it| it.job.acknowledge(&mut saved.said, &saved.trace));
            Ok::<_, crate::error::Error>(Saved::new(saved))
        };
        let Some(mut injection) = fault.injected.clone() else {
            let is_own_run = fault.derived.is_none() && !self.recalls;
            let saved = match &self.subject.job {
                Some(job) if fault.strikes_afterwards() => job.one_checkpoint.clone(),
                Some(job) if fault.derived.is_none() => {
                    job.incomplete.as_ref().unwrap_or(&stage.control).clone()
                }
                _ if is_own_run => rerun(None)?,
                _ => stage.control.clone(),
            };
            return Ok(Ok((fault.clone(), saved)));
        };
        let is_for_all = matches!(injection, Injection::NoSpace { .. });
        let is_alone = self.options().ranks == 1 && fault.race().is_none();
        if !self.runner.pool.sandbox.mode.can_schedule() && !is_alone && !is_for_all {
            return Ok(Err(Miss::Gap(Gap::Unmodelled(Blind::NoScheduling))));
        }
        let mode = self.runner.pool.sandbox.mode;
        if fault.race() == Some(Race::Threads)
            && !(mode.backend == Backend::Fuse && mode.namespaces)
        {
            return Ok(Err(Miss::Gap(Gap::Unmodelled(Blind::Threads))));
        }
        if let Injection::NoSpace { site, .. } = &mut injection {
            // Ranks that share a mount cannot be told apart, so only the bytes can be counted.
            site.take_if(|_| !self.runner.pool.sandbox.mode.can_schedule() && !is_alone);
        }
        for _ in 0..MOST_AIMS {
            let saved = rerun(Some(injection.clone()))?;
            if saved.conduct.shares_a_mapping && fault.race().is_some() {
                return Ok(Err(Miss::Gap(Gap::Unmodelled(Blind::SharedMapping))));
            } else if saved.conduct.fired {
                return Ok(Ok((Fault { injected: Some(injection), ..fault.clone() }, saved)));
            } else if saved.hangs() {
                break;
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
        stage: &Arc<Stage>,
        saved: &Arc<Saved>,
        fault: &Fault,
        then: Then,
    ) -> Result<Attempt> {
        check_time(self.runner.pool.cutoff)?;
        let Some(disk) = self.derive(saved, fault)? else { return Ok(Err(Miss::ChangesNothing)) };
        let Some(loaded) = self.first_load(saved, fault, &disk)? else {
            return Ok(Err(Miss::Gap(Gap::NotFired)));
        };
        let reader = saved.conduct.reader.as_ref().map(|reader| {
            self.cache.count(saved.id);
            match reader.retries {
                true => loaded.said.clone(),
                false if self.subject.job.is_some() => match worst_of(&reader.exits) {
                    Exit { status: Termination::Code(0), .. } => loaded.said.clone(),
                    exit => Reading {
                        message: self.runner.complaint(exit),
                        ..Reading::plain(Answer::Refusal { as_when_empty: false })
                    },
                },
                false => {
                    self.subject.references.interpret(self.runner, stage.last(), &reader.exits)
                }
            }
        });
        let job =
            self.subject.job.as_ref().map(|it| Comparable(it.job.can_compare(fault.family())));
        let faults = stage.earlier.iter().chain([fault]).cloned().collect();
        let (stage, saved) = (stage.clone(), saved.clone());
        let mut trial =
            Trial { faults, stage, saved, disk, loaded, reader, recoveries: Vec::new(), job };
        if is_a_guess(&trial) {
            return Ok(Err(Miss::Gap(Gap::Unmodelled(Blind::MappedStores))));
        }
        let saves = match then {
            // The restart of a job is its recovery.
            _ if job.is_some() => 0,
            Then::Stop => 0,
            // Damage can spare the first save and trip the second, as when the first appends to a
            // line that was cut short.
            _ if trial.needs_recovery() => 1 + usize::from(trial.faults.len() == 1),
            _ => usize::from(then == Then::GoOn),
        };
        while trial.recoveries.len() < saves && trial.recoveries.iter().all(Recovery::works) {
            let mut recovery = self.recover(&trial, self.recalls)?;
            // A cached run gets new file times, and the save may have stored the old ones. So check
            // a failure without the cache.
            if self.recalls && recovery.loaded.is_some() && !recovery.works() {
                recovery = self.recover(&trial, false)?;
            }
            trial.recoveries.push(recovery);
        }
        Ok(Ok(trial))
    }

    fn derive(&self, saved: &Saved, fault: &Fault) -> Result<Option<Disk>> {
        let mut disk = match &fault.derived {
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
        };
        disk.iter_mut().for_each(clear_tmp);
        Ok(disk)
    }

    /// The load after the fault. `None` if it never reached the call that was meant to fail.
    fn first_load(&self, saved: &Saved, fault: &Fault, disk: &Disk) -> Result<Option<Loaded>> {
        let (subject, runner, job) =
            (self.subject, self.runner, self.subject.job.as_ref().map(|it| &it.job));
        let Some(Derivation::LoadError(site)) = &fault.derived else {
            let own = job
                .map(|job| job.own_result(runner, self.recalls, saved, fault, disk))
                .transpose()?;
            return own.flatten().map_or_else(|| self.load(disk, fault.family()), Ok).map(Some);
        };
        let injection =
            Injection::Error { site: site.clone(), error: Failure::Eio, span: Span::Once };
        let aim = Some(Aim { injection, words: subject.words.clone() });
        let (loaded, fired) = match job {
            Some(job) => job.load(runner, false, fault.family(), disk, aim)?,
            None => {
                let ran = runner.run(disk, &runner.loads(), aim, Epoch::Load)?;
                let fired = ran.state.injector.fired;
                (subject.references.loaded(runner, subject.stage.last(), ran), fired)
            }
        };
        self.cache.count(loaded.id);
        Ok(fired.then_some(loaded))
    }

    /// A load that lists a folder is run in both orders, and the worse one counts.
    pub fn load(&self, disk: &Disk, family: Family) -> Result<Loaded> {
        if let Some(recorded) = &self.subject.job {
            let (loaded, _) = recorded.job.load(self.runner, self.recalls, family, disk, None)?;
            self.cache.count(loaded.id);
            return Ok(loaded);
        }
        let first = self.load_once(self.runner, 0, disk)?;
        if first.said.answer == Answer::Hung
            || !first.questions.as_ref().is_some_and(|questions| questions.see_an_order(disk))
        {
            return Ok(first);
        }
        let second = self.load_once(self.runner.reversed(), 1, disk)?;
        let [own, other] = [&first, &second].map(|loaded| loaded.said.answer);
        let mut worse = if other.harm() > own.harm() { second } else { first };
        worse.said.depends_on_order = own != other;
        Ok(worse)
    }

    fn load_once(&self, runner: Runner, order: u64, disk: &Disk) -> Result<Loaded> {
        let subject = self.subject;
        let run = || {
            let ran = runner.load(disk, Epoch::Load)?;
            Ok(subject.references.loaded(runner, subject.stage.last(), ran))
        };
        let loaded = if self.recalls { self.cache.loads.recall(order, disk, run) } else { run() }?;
        self.cache.count(loaded.id);
        Ok(loaded)
    }

    /// Saves once more, on what the trial's latest load left.
    pub fn recover(&self, trial: &Trial, recalls: bool) -> Result<Recovery> {
        let (loaded, version) = match trial.recoveries.last() {
            Some(Recovery { stage, loaded: Some(loaded) }) => (loaded, stage.version + 1),
            _ => (&trial.loaded, trial.next_version()),
        };
        let disk = if self.subject.load_moves_on { &loaded.trace.base } else { &loaded.disk };
        let (mut disk, attempt) = (disk.compacted(), trial.faults.len() + trial.recoveries.len());
        // New files get the same numbers however far the struck save came, so that the disks of
        // two recoveries can be alike, and need only one load.
        disk.reserve(trial.stage.control.disk.next_ino() - 1);
        let runner = Runner { observing: recalls, ..self.runner };
        let run = || save(runner, &disk, version, None, Epoch::Attempt(attempt));
        let input = version << 8 | attempt as u64;
        let saved = if recalls { self.cache.saves.recall(input, &disk, run) } else { run() };
        let control = Saved::new(saved?);
        let previous = match loaded.said.answer {
            Answer::Version(loaded) => Some(loaded),
            _ => trial.stakes().previous,
        };
        let succeeded = control.conduct.outcome == SaveOutcome::Ok;
        Ok(Recovery {
            loaded: succeeded.then(|| self.load(&control.disk, Family::Control)).transpose()?,
            stage: Arc::new(Stage {
                version,
                previous,
                earlier: trial.faults.clone(),
                control,
                works_only_locally: false,
            }),
        })
    }
}
