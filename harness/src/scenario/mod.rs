//! What to test, and how hard.

mod job;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

pub use job::{JobCommand, Launched, Started};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backend::Backend;
use crate::crash::Model;
use crate::error::{Error, Result};
use crate::fault::{Family, Race, Signal};
use crate::judge::Guarantee;
use crate::live::{Locking, Storage, Times};
use crate::sample::Effort;

pub const MOST_PROCESSES: usize = 64;
pub const LONGEST_HISTORY: u64 = 1000;
/// Each gets a descriptor with a number of its own.
const MOST_THREADS: usize = 8;
const MOST_TRIALS: usize = 1_000_000_000;
pub const LONGEST_TIMEOUT: f64 = 1e7;
const LONGEST_COMMAND: usize = 100_000;

/// All that decides a verdict.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Scenario {
    pub name: String,
    /// The working folder of the workload's processes.
    #[serde(with = "crate::text::path")]
    #[schemars(with = "serde_json::Value")]
    pub folder: PathBuf,
    pub workload: Workload,
    pub options: Options,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[expect(clippy::large_enum_variant, reason = "a run has only one")]
pub enum Workload {
    /// Shell commands.
    Commands { save: String, load: String, expect: Option<String> },
    /// A file with `state`, `save` and `load`, and the interpreter for it.
    Python { file: String, python: String },
    /// One program that does what `SAVECHECK_ROLE` says, and answers on descriptor 3.
    Program {
        #[serde(with = "crate::text::os_strings")]
        #[schemars(with = "Vec<serde_json::Value>")]
        argv: Vec<OsString>,
        env: Vec<(String, String)>,
    },
    /// A user's own command, which saves when it likes and resumes when it is run again.
    Job(JobCommand),
}

impl Workload {
    /// Each with the name of its option.
    fn shell_commands(&self) -> Vec<(&'static str, Option<&String>)> {
        match self {
            Self::Commands { save, load, expect } => {
                vec![("save", Some(save)), ("load", Some(load)), ("expect", expect.as_ref())]
            }
            Self::Python { .. } | Self::Program { .. } => Vec::new(),
            Self::Job(job) => {
                vec![("resume", job.resume.as_ref()), ("result-cmd", job.result_cmd.as_ref())]
            }
        }
    }

    fn check(&self, options: &Options) -> Result<()> {
        match self {
            Self::Commands { .. } | Self::Python { .. } | Self::Program { .. } => Ok(()),
            Self::Job(job) => job.check(options),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Options {
    pub setup: Option<String>,
    pub cumulative: bool,
    pub history: u64,
    pub faults: Vec<Family>,
    /// `None` requires those of `honest`, `detectable` and `atomic` that get tested.
    pub require: Option<Vec<Guarantee>>,
    pub model: Model,
    pub depth: Depth,
    pub seed: u64,
    /// For each family.
    pub max_trials: Option<usize>,
    /// In seconds.
    pub timeout: f64,
    pub ranks: usize,
    pub writers: usize,
    /// How many versions one process saves in a row.
    pub saves: u64,
    pub load_ranks: usize,
    pub signals: Vec<Signal>,
    /// Seconds from a signal to SIGKILL.
    pub grace: f64,
    /// In seconds. `None` is two, or less if nothing in the workload could make use of them.
    pub stall: Option<f64>,
    pub races: Vec<Race>,
    pub locks: Locking,
    pub nodes: usize,
    pub times: Times,
    pub tmpdir: Tmpdir,
    pub isolation: Isolation,
    /// Paths outside the folder under test that are really written, from the scenario's folder.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow_write: Vec<String>,
    /// Whether the workload has the host's network.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub network: bool,
}

/// How a scenario is run. None of it changes a verdict that is reached.
#[derive(Clone, Copy, Debug)]
pub struct Execution {
    pub backend: Backend,
    pub jobs: usize,
    pub prune: bool,
    /// Off to replay a finding that numbers each write as an event of its own.
    pub joins_writes: bool,
    pub time_limit: Option<Duration>,
    pub shard: Option<Shard>,
}

/// Part `index` of `count`, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
}

/// How many fault points to try.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Depth {
    Quick,
    #[default]
    Standard,
    Thorough,
}

/// Where a trial's `TMPDIR` is.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Tmpdir {
    /// On another filesystem, as on most hosts.
    #[default]
    Outside,
    /// On the filesystem under test.
    Inside,
}

/// How each process of a Python workload is started.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Isolation {
    /// As a fork of a worker that has done the imports.
    #[default]
    Fork,
    /// As a new interpreter.
    Spawn,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            setup: None,
            cumulative: false,
            history: 1,
            faults: Family::EVERY.into(),
            require: None,
            model: Model::default(),
            depth: Depth::default(),
            seed: 0,
            max_trials: None,
            timeout: 60.0,
            ranks: 1,
            writers: 2,
            saves: 1,
            load_ranks: 1,
            signals: vec![Signal::Term, Signal::Int],
            grace: 30.0,
            stall: None,
            races: vec![Race::Ranks, Race::Rivals, Race::Reader],
            locks: Locking::default(),
            nodes: 1,
            times: Times::default(),
            tmpdir: Tmpdir::default(),
            isolation: Isolation::default(),
            allow_write: Vec::new(),
            network: false,
        }
    }
}

impl Default for Execution {
    fn default() -> Self {
        let jobs = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            backend: Backend::Auto,
            jobs,
            prune: true,
            joins_writes: true,
            time_limit: None,
            shard: None,
        }
    }
}

impl Shard {
    pub fn owns(shard: Option<Self>, item: usize) -> bool {
        shard.is_none_or(|shard| item % shard.count + 1 == shard.index)
    }
}

