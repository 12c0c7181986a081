//! The `savecheck` command.

mod baseline_file;
mod built_in;
mod commands;
mod exit;
mod inspect;
mod interruption;
mod out;
mod progress;
mod remote;
mod render;
mod scenario_file;
mod settings;
mod stored;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Runs real save code under injected filesystem faults, and checks that it succeeds or fails
/// detectably.
#[derive(Parser)]
#[command(version, args_override_self = true, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Judge an unchanged training job: strike it, restart it, and compare how it ends
    #[command(after_help = exit::HELP)]
    Job(Box<commands::job::Args>),
    /// Judge a save and a load: commands, a Python file, or scenario files
    #[command(after_help = exit::HELP)]
    Run(Box<commands::run::Args>),
    /// Check the checkpoints that are on a disk already, and name the one to resume from
    #[command(after_help = commands::inspect::EXIT_HELP)]
    Inspect(commands::inspect::Args),
    /// Judge the built-in strategies, from careless to careful
    Demo(commands::demo::Args),
    /// List, run or copy the ready scenarios for real libraries
    Scenarios(commands::scenarios::Args),
    /// Run a finding again; exits 1 while its failure is there
    Replay(commands::replay::Args),
    /// Time savers on a real disk, beside their guarantees
    Bench(savecheck_bench::Args),
    /// Write a starter workload, or the scenario file for a job
    Init(Box<commands::init::Args>),
    /// Print a small baseline, which excuses only the causes that a report has
    Baseline(commands::baseline::Args),
    /// Say what changed between two reports
    #[command(after_help = commands::diff::EXIT_HELP)]
    Diff(commands::diff::Args),
    /// Join the reports of `run --shard` into that of one whole run
    #[command(after_help = exit::HELP)]
    Merge(commands::merge::Args),
    /// Print the JSON Schema of a report or of a scenario file
    Schema(commands::schema::Args),
    /// Mount the filesystem alone until SIGTERM, for faults by hand
    Mount(commands::mount::Args),
    /// Strike a mount with errors, delays, a full disk or a power cut; or list its rules
    Inject(commands::inject::Args),
    /// Try calls on a real mount, and say which options match it
    Probe(commands::probe::Args),
    /// Say what this host can run, and how to get what it lacks
    Doctor,
    /// Print a script that completes savecheck's commands and flags in a shell
    Completions(commands::completions::Args),
    #[command(hide = true)]
    Reference,
    #[command(hide = true)]
    BuiltIn(built_in::Args),
}

fn main() -> ExitCode {
    render::obey_no_color();
    let matches = Cli::command().try_get_matches().unwrap_or_else(|error| {
        if error.use_stderr() {
            out::withdraw_pages_of(&Vec::from_iter(std::env::args_os().skip(1)));
        }
        error.exit()
    });
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let result = match cli.command {
        Command::Run(args) => {
            commands::run::run(&args, matches.subcommand_matches("run").unwrap_or(&matches))
        }
        Command::Job(args) => commands::job::run(&args),
        Command::Inspect(args) => commands::inspect::run(&args),
        Command::Demo(args) => commands::demo::run(&args),
        Command::Scenarios(args) => commands::scenarios::run(
            args,
            matches.subcommand_matches("scenarios").unwrap_or(&matches),
        ),
        Command::Replay(args) => commands::replay::run(&args),
        Command::Bench(args) => commands::bench::run(&args),
        Command::Init(args) => {
            commands::init::run(&args, matches.subcommand_matches("init").unwrap_or(&matches))
        }
        Command::Baseline(args) => commands::baseline::run(&args),
        Command::Diff(args) => commands::diff::run(&args),
        Command::Merge(args) => commands::merge::run(&args),
        Command::Schema(args) => commands::schema::run(&args),
        Command::Mount(args) => commands::mount::run(&args),
        Command::Inject(args) => commands::inject::run(&args),
        Command::Probe(args) => commands::probe::run(&args),
        Command::Doctor => Ok(commands::doctor::run()),
        Command::Completions(args) => Ok(commands::completions::run(&args, &Cli::command())),
        Command::Reference => Ok(commands::reference::run(&Cli::command())),
        Command::BuiltIn(args) => built_in::play(&args),
    };
    result.unwrap_or_else(|error| exit::complain(&error))
}
