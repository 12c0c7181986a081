//! `report.html`: one file, with no script and nothing to fetch.

use std::collections::BTreeSet;

use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use savecheck_harness::fault::Family;
use savecheck_harness::judge::{Guarantee, Outcome};
use savecheck_harness::report::{
    FamilyReport, Finding, Outline, Pair, ScenarioReport, Standing, Status, TimelineEntry,
};
use savecheck_harness::text::{grouped, visible};
use serde_json::{Value, json};

use super::causes::{Group, groups};
use super::losses::Cost;
use super::{SIGNATURE, clean, listed, losses, words};
use crate::stored::Report;

pub fn report(report: &Report) -> anyhow::Result<String> {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    // The name's ending turns escaping on.
    templates.add_template("report.html", include_str!("report.html"))?;
    templates.add_template("report.css", include_str!("report.css"))?;
    let errors = report
        .errors
        .iter()
        .map(|error| json!({"name": clean(&error.name), "message": error.message}));
    let mut page = json!({
        "signature": SIGNATURE,
        "release": report.savecheck,
        "scenarios": Vec::from_iter(report.scenarios.iter().map(scenario)),
        "errors": Vec::from_iter(errors),
    });
    make_visible(&mut page);
    Ok(templates.get_template("report.html")?.render(Serde(&page))? + "\n")
}

/// Escaping deals with markup, and this with control characters.
fn make_visible(value: &mut Value) {
    match value {
        Value::String(text) => *text = visible(text.as_bytes(), true),
        Value::Array(items) => items.iter_mut().for_each(make_visible),
        Value::Object(fields) => fields.values_mut().for_each(make_visible),
        _ => {}
    }
}

fn scenario(report: &ScenarioReport) -> Value {
    let groups = groups(report);
    let headings = Guarantee::ALL.map(|guarantee| {
        json!({"name": words::heading(report, guarantee), "promise": words::promise(guarantee)})
    });
    let rows = report.families.iter().map(|family| {
        let cells = family.guarantees.iter().map(|(&guarantee, &status)| {
            let pair = Pair { guarantee, fault: family.fault };
            let explains = |group: &Group| group.findings.iter().any(|found| found.pair() == pair);
            json!({
                "word": words::cell(report, pair, status),
                "fails": report.standing(pair) == Standing::Fails,
                "cause": groups.iter().position(explains).map(|index| index + 1),
            })
        });
        let trials = grouped(family.trials as u64);
        json!({"fault": family.fault, "trials": trials, "cells": Vec::from_iter(cells)})
    });
    let alerts = [report.reasons.clone(), words::against_baseline(report)].concat();
    json!({
        "name": clean(&report.name),
        "verdict": report.verdict,
        "word": words::outcome(report),
        "grounds": words::grounds(report),
        "alerts": Vec::from_iter(alerts.iter().map(|alert| words::split_names(alert))),
        "job": report.job.as_ref().map(|outline| job(report, outline)),
        "headings": headings,
        "rows": Vec::from_iter(rows),
        "coverage": words::coverage(report),
        "remarks": words::remarks(report),
        "timeline": Vec::from_iter(report.timeline.iter().map(step)),
        "phases": phases(report),
        "causes": Vec::from_iter(groups.iter().map(cause)),
    })
}

/// The job as a line with its checkpoints, and for each family how far a restart goes back.
fn job(report: &ScenarioReport, outline: &Outline) -> Value {
    let percent = |at: u64| format!("{:.2}", at as f64 * 100.0 / outline.length.max(1) as f64);
    let checkpoints = outline.checkpoints.iter().map(|checkpoint| {
        json!({"name": checkpoint.name.replace('`', ""), "at": checkpoint.at, "left": percent(checkpoint.at)})
    });
    let lane = |family: &FamilyReport| {
        let cost = losses::cost(family)
            .filter(|_| family.fault.interrupts() || family.setback.is_some())?;
        let is_damage = matches!(family.fault, Family::Truncate | Family::Corrupt);
        let arrow = family.setback.filter(|setback| setback.loss() > 0).map(|setback| {
            let (left, width) = (percent(setback.resumed), percent(setback.loss()));
            json!({"left": left, "width": width, "from": setback.reached, "to": setback.resumed})
        });
        let danger = match cost {
            Cost::WrongResult | Cost::Hangs => "wrong",
            Cost::CannotRestart | Cost::StartsAgain | Cost::GoesBack => "lost",
            _ if family.guarantees.values().any(|it| *it == Status::Broken) => "weak",
            _ => "safe",
        };
        (!is_damage).then(|| json!({"fault": family.fault, "cost": cost.worded(), "danger": danger, "arrow": arrow}))
    };
    let mut families = Vec::from_iter(&report.families);
    families.sort_by_key(|family| family.fault.rarity());
    let facts = losses::understanding(outline);
    json!({
        "headline": losses::headline(report),
        "facts": Vec::from_iter(facts.iter().map(|(label, text)| json!([label, words::split_names(text)]))),
        "unit": if outline.unit.is_a_step() { "step" } else { "progress" },
        "length": outline.length,
        "checkpoints": Vec::from_iter(checkpoints),
        "lanes": Vec::from_iter(families.into_iter().filter_map(lane)),
    })
}

