//! A job's part of a scenario.

use std::ffi::OsString;
use std::sync::Arc;

use regex_lite::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{MOST_PROCESSES, Options, Scenario, Workload};
use crate::error::{Error, Result, refuse};
use crate::fault::Race;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobCommand {
    /// `{dir}` stands for the folder under test, here and in the other commands.
    #[serde(with = "crate::text::os_strings")]
    #[schemars(with = "Vec<serde_json::Value>")]
    pub command: Vec<OsString>,
    /// A shell command for the restart, if that is another.
    pub resume: Option<String>,
    /// Globs for the files in the folder that must equal an unbroken run's.
    pub results: Vec<String>,
    pub result_cmd: Option<String>,
    /// A path at which the job finds the folder too, from the scenario's folder.
    pub at: Option<String>,
    /// Where format 1 has the option `network` of a job.
    pub network: bool,
    /// A regular expression whose one group is the number of a step in the job's output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<String>,
    /// Globs for the checkpoints, if they are not to be found by restarts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checkpoints: Vec<String>,
    /// The most steps that a restart may repeat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_lost: Option<u64>,
    /// How far apart two floats of the result may be, both absolutely and relatively.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tolerance: Option<f64>,
    /// Words that are added to the command for a restart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resume_args: Option<String>,
    /// The job's working folder, from the scenario's folder. It may begin with `{dir}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chdir: Option<String>,
    /// Whether the job runs as under Slurm, and its restart as after a requeue.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub slurm: bool,
    /// Whether a restart finds the folder at another path.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub moved: bool,
    /// Each checkpoint is also resumed from on this many ranks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resume_ranks: Option<usize>,
    /// What the command has been found to start, which savecheck then starts in its place.
    #[serde(skip)]
    pub launched: Option<Arc<Launched>>,
}

/// The process of each rank.
#[derive(Debug, PartialEq)]
pub struct Launched {
    pub start: Vec<Started>,
    pub restart: Vec<Started>,
    /// The scenario as the user gave it.
    pub original: Scenario,
}

/// Its texts have placeholders.
#[derive(Clone, Debug, PartialEq)]
pub struct Started {
    pub argv: Vec<String>,
    /// The variables that the command has set.
    pub env: Vec<(String, String)>,
    pub folder: String,
    /// Whether it was told where to meet the other ranks, as even a lone one can be.
    pub meets_others: bool,
}

impl JobCommand {
    /// Whether a restart is started otherwise than the job.
    pub fn has_its_own_restart(&self) -> bool {
        self.resume.is_some() || self.resume_args.is_some() || self.slurm
    }

    pub(super) fn check(&self, options: &Options) -> Result<()> {
        self.misfit(options).map_or_else(|| self.progress_pattern().map(drop), refuse)
    }

    fn misfit(&self, options: &Options) -> Option<String> {
        let is_unsplit = |words: &String| shlex::split(words).is_none_or(|words| words.is_empty());
        Some(if self.command.first().is_none_or(|program| program.is_empty()) {
            "the job has no command: give it after --".into()
        } else if options.saves > 1 || options.load_ranks > 1 || options.cumulative {
            "`saves`, `load-ranks` and `cumulative` are not for a job, which saves as often as it likes and restarts on all its ranks".into()
        } else if self.tolerance.is_some_and(|it| !(0.0..1.0).contains(&it)) {
            "`tolerance` must be at least 0 and below 1, as 1e-5 is".into()
        } else if options.tries(Race::EarlyReader) {
            "the race `early-reader` is not for a job".into()
        } else if self.resume.is_some() && self.resume_args.is_some() {
            "`resume` is the restart's whole command, so `resume-args` cannot be given with it"
                .into()
        } else if self.resume_args.as_ref().is_some_and(is_unsplit) {
            "`resume-args` must be some words, with each quote closed".into()
        } else if self.moved && self.at.is_some() {
            "`at` keeps the folder at one path, so `moved` cannot be given with it".into()
        } else if self.resume_ranks.is_some_and(|it| !(1..=MOST_PROCESSES).contains(&it)) {
            format!("`resume-ranks` must be from 1 to {MOST_PROCESSES}")
        } else if self.resume_ranks.is_some() && options.model.capabilities().has_node_disks {
            "under `node-local` no rank can read another node's part, so `resume-ranks` cannot be given with it".into()
        } else {
            return None;
        })
    }

    pub fn progress_pattern(&self) -> Result<Option<Regex>> {
        let Some(text) = &self.progress else { return Ok(None) };
        let complaint = match Regex::new(text) {
            Ok(pattern) if pattern.captures_len() == 2 => return Ok(Some(pattern)),
            Ok(_) => r"must have one group, for the step's number, as in 'step (\d+)'".into(),
            Err(cause) => format!("is not a regular expression: {cause}"),
        };
        Err(Error::Workload(format!("--progress '{text}' {complaint}")))
    }
}

impl Scenario {
    pub fn job(&self) -> Option<&JobCommand> {
        match &self.workload {
            Workload::Job(job) => Some(job),
            _ => None,
        }
    }

    /// With the user's own command, where savecheck starts the processes behind that.
    pub fn as_given(&self) -> &Self {
        self.job().and_then(|job| job.launched.as_ref()).map_or(self, |it| &it.original)
    }

    pub fn has_network(&self) -> bool {
        self.options.network
            || matches!(&self.workload, Workload::Job(JobCommand { network: true, .. }))
    }

    pub fn set_network(&mut self, network: bool) {
        self.options.network = network;
        if let Workload::Job(job) = &mut self.workload {
            job.network = network;
        }
    }

    pub fn load_ranks(&self) -> usize {
        if self.job().is_some() { self.options.ranks } else { self.options.load_ranks }
    }
}
