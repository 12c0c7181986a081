//! The options of `savecheck run`. A scenario file's keys are these flags, read by the same code.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use savecheck_harness::backend::Backend;
use savecheck_harness::crash::Model;
use savecheck_harness::fault::{Family, Race, Signal};
use savecheck_harness::judge::Guarantee;
use savecheck_harness::live::{Locking, Times};
use savecheck_harness::scenario::{
    Depth, Execution, Isolation, JobCommand, LONGEST_TIMEOUT, Options, Scenario, Shard, Tmpdir,
    Workload,
};
use strum::VariantArray;

pub const MOST_JOBS: u64 = 1024;
/// In seconds, for the first run. Later ones get ten times as long as that took.
const JOB_TIMEOUT: f64 = 300.0;
const MOST_SHARDS: usize = 10_000;

/// Accepts the names of `values`.
pub fn one_of<T: Display + Copy + Send + Sync + 'static>(
    values: &'static [T],
) -> impl TypedValueParser<Value = T> {
    let named = |name: String| {
        *values
            .iter()
            .find(|value| value.to_string() == name)
            .expect("only these names are accepted")
    };
    PossibleValuesParser::new(values.iter().map(T::to_string)).map(named)
}

#[derive(Clone, Default, clap::Args)]
pub struct Settings {
    /// Shell command that saves version $SAVECHECK_VERSION under $SAVECHECK_DIR
    #[arg(long, value_name = "CMD", help_heading = "Workload")]
    pub save: Option<String>,
    /// Shell command that loads from $SAVECHECK_DIR and prints what it loaded, or a digest
    #[arg(long, value_name = "CMD", help_heading = "Workload")]
    pub load: Option<String>,
    /// Shell command that prepares the empty folder once, without faults
    #[arg(long, value_name = "CMD", help_heading = "Workload")]
    pub setup: Option<String>,
    /// Shell command that prints what the load must for $SAVECHECK_VERSION
    #[arg(long, value_name = "CMD", help_heading = "Workload")]
    pub expect: Option<String>,
    /// Python file that defines state(version), save(state, dir) and load(dir)
    #[arg(long, value_name = "FILE", help_heading = "Workload")]
    pub workload: Option<PathBuf>,
    /// A job's command, in words as a shell splits them; `savecheck job` takes it after --
    #[arg(long, value_name = "CMD", help_heading = "Job")]
    pub job: Option<String>,
    #[arg(skip)]
    pub job_words: Vec<OsString>,
    /// Files in the folder that must equal an unbroken run's; repeatable
    #[arg(long, value_name = "GLOB", help_heading = "Job")]
    pub result: Vec<String>,
    /// How far a float of the result may be from an unbroken run's, both absolutely and relatively [default: 0]
    #[arg(long, value_name = "X", help_heading = "Job")]
    pub tolerance: Option<f64>,
    /// Shell command whose output must equal that after an unbroken run
    #[arg(long, value_name = "CMD", help_heading = "Job")]
    pub result_cmd: Option<String>,
    /// Shell command for the restart [default: the job's own]
    #[arg(long, value_name = "CMD", help_heading = "Job")]
    pub resume: Option<String>,
    /// Words to add to the command for a restart; {latest:GLOB} is the last match in the folder, and without one nothing is added
    #[arg(long, value_name = "WORDS", allow_hyphen_values = true, help_heading = "Job")]
    pub resume_args: Option<String>,
    /// The job's working folder, which may be {dir}
    #[arg(long, value_name = "PATH", help_heading = "Job")]
    pub chdir: Option<String>,
    /// Run the job as under Slurm, and its restart as after a requeue
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true, value_name = "BOOL", help_heading = "Job")]
    pub slurm: Option<bool>,
    /// Have a restart find the folder at another path
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true, value_name = "BOOL", help_heading = "Job")]
    pub moved: Option<bool>,
    /// Also resume each checkpoint on this many ranks, up to 64, which must go on from its state or refuse
    #[arg(long, value_name = "N", help_heading = "Job")]
    pub resume_ranks: Option<usize>,
    /// Regular expression whose one group is a step's number in the job's output [default: the steps of its torch optimizer]
    #[arg(long, value_name = "REGEX", help_heading = "Job")]
    pub progress: Option<String>,
    /// Files in the folder that are the job's checkpoints; repeatable [default: those that restarts resume from]
    #[arg(long, value_name = "GLOB", help_heading = "Job")]
    pub checkpoints: Vec<String>,
    /// Fail if a restart repeats more steps than this; below 2^64
    #[arg(long, value_name = "N", help_heading = "Job")]
    pub max_lost: Option<u64>,
    /// Put the folder under test at this path too, hiding and never touching what is there
    #[arg(long, value_name = "PATH", help_heading = "Job")]
    pub at: Option<String>,
    /// Interpreter for a Python file [default: python3]
    #[arg(long, value_name = "PATH", help_heading = "Workload")]
    pub python: Option<PathBuf>,
    /// Fork Python processes from a warm worker, or start each afresh [default: fork]
    #[arg(long, value_parser = one_of(Isolation::VARIANTS), help_heading = "Workload")]
    pub isolation: Option<Isolation>,
    /// Each save adds to the last, as in a log
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true, value_name = "BOOL", help_heading = "Workload")]
    pub cumulative: Option<bool>,
    /// Cooperating processes in one save, up to 64 [default: 1]
    #[arg(long, value_name = "N", help_heading = "Workload")]
    pub ranks: Option<usize>,
    /// Versions that one process saves in a row, up to 1,000 [default: 1]
    #[arg(long, value_name = "N", help_heading = "Workload")]
    pub saves: Option<u64>,
    /// Processes in one load, which must all give the same version, up to 64 [default: 1]
    #[arg(long, value_name = "N", help_heading = "Workload")]
    pub load_ranks: Option<usize>,
    /// Whether TMPDIR is on the filesystem under test [default: outside]
    #[arg(long, value_parser = one_of(Tmpdir::VARIANTS), help_heading = "Workload")]
    pub tmpdir: Option<Tmpdir>,
    /// Seconds after which a save or a load counts as hung, up to 10,000,000 [default: 60; for a job, 300]
    #[arg(long, value_name = "SECONDS", help_heading = "Workload")]
    pub timeout: Option<f64>,

    /// Families of faults to try [default: all]
    #[arg(long, value_delimiter = ',', value_parser = one_of(Family::EVERY), help_heading = "Faults")]
    pub faults: Option<Vec<Family>>,
    /// What the filesystem is assumed to promise [default: posix]
    #[arg(long, value_parser = one_of(Model::VARIANTS), help_heading = "Faults")]
    pub model: Option<Model>,
    /// How many fault points to try [default: standard]
    #[arg(long, value_parser = one_of(Depth::VARIANTS), help_heading = "Faults")]
    pub depth: Option<Depth>,
    /// Run at most this many trials in each family, commit points first; up to 1,000,000,000
    #[arg(long, value_name = "N", help_heading = "Faults")]
    pub max_trials: Option<usize>,
    /// Chooses the sampled fault points; below 2^64 [default: 0]
    #[arg(long, value_name = "N", help_heading = "Faults")]
    pub seed: Option<u64>,
    /// Versions saved without faults before the one under test, up to 1,000 [default: 1]
    #[arg(long, value_name = "N", help_heading = "Faults")]
    pub history: Option<u64>,
    /// Signals to send under `signal` [default: TERM,INT]
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = signal(), help_heading = "Faults")]
    pub signals: Option<Vec<Signal>>,
    /// Seconds from a signal to SIGKILL, up to 10,000,000 [default: 30]
    #[arg(long, value_name = "SECONDS", help_heading = "Faults")]
    pub grace: Option<f64>,
    /// Seconds that an operation takes under `stall`, up to 10,000,000 [default: 2, or less if no other thread could run]
    #[arg(long, value_name = "SECONDS", help_heading = "Faults")]
    pub stall: Option<f64>,
    /// Races to try under `concurrent` [default: ranks,rivals,reader]
    #[arg(long, value_delimiter = ',', value_parser = one_of(Race::VARIANTS), help_heading = "Faults")]
    pub races: Option<Vec<Race>>,
    /// Rival saves in the `rivals` race, up to 64 [default: 2]
    #[arg(long, value_name = "N", help_heading = "Faults")]
    pub writers: Option<usize>,
    /// Whether file locks keep other processes out [default: effective]
    #[arg(long, value_parser = one_of(Locking::VARIANTS), help_heading = "Faults")]
    pub locks: Option<Locking>,
    /// Clients of shared storage, each with its own caches, to spread processes over, up to 64 [default: 1]
    #[arg(long, value_name = "N", help_heading = "Faults")]
    pub nodes: Option<usize>,
    /// What modification times are worth [default: exact]
    #[arg(long, value_parser = one_of(Times::VARIANTS), help_heading = "Faults")]
    pub times: Option<Times>,

    /// Really write at and below this path; other writes outside the folder under test never reach the disk; repeatable
    #[arg(long, value_name = "PATH", help_heading = "Containment")]
    pub allow_write: Vec<String>,
    /// Give the workload the host's network, and not a loopback of its own
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true, value_name = "BOOL", help_heading = "Containment")]
    pub network: Option<bool>,

    /// Guarantees that decide the exit status [default: honest,detectable,atomic]
    #[arg(long, value_delimiter = ',', value_parser = one_of(&Guarantee::ALL), value_name = "GUARANTEES", help_heading = "Results")]
    pub require: Option<Vec<Guarantee>>,
    /// A file from `savecheck baseline`, or an earlier report.json: fail only on what it lacks
    #[arg(long, value_name = "REPORT", help_heading = "Results")]
    pub baseline: Option<PathBuf>,
    /// The scenario's name [default: its file's, or `run`]
    #[arg(long, help_heading = "Results")]
    pub name: Option<String>,
    /// Folder for the reports and the findings [default: savecheck-out]
    #[arg(long, value_name = "DIR", help_heading = "Results")]
    pub out: Option<PathBuf>,

    /// How to get between the workload and its files [default: auto]
    #[arg(long, value_parser = one_of(Backend::VARIANTS), help_heading = "Execution")]
    pub backend: Option<Backend>,
    /// Trials at a time, up to 1,024 [default: all cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=MOST_JOBS), help_heading = "Execution")]
    pub jobs: Option<u64>,
    /// Start no trial after this many seconds, up to 10,000,000, and end all else 15 s later; a plan cut short gives no pass
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Execution")]
    pub time_limit: Option<Duration>,
    /// Use no cache: run every load and every recovering save, even one that has been seen
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true, value_name = "BOOL", help_heading = "Execution")]
    pub no_prune: Option<bool>,
    /// Run part K of N of the plan, for `savecheck merge`; N up to 10,000
    #[arg(long, value_name = "K/N", value_parser = shard, help_heading = "Execution")]
    pub shard: Option<Shard>,
}