impl Options {
    pub fn required(&self) -> Vec<Guarantee> {
        self.require.clone().unwrap_or_else(|| Guarantee::DEFAULT.into())
    }

    pub fn effort(&self) -> Effort {
        let (samples, trials) = match self.depth {
            Depth::Quick => (4, 60),
            Depth::Standard => (24, 400),
            Depth::Thorough => (64, 3000),
        };
        Effort { seed: self.seed, samples, trials }
    }

    /// For each kind of race. A schedule reruns every writer, so it costs several other trials.
    pub fn schedule_effort(&self) -> Effort {
        let (samples, schedules) = match self.depth {
            Depth::Quick => (1, 16),
            Depth::Standard => (4, 48),
            Depth::Thorough => (12, 300),
        };
        Effort { seed: self.seed, samples, trials: schedules }
    }

    pub fn storage(&self) -> Storage {
        Storage { model: self.model, nodes: self.nodes, locks: self.locks, times: self.times }
    }

    fn tries(&self, race: Race) -> bool {
        self.faults.contains(&Family::Concurrent) && self.races.contains(&race)
    }

    pub fn tries_rivals(&self) -> bool {
        (self.tries(Race::Rivals) || self.tries(Race::Threads))
            && !self.cumulative
            && self.writers > 1
    }
}

impl Scenario {
    /// What is wrong with the options for long runs, signals and threads, if anything is.
    fn misfit(&self) -> Option<String> {
        let options = &self.options;
        let is_time = |seconds: f64| (0.0..=LONGEST_TIMEOUT).contains(&seconds);
        let has_threads =
            matches!(self.workload, Workload::Python { .. } | Workload::Program { .. });
        Some(if !(1..=LONGEST_HISTORY).contains(&options.saves) {
            format!("`saves` must be from 1 to {LONGEST_HISTORY}")
        } else if !(1..=MOST_PROCESSES).contains(&options.load_ranks) {
            format!("`load-ranks` must be from 1 to {MOST_PROCESSES}")
        } else if options.signals.is_empty() {
            "`signals` must name at least one signal".into()
        } else if !is_time(options.grace) || !options.stall.is_none_or(is_time) {
            format!("`grace` and `stall` must be from 0 to {LONGEST_TIMEOUT} seconds")
        } else if options.tries(Race::Threads) && !has_threads {
            "the race `threads` needs a Python file or Rust closures, since it calls the save from several threads".into()
        } else if options.tries(Race::Threads)
            && (options.ranks > 1 || options.writers > MOST_THREADS)
        {
            format!("the race `threads` takes one rank, and at most {MOST_THREADS} writers")
        } else {
            return None;
        })
    }

    /// Refuses what is past savecheck's limits, before anything is run.
    pub fn check(&self) -> Result<()> {
        let options = &self.options;
        let writers = if options.tries_rivals() { options.writers } else { 1 };
        let unusable = |command: &String| {
            command.trim().is_empty() || command.len() > LONGEST_COMMAND || command.contains('\0')
        };
        let bad_command = (self.workload.shell_commands())
            .into_iter()
            .chain([("setup", options.setup.as_ref())])
            .find(|(_, command)| command.is_some_and(unusable));
        let complaint = if let Some((name, _)) = bad_command {
            format!(
                "`{name}` must be a shell command: not empty, without NUL, and at most {LONGEST_COMMAND} bytes"
            )
        } else if self.name.is_empty() {
            "`name` must not be empty".into()
        } else if [options.ranks, options.writers]
            .iter()
            .any(|it| !(1..=MOST_PROCESSES).contains(it))
        {
            format!("`ranks` and `writers` must be from 1 to {MOST_PROCESSES}")
        } else if options.ranks.saturating_mul(writers) > MOST_PROCESSES {
            format!(
                "{} ranks for each of {writers} writers is more than the {MOST_PROCESSES} processes that a trial can have",
                options.ranks
            )
        } else if !(1..=MOST_PROCESSES).contains(&options.nodes) {
            format!("`nodes` must be from 1 to {MOST_PROCESSES}")
        } else if options.nodes > 1
            && !options.model.capabilities().has_nodes()
            && options.locks != Locking::Ineffective
        {
            format!(
                "`nodes` above 1 changes nothing under the model {}: choose nfs, mountpoint-s3, gcsfuse or node-local, or ineffective locks",
                options.model
            )
        } else if options.model.capabilities().has_node_disks && options.nodes == 1 {
            "the model node-local needs `nodes` above 1".into()
        } else if options.history > LONGEST_HISTORY {
            format!("`history` must be at most {LONGEST_HISTORY}")
        } else if !(options.timeout > 0.0 && options.timeout <= LONGEST_TIMEOUT) {
            format!("`timeout` must be more than 0 and at most {LONGEST_TIMEOUT} seconds")
        } else if options.max_trials.is_some_and(|it| !(1..=MOST_TRIALS).contains(&it)) {
            format!("`max-trials` must be from 1 to {MOST_TRIALS}")
        } else if options.faults.is_empty() || options.faults.contains(&Family::Control) {
            "`faults` must name at least one family, and `control` is not one".into()
        } else if !options.faults.iter().any(|family| family.can_strike(options.model)) {
            "none of these `faults` can happen to a bucket. A quota is among those of `error`"
                .into()
        } else if options.require.as_ref().is_some_and(Vec::is_empty) {
            "`require` must name at least one guarantee".into()
        } else if let Some(misfit) = self.misfit() {
            misfit
        } else {
            return self.workload.check(options);
        };
        Err(Error::Workload(complaint))
    }
}