/// The steps of each checkpoint, with a lane for each family that strikes at steps.
fn phases(report: &ScenarioReport) -> Value {
    // What comes after the save has returned is no moment of it.
    let is_during = |family: &Family| !matches!(family, Family::Truncate | Family::Corrupt);
    let struck = report.timeline.iter().flat_map(|entry| entry.dangers.keys().copied());
    let mut families: Vec<_> =
        struck.filter(is_during).collect::<BTreeSet<_>>().into_iter().collect();
    families.sort_by_key(|family| family.rarity());
    let phase = |entries: &[TimelineEntry]| {
        let lane = |family: &Family| {
            let cell = |entry: &TimelineEntry| json!({"operation": entry.operation, "danger": entry.dangers.get(family)});
            Vec::from_iter(entries.iter().map(cell))
        };
        let name = entries[0].phase.as_deref().map(words::split_names);
        json!({"name": name, "steps": entries.len(), "lanes": Vec::from_iter(families.iter().map(lane))})
    };
    let parts = report.timeline.chunk_by(|a, b| a.phase == b.phase).map(phase);
    json!({"families": families, "parts": Vec::from_iter(parts)})
}

/// An operation, with the worst that a fault there leads to.
fn step(entry: &TimelineEntry) -> Value {
    let leads_to =
        |outcomes: &[Outcome]| outcomes.iter().any(|one| entry.outcomes.contains_key(one));
    let worst = if leads_to(&[Outcome::Wrong, Outcome::Hung]) {
        "wrong"
    } else if leads_to(&[Outcome::Older, Outcome::Nothing, Outcome::Refused]) {
        "lost"
    } else if !entry.broken.is_empty() {
        "weak"
    } else if entry.outcomes.is_empty() {
        "untried"
    } else {
        "safe"
    };
    json!({
        "operation": entry.operation,
        "source": entry.source,
        "worst": worst,
        "loads": listed(entry.outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}"))),
        "broken": listed(&entry.broken),
    })
}

fn cause(group: &Group) -> Value {
    let first = group.findings[0];
    json!({
        "name": first.cause,
        "summary": words::split_names(&first.summary),
        "fix": first.fix.as_deref().map(words::split_names),
        "excuse": (group.standing != Standing::Fails).then(|| group.standing.to_string()),
        "breaks": group.breaks(),
        "files": group.files(),
        "lost": (!first.lost.is_empty()).then(|| words::split_names(&first.lost)),
        "trials": Vec::from_iter(group.trials().iter().map(|findings| trial(findings))),
    })
}

fn trial(findings: &[&Finding]) -> Value {
    let finding = findings[0];
    let [save, load] = words::roles(finding);
    let operations = finding.operations.iter().map(|operation| {
        let process = operation.process.and_then(|index| finding.processes.get(index));
        json!({
            "text": operation.text,
            "process": process,
            "lane": operation.process.unwrap_or(0) % 4,
            "mark": operation.mark,
            "source": operation.source,
        })
    });
    json!({
        "pairs": super::causes::pairs(findings.iter().map(|finding| finding.pair())),
        "fault": words::split_names(&finding.trial),
        "operations": Vec::from_iter(operations),
        "outcomes": [
            {"role": save, "outcome": finding.save, "message": finding.save_message},
            {"role": load, "outcome": finding.load, "message": finding.load_message},
        ],
        "differences": words::differences(finding),
        "real_on": words::real_on(finding),
        "replay": finding.replay,
    })
}
