//! Runs a job by the processes behind its command where it can, and otherwise by the command.

use super::launcher::{Behind, behind};
use super::preview::{Preview, preview};
use crate::error::{Result, refuse};
use crate::progress::{Progress, Watcher};
use crate::record::failure_of_a_fork;
use crate::report::{Note, Opaque};
use crate::scenario::{Execution, Scenario};
use crate::wording::Wording;
use crate::workload::{Pool, Runner, placeholders};

/// `attempt` gives `None` for processes that do not do what the command does.
pub fn directly_or_whole<T>(
    scenario: &Scenario,
    pool: &Pool,
    watcher: Watcher,
    attempt: impl Fn(&Scenario, Option<Note>) -> Result<Option<T>>,
) -> Result<T> {
    let job = scenario.job();
    for glob in job.iter().flat_map(|job| job.latest_globs()) {
        if let Err(cause) = placeholders::pattern(glob) {
            return refuse(format!("{} is not a glob: {cause}", placeholders::latest(glob)));
        }
    }
    let note =
        match job.map_or(Ok(Behind::Nothing), |job| behind(Runner::new(scenario, pool), job))? {
            Behind::Nothing => None,
            Behind::Hidden(note) => Some(note),
            Behind::Processes(direct) => match attempt(&direct, None)? {
                Some(done) => return Ok(done),
                None => pool.cool().map(|()| Some(Note::Opaque(Opaque::RunsOtherwise)))?,
            },
        };
    if let Some(said) = note.as_ref().map(|note| note.worded(Wording::Command)) {
        if job.is_some_and(|job| job.resume_ranks.is_some()) && scenario.options.ranks == 1 {
            return refuse(format!(
                "--resume-ranks cannot change how many ranks this command starts. Give the Python command itself, with --ranks.\n{said}"
            ));
        }
        watcher(Progress::RunWhole(&said));
    }
    Ok(attempt(scenario, note)?.expect("the command is what it is"))
}

/// `None` if what has failed is not the user's own command.
pub fn unless_direct<T>(scenario: &Scenario, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if !error.is_hosts() && scenario.as_given() != scenario => Ok(None),
        result => result.map(Some),
    }
}

/// Runs a job and one restart.
pub fn dry_run(scenario: &Scenario, execution: &Execution, watcher: Watcher) -> Result<Preview> {
    scenario.check()?;
    watcher(Progress::Recording);
    let pool = Pool::for_scenario(execution, scenario)?;
    let previewed = directly_or_whole(scenario, &pool, &|_| (), |own, note| {
        let Some(job) = own.job() else { return refuse("--dry-run is for a job") };
        let (runner, mut notes) = (Runner::new(own, &pool), Vec::from_iter(note));
        let previewed = preview(runner, job).or_else(|error| {
            notes.push(Note::ForksFail(failure_of_a_fork(runner, error)?));
            preview(runner.fresh(), job)
        });
        let notes = notes.iter().map(|note| note.worded(Wording::Command));
        unless_direct(
            own,
            previewed.map(|it| Preview { notes: notes.chain(it.notes).collect(), ..it }),
        )
    });
    let mut preview = pool.contained(previewed, Wording::Command, |_| false)?;
    preview.notes.extend(pool.notes(Wording::Command));
    Ok(preview)
}
