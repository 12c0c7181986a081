//! The save strategies that the tests judge: those built into the command, and more.

pub mod backup;
pub mod generated;
pub mod pointer;
pub mod rotation;
pub mod shards;

pub use savecheck_bench::strategies::{BUILT_IN, Strategy, safe, single_file};
