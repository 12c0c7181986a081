//! What the engine tells a front end while it runs.

use std::time::Duration;

use crate::fault::Family;
use crate::report::Finding;

/// How far a run has come.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    Recording,
    /// About how long the check of a job will take from here.
    Expecting(Duration),
    /// A job is restarted after each of its operations, to find its checkpoints.
    Restarting {
        done: usize,
        total: usize,
    },
    /// A job is no longer run in such forks, since a fresh process differed from them in this way.
    UnlikeForks(&'a str),
    /// With the line that names the trouble. Fresh processes are tried next.
    ForkFailed(&'a str),
    /// Why a job's command is run whole each time, and not by the processes that it starts.
    RunWhole(&'a str),
    Found(&'a Finding),
    Trying {
        family: Family,
        done: usize,
        total: usize,
    },
    Confirming,
}

pub type Watcher<'a> = &'a (dyn Fn(Progress) + Sync);
