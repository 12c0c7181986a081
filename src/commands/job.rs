//! `savecheck job`.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use savecheck_harness::explore::{self, Preview};

use super::run::{judge, stem};
use crate::exit::Exit;
use crate::interruption::Interruption;
use crate::out::{self, Out};
use crate::progress::Meter;
use crate::render::{self, print};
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
    /// Only run the job and one restart, and say what savecheck makes of them
    #[arg(long, help_heading = "Job")]
    dry_run: bool,
    /// The job's own command. {dir} stands for the folder under test
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let settings = Settings { job_words: args.command.clone(), ..args.settings.clone() };
    if args.dry_run {
        let is_understood = dry_run(&settings)?.is_understood();
        return Ok(if is_understood { Exit::Held } else { Exit::NoVerdict }.into());
    }
    Out::withdraw_pages(args.settings.out.as_deref().unwrap_or(out::DEFAULT.as_ref()));
    let scenario = settings.scenario(&name_of(&args.command))?;
    judge(&[(scenario, settings)], false)
}

pub fn name_of(command: &[OsString]) -> String {
    let script = command.iter().map(Path::new).find(|word| word.extension() == Some("py".as_ref()));
    script.map_or("job".into(), stem)
}

pub fn dry_run(settings: &Settings) -> anyhow::Result<Preview> {
    let scenario = settings.scenario(&name_of(&settings.job_words))?;
    let (interruption, meter) = (Interruption::catch()?, Meter::new(&scenario.name));
    let preview =
        explore::dry_run(&scenario, &settings.execution(), &|progress| meter.show(progress));
    drop(meter);
    interruption.pass_on();
    Ok(preview.inspect(|it| print(&render::preview::text(&scenario.name, it)))?)
}