/// Takes `TERM`, `SIGTERM` and `term` alike.
fn signal() -> impl TypedValueParser<Value = Signal> {
    let named =
        |signal: &Signal| PossibleValue::new(signal.to_string()).alias(format!("SIG{signal}"));
    PossibleValuesParser::new(Signal::VARIANTS.iter().map(named))
        .try_map(|name| name.to_uppercase().trim_start_matches("SIG").parse::<Signal>())
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=LONGEST_TIMEOUT).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or(format!("expected from 0 to {LONGEST_TIMEOUT} seconds"))
}

fn shard(text: &str) -> Result<Shard, String> {
    let parts =
        text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
    let valid =
        parts.filter(|(index, count)| (1..=*count).contains(index) && *count <= MOST_SHARDS);
    valid
        .map(|(index, count)| Shard { index, count })
        .ok_or(format!("expected K/N with K from 1 to N, and N at most {MOST_SHARDS}"))
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items.dedup();
    items
}

impl Settings {
    pub fn scenario(&self, default_name: &str) -> anyhow::Result<Scenario> {
        let (given, default) = (self.clone(), Options::default());
        // Rivals cannot be judged on a log. Who names them all the same gets no verdict.
        let mut default_races = default.races;
        default_races.retain(|race| *race != Race::Rivals || given.cumulative != Some(true));
        let workload = self.to_workload()?;
        let is_job = matches!(workload, Workload::Job(_));
        default_races.retain(|race| !is_job || *race == Race::Ranks);
        let options = Options {
            setup: given.setup,
            cumulative: given.cumulative.unwrap_or(default.cumulative),
            history: given.history.unwrap_or(default.history),
            faults: given.faults.map_or(default.faults, sorted),
            require: given.require.map(sorted),
            model: given.model.unwrap_or(default.model),
            depth: given.depth.unwrap_or(default.depth),
            seed: given.seed.unwrap_or(default.seed),
            max_trials: given.max_trials,
            timeout: given.timeout.unwrap_or(if is_job { JOB_TIMEOUT } else { default.timeout }),
            saves: given.saves.unwrap_or(default.saves),
            load_ranks: given.load_ranks.unwrap_or(default.load_ranks),
            signals: given.signals.map_or(default.signals, sorted),
            grace: given.grace.unwrap_or(default.grace),
            stall: given.stall,
            ranks: given.ranks.unwrap_or(default.ranks),
            writers: given.writers.unwrap_or(default.writers),
            races: given.races.map_or(default_races, sorted),
            locks: given.locks.unwrap_or(default.locks),
            nodes: given.nodes.unwrap_or(default.nodes),
            times: given.times.unwrap_or(default.times),
            tmpdir: given.tmpdir.unwrap_or(default.tmpdir),
            isolation: given.isolation.unwrap_or(default.isolation),
            allow_write: given.allow_write,
            network: given.network.unwrap_or(default.network),
        };
        let folder = std::env::current_dir().context("cannot tell the current folder")?;
        let scenario =
            Scenario { name: given.name.unwrap_or(default_name.into()), folder, workload, options };
        scenario.check()?;
        Ok(scenario)
    }

