//! Runs a scenario: record, plan, try, judge, explain.

mod attempt;
mod batch;
mod families;
mod findings;
mod limits;
mod loads;
mod references;
mod replay;
mod trial;

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;

pub use attempt::Stage;
pub use replay::{Replayed, replay};
pub use trial::Trial;

use crate::crash::Units;
use crate::disk::Hasher;
use crate::error::{Error, Result};
use crate::explain::{TempNames, timeline};
use crate::fault::{Family, Fault};
use crate::live::Questions;
use crate::report::{FamilyRun, Gathered, ScenarioReport, TrialId};
use crate::scenario::{Execution, Options, Scenario, Shard};
use crate::workload::{Pool, Runner};
use batch::Tally;
use limits::{Limits, MOST_HANGS};
use loads::{Cache, Loaded};
use references::{Prepared, References, prepare};

/// How far a run has come.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    Recording,
    Trying { family: Family, done: usize, total: usize },
    Confirming,
}

/// A workload whose control has been recorded, ready for trials.
pub struct Session<'a> {
    pub runner: Runner<'a>,
    pub stage: Stage,
    execution: Execution,
    references: References,
    temp_names: TempNames,
    control_load: Arc<Loaded>,
    /// What the load looked at before the save under test.
    previous_questions: Option<Questions>,
    cache: Mutex<Cache>,
    loads: AtomicUsize,
    moves_from_tmp: OnceLock<Result<bool>>,
}

pub fn run(
    scenario: &Scenario,
    execution: &Execution,
    progress: &(dyn Fn(Progress) + Sync),
) -> Result<ScenarioReport> {
    scenario.check()?;
    let started = Instant::now();
    progress(Progress::Recording);
    let pool = Pool::open(execution, scenario.options.ranks)?;
    let session = Session::open(scenario, &pool, execution, 1)?;
    let mut gathered = session.explore(
        &scenario.options.faults,
        execution.time_limit.map(|limit| started + limit),
        progress,
    )?;
    gathered.seconds = started.elapsed().as_secs_f64();
    Ok(gathered.into_report())
}

impl<'a> Session<'a> {
    /// `later_saves` is how many saves can follow the one under test within a trial.
    pub fn open(
        scenario: &'a Scenario,
        pool: &'a Pool,
        execution: &Execution,
        later_saves: u64,
    ) -> Result<Self> {
        let options = &scenario.options;
        let later_versions =
            later_saves * if options.tries_rivals() { options.writers as u64 } else { 1 };
        let mut runner = Runner::new(scenario, pool);
        let prepared = match prepare(runner, later_versions) {
            Err(Error::Workload(_))
                if runner.forks() && pool.with_cell(|cell| Ok(cell.is_warm()))? =>
            {
                runner = runner.fresh();
                prepare(runner, later_versions)
            }
            prepared => prepared,
        };
        let Prepared { references, stage, temp_names, control_load, previous_questions } =
            prepared?;
        let control_load = Arc::new(references.loaded(runner, stage.version, control_load).0);
        let (cache, loads, moves_from_tmp) =
            (Mutex::default(), AtomicUsize::new(1), OnceLock::new());
        let session = Self {
            runner,
            stage,
            execution: *execution,
            references,
            temp_names,
            control_load,
            previous_questions,
            cache,
            loads,
            moves_from_tmp,
        };
        session.remember(
            &mut session.cache.lock(),
            &session.stage.control.disk,
            session.stage.control.disk.digest(),
            &session.control_load,
        );
        Ok(session)
    }

