//! A scenario's report for a terminal: the grid, what was covered, and each finding.

use console::{Alignment, measure_text_width, pad_str, style};
use savecheck_harness::explain::{Mark, Operation};
use savecheck_harness::fault::Family;
use savecheck_harness::judge::Guarantee;
use savecheck_harness::report::{Finding, Pair, ScenarioReport, Standing, Status, Verdict};
use savecheck_harness::text::grouped;
use savecheck_harness::workload::headline;
use textwrap::WordSplitter;

use super::causes::{self, Group};
use super::{clean, listed, losses, words};

/// Causes past these are shown without their operations.
const MOST_IN_FULL: usize = 3;
const WIDTH: usize = 100;

/// The same text without its colours, for the formats that quote it.
pub fn plain(text: &str) -> String {
    console::strip_ansi_codes(text).into_owned()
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
        "\n{}\n\n{}{}\n{}",
        style(clean(&report.name)).bold(),
        job(report),
        grid(report),
        coverage(report)
    );
    let groups = causes::groups(report);
    let fails = groups.iter().any(|group| group.standing == Standing::Fails);
    for (index, group) in groups.iter().enumerate() {
        // What fails the run is not to be scrolled away by what does not.
        let brief = index >= MOST_IN_FULL || fails && group.standing != Standing::Fails;
        text += "\n";
        text += &if brief { in_brief(group) } else { in_full(report, group) };
    }
    text + "\n" + &verdict(report)
}

/// What faults cost a job, and what savecheck has made of it.
fn job(report: &ScenarioReport) -> String {
    let Some(job) = &report.job else { return String::new() };
    let options = textwrap::Options::new(WIDTH).initial_indent("  ").subsequent_indent("  ");
    let headline = losses::headline(report)
        .map(|it| format!("{}\n", style(textwrap::fill(&it, options)).bold()));
    let rows = losses::understanding(job)
        .into_iter()
        .map(|(label, text)| vec![label.into(), clean(&text)]);
    headline.unwrap_or_default() + &facts(&Vec::from_iter(rows)) + "\n"
}

/// What the save said, what the load said, and how to see it again.
fn testimony(finding: &Finding) -> Vec<Vec<String>> {
    let said = |outcome: String, message: &str| {
        if message.is_empty() {
            outcome
        } else {
            format!("{outcome}: {}", clean(&headline(message)))
        }
    };
    let [save, load] = words::roles(finding);
    let mut rows = vec![
        vec![save.into(), said(finding.save.to_string(), &finding.save_message)],
        vec![load.into(), said(finding.load.to_string(), &finding.load_message)],
    ];
    rows.extend((!finding.lost.is_empty()).then(|| vec!["lost".into(), clean(&finding.lost)]));
    rows.extend(words::differences(finding).map(|keys| vec!["differs in".into(), clean(&keys)]));
    rows.extend(words::real_on(finding).map(|models| vec!["real on".into(), models]));
    rows.push(vec!["replay".into(), clean(&finding.replay)]);
    rows
}

/// Labels and their texts, which go on in the next line where they are too long. A command does not,
/// so that it can be copied.
pub fn facts(rows: &[Vec<String>]) -> String {
    const INDENT: &str = "    ";
    let room = WIDTH - INDENT.len() - rows.iter().map(|row| row[0].len() + 2).max().unwrap_or(0);
    let options = textwrap::Options::new(room).word_splitter(WordSplitter::NoHyphenation);
    let wrapped = rows.iter().flat_map(|row| {
        let lines = if row[0] == "replay" {
            vec![row[1].as_str().into()]
        } else {
            textwrap::wrap(&row[1], &options)
        };
        let labels = std::iter::once(row[0].clone()).chain(std::iter::repeat(String::new()));
        labels.zip(lines).map(|(label, line)| vec![label, line.into_owned()])
    });
    table(INDENT, &Vec::from_iter(wrapped))
}

fn applies_to(group: &Group) -> Vec<Vec<String>> {
    Vec::from_iter(group.files().map(|files| vec!["applies to".into(), clean(&files)]))
}

fn in_brief(group: &Group) -> String {
    let first = group.findings[0];
    let rows =
        [vec![vec!["breaks".into(), group.breaks()]], applies_to(group), testimony(first)].concat();
    explanation(first, group.standing) + &facts(&rows)
}

/// One trial stands for all with its cause. The report files have the rest.
fn in_full(report: &ScenarioReport, group: &Group) -> String {
    let (first, shown) = (group.findings[0], &group.trials()[0]);
    let others = causes::pairs(group.findings[shown.len()..].iter().map(|other| other.pair()));
    format!(
        "{}{}\n{}\n{}{}",
        explanation(first, group.standing),
        facts(&applies_to(group)),
        operations(first),
        symptom(shown, &report.required),
        if others.is_empty() { others } else { format!("  also {others}\n") }
    )
}