    /// `None` if no job is named.
    fn to_job(&self) -> anyhow::Result<Option<JobCommand>> {
        let mut command: Vec<OsString> = match &self.job {
            _ if !self.job_words.is_empty() => self.job_words.clone(),
            Some(line) => shlex::split(line)
                .context("`job` has a quote that is not closed")?
                .into_iter()
                .map(Into::into)
                .collect(),
            None => {
                let given = [
                    ("result", !self.result.is_empty()),
                    ("tolerance", self.tolerance.is_some()),
                    ("result-cmd", self.result_cmd.is_some()),
                    ("resume", self.resume.is_some()),
                    ("resume-args", self.resume_args.is_some()),
                    ("chdir", self.chdir.is_some()),
                    ("slurm", self.slurm.is_some()),
                    ("moved", self.moved.is_some()),
                    ("resume-ranks", self.resume_ranks.is_some()),
                    ("progress", self.progress.is_some()),
                    ("checkpoints", !self.checkpoints.is_empty()),
                    ("max-lost", self.max_lost.is_some()),
                    ("at", self.at.is_some()),
                ];
                if let Some((name, _)) = given.iter().find(|(_, is_given)| *is_given) {
                    bail!("options such as `{name}` are for a job: see `savecheck job --help`");
                }
                return Ok(None);
            }
        };
        let others = [
            self.workload.is_some(),
            self.save.is_some(),
            self.load.is_some(),
            self.expect.is_some(),
            self.history.is_some(),
        ];
        ensure!(
            !others.contains(&true),
            "a job is its own save and load, so `workload`, `save`, `load`, `expect` and `history` cannot be given with it"
        );
        if let (Some(python), Some(program)) =
            (&self.python, command.first_mut().filter(|it| *it == "python" || *it == "python3"))
        {
            *program = python.into();
        }
        let is_missing = |program: &&OsString| {
            let is_there =
                self.chdir.as_ref().is_some_and(|it| Path::new(it).join(program).is_file());
            let is_a_stand_in = self.slurm == Some(true) && *program == "srun";
            which::which(program).is_err() && !is_there && !is_a_stand_in
        };
        if let Some(program) = command.first().filter(is_missing) {
            bail!(
                "cannot find the job's program {}. The command is not run by a shell: for that, use sh -c",
                program.display()
            );
        }
        let Self { resume, result: results, result_cmd, at, network, .. } = self.clone();
        Ok(Some(JobCommand {
            command,
            resume,
            results,
            result_cmd,
            at,
            progress: self.progress.clone(),
            checkpoints: self.checkpoints.clone(),
            max_lost: self.max_lost,
            tolerance: self.tolerance,
            resume_args: self.resume_args.clone(),
            chdir: self.chdir.clone(),
            slurm: self.slurm == Some(true),
            moved: self.moved == Some(true),
            resume_ranks: self.resume_ranks,
            launched: None,
            network: network == Some(true),
        }))
    }

