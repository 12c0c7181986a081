//! Whole jobs. To the later stages, the job is the save and its restart is the load.
//!
//! A job has no versions of its own. Its *progress* stands in for them: a restart gives version `n`
//! if it skips the first `n` steps and ends with the right result. The version after the last step
//! is the finished job.

mod acknowledge;
mod assess;
mod clock;
mod direct;
mod explain;
mod flags;
mod gauges;
mod launcher;
mod oracle;
mod other_ranks;
mod outline;
mod preview;
mod probe;
mod progress;
mod promises;
mod record;
mod restart;
mod result;
mod review;
mod routine;
mod sampling;
mod series;
mod state;
mod study;
mod survey;
mod unbroken;
mod values;

pub use direct::{directly_or_whole, dry_run, unless_direct};
pub use preview::{Preview, Resumption};
pub use record::record_job;
