//! Tests of the `savecheck` command, run as a user runs it.
#![cfg(feature = "cli")]

mod backends;
mod bench;
mod bounds;
mod causes;
mod containment;
mod differential;
mod durability;
mod fidelity;
mod findings;
mod follow_ups;
mod gating;
mod hosts;
mod inject;
mod jobs;
mod layout;
mod ledger;
mod long_runs;
mod misuse;
mod mount;
mod python;
mod races;
mod sizes;
mod storage;
mod stored;
#[path = "../support/mod.rs"]
mod support;
mod verdicts;
