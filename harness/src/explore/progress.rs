//! What the engine tells a front end while it runs.

use crate::fault::Family;

/// How far a run has come.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    Recording,
    Trying { family: Family, done: usize, total: usize },
    Confirming,
}

pub type Watcher<'a> = &'a (dyn Fn(Progress) + Sync);
