//! Tests of the `savecheck` command, run as a user runs it.
#![cfg(feature = "cli")]

mod causes;
mod gating;
mod stored;
mod support;
mod verdicts;
