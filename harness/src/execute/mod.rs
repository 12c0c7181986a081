//! The second stage: turns a row of faults into a `Trial`, on top of a `Recording`.

mod executor;
mod follow_up;
mod mappings;
mod trial;

pub use executor::{Attempt, Choice, Executor, Miss, RunCache};
pub use follow_up::Then;
pub use trial::{Observation, Trial};
