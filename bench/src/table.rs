//! The results for a terminal.

use console::{Alignment, measure_text_width, pad_str};
use savecheck_harness::report::Status;

use super::figures;

use super::results::{Measured, Results};

pub fn render(results: &Results) -> String {
    let facts = figures::setting(results).into_iter();
    let facts = facts.map(|(label, text)| format!("{label:<12}{text}"));
    let names = results.strategies.iter().map(figures::name).collect();
    let held = results.strategies.iter().map(guarantees).collect();
    let figures = figures::columns(results).into_iter();
    let columns: Vec<_> = [padded("strategy", names, Alignment::Left)]
        .into_iter()
        .chain(figures.map(|(heading, cells)| padded(heading, cells, Alignment::Right)))
        .chain([padded("guarantees held", held, Alignment::Left)])
        .collect();
    let rows = (0..=results.strategies.len()).map(|row| {
        let cells: Vec<_> = columns.iter().map(|column| column[row].as_str()).collect();
        cells.join("  ").trim_end().to_owned()
    });
    let lines = facts
        .chain([String::new()])
        .chain(rows)
        .chain([String::new(), figures::LEGEND.to_owned()])
        .chain(figures::remarks(results));
    lines.map(|line| line + "\n").collect()
}

fn padded(heading: &str, cells: Vec<String>, alignment: Alignment) -> Vec<String> {
    let cells: Vec<_> = [heading.to_owned()].into_iter().chain(cells).collect();
    let widths = cells.iter().map(|cell| measure_text_width(cell));
    let width = widths.max().unwrap_or(0);
    let pad = |cell: &String| pad_str(cell, width, alignment, None).into_owned();
    cells.iter().map(pad).collect()
}

fn guarantees(strategy: &Measured) -> String {
    let held = strategy.guarantees.with(Status::Held);
    let untested = strategy.guarantees.with(Status::Untested);
    let held = match held.len() {
        0 => "none".to_owned(),
        6 => "all six".to_owned(),
        _ => held.join(" "),
    };
    match untested.len() {
        0 => held,
        6 => "untested".to_owned(),
        _ => format!("{held} (untested: {})", untested.join(" ")),
    }
}
