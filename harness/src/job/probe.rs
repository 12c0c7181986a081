//! Finds out whether a job that no restart resumes saves when it gets a signal.

use super::acknowledge::work;
use super::progress::Measure;
use super::restart::Run;
use super::series::{Names, Series};
use super::unbroken::Unbroken;
use crate::error::Result;
use crate::fault::{Aim, Family, Injection, Masking, sites};
use crate::record::save;
use crate::workload::{Epoch, Runner};

/// How far into the work the signal comes. A handler may not be there yet, or the work be over.
const PERCENTS: [u8; 6] = [50, 25, 75, 12, 37, 6];

/// Where to send each of the chosen signals, the surest place first. The job's work begins `after`
/// a series, if one is given, and `tail` ends it.
pub fn aims(
    runner: Runner,
    unbroken: &Unbroken,
    measure: &Measure,
    after: Option<&Series>,
    tail: usize,
) -> Vec<Aim> {
    let Unbroken { control, again, restarter, .. } = unbroken;
    let (options, names) = (&runner.scenario.options, &restarter.names);
    let changes =
        Vec::from_iter(control.trace.changes().map(|it| it.0).filter(|event| *event < tail));
    let sites = sites(&control.trace, &names.words, Masking::Random);
    let site = changes.get(changes.len() * 2 / 3).and_then(|event| sites[*event].clone());
    let written = names.written(&again.trace);
    let last = after.and_then(|series| written.members(&series.kind).last());
    let stretches = work(measure, names, again, last.map(|it| it.start..it.end).as_slice());
    let mut aims = Vec::new();
    for &signal in options.signals.iter().filter(|_| options.faults.contains(&Family::Signal)) {
        aims.extend(
            site.clone().map(|site| Aim::new(Injection::Signal { site, signal }, &names.words)),
        );
        for (work, percent) in stretches.get(stretches.len() / 2).into_iter().cycle().zip(PERCENTS)
        {
            let injection = Injection::SignalInWork { cue: work.cue.clone(), percent, signal };
            aims.push(Aim { work: work.lasts, ..Aim::new(injection, &names.words) });
        }
    }
    aims
}

/// The run under `aim`, if it answers the signal with a file or a writing that an unbroken run lacks.
pub fn saving(
    runner: Runner,
    names: &Names,
    control: &Run,
    series: &[Series],
    aim: Aim,
) -> Result<Option<Run>> {
    let run = save(runner, &control.trace.base, 1, Some(aim), Epoch::Attempt(0))?;
    let is_new = |own: &Series| {
        Some(own.last().start) >= run.said.fired_at
            && own.last().is_closed
            && own.goes_beyond(series)
    };
    let saves = run.said.fired && names.written(&run.trace).series().iter().any(is_new);
    Ok(saves.then_some(run))
}
