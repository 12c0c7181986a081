//! One file for each subcommand.

pub mod demo;
pub mod doctor;
pub mod mount;
pub mod replay;
pub mod run;
