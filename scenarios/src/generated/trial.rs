//! Runs savecheck on a generated saver, with settings that are drawn too, and marks its answer.

use std::path::Path;

use savecheck_harness::backend::Backend;
use savecheck_harness::error::Result;
use savecheck_harness::explain::Cause;
use savecheck_harness::explore;
use savecheck_harness::fault::Family;
use savecheck_harness::report::{Pair, ScenarioReport, Verdict};
use savecheck_harness::sample::Rng;
use savecheck_harness::scenario::{Depth, Execution, Options, Scenario, Workload};
use savecheck_harness::workload::program;

use super::blueprint::Blueprint;

const NUMBER: &str = "GENERATED_SAVER";

pub struct Judged {
    pub blueprint: Blueprint,
    pub report: ScenarioReport,
}

/// In a process that savecheck has started as a save or a load: plays that, and gives its status.
pub fn play() -> Option<i32> {
    let blueprint = Blueprint::numbered(std::env::var(NUMBER).ok()?.parse().ok()?);
    Some(program::play(
        |version| program::payload(version, blueprint.size),
        |dir, version, payload| blueprint.save(dir, version, payload),
        |dir| blueprint.load(dir),
    ))
}

/// `program` calls `play`. Twins get the same depth, seed and backend.
pub fn judge(program: &Path, number: u64, backends: &[Backend]) -> Result<Judged> {
    let (blueprint, rng) = (Blueprint::numbered(number), &mut Rng::with_seed(!(number / 2)));
    let (guarantee, family, _) = blueprint.flaw.shows_as();
    let depths =
        [[Depth::Quick; 13].as_slice(), &[Depth::Standard; 2], &[Depth::Thorough]].concat();
    let (depth, seed) = (depths[rng.usize(..depths.len())], rng.u64(..1 << 32));
    let drawn = backends[rng.usize(..backends.len())];
    // These rerun the save for each call on each file, which ptrace would take half an hour over.
    let is_dear = blueprint.is_crowded() && matches!(family, Family::Error | Family::ShortWrite);
    let backend = if is_dear { backends[0] } else { drawn };
    // A flawless saver must hold under any family, so some meet another one too.
    let other = Family::EVERY[rng.usize(..Family::EVERY.len())];
    let meets_it = !blueprint.planted && !blueprint.is_crowded() && rng.u8(..3) == 0;
    let mut faults = vec![family];
    faults.extend((meets_it && other != family).then_some(other));
    let require = Some(vec![guarantee]);
    let scenario = Scenario {
        name: format!("generated saver {number}"),
        folder: "/".into(),
        workload: Workload::Program {
            argv: vec![program.into()],
            env: vec![(NUMBER.into(), number.to_string())],
        },
        options: Options { faults, require, depth, seed, ..Options::default() },
    };
    let execution = Execution { backend, jobs: 1, ..Execution::default() };
    Ok(Judged { blueprint, report: explore::run(&scenario, &execution, &|_| ())? })
}

impl Judged {
    fn pair(&self) -> Pair {
        let (guarantee, fault, _) = self.blueprint.flaw.shows_as();
        Pair { guarantee, fault }
    }

    /// A flaw was found, or a flawless saver passed with nothing broken.
    pub fn is_right(&self) -> bool {
        match self.blueprint.planted {
            true => {
                self.report.verdict == Verdict::Fail
                    && self.report.broken_pairs().contains(&self.pair())
            }
            false => self.report.verdict == Verdict::Pass && self.report.broken_pairs().is_empty(),
        }
    }

    /// A false pass or a false alarm. To give no verdict is neither.
    pub fn is_wrong(&self) -> bool {
        let is_silent = self.report.verdict == Verdict::Inconclusive;
        !(self.is_right()
            || is_silent && (self.blueprint.planted || self.report.findings.is_empty()))
    }

    pub fn names_planted_cause(&self) -> bool {
        let planted = self.blueprint.flaw.shows_as().2;
        self.report.findings.iter().any(|it| it.pair() == self.pair() && it.cause == planted)
    }

    /// The causes that its findings name, other than the planted one.
    pub fn wrong_causes(&self) -> Vec<Cause> {
        let right = [self.blueprint.flaw.shows_as().2, Cause::Unknown];
        let causes = self.report.findings.iter().map(|finding| finding.cause);
        causes.filter(|cause| !right.contains(cause)).collect()
    }
}
