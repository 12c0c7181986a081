//! Tests of the `savecheck` command, run as a user runs it.
#![cfg(feature = "cli")]

mod backends;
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
mod manual;
mod misuse;
mod mount;
mod pruning;
mod python;
mod races;
mod sizes;
mod storage;
mod stored;
mod support;
mod verdicts;
