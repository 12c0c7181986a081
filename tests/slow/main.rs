//! The tests of the command that `cargo test` leaves out: `cargo test --test slow`.
//! Those named `at_length_*` take minutes each.

mod backends;
mod bench;
mod bounds;
mod buckets;
mod causes;
mod differential;
mod durability;
mod fidelity;
mod gating;
mod hosts;
mod job_promises;
mod jobs;
mod launches;
mod ledger;
mod long_runs;
mod manual;
mod many_files;
mod mount;
mod pruning;
mod python;
mod races;
mod random_changes;
mod sizes;
mod storage;
mod stored;
#[path = "../support/mod.rs"]
mod support;
mod verdicts;
