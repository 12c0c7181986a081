//! `savecheck demo`.

use std::process::ExitCode;

use savecheck_bench::strategies::BUILT_IN;
use savecheck_harness::backend::Backend;
use savecheck_harness::explore;
use savecheck_harness::judge::Guarantee;
use savecheck_harness::scenario::{Execution, Options};
use savecheck_harness::text::{counted, grouped};
use strum::VariantArray;

use crate::built_in;
use crate::progress::Meter;
use crate::render::{print, terminal};
use crate::settings::one_of;

#[derive(clap::Args)]
pub struct Args {
    /// How to get between the strategies and their files
    #[arg(long, default_value = "auto", value_parser = one_of(Backend::VARIANTS))]
    backend: Backend,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let execution = Execution { backend: args.backend, ..Execution::default() };
    let mut grid = vec![
        ["strategy".into(), "trials".into()]
            .into_iter()
            .chain(Guarantee::ALL.map(|guarantee| guarantee.to_string()))
            .collect(),
    ];
    let (mut lessons, mut reports) = (Vec::new(), Vec::new());
    for strategy in BUILT_IN {
        let meter = Meter::new(strategy.name);
        let report = explore::run(
            &built_in::scenario(strategy, Options::default())?,
            &execution,
            &|progress| meter.show(progress),
        )?;
        let cells = report.guarantees.values().map(|status| terminal::status(*status));
        grid.push(
            [strategy.name.into(), format!("{:>6}", grouped(report.coverage.trials as u64))]
                .into_iter()
                .chain(cells)
                .collect(),
        );
        lessons.push(vec![strategy.name.into(), strategy.summary.into()]);
        let first = report.findings.iter().min_by_key(|finding| finding.fault);
        lessons.extend(first.map(|finding| {
            vec![
                String::new(),
                console::style(format!("but {}", finding.summary)).dim().to_string(),
            ]
        }));
        reports.push(report);
    }
    let trials: usize = reports.iter().map(|report| report.coverage.trials).sum();
    let seconds: f64 = reports.iter().map(|report| report.seconds).sum();
    print(&format!("\n{}\n{}\n", terminal::table("  ", &grid), terminal::table("  ", &lessons)));
    print(&format!(
        "  {} of real saves and loads in {seconds:.1} s, through {}.\n",
        counted(trials, "trial"),
        reports[0].backend
    ));
    print(
        "  To judge your own: savecheck run --save CMD --load CMD, or savecheck run workload.py\n",
    );
    Ok(ExitCode::SUCCESS)
}
