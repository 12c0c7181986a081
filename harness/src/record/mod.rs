//! The first stage: runs the user's code without faults, and gives a `Recording` of it.

mod cache;
mod control;
mod forks;
mod many_files;
mod oracle;
mod recording;
mod save;
mod several_saves;
mod target;
mod versions;
mod workload;

pub use cache::{Cache, Observed, unique_id};
pub use control::blank_disk;
pub use forks::{FreshRun, as_programs_run, failure_of_a_fork};
pub use oracle::{Load, LoadKind, Loaded, Oracle, Reading, Review, opened};
pub use recording::{Checkpoint, Recording, Sampling};
pub use save::{Course, Reader, SaveResult, Saved, save};
pub use target::{MOST_IN_A_ROW, Target};
pub use workload::record_workload;
