//! Each trial of a job takes a whole run of it. This is what is left out for that, and what remains.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use crate::disk::{Change, Ino, Op, Paths, Trace};
use crate::fault::{Family, Needed};
use crate::record::Sampling;
use crate::workload::Runner;

const DIVISOR: usize = 3;

pub fn sampling(control: &Trace, read: &Needed) -> Sampling {
    Sampling {
        treated_elsewhere: None,
        divisor: DIVISOR,
        routine: routine(control, read),
        cuts_after: |failed| matches!(failed, Op::Sync { .. }),
        in_a_row: 2,
    }
}

/// The files that repeat another's pattern: of those with like names, all but the second, which is
/// the first to have a checkpoint before it.
fn routine(trace: &Trace, needed: &Needed) -> HashSet<Ino> {
    let (mut paths, mut alike) = (Paths::new(&trace.base), HashMap::<_, Vec<_>>::new());
    trace.changes().for_each(|(_, change)| paths.follow(change));
    for (_, change) in trace.changes().filter(|(_, change)| matches!(change, Change::Create { .. }))
    {
        let path = paths.of(change.ino());
        // The shards of a checkpoint differ by file name, while checkpoints differ by folder name.
        let own = path
            .file_name()
            .filter(|_| path.parent().is_some_and(|it| needed.class(it).contains('*')));
        alike
            .entry((needed.class(&path), own.map(ToOwned::to_owned)))
            .or_default()
            .push(change.ino());
    }
    let several = alike.into_values().filter(|files| files.len() > 1);
    several.flat_map(|mut files| (files.remove(1), files).1).collect()
}

/// About how long the check will take. A fault that the job can react to costs a run and a restart;
/// of the others, the cache spares about half the restarts, and those that run do half the work.
pub fn estimate(runner: Runner, control: &Trace, one_run: Duration) -> Duration {
    let options = &runner.scenario.options;
    let operations =
        control.changes().filter(|(_, change)| change.entries().next().is_some()).count() * 2;
    let trials = (options.effort().trials / DIVISOR).min(operations * 4).max(operations / 2);
    let trials = options.max_trials.map_or(trials, |cap| trials.min(cap));
    let cost = |family: &Family| if family.reruns() { 1.5 } else { 0.25 };
    let runs =
        operations as f64 / 4.0 + options.faults.iter().map(cost).sum::<f64>() * trials as f64;
    one_run.mul_f64(runs / runner.pool.jobs() as f64) + *runner.pool.longest_import.lock() * 2
}
