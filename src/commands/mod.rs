//! One file for each subcommand.

pub mod baseline;
pub mod bench;
pub mod completions;
pub mod demo;
pub mod diff;
pub mod doctor;
pub mod init;
pub mod inject;
pub mod inspect;
pub mod job;
pub mod merge;
pub mod mount;
pub mod probe;
pub mod reference;
pub mod replay;
pub mod run;
pub mod scenarios;
pub mod schema;
