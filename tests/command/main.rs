//! Tests of the `savecheck` command, run as a user runs it.
#![cfg(feature = "cli")]

mod backends;
mod bounds;
mod causes;
mod differential;
mod durability;
mod fidelity;
mod gating;
mod hosts;
mod inject;
mod ledger;
mod manual;
mod misuse;
mod mount;
mod pruning;
mod python;
mod races;
mod storage;
mod stored;
mod support;
mod verdicts;
