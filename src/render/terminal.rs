//! A scenario's report for a terminal: the grid, what was covered, and each finding.

use console::{Alignment, measure_text_width, pad_str, style};
use savecheck_harness::explain::{Mark, Operation};
use savecheck_harness::judge::{Guarantee, Outcome};
use savecheck_harness::report::{FamilyReport, Finding, ScenarioReport, Status, Verdict};
use savecheck_harness::text::{counted, grouped, visible};
use savecheck_harness::workload::headline;

use super::listed;

/// Reports can come from files, so even what was clean when it was written is cleaned here.
fn clean(text: &str) -> String {
    visible(text.as_bytes(), false)
}

pub fn status(status: Status) -> String {
    match status {
        Status::Held => style("held").green(),
        Status::Broken => style("BROKEN").red().bold(),
        Status::Untested => style("-").dim(),
    }
    .to_string()
}

/// Left-aligned columns, each line after `indent`.
pub fn table(indent: &str, rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| measure_text_width(cell))
            .max()
            .unwrap_or(0)
    };
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row
            .iter()
            .enumerate()
            .map(|(column, cell)| pad_str(cell, width(column), Alignment::Left, None).into_owned())
            .collect();
        format!("{}\n", format!("{indent}{}", cells.join("  ")).trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn scenario(report: &ScenarioReport) -> String {
    let mut text = format!(
        "\n{}\n\n{}\n{}",
        style(clean(&report.name)).bold(),
        grid(report),
        coverage(report)
    );
    let mut findings: Vec<_> = report.findings.iter().collect();
    let is_optional = |finding: &Finding| !report.required.contains(&finding.guarantee);
    let first_of_cause = |finding: &Finding| {
        report
            .findings
            .iter()
            .filter(|other| other.cause == finding.cause)
            .map(|other| (is_optional(other), other.fault))
            .min()
    };
    findings.sort_by_key(|finding| {
        (
            first_of_cause(finding),
            finding.cause,
            finding.fault,
            is_optional(finding),
            finding.guarantee,
        )
    });
    for alike in findings.chunk_by(|a, b| a.cause == b.cause && a.fix.is_some()) {
        text += &format!("\n{}", cause(alike[0]));
        text += "\n";
        for one_trial in alike.chunk_by(|a, b| {
            a.fault == b.fault && a.trial == b.trial && a.load_message == b.load_message
        }) {
            text += &symptom(one_trial, &report.required);
        }
    }
    text + "\n" + &verdict(report)
}

fn grid(report: &ScenarioReport) -> String {
    let heading = |guarantee: Guarantee| {
        format!("{guarantee}{}", if report.required.contains(&guarantee) { "*" } else { "" })
    };
    let mut rows = vec![
        ["fault".into(), "trials".into()].into_iter().chain(Guarantee::ALL.map(heading)).collect(),
    ];
    for family in &report.families {
        let cells = family.guarantees.values().map(|cell| status(*cell));
        rows.push(
            [family.fault.to_string(), format!("{:>6}", grouped(family.trials as u64))]
                .into_iter()
                .chain(cells)
                .collect(),
        );
    }
    table("  ", &rows) + &format!("  {}\n", style("* required   - not judged or not tested").dim())
}

fn coverage(report: &ScenarioReport) -> String {
    let (coverage, options) = (report.coverage, &report.scenario.options);
    let mut text = format!(
        "  {}, {}, {} in {:.1} s (model {}, depth {}, seed {}, backend {})\n",
        counted(coverage.trials, "trial"),
        counted(coverage.states, "state"),
        counted(coverage.loads, "load"),
        report.seconds,
        options.model,
        options.depth,
        options.seed,
        report.backend
    );
    for family in &report.families {
        let noun = if family.fault == savecheck_harness::fault::Family::Concurrent {
            "schedule"
        } else {
            "crash state"
        };
        let enumeration =
            family.enumeration.map(|how| format!("{}, {how}", counted(family.trials, noun)));
        let remarks = enumeration
            .into_iter()
            .chain(family.untested.as_ref().map(|reason| format!("untested: {reason}")))
            .chain(refusal(report, family));
        text.extend(remarks.map(|remark| format!("  {}: {}\n", family.fault, clean(&remark))));
    }
    text + &report.notes.iter().map(|note| format!("  note: {}\n", clean(note))).collect::<String>()
}

/// How a load detects damage, where that is the whole story.
fn refusal(report: &ScenarioReport, family: &FamilyReport) -> Option<String> {
    let commonest = family.outcomes.iter().find(|outcome| outcome.load == Outcome::Refused)?;
    let has_finding = report.findings.iter().any(|finding| finding.fault == family.fault);
    (!has_finding).then(|| format!("the load refuses with: {}", commonest.load_message))
}

/// What goes wrong, the operations behind it, and the fix.
pub fn cause(finding: &Finding) -> String {
    let mut text =
        format!("{} {}\n", style("Cause:").red().bold(), style(clean(&finding.summary)).bold());
    if let Some(fix) = &finding.fix {
        text += &format!("{}   {}\n", style("Fix:").green().bold(), clean(fix));
    }
    text + "\n" + &operations(finding)
}

fn operations(finding: &Finding) -> String {
    let cell = |operation: &Operation| match operation.mark {
        Some(Mark::Fault) => style(format!(">> {}", clean(&operation.text))).red().to_string(),
        Some(mark) => style(format!("   {} [{mark}]", clean(&operation.text))).yellow().to_string(),
        None => format!("   {}", clean(&operation.text)),
    };
    // Of many processes, only those that take part get a column.
    let shown: Vec<_> = (0..finding.processes.len())
        .filter(|process| {
            finding.operations.iter().any(|operation| operation.process == Some(*process))
        })
        .collect();
    let mut rows = Vec::from_iter((!shown.is_empty()).then(|| {
        shown
            .iter()
            .map(|&process| {
                format!("   {}", style(clean(&finding.processes[process])).underlined())
            })
            .collect()
    }));
    for operation in &finding.operations {
        let mut row = vec![String::new(); shown.len().max(1)];
        row[shown.iter().position(|process| Some(*process) == operation.process).unwrap_or(0)] =
            cell(operation);
        row.extend(operation.source.as_ref().map(|source| style(clean(source)).dim().to_string()));
        rows.push(row);
    }
    table("    ", &rows)
}

/// The findings of one trial: what the save said, what the load said, and how to replay it.
pub fn symptom(findings: &[&Finding], required: &[Guarantee]) -> String {
    let finding = findings[0];
    let optional = !required.contains(&finding.guarantee);
    let said = |outcome: String, message: &str| {
        if message.is_empty() {
            outcome
        } else {
            format!("{outcome}: {}", clean(&headline(message)))
        }
    };
    let pair = style(format!(
        "{} under {}",
        listed(findings.iter().map(|finding| finding.guarantee)),
        finding.fault
    ))
    .bold();
    let (save, load) = if finding.guarantee == Guarantee::Recoverable {
        ("next save", "its load")
    } else {
        ("save", "load")
    };
    let mut rows = vec![
        vec![save.into(), said(finding.save.to_string(), &finding.save_message)],
        vec![load.into(), said(finding.load.to_string(), &finding.load_message)],
    ];
    rows.extend(finding.reachable_on.as_ref().map(|models| {
        vec![
            "real on".into(),
            if models.is_empty() {
                "none of ext4, xfs and btrfs: POSIX allows it, so this is about portability".into()
            } else {
                listed(models)
            },
        ]
    }));
    rows.push(vec!["replay".into(), clean(&finding.replay)]);
    format!(
        "  {pair}{}: {}\n{}",
        if optional { " (not required)" } else { "" },
        clean(&finding.trial),
        table("    ", &rows)
    )
}

fn verdict(report: &ScenarioReport) -> String {
    let with = |status| {
        listed(
            report
                .required
                .iter()
                .filter(|guarantee| report.guarantees.get(guarantee) == Some(&status)),
        )
    };
    let (word, detail) = match report.verdict {
        Verdict::Pass => (style("PASS").green(), format!("held: {}", with(Status::Held))),
        Verdict::Fail => (style("FAIL").red(), format!("broken: {}", with(Status::Broken))),
        Verdict::Inconclusive => (style("NO VERDICT").yellow(), String::new()),
    };
    let untested = Some(with(Status::Untested))
        .filter(|names| !names.is_empty())
        .map(|names| format!("untested: {names}"));
    let parts: Vec<_> =
        [detail].into_iter().chain(untested).filter(|part| !part.is_empty()).collect();
    let reasons: String =
        report.reasons.iter().map(|reason| format!("  {}\n", clean(reason))).collect();
    format!(
        "{} {}{}{}\n{reasons}",
        word.bold(),
        clean(&report.name),
        if parts.is_empty() { "" } else { ": " },
        parts.join("; ")
    )
}
