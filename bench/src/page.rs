//! The results as one offline HTML page, with a plot of speed against safety.

use std::cmp::Reverse;

use anyhow::Result;
use minijinja::{Environment, context, value::Serde};
use savecheck_harness::judge::Guarantee;
use savecheck_harness::report::Status;
use serde::Serialize;

use super::figures;

use super::results::{Measured, Results};

/// A strategy's line in the plot. Positions are percentages of the axis.
#[derive(Serialize)]
struct Lane {
    name: String,
    safety: String,
    holds_all: bool,
    speed: String,
    median: f64,
    slow: f64,
    fast: f64,
}

#[derive(Serialize)]
struct Row {
    name: String,
    cells: Vec<String>,
    verdicts: Vec<Status>,
}

pub fn render(results: &Results) -> Result<String> {
    let limit = results.limit.write.bytes_per_second.median;
    let speed = |strategy: &Measured, seconds: f64| strategy.payload_bytes as f64 / seconds;
    let fastest = results.strategies.iter();
    let fastest = fastest.map(|each| speed(each, each.durable.seconds.lower_quartile));
    let axis = 1.02 * fastest.fold(limit, f64::max);
    let position = |speed: f64| (1e4 * speed / axis).round() / 100.0;

    let mut ranked: Vec<_> = results.strategies.iter().collect();
    ranked.sort_by_key(|each| Reverse((held(each), each.durable.bytes_per_second as u64)));
    let lanes = ranked.into_iter().map(|strategy| {
        let seconds = &strategy.durable.seconds;
        Lane {
            name: figures::name(strategy),
            safety: held(strategy).map_or("untested".into(), |held| format!("{held} of 6 held")),
            holds_all: held(strategy) == Some(Guarantee::ALL.len()),
            speed: figures::speed(strategy.durable.bytes_per_second),
            median: position(speed(strategy, seconds.median)),
            slow: position(speed(strategy, seconds.upper_quartile)),
            fast: position(speed(strategy, seconds.lower_quartile)),
        }
    });

    let columns = figures::columns(results);
    let rows = results.strategies.iter().enumerate();
    let rows = rows.map(|(index, strategy)| Row {
        name: figures::name(strategy),
        cells: columns.iter().map(|(_, cells)| cells[index].clone()).collect(),
        verdicts: strategy.guarantees.statuses.values().copied().collect(),
    });
    let values = context! {
        facts => Serde(figures::setting(results)),
        lanes => Serde(lanes.collect::<Vec<_>>()),
        limit => position(limit),
        limit_speed => figures::speed(limit),
        headings => Serde(columns.iter().map(|(heading, _)| heading).collect::<Vec<_>>()),
        guarantees => Serde(Guarantee::ALL),
        rows => Serde(rows.collect::<Vec<_>>()),
        legend => figures::LEGEND,
        remarks => Serde(figures::remarks(results)),
    };
    // The name's ending turns escaping on.
    Ok(Environment::new().render_named_str("page.html", include_str!("page.html"), values)?)
}

/// How many guarantees held, if any was tested.
fn held(strategy: &Measured) -> Option<usize> {
    let count = |status| strategy.guarantees.with(status).len();
    (count(Status::Untested) < Guarantee::ALL.len()).then(|| count(Status::Held))
}
