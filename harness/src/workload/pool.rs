//! Spreads work over cells.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use rayon::iter::{ParallelBridge, ParallelIterator};
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::job::second_place;
use super::needs::Needs;
use super::{FOLDER, bucket, gpu};
use crate::containment::Permits;
use crate::error::{Error, OnHost, Result};
use crate::interruption::TIME_TO_CONFIRM;
use crate::sandbox::{Cell, Layout, Sandbox, Shared, Walls};
use crate::scenario::{Execution, Options, Scenario};
use crate::wording::Wording;

pub struct Pool {
    /// Declared before the sandbox, so that cells end before their folders are removed.
    idle: Mutex<Vec<Cell>>,
    pub sandbox: Sandbox,
    /// For the restarts that are to find the folder at another path.
    moved: Option<(Mutex<Vec<Cell>>, Sandbox)>,
    pub sees_bypass: bool,
    pub(super) needs: Needs,
    /// When whatever still runs is given up, a little after the time limit.
    pub cutoff: Option<Instant>,
    /// How long a Python worker has taken to get warm.
    pub longest_import: Mutex<Duration>,
    shared: Mutex<Shared>,
    /// How long one run of a job has taken, once that is known.
    one_run: Mutex<Option<Duration>>,
    pub(super) has_seen_a_hang: AtomicBool,
    /// One thread for each run that may be under way.
    threads: RwLock<ThreadPool>,
}

fn threads(jobs: usize) -> Result<ThreadPool> {
    ThreadPoolBuilder::new().num_threads(jobs).build().on_host("start a thread for each job")
}

impl Pool {
    /// For a workload that runs in `folder`.
    pub fn open(execution: &Execution, options: &Options, folder: &Path) -> Result<Self> {
        let permits = Permits::new(&options.allow_write, options.network, folder)?;
        let bucket = bucket::address(options, &Needs::default())?;
        Self::behind(
            &Walls { permits, folder: folder.into(), at: None, bucket },
            execution,
            options,
        )
    }

    pub fn for_scenario(execution: &Execution, scenario: &Scenario) -> Result<Self> {
        let Scenario { options, folder, .. } = scenario;
        let needs = Needs::of(scenario);
        let bucket = bucket::address(options, &needs)?;
        let at = needs.at.as_ref().filter(|_| bucket.is_none());
        let at = at.map(|at| second_place(at, folder)).transpose()?;
        let at = at.map(|at| (at, FOLDER.into()));
        let permits = Permits::new(&options.allow_write, scenario.has_network(), folder)?;
        let pool = Self::behind(
            &Walls { permits, folder: folder.clone(), at, bucket },
            execution,
            options,
        )?;
        let moved = needs.moves.then(|| pool.sandbox.beside()).transpose()?;
        Ok(Self { moved: moved.map(|(sandbox, cell)| (vec![cell].into(), sandbox)), needs, ..pool })
    }

    /// Makes sure that containment has not decided `result`, and says in an error what was kept
    /// from the workload. `fails_unfaulted` tells if a result blames a run without faults.
    pub fn contained<T>(
        &self,
        result: Result<T>,
        wording: Wording,
        fails_unfaulted: impl FnOnce(&T) -> bool,
    ) -> Result<T> {
        let (outside, folder) = (self.sandbox.containment.outside(), &self.sandbox.walls.folder);
        let suspects = outside.suspects();
        if let Some(cause) = outside.split_moves(folder) {
            return Err(Error::Host(cause));
        }
        match result {
            Err(error) if !error.is_hosts() => {
                let mut lines = vec![error.worded(wording).trim_end().to_owned()];
                let advice = bucket::advice(
                    self.sandbox.walls.bucket.as_ref(),
                    &[&*lines[0], &self.needs.command].concat(),
                    &outside,
                    wording,
                );
                lines.extend(outside.worded(folder, wording).into_iter().chain(advice));
                Err(Error::Workload(lines.join("\n")))
            }
            // Under a fault, a workload that cannot call for help has failed all the same.
            Ok(result)
                if suspects.has_refused_files()
                    || suspects.has_refused_addresses() && fails_unfaulted(&result) =>
            {
                let advice =
                    bucket::advice(self.sandbox.walls.bucket.as_ref(), "", &suspects, wording);
                let causes =
                    Vec::from_iter(suspects.worded(folder, wording).into_iter().chain(advice))
                        .join("\n");
                Err(Error::Host(format!(
                    "there is no verdict, since the workload failed after savecheck had refused it something, and may have failed for that.\n{causes}"
                )))
            }
            result => result,
        }
    }

