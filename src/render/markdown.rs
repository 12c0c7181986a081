//! `summary.md`, for a CI job's page. Users' text goes into code spans and fenced blocks, where
//! no renderer finds markup, links or mentions.

use savecheck_harness::judge::Guarantee;
use savecheck_harness::report::{Pair, ScenarioReport, Standing};
use savecheck_harness::text::{grouped, visible};

use super::causes::{Group, groups};
use super::{SIGNATURE, clean, losses, terminal, words};
use crate::stored::Report;

pub fn report(report: &Report) -> String {
    let errors = report.errors.iter().map(|error| {
        let message = visible(error.message.as_bytes(), true);
        format!("## savecheck: {} could not be run\n\n{}", code(&error.name), block(&message))
    });
    let sections: Vec<_> = errors.chain(report.scenarios.iter().map(scenario)).collect();
    format!("<!-- {SIGNATURE} -->\n\n{}", sections.join("\n"))
}

fn scenario(report: &ScenarioReport) -> String {
    let verdict = words::outcome(report);
    let mut parts = vec![format!("## savecheck: {verdict} {}\n", code(&report.name))];
    let lines = losses::headline(report)
        .into_iter()
        .chain([words::grounds(report)])
        .chain(report.reasons.iter().cloned());
    let lines = lines.chain(words::against_baseline(report)).filter(|line| !line.is_empty());
    parts.push(lines.map(|line| format!("- {}\n", prose(&line))).collect());
    parts.push(grid(report));
    parts.extend(groups(report).iter().map(|group| cause(report, group)));
    parts.push(folded("Coverage", &terminal::coverage(report)));
    parts.join("\n")
}

fn grid(report: &ScenarioReport) -> String {
    let headings = Guarantee::ALL.map(|guarantee| escaped(&words::heading(report, guarantee)));
    let mut text = format!("| fault | trials | {} |\n", headings.join(" | "));
    text += &format!("|---|--:|{}\n", "---|".repeat(headings.len()));
    for family in &report.families {
        text += &format!("| {} | {} |", family.fault, grouped(family.trials as u64));
        for (&guarantee, &status) in &family.guarantees {
            let pair = Pair { guarantee, fault: family.fault };
            text += &match words::cell(report, pair, status) {
                "BROKEN" => " **BROKEN** |".into(),
                word => format!(" {word} |"),
            };
        }
        text += "\n";
    }
    text + "\n\\* required\n"
}

fn cause(report: &ScenarioReport, group: &Group) -> String {
    let first = group.findings[0];
    let excuse = match group.standing {
        Standing::Fails => String::new(),
        excused => format!(" ({excused})"),
    };
    let fix = first.fix.as_ref().map(|fix| format!("- **Fix:** {}\n", prose(fix)));
    let files = group.files().map(|files| format!("- **Applies to:** {}\n", code(&files)));
    let lost = (!first.lost.is_empty()).then(|| format!("- **Lost:** {}\n", prose(&first.lost)));
    let trial = terminal::symptom(&group.trials()[0], &report.required);
    format!(
        "### Cause{excuse}: {}\n\n{}- **Breaks:** {}\n\n{}",
        prose(&first.summary),
        [fix, lost, files].into_iter().flatten().collect::<String>(),
        group.breaks(),
        folded("The smallest trial", &format!("{}\n{trial}", terminal::operations(first)))
    )
}

fn folded(title: &str, text: &str) -> String {
    format!(
        "<details><summary>{title}</summary>\n\n{}\n</details>\n",
        block(&terminal::plain(text))
    )
}

/// More backquotes than `text` has in a row.
fn fence(text: &str, least: usize) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}

fn block(text: &str) -> String {
    let fence = fence(text, 3);
    format!("{fence}text\n{}\n{fence}\n", text.trim_end())
}

fn code(text: &str) -> String {
    let (text, edges) = (clean(text), ['`', ' ']);
    let pad = if text.starts_with(edges) || text.ends_with(edges) { " " } else { "" };
    let fence = fence(&text, 1);
    format!("{fence}{pad}{text}{pad}{fence}")
}

fn prose(sentence: &str) -> String {
    let part = |(index, part)| if index % 2 == 1 { code(part) } else { escaped(part) };
    words::split_names(sentence).into_iter().enumerate().map(part).collect()
}

fn escaped(text: &str) -> String {
    let (text, mut escaped) = (clean(text), String::new());
    for (at, character) in text.char_indices() {
        let ends_clause = ".:".contains(character) && text[at + 1..].starts_with(' ');
        if character.is_ascii_punctuation() && !",;'-".contains(character) && !ends_clause {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}