    pub fn options(&self) -> &'a Options {
        &self.runner.scenario.options
    }

    /// Tries the control, and the whole plan of each of `families`.
    pub fn explore(
        &self,
        families: &[Family],
        deadline: Option<Instant>,
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Result<Gathered> {
        let (options, shard) = (self.options(), self.execution.shard);
        let units = Units::new(&self.stage.control.trace, options.model);
        let mut tally = Tally::default();
        let control = self.stage.attempt(self.runner, &[], &Fault::default(), &units)?;
        self.judge_batch(
            Vec::from_iter(control.map(|left| (TrialId::CONTROL, left))),
            &HashSet::new(),
            &Limits::default(),
            &mut tally,
        )?;
        let sound = tally.suspects.is_empty();

        let families = Family::ALL.into_iter().filter(|family| families.contains(family));
        let plans: Vec<_> = families
            .map(|family| (family, self.plan(&self.stage, &units, family, options.effort())))
            .collect();
        let own = |items: usize| (0..items).filter(|item| Shard::owns(shard, *item)).count();
        let size = |family, planned| {
            if family == Family::Concurrent {
                own(self.races().len()) * options.schedule_effort().trials
            } else {
                own(planned)
            }
        };
        let (done, total) = (
            AtomicUsize::new(0),
            plans.iter().map(|(family, plan)| size(*family, plan.faults.len())).sum(),
        );
        let (mut runs, mut out_of_time) = (Vec::new(), false);
        for (family, plan) in &plans {
            let family = *family;
            let advance = |by| {
                progress(Progress::Trying { family, done: done.fetch_add(by, Relaxed) + by, total })
            };
            advance(0);
            let limits = Limits::until(deadline);
            let mut run = FamilyRun { family, exhaustive: plan.exhaustive, untested: None };
            if !sound {
                run.untested = Some("the save does not load as itself even without a fault".into());
            } else if family == Family::Concurrent {
                run = self.run_races(&units, &limits, &mut tally, &advance)?;
            } else if plan.faults.is_empty() {
                run.untested = Some("the save does nothing that such a fault can strike".into());
            } else {
                self.run_plan(&plan.faults, &units, &limits, &mut tally, &advance)?;
            }
            out_of_time |= limits.out_of_time.load(Relaxed);
            if limits.too_many_hangs.load(Relaxed) {
                tally.note(format!("Some `{family}` trials were left out after {MOST_HANGS} hangs, since each takes the whole timeout."));
                run.exhaustive = run.exhaustive.map(|_| false);
            }
            runs.push(run);
        }
        self.note_blind_spots(&mut tally);

        progress(Progress::Confirming);
        let findings = self.confirm(std::mem::take(&mut tally.suspects))?;
        let control = &self.stage.control.trace;
        Ok(Gathered {
            scenario: self.runner.scenario.clone(),
            backend: self.runner.pool.sandbox.mode.backend,
            shard,
            plan: format!(
                "{:032x}",
                Hasher::of(
                    plans.iter().map(|(family, plan)| (family, &plan.faults)).collect::<Vec<_>>()
                )
            ),
            families: runs,
            records: tally.records,
            findings,
            timeline: timeline(control, options.ranks, &self.temp_names.masks([control])),
            notes: tally.notes,
            loads: self.loads.load(Relaxed),
            out_of_time,
            seconds: 0.0,
        })
    }

    fn note_blind_spots(&self, tally: &mut Tally) {
        let (options, pool) = (self.options(), self.runner.pool);
        let control = &self.stage.control.trace;
        let spots = [
            (
                self.runner.isolation != options.isolation,
                "The workload fails or hangs when it is forked, so each process was started afresh, as --isolation spawn does.",
            ),
            (
                !pool.sees_bypass,
                "This host does not let savecheck see `sync` and `syncfs`, so they count for nothing. A save that relies on them is judged as unsynced, and a `flock` on a folder stops no rival; --backend ptrace sees them.",
            ),
            (
                !pool.sandbox.mode.namespaces,
                "This host grants no namespaces, so trials ran one at a time, and a process that escapes savecheck's init is not cleaned up.",
            ),
            (
                !pool.sandbox.mode.can_schedule() && options.ranks > 1,
                "The ranks shared one mount and ran freely, so no fault that hits a single rank or call was tried.",
            ),
            (
                options.faults.contains(&Family::Enospc) && !control.mappings_are_in_order(),
                "The save stores through a mapping and goes on before that is written back, so a full disk was not tried within those stores.",
            ),
        ];
        spots.into_iter().filter(|(applies, _)| *applies).for_each(|(_, note)| tally.note(note));
    }
}
