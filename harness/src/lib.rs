//! The engine of savecheck. It prints nothing, and its API is internal to the workspace.
//!
//! `explore` leads every run through four stages: `record`, `execute`, `search` and `triage`. `job`
//! gives them a whole job in place of a save and a load. They stand on:
//!
//! - pure logic: `disk` (a filesystem as a value), `crash` (the storage models), `fault` (plans and
//!   schedules), `history` and `judge` (what a load may give), `ledger` (the one verdict), `explain`
//!   (causes and fixes) and `report` (the stored formats, which have types of their own);
//! - what runs programs: `workload` starts them in a cell of `sandbox`, behind `containment`. A
//!   `backend` turns their calls into calls on `live`, in the order that `scheduler` allows.
//!
//! Errors, reasons, notes and fixes are types, and are worded last. Each front end picks the
//! `Wording`, so a message from the Rust API never names a flag. All `unsafe` code is in `sys`.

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
