//! The second stage: turns a row of faults into a `Trial`, on top of a `Recording`.

mod executor;
mod mappings;
mod trial;

pub use executor::{Attempt, Choice, Executor, Miss, RunCache, Then};
pub use mappings::precedes_unknown_states;
pub use trial::{Observation, Trial};
