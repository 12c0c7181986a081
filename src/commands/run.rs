//! `savecheck run`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::{ArgMatches, FromArgMatches};
use savecheck_harness::explore;
use savecheck_harness::scenario::Scenario;
use savecheck_harness::text::visible;

use crate::baseline_file::Baseline;
use crate::exit::{self, Exit};
use crate::interruption::Interruption;
use crate::out::{self, Out};
use crate::progress::Meter;
use crate::render::shell::quoted;
use crate::render::{self, terminal};
use crate::scenario_file;
use crate::settings::Settings;
use crate::stored::{Report, ScenarioError};

#[derive(clap::Args)]
pub struct Args {
    /// Python files (*.py) and scenario files (*.toml); flags override what a file says
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub settings: Settings,
}

pub fn run(args: &Args, flags: &ArgMatches) -> anyhow::Result<ExitCode> {
    // Before anything can fail. A file that is broken further on may still say where its pages are.
    let named = args.files.iter().filter_map(|file| scenario_file::out_of(file));
    let mut folders = args.settings.out.clone().map_or_else(|| named.collect(), |out| vec![out]);
    folders.extend(folders.is_empty().then(|| out::DEFAULT.into()));
    folders.iter().for_each(|folder| Out::withdraw_pages(folder));
    judge(&scenarios(args, flags)?, !args.files.is_empty())
}

/// Says what `file` lets its workload reach, before that is run.
pub fn say_what_is_allowed(file: &Path, scenario: &Scenario) {
    let paths = scenario
        .options
        .allow_write
        .iter()
        .map(|path| format!("--allow-write {}", quoted(path.as_ref())));
    let options = Vec::from_iter(paths.chain(scenario.has_network().then(|| "--network".into())));
    if !options.is_empty() {
        let notice = format!("note: {} is run with {}", file.display(), options.join(" "));
        render::eprint(&format!("{}\n", render::clean(&notice)));
    }
}

/// `are_named` if an error must say which scenario it is of.
pub fn judge(scenarios: &[(Scenario, Settings)], are_named: bool) -> anyhow::Result<ExitCode> {
    let read_baseline = |(_, settings): &(Scenario, Settings)| {
        settings.baseline.as_deref().map(Baseline::read).transpose()
    };
    let baselines = scenarios.iter().map(read_baseline).collect::<anyhow::Result<Vec<_>>>()?;
    let out = Out::open(
        &shared(scenarios, "out", |settings| settings.out.clone())?.unwrap_or(out::DEFAULT.into()),
    )?;
    scenarios
        .iter()
        .flat_map(|(_, settings)| &settings.baseline)
        .try_for_each(|path| out.refuse_as_baseline(path))?;
    let interruption = Interruption::catch()?;
    let (mut report, mut exit) = (Report::new(Vec::new(), Vec::new()), Exit::Held);
    for ((scenario, settings), baseline) in scenarios.iter().zip(&baselines) {
        let meter = Meter::new(&scenario.name);
        let result =
            explore::run(scenario, &settings.execution(), &|progress| meter.show(progress));
        drop(meter);
        match result {
            Ok(mut judged) => {
                if let Some(baseline) = baseline {
                    judged.gate(baseline.of(&scenario.name));
                }
                out.address(&mut judged);
                render::print(&terminal::scenario(&judged));
                exit = exit.max(judged.verdict.into());
                report.scenarios.push(judged);
            }
            Err(error) => {
                report.errors.push(ScenarioError {
                    name: scenario.name.clone(),
                    message: error.to_string(),
                });
                let error = anyhow::Error::new(error);
                exit = exit.max(exit::report(&if !are_named {
                    error
                } else {
                    error.context(scenario.name.clone())
                }));
            }
        }
    }
    // Also after an error, so that an earlier run's report is never taken for this one's.
    out.write(&report)?;
    if !report.scenarios.is_empty() {
        out.announce();
    }
    interruption.pass_on();
    Ok(exit.into())
}

/// All are read and checked before any is run.
fn scenarios(args: &Args, flags: &ArgMatches) -> anyhow::Result<Vec<(Scenario, Settings)>> {
    if args.files.is_empty() {
        let name = args.settings.workload.as_deref().map_or("run".into(), stem);
        return Ok(vec![(args.settings.scenario(&name)?, args.settings.clone())]);
    }
    let mut names = HashSet::new();
    let read = |file: &PathBuf| {
        let mut settings = match file.extension().and_then(|extension| extension.to_str()) {
            _ if scenario_file::is_toml(file) => scenario_file::read(file)?,
            Some("py") => Settings { workload: Some(file.clone()), ..Settings::default() },
            _ => bail!(
                "{} is neither a Python file (*.py) nor a scenario file (*.toml). A command goes in quotes after --save or --load",
                file.display()
            ),
        };
        let asks_for_more = !settings.allow_write.is_empty() || settings.network == Some(true);
        settings.update_from_arg_matches(flags)?;
        let scenario =
            settings.scenario(&stem(file)).with_context(|| file.display().to_string())?;
        if asks_for_more {
            say_what_is_allowed(file, &scenario);
        }
        if !names.insert(scenario.name.clone()) {
            bail!(
                "two scenarios are named `{}`; give {} a `name` of its own",
                scenario.name,
                file.display()
            );
        }
        Ok((scenario, settings))
    };
    args.files.iter().map(read).collect()
}

pub fn stem(file: &Path) -> String {
    visible(file.file_stem().unwrap_or_default().as_encoded_bytes(), false)
}

/// A setting that holds for the whole call, on which the scenario files must agree.
fn shared<T: PartialEq>(
    scenarios: &[(Scenario, Settings)],
    key: &str,
    get: impl Fn(&Settings) -> Option<T>,
) -> anyhow::Result<Option<T>> {
    let mut values: Vec<_> = scenarios.iter().filter_map(|(_, settings)| get(settings)).collect();
    values.dedup();
    if values.len() > 1 {
        bail!("the scenario files differ in `{key}`; choose one with --{key}");
    }
    Ok(values.pop())
}
