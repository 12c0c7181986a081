//! `savecheck merge`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use savecheck_harness::report::{Comparison, Gathered, ScenarioReport};
use savecheck_harness::wording::Wording;

use crate::baseline_file::Baseline;
use crate::exit::Exit;
use crate::out::{self, Out};
use crate::render::{print, terminal};
use crate::stored::Report;

#[derive(clap::Args)]
pub struct Args {
    /// Each shard's report.json, or its --out folder
    #[arg(required = true)]
    shards: Vec<PathBuf>,
    /// Fail only on what this baseline or earlier report lacks [default: the shards' own]
    #[arg(long, value_name = "REPORT")]
    baseline: Option<PathBuf>,
    /// Folder for the reports and the findings
    #[arg(long, value_name = "DIR", default_value = out::DEFAULT)]
    out: PathBuf,
}

/// One scenario's shards, each with the file that it came from.
type Parts = Vec<(String, ScenarioReport)>;

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    Out::withdraw_pages(&args.out);
    let baseline = args.baseline.as_deref().map(Baseline::read);
    let baseline = baseline.transpose()?;
    let merged =
        by_scenario(&args.shards)?.into_iter().map(|parts| merge(parts, baseline.as_ref()));
    let mut report = Report::new(merged.collect::<anyhow::Result<_>>()?, Vec::new());
    let out = Out::open(&args.out)?;
    args.baseline.iter().try_for_each(|path| out.refuse_as_baseline(path))?;
    let mut exit = Exit::Held;
    for scenario in &mut report.scenarios {
        out.address(scenario);
        print(&terminal::scenario(scenario));
        exit = exit.max(scenario.verdict.into());
    }
    out.write(&report)?;
    out.announce();
    Ok(exit.into())
}

fn by_scenario(paths: &[PathBuf]) -> anyhow::Result<Vec<Parts>> {
    let mut scenarios: Vec<Parts> = Vec::new();
    let mut release = None;
    for path in paths {
        let (report, source) = (Report::read(path, "report")?, path.display().to_string());
        if let Some(error) = report.errors.first() {
            bail!("{source} has no results for `{}`: {}", error.name, error.message);
        }
        if report.scenarios.is_empty() {
            bail!("{source} has no scenario");
        }
        let release = release.get_or_insert_with(|| report.savecheck.clone());
        if report.savecheck != *release {
            bail!(
                "{source} is from savecheck {}, and {} from {release}, which may judge otherwise",
                report.savecheck,
                paths[0].display()
            );
        }
        for part in report.scenarios {
            match scenarios.iter_mut().find(|parts| parts[0].1.name == part.name) {
                Some(parts) => parts.push((source.clone(), part)),
                None => scenarios.push(vec![(source.clone(), part)]),
            }
        }
    }
    Ok(scenarios)
}

fn merge(parts: Parts, baseline: Option<&Baseline>) -> anyhow::Result<ScenarioReport> {
    let accepted = |part: &ScenarioReport| part.baseline.as_ref().map(Comparison::accepted);
    let (first_source, inherited) = (parts[0].0.clone(), accepted(&parts[0].1));
    let mut shards = Vec::new();
    for (source, part) in parts {
        if baseline.is_none() && accepted(&part) != inherited {
            bail!(
                "{source} and {first_source} differ in their baseline; choose one with --baseline"
            );
        }
        match part.shard.filter(|gathered| gathered.shard.is_some()) {
            Some(gathered) => shards.push((source, *gathered)),
            None => bail!("{source} is not a shard: `{}` was run without --shard", part.name),
        }
    }
    let mut whole = Gathered::merge(shards)?.into_report(Wording::Command);
    if let Some(accepted) = baseline.map(|baseline| baseline.of(&whole.name)).or(inherited) {
        whole.gate(accepted);
    }
    Ok(whole)
}