    /// What was kept from the workload, for its report.
    pub fn notes(&self, wording: Wording) -> Vec<String> {
        self.sandbox.containment.outside().worded(&self.sandbox.walls.folder, wording)
    }

    fn behind(walls: &Walls, execution: &Execution, options: &Options) -> Result<Self> {
        gpu::make_device_files();
        let (sandbox, cell) = Sandbox::open(execution.backend, options.storage(), walls)?;
        let jobs = if sandbox.mode.namespaces { execution.jobs.max(1) } else { 1 };
        Ok(Self {
            sees_bypass: cell.sees_bypass,
            idle: Mutex::new(vec![cell]),
            sandbox,
            moved: None,
            needs: Needs::default(),
            cutoff: execution.time_limit.map(|limit| Instant::now() + limit + TIME_TO_CONFIRM),
            longest_import: Mutex::default(),
            shared: Mutex::default(),
            one_run: Mutex::default(),
            has_seen_a_hang: AtomicBool::default(),
            threads: threads(jobs)?.into(),
        })
    }

    pub fn jobs(&self) -> usize {
        self.threads.read().current_num_threads()
    }

    /// Caps the number of jobs, and returns whether that lowered it.
    pub fn limit_to(&self, jobs: usize) -> Result<bool> {
        let is_lower = jobs < self.jobs();
        *self.threads.write() = threads(jobs.min(self.jobs()))?;
        Ok(is_lower)
    }

    /// Once a run has hung, any that takes far longer than this is given up.
    pub fn expect_runs_of(&self, time: Duration) {
        *self.one_run.lock() = Some(time);
    }

    pub(super) fn patience(&self) -> Duration {
        let one_run = self.one_run.lock().filter(|_| self.has_seen_a_hang.load(Relaxed));
        one_run.map_or(Duration::MAX, |time| time * 10 + Duration::from_secs(30))
    }

    /// Does both at once, sharing the jobs, or `aside` after `main` if there is only one job.
    pub fn side_by_side<A: Send, B: Send>(
        &self,
        main: impl FnOnce() -> A + Send,
        aside: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        self.threads.read().join(main, aside)
    }

    /// What forks of a Python worker have been found to share. Later runs keep clear of it.
    pub fn shared(&self) -> Shared {
        *self.shared.lock()
    }

    pub fn note_shared(&self, found: Shared) {
        let mut shared = self.shared.lock();
        *shared = found.max(*shared);
    }

    fn place(&self, is_moved: bool) -> (&Mutex<Vec<Cell>>, &Sandbox) {
        let moved = self.moved.as_ref().filter(|_| is_moved);
        moved.map_or((&self.idle, &self.sandbox), |(idle, sandbox)| (idle, sandbox))
    }

    pub fn layout(&self, is_moved: bool) -> Layout {
        self.place(is_moved).1.layout()
    }

    /// Ends the warm workers, and forgets what they have shown.
    pub fn cool(&self) -> Result<()> {
        *self.shared.lock() = Shared::Nothing;
        [false, true]
            .iter()
            .try_for_each(|moved| self.place(*moved).0.lock().iter_mut().try_for_each(Cell::cool))
    }

    pub fn with_cell<T>(
        &self,
        is_moved: bool,
        work: impl FnOnce(&mut Cell) -> Result<T>,
    ) -> Result<T> {
        let (cells, sandbox) = self.place(is_moved);
        let idle = cells.lock().pop();
        let mut cell = idle.map_or_else(|| sandbox.cell(), Ok)?;
        let result = work(&mut cell);
        self.note_shared(cell.shared);
        cells.lock().push(cell);
        result
    }

    pub fn map<I: Sync, T: Send>(
        &self,
        items: &[I],
        work: impl Fn(&I) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        self.map_while(items, || true, work)
    }

    /// The results for the first items, in order: for all of them unless `go_on` says no.
    pub fn map_while<I: Sync, T: Send>(
        &self,
        items: &[I],
        go_on: impl Fn() -> bool + Sync,
        work: impl Fn(&I) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let failed = AtomicBool::new(false);
        // A bridge hands the items out in order, where a parallel slice would split them.
        let due = items.iter().enumerate().take_while(|_| !failed.load(Relaxed) && go_on());
        let run = |(index, item)| (index, work(item).inspect_err(|_| failed.store(true, Relaxed)));
        let mut results: Vec<_> =
            self.threads.read().install(|| due.par_bridge().map(run).collect());
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}
