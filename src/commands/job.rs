//! `savecheck job`.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use super::run::{judge, stem};
use crate::out::{self, Out};
use crate::settings::Settings;

#[derive(clap::Args)]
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
