//! What stops a family's trials early: the time limit, or too many hangs.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use crate::error::Result;
use crate::workload::Pool;

/// Each hang costs a whole timeout, and the first has already broken a guarantee.
pub const MOST_HANGS: usize = 2;

#[derive(Default)]
pub struct Limits {
    deadline: Option<Instant>,
    hangs: AtomicUsize,
    pub out_of_time: AtomicBool,
    pub too_many_hangs: AtomicBool,
}

impl Limits {
    pub fn until(deadline: Option<Instant>) -> Self {
        Self { deadline, ..Self::default() }
    }

    /// The same time limit, for the loads of trials that were already run.
    pub fn anew(&self) -> Self {
        Self::until(self.deadline)
    }

    pub fn absorb(&self, other: &Self) {
        self.out_of_time.fetch_or(other.out_of_time.load(Relaxed), Relaxed);
        self.too_many_hangs.fetch_or(other.too_many_hangs.load(Relaxed), Relaxed);
        self.hangs.fetch_add(other.hangs.load(Relaxed), Relaxed);
    }

    /// Does `work` on the first items, as far as the limits go. Where hangs end it, that is after
    /// the same item for any number of jobs.
    pub fn map<I: Sync, T: Send>(
        &self,
        pool: &Pool,
        items: &[I],
        hangs: impl Fn(&T) -> bool + Sync,
        work: impl Fn(&I) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let mut counted = self.hangs.load(Relaxed);
        let seen = AtomicUsize::new(counted);
        let go_on = || {
            seen.load(Relaxed) < MOST_HANGS
                && self.deadline.is_none_or(|deadline| Instant::now() < deadline)
        };
        let mut results = pool.map_while(items, go_on, |item| {
            work(item).inspect(|result| {
                seen.fetch_add(usize::from(hangs(result)), Relaxed);
            })
        })?;
        results.retain(|result| {
            let within = counted < MOST_HANGS;
            counted += usize::from(within && hangs(result));
            within
        });
        self.hangs.store(counted, Relaxed);
        if results.len() < items.len() {
            if counted >= MOST_HANGS { &self.too_many_hangs } else { &self.out_of_time }
                .store(true, Relaxed);
        }
        Ok(results)
    }
}
