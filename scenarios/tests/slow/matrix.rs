//! The whole plan for every strategy: the matrix, and that how it is run changes none of it.

use std::collections::BTreeSet;
use std::env;
use std::sync::OnceLock;

use savecheck::{Family, Guarantee};
use savecheck_harness::backend::Backend;
use savecheck_harness::explore;
use savecheck_harness::report::{ScenarioReport, Status};
use savecheck_harness::sandbox::Mode;
use savecheck_harness::scenario::{Depth, Execution, Options, Scenario};
use savecheck_harness::workload::program;

use crate::support::catalogue::{CATALOGUE, Entry};
use crate::support::{mode_of, played_by, skip};

/// Set when the engine starts this test binary to save or to load.
const STRATEGY: &str = "CATALOGUE_STRATEGY";
const PLAYER: &str = "matrix::the_matrix_is_as_the_catalogue_says";

fn play_if_asked() {
    let Ok(name) = env::var(STRATEGY) else { return };
    let Entry { strategy, history, .. } =
        CATALOGUE.iter().find(|entry| entry.strategy.name == name).unwrap();
    // A rival of another size, or its writes would cover the other's exactly.
    let payload =
        |version| program::payload(version, if version > history + 1 { 3000 } else { 5000 });
    std::process::exit(program::play(payload, strategy.save, strategy.load));
}

fn run_all(execution: Execution) -> Vec<ScenarioReport> {
    let run = |entry: &Entry| {
        let scenario = Scenario {
            name: entry.strategy.name.into(),
            folder: "/".into(),
            workload: played_by(PLAYER, (STRATEGY, entry.strategy.name)),
            options: Options { history: entry.history, depth: Depth::Quick, ..Options::default() },
        };
        let report = explore::run(&scenario, &execution, &|_| ()).unwrap();
        assert_eq!(report.reasons, [""; 0], "{}", report.name);
        report
    };
    CATALOGUE.iter().map(run).collect()
}

/// On the best backend that can run races here.
fn usual() -> Execution {
    let has_fuse = mode_of(Backend::Fuse).is_some_and(Mode::can_schedule);
    let backend = if has_fuse { Backend::Fuse } else { Backend::Ptrace };
    Execution { backend, jobs: 3, ..Execution::default() }
}

fn usual_reports() -> &'static [ScenarioReport] {
    static REPORTS: OnceLock<Vec<ScenarioReport>> = OnceLock::new();
    REPORTS.get_or_init(|| run_all(usual()))
}

/// A line for each strategy and guarantee that breaks.
fn rows(report: &ScenarioReport) -> String {
    let broken = report.pairs(Status::Broken);
    let row = |(guarantee, status): (&Guarantee, &Status)| {
        let under = broken.iter().filter(|pair| pair.0 == *guarantee);
        let under: String = under.map(|(_, family)| format!(" {family}")).collect();
        (*status != Status::Held)
            .then(|| format!("  {:<12}{status}:{under}\n", guarantee.to_string()))
    };
    let rows: String = report.guarantees.iter().filter_map(row).collect();
    format!("{}\n{}", report.name, if rows.is_empty() { "  all six held\n" } else { &rows })
}

fn assert_as_usual(reports: &[ScenarioReport]) {
    let cells = |report: &ScenarioReport| -> BTreeSet<(Guarantee, Family, Status)> {
        let with =
            |status| report.pairs(status).into_iter().map(move |pair| (pair.0, pair.1, status));
        with(Status::Held).chain(with(Status::Broken)).collect()
    };
    let mut differences = Vec::new();
    for (usual, other) in usual_reports().iter().zip(reports) {
        let (name, usual, other) = (&usual.name, cells(usual), cells(other));
        differences
            .extend(usual.difference(&other).map(|cell| format!("{name}: usually {cell:?}")));
        differences.extend(other.difference(&usual).map(|cell| format!("{name}: now {cell:?}")));
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
fn the_matrix_is_as_the_catalogue_says() {
    play_if_asked();
    insta::assert_snapshot!("matrix", usual_reports().iter().map(rows).collect::<String>());
    for (entry, report) in CATALOGUE.iter().zip(usual_reports()) {
        let [listed, found] =
            [entry.pairs(), report.pairs(Status::Broken)].map(BTreeSet::from_iter);
        assert_eq!(listed, found, "{}", report.name);
    }
}

#[test]
fn at_length_fuse_and_ptrace_agree_on_every_pair_of_guarantee_and_family() {
    if usual().backend != Backend::Fuse {
        return skip("FUSE with namespaces");
    }
    if mode_of(Backend::Ptrace).is_none() {
        return skip("ptrace");
    }
    assert_as_usual(&run_all(Execution { backend: Backend::Ptrace, ..usual() }));
}

#[test]
fn at_length_one_job_without_pruning_agrees_with_many_that_prune() {
    let reports = run_all(Execution { jobs: 1, prune: false, ..usual() });
    assert_as_usual(&reports);
    let loads = |reports: &[ScenarioReport]| -> usize {
        reports.iter().map(|report| report.coverage.loads).sum()
    };
    assert!(loads(usual_reports()) < loads(&reports), "nothing was pruned");
}
