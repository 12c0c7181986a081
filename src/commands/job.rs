//! `savecheck job`.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use super::run::{judge, stem};
use crate::out::{self, Out};
use crate::settings::Settings;

/// A job that is given one of these is told why it cannot be, so they are parsed, but not listed.
const NOT_FOR_A_JOB: [&str; 9] =
    ["job", "save", "load", "expect", "workload", "history", "saves", "load_ranks", "cumulative"];

#[derive(clap::Args)]
#[command(mut_args(|arg| {
    let is_hidden = NOT_FOR_A_JOB.contains(&arg.get_id().as_str());
    arg.hide(is_hidden)
}))]
pub struct Args {
    #[command(flatten)]
    settings: Settings,
    /// The job's own command. {dir} stands for the folder under test
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    Out::withdraw_pages(args.settings.out.as_deref().unwrap_or(out::DEFAULT.as_ref()));
    let settings = Settings { job_words: args.command.clone(), ..args.settings.clone() };
    let script =
        args.command.iter().map(Path::new).find(|word| word.extension() == Some("py".as_ref()));
    let scenario = settings.scenario(&script.map_or("job".into(), stem))?;
    judge(&[(scenario, settings)], false)
}
