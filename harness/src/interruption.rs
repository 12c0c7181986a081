//! Ends a run early without losing what it has found. A front end calls `interrupt` on a signal.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

/// For confirming what the trials so far have broken. Schedulers commonly allow 30 s.
pub(crate) const TIME_TO_CONFIRM: Duration = Duration::from_secs(15);

static INTERRUPTED: OnceLock<Instant> = OnceLock::new();

pub fn interrupt() {
    INTERRUPTED.get_or_init(Instant::now);
}

pub fn is_interrupted() -> bool {
    INTERRUPTED.get().is_some()
}

pub(crate) fn check_time(cutoff: Option<Instant>) -> Result<()> {
    if cutoff.is_some_and(|at| Instant::now() >= at) { Err(Error::OutOfTime) } else { Ok(()) }
}

/// `None` for work that an interruption or the time limit has ended.
pub(crate) fn unless_interrupted<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Interrupted | Error::OutOfTime) => Ok(None),
        result => result.map(Some),
    }
}

/// Whether a run of the workload that `began` then must be given up now.
pub(crate) fn ends(began: Instant) -> bool {
    INTERRUPTED.get().is_some_and(|at| began <= *at || at.elapsed() > TIME_TO_CONFIRM)
}