fn grid(report: &ScenarioReport) -> String {
    let headings = Guarantee::ALL.map(|guarantee| words::heading(report, guarantee));
    let mut rows = vec![["fault".into(), "trials".into()].into_iter().chain(headings).collect()];
    for family in &report.families {
        let cells = family.guarantees.iter().map(|(&guarantee, &cell)| {
            let pair = Pair { guarantee, fault: family.fault };
            if cell == Status::Broken && report.standing(pair) != Standing::Fails {
                style(words::cell(report, pair, cell)).yellow().to_string()
            } else {
                status(cell)
            }
        });
        rows.push(
            [family.fault.to_string(), format!("{:>6}", grouped(family.trials as u64))]
                .into_iter()
                .chain(cells)
                .collect(),
        );
    }
    let legend = legend(report).into_iter().map(|line| format!("  {}\n", style(line).dim()));
    table("  ", &rows) + &String::from_iter(legend)
}

/// Explains the grid's signs, and those of its words that the findings use.
fn legend(report: &ScenarioReport) -> Vec<String> {
    let is_broken =
        |guarantee: &Guarantee| report.findings.iter().any(|it| it.guarantee == *guarantee);
    let broken = Guarantee::ALL.into_iter().filter(is_broken);
    let has_control = report.families.iter().any(|family| family.fault == Family::Control);
    ["* required   - not judged or not tested".into()]
        .into_iter()
        .chain(has_control.then(|| "control: without any fault".into()))
        .chain(
            broken.map(|guarantee| format!("{guarantee} means that {}", words::promise(guarantee))),
        )
        .collect()
}

pub fn coverage(report: &ScenarioReport) -> String {
    let lines = [words::coverage(report)].into_iter().chain(words::remarks(report));
    lines.map(|line| format!("  {}\n", clean(&line))).collect()
}

fn explanation(finding: &Finding, standing: Standing) -> String {
    let summary = style(clean(&finding.summary)).bold();
    let cause = match standing {
        Standing::Fails => format!("{} {summary}\n", style("Cause:").red().bold()),
        excused => format!("{} {summary} ({excused})\n", style("Cause:").yellow().bold()),
    };
    let fix = |fix| format!("{}   {}\n", style("Fix:").green().bold(), clean(fix));
    cause + &finding.fix.as_deref().map(fix).unwrap_or_default()
}

/// What goes wrong, the operations behind it, and the fix.
pub fn cause(finding: &Finding) -> String {
    explanation(finding, Standing::Fails) + "\n" + &operations(finding)
}

pub fn operations(finding: &Finding) -> String {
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
    let side_by_side = table("    ", &rows);
    if side_by_side.lines().all(|line| measure_text_width(line) <= WIDTH) {
        return side_by_side;
    }
    // In one column, with each source line below the first of its operations.
    let (mut text, mut last_source) = (String::new(), None);
    for operation in &finding.operations {
        let process = operation.process.and_then(|process| finding.processes.get(process));
        let who = process.map(|name| format!("{}: ", clean(name))).unwrap_or_default();
        let line = cell(&Operation { text: who + &operation.text, ..operation.clone() });
        let options =
            textwrap::Options::new(WIDTH).initial_indent("    ").subsequent_indent("         ");
        text += &(textwrap::fill(&line, options) + "\n");
        if let Some(source) =
            operation.source.as_ref().filter(|it| last_source.replace(*it) != Some(*it))
        {
            let options = textwrap::Options::new(WIDTH)
                .initial_indent("           ")
                .subsequent_indent("           ");
            text += &format!("{}\n", style(textwrap::fill(&clean(source), options)).dim());
        }
    }
    text
}

/// The findings of one trial: what the save said, what the load said, and how to replay it.
pub fn symptom(findings: &[&Finding], required: &[Guarantee]) -> String {
    let finding = findings[0];
    let optional = !required.contains(&finding.guarantee);
    let pair = style(format!(
        "{} under {}",
        listed(findings.iter().map(|finding| finding.guarantee)),
        finding.fault
    ))
    .bold();
    format!(
        "  {pair}{}: {}\n{}",
        if optional { " (not required)" } else { "" },
        clean(&finding.trial),
        facts(&testimony(finding))
    )
}

fn verdict(report: &ScenarioReport) -> String {
    let word = style(words::outcome(report)).bold();
    let word = match report.verdict {
        Verdict::Pass => word.green(),
        Verdict::Fail => word.red(),
        Verdict::Inconclusive => word.yellow(),
    };
    let grounds = words::grounds(report);
    let lines = [report.reasons.clone(), words::against_baseline(report)].concat();
    format!(
        "{word} {}{}{grounds}\n{}",
        clean(&report.name),
        if grounds.is_empty() { "" } else { ": " },
        lines.iter().map(|line| format!("  {}\n", clean(line))).collect::<String>()
    )
}
