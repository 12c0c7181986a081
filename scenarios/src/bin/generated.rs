//! `generated FIRST END` judges the generated savers with those numbers, on both backends, and
//! prints the counts as Markdown. It fails if a verdict or a cause is wrong, or if fewer than 95% of
//! the planted causes are named.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use savecheck_harness::backend::Backend;
use savecheck_harness::report::{ScenarioReport, Status};
use savecheck_scenarios::generated::{self, Judged};

const COLUMNS: [&str; 8] = [
    "Flawed",
    "Found",
    "Cause named",
    "Wrong cause",
    "Mended",
    "Passed",
    "No verdict",
    "Wrong verdict",
];

type Counts = [usize; COLUMNS.len()];

fn counts(judged: &Judged) -> Counts {
    let (planted, right, wrong) = (judged.blueprint.planted, judged.is_right(), judged.is_wrong());
    let causes = [judged.names_planted_cause(), !judged.wrong_causes().is_empty()];
    [
        planted,
        planted && right,
        causes[0],
        causes[1],
        !planted,
        !planted && right,
        !right && !wrong,
        wrong,
    ]
    .map(usize::from)
}

/// The rows that a saver counts in: a table, and a label in it.
fn rows(Judged { blueprint, report }: &Judged) -> Vec<(&'static str, String)> {
    let noise = &blueprint.noise;
    let noises = [
        (blueprint.is_crowded(), "200 more files or so"),
        (noise.shuffles, "files in a random order"),
        (noise.probes, "probe files"),
        (noise.logs, "a log"),
        (noise.looks_around, "a load that looks around"),
    ];
    let noises =
        noises.into_iter().filter(|(has, _)| *has).map(|(_, label)| ("Noise", label.into()));
    let settings = [
        ("All", "all".into()),
        ("Backend", report.backend.to_string()),
        ("Depth", report.scenario.options.depth.to_string()),
        ("Flaw", blueprint.flaw.to_string()),
    ];
    settings.into_iter().chain(noises).collect()
}

/// The verdict, what held and what broke why, on one line that can be compared between two builds.
fn summary(report: &ScenarioReport) -> String {
    let held = report.pairs_with(Status::Held).into_iter().map(|pair| format!("{pair} held"));
    let broken = report.findings.iter().map(|it| format!("{} broken by {}", it.pair(), it.cause));
    format!("{} ({})", report.verdict, Vec::from_iter(held.chain(broken)).join(", "))
}

fn main() -> ExitCode {
    if let Some(status) = generated::play() {
        return ExitCode::from(status as u8);
    }
    let numbers: Vec<u64> = std::env::args().skip(1).filter_map(|it| it.parse().ok()).collect();
    let [first, end] = numbers[..] else {
        eprintln!("usage: generated FIRST END");
        return ExitCode::from(2);
    };
    let program = std::env::current_exe().expect("the program has a path");
    let (next, tables) =
        (AtomicU64::new(first), Mutex::new(BTreeMap::<_, BTreeMap<_, Counts>>::new()));
    let work = || {
        for number in
            std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|it| *it < end)
        {
            let started = Instant::now();
            let judged = generated::judge(&program, number, &[Backend::Fuse, Backend::Ptrace]);
            let judged = judged.unwrap_or_else(|error| panic!("saver {number}: {error}"));
            let (blueprint, report) = (&judged.blueprint, &judged.report);
            eprintln!("{number}: {} in {:.1?}", summary(report), started.elapsed());
            let is_unnamed = blueprint.planted && !judged.names_planted_cause();
            if !judged.is_right() || is_unnamed || !judged.wrong_causes().is_empty() {
                let findings =
                    report.findings.iter().map(|it| (it.pair(), it.cause, &it.summary, &it.trial));
                eprintln!(
                    "  {blueprint:?}\n  {:?}\n  {:?}",
                    report.reasons,
                    Vec::from_iter(findings)
                );
            }
            let mut tables = tables.lock().expect("no other thread has panicked");
            for (table, label) in rows(&judged) {
                let row = tables.entry(table).or_default().entry(label).or_default();
                row.iter_mut().zip(counts(&judged)).for_each(|(sum, count)| *sum += count);
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));

    let tables = tables.into_inner().expect("no thread has panicked");
    print!("{}", include_str!("generated.md").replace("FIRST END", &format!("{first} {end}")));
    for (table, rows) in &tables {
        println!("\n| {table} | {} |\n|---|{}", COLUMNS.join(" | "), "--:|".repeat(COLUMNS.len()));
        for (label, counts) in rows {
            println!("| {label} | {} |", counts.map(|count| count.to_string()).join(" | "));
        }
    }
    let [flawed, _, named, misnamed, _, _, _, wrong] = tables["All"]["all"];
    ExitCode::from(u8::from(wrong + misnamed > 0 || named * 100 < flawed * 95))
}
