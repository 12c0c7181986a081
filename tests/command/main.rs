//! Tests of the `savecheck` command, run as a user runs it.
#![cfg(feature = "cli")]

mod support;
mod verdicts;
