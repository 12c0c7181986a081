//! Checks the crash models against real ext4, xfs and btrfs. See conformance/README.md.

mod generate;
mod judge;
mod kernel;
mod mutants;
mod report;
mod run;
mod schedule;
mod stores;
mod verdict;
mod witness;

use std::fs::{self, File};
use std::io::{BufReader, BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use savecheck_conformance::litmus::saves;
use savecheck_harness::crash::Model;

use judge::Evidence;
use kernel::{Device, Lab};
use verdict::Verdict;

const QUICK_SEQUENCES: u64 = 30;
const FULL_SEQUENCES: u64 = 600;
/// No model has been changed to fit any of these. Once one is, take others.
const UNSEEN_SEEDS: Range<u64> = 70_000..70_200;
const FEWEST_STATES_IN_FULL_RUN: usize = 5000;
const MOST_FAILURES_SHOWN: usize = 5;
/// How a recorder says that the host lacks what it needs.
const UNAVAILABLE: u8 = 3;

/// Checks savecheck's crash models against real ext4, xfs and btrfs. Needs root.
///
/// A filesystem that the host cannot mount is skipped, or fails the run if SAVECHECK_NO_SKIP is set.
#[derive(Parser)]
enum Task {
    /// The litmus saves, the mutants and a few generated sequences.
    Quick(Options),
    /// The same with many sequences, and writes the report.
    Full {
        #[command(flatten)]
        options: Options,
        #[arg(long, default_value = "reports/conformance.md")]
        report: PathBuf,
    },
    /// The models of shared storage, against two real clients.
    #[command(subcommand)]
    Store(stores::Task),
    #[command(hide = true)]
    Record { filesystem: Model, first_seed: u64, end_seed: u64, scratch: PathBuf, output: PathBuf },
    #[command(hide = true)]
    Serve(Device),
}

#[derive(clap::Args)]
struct Options {
    /// The seed of the first sequence. Each further one takes the next.
    #[arg(long, default_value_t = 0)]
    first_seed: u64,
    /// How many sequences to run on each filesystem.
    #[arg(long)]
    sequences: Option<u64>,
    /// Keeps what the kernel left in this folder. What is there already is judged, not rerun.
    #[arg(long, value_name = "DIR")]
    recordings: Option<PathBuf>,
}

impl Options {
    fn seeds(&self, sequences: u64) -> Range<u64> {
        self.first_seed..self.first_seed.saturating_add(self.sequences.unwrap_or(sequences))
    }
}

fn main() -> Result<ExitCode> {
    let verdicts = match Task::parse() {
        Task::Store(task) => return Ok(ExitCode::from(u8::from(!task.run()?))),
        Task::Serve(device) => return device.serve().map(|()| ExitCode::SUCCESS),
        Task::Record { filesystem, first_seed, end_seed, scratch, output } => {
            return record(filesystem, first_seed..end_seed, &scratch, &output);
        }
        Task::Quick(options) => check(&options, &options.seeds(QUICK_SEQUENCES))?,
        Task::Full { options, report } => {
            let seeds = options.seeds(FULL_SEQUENCES);
            let verdicts = check(&options, &seeds)?;
            let unseen = check(&options, &UNSEEN_SEEDS)?;
            write_report(&verdicts, &seeds, &unseen, &report)?;
            verdicts.into_iter().chain(unseen).collect()
        }
    };
    let conforms = verdicts.iter().all(|verdict| verdict.failures().is_empty());
    Ok(if conforms { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn write_report(
    verdicts: &[Verdict],
    seeds: &Range<u64>,
    unseen: &[Verdict],
    path: &Path,
) -> Result<()> {
    if verdicts.len() < Model::REAL.len() {
        println!("SKIPPED the report, which needs every filesystem");
        return Ok(());
    }
    let states: usize = verdicts.iter().map(Verdict::distinct_states).sum();
    ensure!(
        states >= FEWEST_STATES_IN_FULL_RUN,
        "{states} distinct states are too few for a report: raise --sequences"
    );
    fs::write(path, report::report(verdicts, seeds, (unseen, &UNSEEN_SEEDS))?)
        .with_context(|| format!("cannot write {}", path.display()))
}

fn check(options: &Options, seeds: &Range<u64>) -> Result<Vec<Verdict>> {
    let scratch = tempfile::tempdir()?;
    let folder = options.recordings.as_deref().unwrap_or(scratch.path());
    fs::create_dir_all(folder)?;
    let mount_point = scratch.path().join("lab");
    fs::create_dir(&mount_point)?;
    let mut recorders = Vec::new();
    for filesystem in Model::REAL {
        let output = folder.join(format!("{filesystem}-{}-{}.jsonl", seeds.start, seeds.end));
        let start = || start_recorder(filesystem, seeds, &mount_point, &output);
        recorders.push((filesystem, (!output.exists()).then(start).transpose()?, output));
    }
    let mut verdicts = Vec::new();
    for (filesystem, recorder, output) in recorders {
        match recorder.map(|mut child| child.wait()).transpose()? {
            Some(status) if status.code() == Some(UNAVAILABLE.into()) => {
                let may_skip = std::env::var_os("SAVECHECK_NO_SKIP").is_none();
                ensure!(
                    may_skip,
                    "{filesystem} cannot be checked here, and SAVECHECK_NO_SKIP is set"
                );
                println!("SKIPPED {filesystem}: it cannot be checked here");
            }
            Some(status) if !status.success() => bail!("recording {filesystem} failed: {status}"),
            _ => verdicts.push(judge(filesystem, &output)?),
        }
    }
    Ok(verdicts)
}

/// Each filesystem has a process of its own, for a mount namespace of its own.
fn start_recorder(
    filesystem: Model,
    seeds: &Range<u64>,
    scratch: &Path,
    output: &Path,
) -> Result<Child> {
    let words = [filesystem.to_string(), seeds.start.to_string(), seeds.end.to_string()];
    let mut command = Command::new(std::env::current_exe()?);
    Ok(command.arg("record").args(words).args([scratch, output]).spawn()?)
}

fn record(filesystem: Model, seeds: Range<u64>, scratch: &Path, output: &Path) -> Result<ExitCode> {
    set_pdeathsig(Signal::SIGKILL)?;
    let lab = match Lab::enter(filesystem, scratch).and_then(|lab| lab.probe().map(|()| lab)) {
        Ok(lab) => lab,
        Err(error) => {
            println!("{filesystem}: {error:#}");
            return Ok(UNAVAILABLE.into());
        }
    };
    let unfinished = output.with_extension("part");
    let mut file = BufWriter::new(File::create(&unfinished)?);
    let litmus = saves().into_iter().flat_map(|save| schedule::litmus_runs(&save));
    for run in litmus.chain(seeds.map(generate::generated_run)) {
        let origin = run.origin.clone();
        let recording = lab.record(run).with_context(|| format!("{origin} on {filesystem}"))?;
        writeln!(file, "{}", serde_json::to_string(&recording)?)?;
    }
    file.flush()?;
    fs::rename(unfinished, output)?;
    Ok(ExitCode::SUCCESS)
}

fn judge(filesystem: Model, recordings: &Path) -> Result<Verdict> {
    let reader = serde_json::Deserializer::from_reader(BufReader::new(File::open(recordings)?));
    let evidence: Vec<_> =
        reader.into_iter().map(|read| read.map(Evidence::new)).collect::<Result<_, _>>()?;
    let verdict = Verdict::new(filesystem, &evidence);
    let failures = verdict.failures();
    for failure in failures.iter().take(MOST_FAILURES_SHOWN) {
        println!("FAILED {filesystem}: {failure}");
    }
    println!(
        "{filesystem}: {} runs, {} cuts, {} distinct states, {} mutants, {} failures",
        verdict.runs,
        verdict.cuts,
        verdict.distinct_states(),
        verdict.mutants.len(),
        failures.len(),
    );
    Ok(verdict)
}
