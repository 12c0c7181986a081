//! `savecheck bench`: what each strategy costs on a real disk, beside what it guarantees.
//!
//! Each round runs every strategy once, in a new order, into an empty folder, so no time includes
//! deleting an earlier checkpoint. Before each timed part it touches free memory, because a virtual
//! machine may have handed that back to its host.

mod contenders;
mod disk;
mod figures;
mod front_end;
mod guarantees;
mod host;
mod memory;
mod page;
mod process;
mod python;
mod results;
mod rounds;
mod runner;
mod scratch;
mod shell;
pub mod strategies;
mod table;
mod warnings;
mod workers;

use std::fmt;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytesize::ByteSize;
use clap::builder::RangedU64ValueParser;
use indicatif::ProgressBar;
use savecheck_harness::text::visible;
use serde::Serialize;

use contenders::{Contender, Source};
use guarantees::Guarantees;
use host::Host;
use python::Interpreter;
use results::Results;
use rounds::Rounds;
use runner::Mismatch;
use scratch::Scratch;

pub use front_end::{FrontEnd, ScenarioFile};

#[derive(clap::Args)]
pub struct Args {
    /// Built-in strategies, Python workloads or scenario files [default: every built-in strategy]
    workloads: Vec<PathBuf>,
    /// A folder on the disk to measure. Only a new subfolder is touched, and then removed
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// How much each save stores, such as 64MiB or 1GiB; at most what is free on the disk and in memory
    #[arg(long, default_value = "256MiB", value_parser = parse_size)]
    size: u64,
    /// Timed saves of each strategy, after one to warm up; up to 1,000
    #[arg(long, default_value_t = 5, value_name = "N", value_parser = count(1000))]
    repeats: usize,
    /// Processes that share each save, up to 256. The Rust strategies always use one
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = count(256))]
    ranks: usize,
    /// Where the Python strategies' tensors start [default: cuda if there is one]
    #[arg(long)]
    device: Option<Device>,
    /// The interpreter for Python strategies and workloads
    #[arg(long, default_value = "python3", value_name = "PATH")]
    python: PathBuf,
    /// Only measure speed, and show every guarantee as untested
    #[arg(long)]
    no_guarantees: bool,
    /// How long a workload's save or load may take, up to 10,000,000
    #[arg(long, default_value_t = 1800, value_name = "SECONDS", value_parser = count(10_000_000))]
    timeout: usize,
    /// Where bench.json and bench.html go
    #[arg(long, default_value = "savecheck-out", value_name = "DIR")]
    pub out: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Device {
    Cpu,
    Cuda,
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
        })
    }
}

/// What every contender is run with.
#[derive(Clone, Copy)]
struct Setting {
    size: u64,
    ranks: usize,
    device: Device,
    timeout: Duration,
}

impl Setting {
    /// A scenario file may set its own number of ranks.
    fn under(&self, scenario: &ScenarioFile) -> Self {
        Self { ranks: scenario.ranks.unwrap_or(self.ranks), ..*self }
    }

    fn environment_of(&self, rank: usize) -> impl Iterator<Item = (&'static str, String)> {
        let save =
            [("SAVECHECK_VERSION", 1), ("SAVECHECK_RANK", rank), ("SAVECHECK_RANKS", self.ranks)];
        save.map(|(name, number)| (name, number.to_string())).into_iter().chain(self.environment())
    }

