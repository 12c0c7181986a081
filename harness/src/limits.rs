//! What stops a family's trials early: the time limit, an interruption, or too many hangs.

use std::collections::HashSet;
use std::time::Instant;

use parking_lot::Mutex;

use crate::disk::Digest;
use crate::error::Result;
use crate::interruption::{is_interrupted, unless_interrupted};
use crate::ledger::Gap;
use crate::report::MOST_HANGS;
use crate::workload::Pool;

pub struct Limits {
    deadline: Option<Instant>,
    /// The ids of the runs that hung. A hang repeated from the cache costs no time, so it counts
    /// once.
    hangs: HashSet<Digest>,
}

impl Limits {
    pub fn until(deadline: Option<Instant>) -> Self {
        Self { deadline, hangs: HashSet::new() }
    }

    /// Counts hangs from work that did not go through `map`.
    pub fn count(&mut self, hangs: &[Digest]) {
        self.hangs.extend(hangs);
    }

    /// Why `map` has stopped short.
    pub fn gap(&self) -> Gap {
        match () {
            () if self.hangs.len() >= MOST_HANGS => Gap::Hangs,
            () if is_interrupted() => Gap::Interrupted,
            () => Gap::Time,
        }
    }

    /// Does `work` on the items in order until a limit is reached. Hangs stop it at the same item
    /// for any number of jobs.
    pub fn map<I: Sync, T: Send>(
        &mut self,
        pool: &Pool,
        items: &[I],
        hangs: impl Fn(&T) -> Vec<Digest> + Sync,
        work: impl Fn(&I) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let seen = Mutex::new(self.hangs.clone());
        let go_on = || {
            seen.lock().len() < MOST_HANGS
                && !is_interrupted()
                && self.deadline.is_none_or(|deadline| Instant::now() < deadline)
        };
        let results = pool.map_while(items, go_on, |item| {
            unless_interrupted(work(item).inspect(|result| seen.lock().extend(hangs(result))))
        })?;
        let mut results: Vec<_> = results.into_iter().map_while(|result| result).collect();
        results.retain(|result| {
            let within = self.hangs.len() < MOST_HANGS;
            self.hangs.extend(hangs(result).into_iter().filter(|_| within));
            within
        });
        Ok(results)
    }
}
