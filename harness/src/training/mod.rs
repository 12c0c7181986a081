//! The state of a training job at each step, as the job's own processes tell it.
//!
//! Nothing here knows a framework. `workload/python/savecheck_site` has the module that knows torch.

mod dropped;
mod step;

pub use dropped::{Detail, Dropped, Generator, Part};
pub use step::{Call, Item, Process, Step, take_processes};
