//! `--dry-run`: what one run of the job and one restart show.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::flags::{resume_args, with_resume_args};
use super::outline::by_folder;
use super::progress::Measure;
use super::restart::Run;
use super::result::{ResultReader, would_serve};
use super::sampling::estimate;
use super::series::{Names, Series, shown};
use super::state::States;
use super::survey::left_at;
use super::unbroken::{check_result, run};
use crate::disk::{Disk, ROOT};
use crate::error::Result;
use crate::fault::StableWords;
use crate::judge::SaveOutcome;
use crate::record::{blank_disk, opened, save};
use crate::report::{Note, StateOutline, Unit};
use crate::scenario::JobCommand;
use crate::wording::Wording;
use crate::workload::{Epoch, Runner};

pub struct Preview {
    pub ranks: usize,
    /// The series that the restart has read, and the others that are written more than once.
    pub checkpoints: Vec<String>,
    pub unread: Vec<String>,
    pub steps: Option<(u64, Unit)>,
    pub state: Option<StateOutline>,
    pub restart: Resumption,
    /// Words for `--resume-args` from the job's `--help`, and whether a restart resumes with them.
    pub resume_args: Option<(String, bool)>,
    /// How the restart's result differs from the job's, if one is named.
    pub result: Option<Option<String>>,
    /// The files that both have ended with alike.
    pub would_serve: Vec<String>,
    pub estimate: Duration,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resumption {
    /// With so many steps done, if those are known.
    Resumes(Option<u64>),
    StartsAgain,
    Fails(String),
    /// The job writes nothing more than once, so no moment lies between two saves.
    NotTried,
}

impl Preview {
    /// Whether the options as they are give a restart that resumes, and a result that can be compared.
    pub fn is_understood(&self) -> bool {
        matches!(self.restart, Resumption::Resumes(_))
            && self.result.as_ref().is_none_or(Option::is_none)
    }
}

struct Look<'a> {
    names: Names,
    control: &'a Run,
    measure: Option<Measure>,
    /// Those that are written more than once, and are no log.
    repeated: Vec<Series>,
}

impl Look<'_> {
    /// Where a save begins, in the second half of the job.
    fn moment(&self) -> Option<usize> {
        let first = self
            .repeated
            .iter()
            .min_by_key(|it| (it.is_appended(), it.members.len() < 3, it.first().start));
        let steps = self.measure.iter().flat_map(|it| it.steps(self.control)).collect::<Vec<_>>();
        let by_steps = steps.get(steps.len() * 3 / 4).map(|sign| sign.event);
        by_steps.or_else(|| {
            let (members, parts) = first.map(|it| (&it.members, it.parts()))?;
            let (before, member) = (members.len() / parts / 2 * parts)
                .checked_sub(1)
                .map(|at| (&members[at], &members[at + 1]))?;
            member
                .folders
                .iter()
                .copied()
                .filter(|made| *made >= before.end)
                .chain([member.start])
                .min()
        })
    }

    fn work(&self, run: &Run) -> usize {
        let written = self.names.written(&run.trace);
        match &self.measure {
            Some(measure) => measure.marks(run, &written).len(),
            None => self.repeated.iter().map(|it| written.members(&it.kind).len()).sum(),
        }
    }

    fn restart(&self, runner: Runner, disk: &Disk) -> Result<(Run, Resumption)> {
        // One import serves both runs, so they have one hash seed.
        let runner = Runner { restarts: 1, observing: true, ..runner };
        let run = save(runner, disk, 1, None, Epoch::Repeat)?;
        let resumption = match self.work(self.control).saturating_sub(self.work(&run)) as u64 {
            _ if run.said.outcome != SaveOutcome::Ok => Resumption::Fails(run.said.message.clone()),
            0 => Resumption::StartsAgain,
            skipped => Resumption::Resumes(self.measure.as_ref().map(|it| it.in_units(skipped))),
        };
        Ok((run, resumption))
    }
}

