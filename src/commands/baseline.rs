//! `savecheck baseline`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{bail, ensure};

use crate::baseline_file;
use crate::render::{clean, eprint, print};
use crate::stored::Report;

#[derive(clap::Args)]
pub struct Args {
    /// A report.json, or its --out folder
    report: PathBuf,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (report, source) = (Report::read_whole(&args.report, "report")?, args.report.display());
    if let Some(error) = report.errors.first() {
        bail!("{source} has no results for `{}`: {}", error.name, error.message);
    }
    ensure!(!report.scenarios.is_empty(), "{source} has no scenario");
    for scenario in report.scenarios.iter().filter(|scenario| !scenario.reasons.is_empty()) {
        let (name, reason) = (clean(&scenario.name), clean(&scenario.reasons[0]));
        eprint(&format!(
            "warning: `{name}` was not tested in full, so it may have more causes: {reason}\n"
        ));
    }
    print(&baseline_file::text(&report)?);
    Ok(ExitCode::SUCCESS)
}
