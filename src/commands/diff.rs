//! `savecheck diff`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use console::style;
use savecheck_harness::report::{Flaw, Pair, ScenarioReport, Status};

use crate::exit::Exit;
use crate::render::{causes, clean, listed, print, words};
use crate::stored::Report;

pub const EXIT_HELP: &str = "\
Exit status:
  0  AFTER breaks nothing required that BEFORE does not
  1  it does
  2  a report cannot be read, or the two have no scenario in common
  3  a scenario of AFTER has no verdict";

#[derive(clap::Args)]
pub struct Args {
    /// The earlier report.json, or its --out folder
    before: PathBuf,
    /// The later one
    after: PathBuf,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let before = Report::read_whole(&args.before, "report")?;
    let after = Report::read_whole(&args.after, "report")?;
    // Two lone scenarios are meant to be compared, even if each is named after its release.
    let lone = [&before, &after].iter().all(|one| one.scenarios.len() + one.errors.len() == 1);
    let earlier = |name: &str| before.scenarios.iter().find(|old| lone || old.name == name);
    let names: Vec<_> = after.names().collect();
    if !names.iter().any(|name| earlier(name).is_some()) {
        bail!(
            "the reports have no scenario in common: {} has results for [{}], and {} has [{}]",
            args.before.display(),
            listed(before.scenarios.iter().map(|old| &old.name)),
            args.after.display(),
            listed(&names)
        );
    }
    let mut exit = Exit::Held;
    for new in &after.scenarios {
        let old = earlier(&new.name);
        let mut gated = new.clone();
        gated.gate(old.map(ScenarioReport::as_baseline));
        exit = exit.max(gated.verdict.into());
        print(&changes(old, new));
    }
    for error in &after.errors {
        print(&format!("{}: could not be run: {}\n", clean(&error.name), clean(&error.message)));
        exit = exit.max(Exit::NoVerdict);
    }
    for old in before.scenarios.iter().filter(|old| !lone && !names.contains(&&*old.name)) {
        print(&format!("{}: only in the earlier report\n", clean(&old.name)));
    }
    Ok(exit.into())
}

fn changes(old: Option<&ScenarioReport>, new: &ScenarioReport) -> String {
    // As if neither run had had a baseline.
    let verdict = |report: &ScenarioReport| words::verdict(report.verdict_accepting(&[]));
    let name = match old {
        Some(old) if old.name != new.name => format!("{} -> {}", old.name, new.name),
        _ => new.name.clone(),
    };
    let was = old.map_or("absent", verdict);
    let mut text = format!("{}: {was} -> {}\n", style(clean(&name)).bold(), verdict(new));
    let comparison = new.compared(old.map(ScenarioReport::as_baseline));
    let tested = |report: &ScenarioReport| -> BTreeSet<Pair> {
        [Status::Held, Status::Broken].into_iter().flat_map(|one| report.pairs_with(one)).collect()
    };
    let mut dropped = &old.map(tested).unwrap_or_default() - &tested(new);
    dropped.extend(&comparison.untested);
    let sections = [
        (style("newly broken").red(), &comparison.new, Some(new)),
        (style("fixed").green(), &comparison.fixed, old),
        (style("still broken").yellow(), &comparison.known, Some(new)),
        (style("no longer tested").yellow(), &Vec::from_iter(dropped.clone()), None),
    ];
    for (label, pairs, explained_in) in sections.iter().filter(|section| !section.1.is_empty()) {
        text += &format!("  {label}: {}\n", causes::pairs(pairs.iter().copied()));
        for group in explained_in.iter().flat_map(|report| causes::groups(report)) {
            if group.findings.iter().any(|finding| pairs.contains(&finding.pair())) {
                text += &format!("    {}\n", clean(&group.findings[0].summary));
            }
        }
    }
    let is_new = |flaw: &Flaw| old.is_some_and(|old| !old.flaws().iter().any(|it| it.covers(flaw)));
    let arrivals = new
        .findings
        .iter()
        .filter(|it| comparison.known.contains(&it.pair()) && is_new(&Flaw::of(it)));
    for finding in arrivals {
        let label = style("new cause").red();
        text += &format!(
            "  {label} of {}: {}\n    {}\n",
            finding.pair(),
            finding.cause,
            clean(&finding.summary)
        );
    }
    if comparison.new.is_empty() && comparison.fixed.is_empty() && dropped.is_empty() {
        text += "  no guarantee changed\n";
    }
    let notes = old.and_then(|old| other_options(old, new)).into_iter().chain(new.reasons.clone());
    text + &notes.map(|note| format!("  note: {}\n", clean(&note))).collect::<String>()
}

/// A change may be due to these, and not to the saver.
fn other_options(old: &ScenarioReport, new: &ScenarioReport) -> Option<String> {
    let [old, new] = [old, new].map(|report| serde_json::json!(report.scenario.options));
    let differing = new.as_object()?.iter().filter(|(key, value)| old[key.as_str()] != **value);
    let keys = listed(differing.map(|(key, _)| format!("--{}", key.replace('_', "-"))));
    (!keys.is_empty()).then(|| format!("the runs differ in {keys}"))
}