pub fn preview(runner: Runner, command: &JobCommand) -> Result<Preview> {
    let (runner, blank) = (Runner { joins_writes: false, ..runner }, &blank_disk(runner)?);
    let control = &run(runner, blank, Epoch::Attempt(0))?;
    let words = Arc::new(StableWords::between(&control.trace, &control.trace));
    let reader = ResultReader::new(command, &words, false)?;
    let own = reader.result(runner, false, &control.disk)?;
    check_result(command, &reader, &own, &control.disk)?;
    let measure = match command.progress {
        Some(_) => Some(Measure::of_printed_steps([control; 2])?),
        None => Measure::of_optimizer_steps([control; 2]),
    };
    let names = Names::new(words, &control.disk);
    let mut repeated = names.written(&control.trace).series();
    let all = repeated.clone();
    repeated.retain(|it| {
        it.members.len() > 1 && (!it.is_appended() || reader.globs.take(&it.last().path))
    });
    let look = Look { names, control, measure, repeated };
    let disk = look.moment().map(|moment| left_at(&control.trace, moment));
    let mut tried = disk.as_ref().map(|disk| look.restart(runner, disk)).transpose()?;
    let restart = tried.as_ref().map_or(Resumption::NotTried, |it| it.1.clone());

    let mut suggested = None;
    let largest =
        look.repeated.iter().max_by_key(|it| it.members.iter().map(|it| it.bytes).sum::<u64>());
    if let (Resumption::StartsAgain, Some(series), Some(disk)) = (&restart, largest, &disk)
        && let Some(words) = resume_args(runner, blank, series)?
    {
        let scenario = &with_resume_args(runner.scenario, &words);
        let again = look.restart(Runner { scenario, ..runner }, disk)?;
        suggested = Some((words, matches!(again.1, Resumption::Resumes(_))));
        tried = matches!(again.1, Resumption::Resumes(_)).then_some(again).or(tried);
    }
    let ended = tried.as_ref().map(|it| &it.0).filter(|it| it.said.outcome == SaveOutcome::Ok);
    let read = BTreeSet::from_iter(tried.iter().flat_map(|(run, _)| {
        // By each of its names, where a file has several.
        let (opened, all) = (opened(run, &run.trace.base), run.trace.base.walk(ROOT).into_iter());
        Vec::from_iter(all.filter(|it| opened.contains(&it.1)).map(|it| look.names.shape(&it.0)))
    }));
    let is_read = |it: &&Series| read.contains(&it.kind.shape);
    let other = ended.map(|run| reader.result(runner, false, &run.disk)).transpose()?;
    let steps = look.measure.as_ref().map(|it| (it.in_units(look.work(control) as u64), it.unit()));
    let told = &control.said.training;
    let is_a_log =
        |it: &&Series| it.is_appended() && !look.repeated.iter().all(Series::is_appended);
    let sources = Vec::from_iter(all.iter().filter(|it| is_read(it) && !is_a_log(it)));
    let checkpoints = by_folder(sources.iter().map(|it| it.name()));
    let saves_once = !sources.is_empty() && sources.iter().all(|it| it.members.len() <= it.parts());
    let mut unread = by_folder(look.repeated.iter().filter(|it| !is_read(it)).map(Series::name));
    unread.retain(|name| !checkpoints.contains(name));
    Ok(Preview {
        ranks: runner.scenario.options.ranks,
        checkpoints,
        unread,
        steps,
        state: States::new(told, told, 0.0)
            .map(|it| StateOutline { is_deterministic: false, ..it.outline() }),
        restart,
        resume_args: suggested,
        result: (!own.is_empty()).then(|| other.and_then(|other| other.difference(&own))),
        would_serve: ended
            .iter()
            .flat_map(|run| would_serve(&run.trace, &run.disk, &control.disk))
            .map(shown)
            .collect(),
        estimate: estimate(runner, &control.trace, control.said.took),
        notes: Vec::from_iter(saves_once.then(|| Note::SavesOnce.worded(Wording::Command))),
    })
}