    fn environment(&self) -> [(&'static str, String); 3] {
        [
            ("SAVECHECK_BENCH_SIZE", self.size.to_string()),
            ("SAVECHECK_BENCH_RANKS", self.ranks.to_string()),
            ("SAVECHECK_BENCH_DEVICE", self.device.to_string()),
        ]
    }
}

fn count(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let size = text.parse::<ByteSize>().ok().filter(|size| size.0 > 0);
    size.map(|size| size.0).ok_or("give a size above 0, such as 64MiB or 1GiB")
}

/// How a benchmark ended, if its call and its workloads were in order.
pub enum Ending {
    Measured(Measured),
    /// A load gave something else than was saved.
    Mismatch(anyhow::Error),
    Interrupted {
        signal: u8,
    },
}

/// The results, in each of their forms.
pub struct Measured {
    pub table: String,
    pub json: String,
    pub html: String,
}

pub fn run(args: &Args, front_end: &FrontEnd) -> Result<Ending> {
    let progress = ProgressBar::new_spinner();
    let measured = measure(args, front_end, &progress);
    progress.finish_and_clear();
    if let Some(signal) = scratch::interruption() {
        return Ok(Ending::Interrupted { signal });
    }
    match measured {
        Ok(results) => Ok(Ending::Measured(Measured {
            table: table::render(&results),
            json: serde_json::to_string_pretty(&results)? + "\n",
            html: page::render(&results)?,
        })),
        Err(error) if error.is::<Mismatch>() => Ok(Ending::Mismatch(error)),
        Err(error) => Err(error),
    }
}

fn measure(args: &Args, front_end: &FrontEnd, progress: &ProgressBar) -> Result<Results> {
    let named = args.workloads.iter().map(|name| Contender::named(name, front_end));
    let mut contenders = named.collect::<Result<Vec<_>>>()?;
    if contenders.is_empty() {
        contenders = Contender::all_built_in();
    }
    let scratch = Scratch::create(&args.dir, args.size)?;
    let timeout = Duration::from_secs(args.timeout as u64);
    let wants_python = contenders.iter().any(Contender::is_python);
    let python = (wants_python || args.device == Some(Device::Cuda))
        .then(|| Interpreter::probe(&args.python, &scratch, timeout));
    let setting = Setting {
        size: args.size,
        ranks: args.ranks,
        device: choose_device(args.device, python.as_ref())?,
        timeout,
    };
    let left_out = match &python {
        Some(python) => leave_out_unavailable(&mut contenders, python, args)?,
        None => None,
    };
    let python = python.and_then(Result::ok);
    contenders::check_memory(&contenders, &setting)?;
    fs::create_dir_all(&args.out).with_context(|| format!("cannot make --out {:?}", args.out))?;

    let entrants = contenders::start(&contenders, python.as_ref(), &setting, &scratch)?;
    let rounds = Rounds::run(&entrants, &scratch, args.size, args.repeats, progress)?;
    drop(entrants);

    let limit = rounds.limits();
    let mut strategies = Vec::new();
    for (contender, samples) in contenders.iter().zip(&rounds.contenders) {
        scratch::stop_if_interrupted()?;
        progress.set_message(format!("checking {}", visible(contender.name.as_bytes(), false)));
        let guarantees = if args.no_guarantees {
            Guarantees::untested("--no-guarantees was given".into())
        } else {
            Guarantees::of(contender, python.as_ref(), &setting, &scratch, front_end)
        };
        strategies.push(rounds::summarise(&contender.name, samples, &limit, guarantees));
    }
    let mut results = Results {
        format: results::FORMAT,
        savecheck: env!("CARGO_PKG_VERSION").into(),
        host: Host::describe(&args.dir, python.as_ref()),
        size_bytes: args.size,
        repeats: args.repeats,
        ranks: args.ranks,
        device: setting.device,
        limit,
        strategies,
        warnings: Vec::new(),
    };
    results.warnings = warnings::about(&results, rounds.busy_share());
    results.warnings.extend(left_out);
    Ok(results)
}

fn choose_device(asked: Option<Device>, python: Option<&Result<Interpreter>>) -> Result<Device> {
    let obstacle = match python {
        Some(Ok(python)) if python.gpu.is_some() => return Ok(asked.unwrap_or(Device::Cuda)),
        Some(Ok(python)) if python.lacks(&["torch"]).is_some() => {
            "it needs torch, which --python lacks".to_owned()
        }
        Some(Err(error)) => format!("{error:#}"),
        _ => "torch finds no CUDA GPU on this host".to_owned(),
    };
    if asked == Some(Device::Cuda) {
        bail!("--device cuda cannot be used: {obstacle}. Use --device cpu");
    }
    Ok(Device::Cpu)
}

/// Drops the Python strategies that cannot run, and says so. One that was named is an error.
fn leave_out_unavailable(
    contenders: &mut Vec<Contender>,
    python: &Result<Interpreter>,
    args: &Args,
) -> Result<Option<String>> {
    let obstacle = |contender: &Contender| match (python, &contender.source) {
        (Err(error), _) if contender.is_python() => Some(format!("{error:#}")),
        (Ok(python), Source::Python(strategy)) => {
            let package = python.lacks(strategy.needs)?;
            Some(format!("{} lacks {package}", args.python.display()))
        }
        _ => None,
    };
    let Some(reason) = contenders.iter().find_map(obstacle) else {
        return Ok(None);
    };
    let dropped = contenders.extract_if(.., |contender| obstacle(contender).is_some());
    let names: Vec<_> = dropped.map(|contender| contender.name).collect();
    let names = names.join(", ");
    let problem = format!("{names} cannot run: {reason}. Choose an interpreter with --python");
    if args.workloads.is_empty() { Ok(Some(problem)) } else { Err(anyhow!(problem)) }
}
