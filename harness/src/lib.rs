//! The engine of savecheck. It prints nothing, and its API is internal to the workspace.
//!
//! There is one way through it: workload, record, plan, trial, judge, explain, report.

pub mod backend;
pub mod crash;
pub mod disk;
pub mod error;
pub mod explain;
pub mod explore;
pub mod fault;
pub mod history;
pub mod interruption;
pub mod judge;
pub mod ledger;
pub mod live;
pub mod report;
pub mod sample;
pub mod sandbox;
pub mod scenario;
pub mod scheduler;
#[cfg(test)]
mod script;
mod sys;
pub mod text;
pub mod voice;
pub mod workload;
