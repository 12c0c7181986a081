//! What to run in a cell, and what came of it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use super::capture::Output;
use super::upsets::Durations;
use crate::disk::{Disk, ListingOrder};
use crate::fault::Aim;
use crate::live::{Record, Storage};
use crate::training::Process;

pub const ACKS_FD: i32 = 5;
pub const FIRST_MOUNT_FD: i32 = 6;

/// Some processes to run on a disk.
pub struct Run {
    pub disk: Disk,
    pub launches: Vec<Launch>,
    pub folder: PathBuf,
    pub starts_on_the_disk: bool,
    pub storage: Storage,
    pub order: ListingOrder,
    pub aim: Option<Aim>,
    /// Whether to note what the processes look at.
    pub observe: bool,
    pub joins_writes: bool,
    pub listening: Listening,
    /// Process ids follow this one, where they can be chosen.
    pub last_pid: u32,
    pub timeout: Duration,
    /// The time at which the run is abandoned without a result.
    pub cutoff: Option<Instant>,
    pub durations: Durations,
}

/// Which signs of progress are noted.
#[derive(Clone, Default)]
pub enum Listening {
    #[default]
    No,
    /// Every line of output, and the steps of optimizers.
    ToAll,
    /// The lines in which this finds the number of a step.
    For(Regex),
}

#[derive(Clone)]
pub struct Launch {
    pub starter: Starter,
    pub env: Vec<(String, String)>,
    /// The descriptor on which it gives its answer. Its other output is its log.
    pub answer_fd: i32,
    /// Whether it gets descriptor 4, on which to keep its current source line.
    pub tells_source: bool,
    /// Whether it gets `ACKS_FD`, to which to append the versions that it has saved.
    pub acknowledges: bool,
    /// The ranks of one save share this.
    pub team: usize,
    pub node: usize,
    /// Starts only once another process has succeeded.
    pub after_first_success: bool,
}

#[derive(Clone)]
pub enum Starter {
    Exec(Vec<OsString>),
    /// A fork of one of the cell's warm workers.
    Fork(Worker),
    /// A thread of the first process, which enters the mount that it finds from `FIRST_MOUNT_FD` on.
    Thread,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Worker {
    /// It did its imports with this rank's variables.
    pub rank: Option<usize>,
    /// Forks share their worker's hash seed, so a job and its restart need a worker each.
    pub has_other_seed: bool,
}

/// What forks of one worker have in common, though separate programs would not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shared {
    #[default]
    Nothing,
    /// The forks share a library's idea of its rank, so each rank needs a worker of its own.
    Rank,
    /// The forks share a lock or other memory, so no process can be a fork.
    Memory,
    /// Whatever made a forked save differ from a fresh one. No process can be a fork.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Termination {
    Code(i32),
    Signal(i32),
    /// savecheck killed the process, as a fault or because another rank had failed.
    Killed,
    Hung,
    NeverStarted,
}

#[derive(Clone, Debug)]
pub struct Exit {
    pub status: Termination,
    pub answer: Output,
    pub log: Output,
}

/// The exit that speaks for all the ranks of a load: as a launcher has it, one failure fails all.
pub fn worst_of(exits: &[Exit]) -> &Exit {
    let gravity = |exit: &&Exit| match exit.status {
        Termination::Code(0) => 0,
        Termination::Killed | Termination::NeverStarted => 1,
        Termination::Code(_) | Termination::Signal(_) => 2,
        Termination::Hung => 3,
    };
    exits.iter().rev().max_by_key(gravity).expect("a run has a process")
}

pub struct Ran {
    pub state: Record,
    pub exits: Vec<Exit>,
    /// Whether processes were still running when those that the run started had ended.
    pub left_processes: bool,
    pub took: Duration,
    pub training: Vec<Process>,
}
