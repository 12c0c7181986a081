//! Whole jobs. To the executor, the job is the save and its restart is the load.
//!
//! A job has no versions of its own, so they are read off its traces. Version `n` is what a restart
//! gives if it skips the first `n` checkpoints and ends with the right result. The version after
//! the last checkpoint is the finished job.

mod controls;
mod explain;
mod gauge;
mod judge;
mod ladder;
mod product;
mod restart;

pub use controls::{Recorded, record};
pub use explain::JOB;
