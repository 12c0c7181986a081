//! `savecheck bench`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use savecheck_bench::{Args, Ending, FrontEnd, ScenarioFile};
use savecheck_harness::secrets;
use savecheck_harness::text::visible;

use crate::exit::{self, Exit};
use crate::render::print;
use crate::settings::Settings;
use crate::{built_in, out, scenario_file};

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let front_end = FrontEnd { read_scenario, built_in_scenario: built_in::scenario };
    match savecheck_bench::run(args, &front_end)? {
        Ending::Measured(measured) => {
            print(&measured.table);
            out::replace(&args.out.join("bench.json"), &secrets::mask(&measured.json))?;
            out::replace(&args.out.join("bench.html"), &secrets::mask(&measured.html))?;
            let folder = visible(args.out.as_os_str().as_encoded_bytes(), false);
            print(&format!("bench.json and bench.html are in {folder}\n"));
            Ok(ExitCode::SUCCESS)
        }
        Ending::Mismatch(error) => {
            exit::report(&error);
            Ok(Exit::Broken.into())
        }
        Ending::Interrupted { signal } => Ok(ExitCode::from(128 + signal)),
    }
}

fn read_scenario(path: &Path) -> anyhow::Result<ScenarioFile> {
    let settings = scenario_file::read(path)?;
    let shown = path.to_string_lossy();
    settings.scenario(&shown).with_context(|| shown.to_string())?;
    let Settings { name, workload, python, setup, save, load, expect, ranks, .. } = settings;
    Ok(ScenarioFile { name, workload, python, setup, save, load, expect, ranks })
}
