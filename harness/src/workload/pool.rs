//! Spreads work over cells.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use std::time::Duration;

use parking_lot::Mutex;

use crate::error::Result;
use crate::sandbox::{Cell, Sandbox, Shared};
use crate::scenario::{Execution, Options};

pub struct Pool {
    /// Before the sandbox, so that cells end before their folders are removed.
    idle: Mutex<Vec<Cell>>,
    pub sandbox: Sandbox,
    pub sees_bypass: bool,
    /// How long a Python worker has taken to get warm.
    pub(super) longest_import: Mutex<Duration>,
    shared: Mutex<Shared>,
    jobs: usize,
}

impl Pool {
    pub fn open(execution: &Execution, options: &Options) -> Result<Self> {
        let (sandbox, cell) =
            Sandbox::open(execution.backend, options.storage(), options.ranks > 1)?;
        let jobs = if sandbox.mode.namespaces { execution.jobs.max(1) } else { 1 };
        Ok(Self {
            sees_bypass: cell.sees_bypass,
            idle: Mutex::new(vec![cell]),
            sandbox,
            longest_import: Mutex::default(),
            shared: Mutex::default(),
            jobs,
        })
    }

    /// What forks of a Python worker have been found to share. Later runs keep clear of it.
    pub fn shared(&self) -> Shared {
        *self.shared.lock()
    }

    pub fn note_shared(&self, found: Shared) {
        let mut shared = self.shared.lock();
        *shared = found.max(*shared);
    }

    pub fn with_cell<T>(&self, work: impl FnOnce(&mut Cell) -> Result<T>) -> Result<T> {
        let idle = self.idle.lock().pop();
        let mut cell = idle.map_or_else(|| self.sandbox.cell(), Ok)?;
        let result = work(&mut cell);
        self.note_shared(cell.shared);
        self.idle.lock().push(cell);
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
        let (next, failed, results) =
            (AtomicUsize::new(0), AtomicBool::new(false), Mutex::new(Vec::new()));
        let job = || {
            while !failed.load(Relaxed) && go_on() {
                let index = next.fetch_add(1, Relaxed);
                let Some(item) = items.get(index) else { return };
                let result = work(item);
                failed.fetch_or(result.is_err(), Relaxed);
                results.lock().push((index, result));
            }
        };
        std::thread::scope(|scope| {
            for _ in 1..self.jobs.min(items.len()) {
                scope.spawn(job);
            }
            job();
        });
        let mut results = results.into_inner();
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}
