//! The built-in strategies as workloads: this program runs itself to save and to load.

use std::process::ExitCode;

use anyhow::Context;
use savecheck_bench::strategies::Strategy;
use savecheck_harness::scenario::{Options, Scenario, Workload};
use savecheck_harness::workload::program;

/// A few pages, and no multiple of a sector.
const PAYLOAD: usize = 14_000;

#[derive(clap::Args)]
pub struct Args {
    strategy: String,
}

pub fn scenario(strategy: &Strategy, options: Options) -> anyhow::Result<Scenario> {
    let argv = vec![std::env::current_exe()?.into(), "built-in".into(), strategy.name.into()];
    Ok(Scenario {
        name: strategy.name.into(),
        folder: "/".into(),
        workload: Workload::Program { argv, env: Vec::new() },
        options,
    })
}

pub fn play(args: &Args) -> anyhow::Result<ExitCode> {
    let strategy = savecheck_bench::strategies::built_in(&args.strategy)
        .filter(|_| program::has_role())
        .context("only savecheck itself runs this")?;
    Ok(ExitCode::from(program::play(
        |version| program::payload(version, PAYLOAD),
        strategy.save,
        strategy.load,
    ) as u8))
}
