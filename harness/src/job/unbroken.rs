//! The runs of a job from its start, without faults.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::clock::{may_show_the_time, outlast};
use super::restart::{Restarter, Run};
use super::result::{ResultReader, files, would_serve};
use super::series::{Names, shown};
use super::state::States;
use super::values::JobResult;
use crate::disk::Disk;
use crate::error::{Result, refuse};
use crate::fault::StableWords;
use crate::judge::SaveOutcome;
use crate::record::{Cache, save};
use crate::report::Note;
use crate::scenario::JobCommand;
use crate::text::counted;
use crate::workload::{Epoch, Runner, gpu};

const MOST_FILES_LISTED: usize = 12;
const SHORTEST_DRAG: Duration = Duration::from_millis(3);

pub struct Unbroken {
    /// It tells its source lines, which makes Python work many times as long. So signals are timed
    /// by `again`.
    pub control: Run,
    /// With other process ids, another hash seed and, if names may show it, another time.
    pub again: Run,
    pub restarter: Restarter,
    pub notes: BTreeSet<Note>,
    /// Whether a result was named, and the two runs differ in it.
    pub is_incomparable: bool,
}

pub fn run(runner: Runner, blank: &Disk, epoch: Epoch) -> Result<Run> {
    let ran = save(runner, blank, 1, None, epoch)?;
    let said = &ran.said.message;
    match ran.said.outcome {
        SaveOutcome::Ok if files(&ran.disk).is_empty() || ran.trace.changes().next().is_none() => {
            refuse(
                "the job writes nothing in the folder under test. Pass {dir} where it takes its output folder, or name that folder with --at, or give --chdir {dir} if it writes into its working folder",
            )
        }
        SaveOutcome::Ok => Ok(ran),
        SaveOutcome::Hung => refuse(format!(
            "the job does not end: it passed the timeout of {} s without any fault. Give it a few steps only, or raise --timeout.\n{said}",
            runner.scenario.options.timeout
        )),
        _ => refuse(format!("the job fails without any fault:\n{said}")),
    }
}

impl Unbroken {
    pub fn run(runner: Runner, command: &JobCommand, blank: &Disk) -> Result<Self> {
        let mut notes = BTreeSet::new();
        let alone = || run(runner.fresh(), blank, Epoch::Repeat).map(drop);
        if let Some(at_once) = gpu::runs_that_fit(alone)? {
            notes.extend(runner.pool.limit_to(at_once)?.then_some(Note::GpuMemory { at_once }));
        }
        let began = blank.now();
        let both =
            [(Runner { with_sources: true, ..runner }, Epoch::Attempt(0)), (runner, Epoch::Repeat)];
        let mut both = runner.pool.map(&both, |(runner, epoch)| run(*runner, blank, *epoch))?;
        let (control, mut again) = (both.remove(0), both.remove(0));
        let mut words = StableWords::between(&control.trace, &again.trace);
        if may_show_the_time(&control.trace, &words, began) {
            outlast(blank.now());
            again = run(runner, blank, Epoch::Repeat)?;
            words = StableWords::between(&control.trace, &again.trace);
        }
        runner.pool.expect_runs_of(control.said.took.max(again.said.took));
        // What still shows the time where nothing is masked has been masked for it.
        let names_the_time = may_show_the_time(
            &control.trace,
            &StableWords::between(&control.trace, &control.trace),
            began,
        ) && !may_show_the_time(&control.trace, &words, began);

        let words = Arc::new(words);
        let reader = ResultReader::new(command, &words, names_the_time)?;
        let [own, other] = [&control, &again].map(|run| reader.result(runner, false, &run.disk));
        let (own, other) = (own?, other?);
        check_result(command, &reader, &own, &control.disk)?;
        let difference = other.difference(&own);
        let is_incomparable = difference.is_some();
        notes.extend(other.aside(&own).map(Note::BesideTensors));
        let tolerance = command.tolerance.unwrap_or(0.0);
        let states = States::new(&control.said.training, &again.said.training, tolerance);
        let right = (!is_incomparable && !own.is_empty()).then_some(own);
        if right.is_none() {
            let files = would_serve(&control.trace, &control.disk, &again.disk);
            notes.insert(Note::NoResult {
                difference,
                would_serve: files.iter().map(shown).collect(),
                sees_state: states.as_ref().is_some_and(|it| it.outline().shows_all()),
            });
        }
        let names = Names::new(words, &control.disk);
        let series = names.written(&control.trace).series();
        let files = series.iter().filter(|it| !it.is_appended() && names.lasts(&it.last().path));
        let last_file = files.max_by_key(|it| it.last().start).filter(|it| it.members.len() == 1);
        let last_file = last_file.map(|series| series.kind.shape.clone());
        let restarter = Restarter {
            states,
            reader,
            names,
            right,
            last_file,
            names_the_time,
            runs: Cache::default(),
        };
        Ok(Self { control, again, restarter, notes, is_incomparable })
    }

    /// A run that is stopped again and again for the time between two of its `saves`. A job that
    /// saves by the clock then saves far more often, so that this does not show only by chance.
    pub fn dragged(&self, runner: Runner, saves: usize) -> Result<Option<Run>> {
        let (runner, blank) =
            (Runner { drag: Some(self.drag(saves)), ..runner }, &self.control.trace.base);
        let ran = save(runner, blank, 1, None, Epoch::Repeat)?;
        Ok((ran.said.outcome == SaveOutcome::Ok).then_some(ran))
    }

    pub fn drag(&self, saves: usize) -> Duration {
        let (said, trace) = (&self.control.said, &self.control.trace);
        let span =
            said.first_call.zip(trace.events.last()).map_or(0, |(first, last)| last.time - first);
        Duration::from_nanos(span.max(0) as u64 / saves.max(2) as u64).max(SHORTEST_DRAG)
    }
}

pub fn check_result(
    command: &JobCommand,
    reader: &ResultReader,
    result: &JobResult,
    disk: &Disk,
) -> Result<()> {
    if let Some(pattern) = reader.unmatched(disk) {
        let files = files(disk);
        let listed = files.iter().rev().take(MOST_FILES_LISTED).rev();
        return refuse(format!(
            "--result {} matches nothing in the folder once the job has ended. Its paths start inside the folder, which has {}{}:{}",
            command.results[pattern],
            counted(files.len(), "file"),
            if files.len() > MOST_FILES_LISTED { ", among them" } else { "" },
            String::from_iter(listed.map(|(path, _)| format!("\n  {}", shown(path))))
        ));
    }
    result
        .complaint()
        .map_or(Ok(()), |said| refuse(format!("--result-cmd fails after an unbroken run:\n{said}")))
}
