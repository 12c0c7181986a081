//! Whole jobs. To the later stages, the job is the save and its restart is the load.
//!
//! A job has no versions of its own, so they are read off its traces. Version `n` is what a restart
//! gives if it skips the first `n` checkpoints and ends with the right result. The version after
//! the last checkpoint is the finished job.

mod checkpoints;
mod clock;
mod explain;
mod meter;
mod oracle;
mod record;
mod restart;
mod result;
mod sampling;

pub use record::record_job;
