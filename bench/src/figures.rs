//! The results in words, as both the table and the page show them.

use bytesize::ByteSize;
use savecheck_harness::text::visible;

use super::disk::RawIo;
use super::results::{Limit, Measured, Results, Series, Timing};

pub fn name(strategy: &Measured) -> String {
    visible(strategy.name.as_bytes(), false)
}

pub fn speed(bytes_per_second: f64) -> String {
    format!("{}/s", ByteSize(bytes_per_second as u64))
}

fn duration(series: &Series) -> String {
    let spread = format!("±{:.0}%", 100.0 * series.spread());
    match series.median {
        seconds @ 10.0.. => format!("{seconds:.1} s {spread}"),
        seconds @ 0.01.. => format!("{:.0} ms {spread}", 1e3 * seconds),
        seconds => format!("{:.2} ms {spread}", 1e3 * seconds),
    }
}

fn timing(timing: &Timing) -> String {
    let (time, share) = (duration(&timing.seconds), timing.share_of_limit);
    format!("{time} {share:>5.2}×")
}

/// The label and the text of each fact about the run.
pub fn setting(results: &Results) -> Vec<(&'static str, String)> {
    let host = &results.host;
    let memory = host.memory_bytes.map(|bytes| format!(", {}", ByteSize(bytes)));
    let limit = |limit: &Limit| {
        let series = &limit.bytes_per_second;
        let method = match limit.method {
            RawIo::Direct => "direct I/O",
            RawIo::Buffered => "buffered",
        };
        let (speed, spread) = (speed(series.median), 100.0 * series.spread());
        format!("{speed} ±{spread:.0}% ({method})")
    };
    let (write, read) = (limit(&results.limit.write), limit(&results.limit.read));
    let (size, repeats, ranks) = (ByteSize(results.size_bytes), results.repeats, results.ranks);
    let mut facts = vec![
        ("CPU", format!("{}, {} cores{}", host.cpu, host.cores, memory.unwrap_or_default())),
        ("GPU", host.gpu.clone().unwrap_or("none".into())),
        ("Filesystem", format!("{} ({})", host.filesystem, host.mount_options)),
        ("Software", format!("Linux {}", host.kernel)),
        ("Run", format!("{size} on {}, ranks: {ranks}, repeats: {repeats}", results.device)),
        ("Disk limit", format!("write {write}, read {read}")),
    ];
    if let Some(python) = &host.python {
        facts[3].1 += &format!(", {python}");
    }
    let facts = facts.into_iter();
    facts.map(|(label, text)| (label, visible(text.as_bytes(), false))).collect()
}

/// The heading of each column of figures, with a cell for each strategy.
pub fn columns(results: &Results) -> Vec<(&'static str, Vec<String>)> {
    let cells = |cell: fn(&Measured) -> String| results.strategies.iter().map(cell).collect();
    let mut columns = vec![
        ("stall", cells(|each| timing(&each.stall))),
        ("durable", cells(|each| timing(&each.durable))),
        ("throughput", cells(|each| speed(each.durable.bytes_per_second))),
        ("cold load", cells(|each| timing(&each.cold_load))),
        ("peak memory", cells(|each| or_dash(each.peak_memory_bytes.map(ByteSize)))),
        ("on disk", cells(|each| ByteSize(each.bytes_on_disk).to_string())),
    ];
    let mut strategies = results.strategies.iter();
    if strategies.any(|each| each.copy_to_host_seconds.is_some()) {
        let copies = cells(|each| or_dash(each.copy_to_host_seconds.as_ref().map(duration)));
        columns.insert(0, ("copy to host", copies));
    }
    columns
}

fn or_dash(figure: Option<impl ToString>) -> String {
    figure.map_or("-".into(), |figure| figure.to_string())
}

pub const LEGEND: &str = "Times are medians, ± half the distance between the quartiles. \
                          × is the speed as a share of the disk's limit.";

/// The warnings, and why guarantees are untested.
pub fn remarks(results: &Results) -> Vec<String> {
    let mut reasons: Vec<(&String, Vec<String>)> = Vec::new();
    for strategy in &results.strategies {
        if let Some(reason) = &strategy.guarantees.untested_because {
            match reasons.iter_mut().find(|(known, _)| *known == reason) {
                Some((_, names)) => names.push(name(strategy)),
                None => reasons.push((reason, vec![name(strategy)])),
            }
        }
    }
    let untested = reasons.into_iter();
    let untested = untested.map(|(why, names)| format!("untested for {}: {why}", names.join(", ")));
    let warnings = results.warnings.iter();
    let remarks = untested.chain(warnings.map(|warning| format!("warning: {warning}")));
    remarks.map(|remark| visible(remark.as_bytes(), true)).collect()
}