    fn to_workload(&self) -> anyhow::Result<Workload> {
        if let Some(job) = self.to_job()? {
            return Ok(Workload::Job(job));
        }
        match (&self.workload, self.save.clone(), self.load.clone()) {
            (Some(file), None, None) if self.expect.is_none() => {
                std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
                let python = self.python.clone().unwrap_or("python3".into());
                if which::which(&python).is_err() {
                    bail!("cannot find the interpreter {}; --python names one", python.display());
                }
                let text = |path: &Path| {
                    path.to_str()
                        .map(String::from)
                        .with_context(|| format!("the path {} is not UTF-8", path.display()))
                };
                Ok(Workload::Python { file: text(file)?, python: text(&python)? })
            }
            (Some(_), ..) => bail!(
                "a Python file has its own save, load and state, so `save`, `load` and `expect` cannot be given with it"
            ),
            (None, Some(save), Some(load)) => {
                Ok(Workload::Commands { save, load, expect: self.expect.clone() })
            }
            (None, Some(_), None) => {
                bail!("`save` needs a `load` (--load CMD) that prints what was saved")
            }
            (None, None, Some(_)) => bail!("`load` needs a `save` (--save CMD)"),
            (None, None, None) => bail!(
                "there is no workload: give --save and --load, a Python file, or a scenario file that has one of these"
            ),
        }
    }

    pub fn execution(&self) -> Execution {
        let default = Execution::default();
        Execution {
            backend: self.backend.unwrap_or(default.backend),
            jobs: self.jobs.map_or(default.jobs, |jobs| jobs as usize),
            prune: self.no_prune != Some(true),
            joins_writes: true,
            time_limit: self.time_limit,
            shard: self.shard,
        }
    }
}
