//! The engine of savecheck. It prints nothing, and its API is internal to the workspace.
//!
//! `explore` leads every run through four stages: `record`, `execute`, `search` and `triage`.

pub mod backend;
pub mod containment;
pub mod crash;
pub mod disk;
pub mod error;
pub mod execute;
pub mod explain;
pub mod explore;
pub mod fault;
pub mod history;
pub mod interruption;
mod job;
pub mod judge;
pub mod ledger;
mod limits;
pub mod live;
pub mod progress;
pub mod record;
pub mod report;
pub mod sample;
pub mod sandbox;
pub mod scenario;
pub mod scheduler;
#[cfg(test)]
mod script;
pub mod search;
pub mod secrets;
mod sys;
mod syscall;
pub mod text;
pub mod training;
pub mod triage;
pub mod wording;
pub mod workload;
