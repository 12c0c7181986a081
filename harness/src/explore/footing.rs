//! Settles how the trials of a workload are run: in forks or afresh, and with which order of
//! listings. It also tells a save that is wrong from one that only the storage stops.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::job;
use super::progress::Watcher;
use super::references::{blank_disk, prepare};
use super::row::in_a_row;
use super::save::{Saved, save};
use super::stage::Stage;
use super::subject::Subject;
use crate::disk::{Disk, InquiryKind, ListingOrder};
use crate::error::Result;
use crate::history::Answer;
use crate::judge::SaveOutcome;
use crate::live::Storage;
use crate::report::Note;
use crate::sandbox::Shared;
use crate::workload::{Epoch, Runner};

pub struct Footing<'a> {
    pub runner: Runner<'a>,
    pub notes: BTreeSet<Note>,
    pub deadline: Option<Instant>,
    pub watcher: Watcher<'a>,
}

impl Footing<'_> {
    pub fn establish(&mut self) -> Result<Subject> {
        if self.runner.scenario.job().is_some() {
            return self.job_on_its_storage();
        }
        match self.on_its_storage()? {
            single
                if self.runner.scenario.options.saves > 1 && !single.stage.works_only_locally =>
            {
                in_a_row(self.runner, single)
            }
            single => Ok(single),
        }
    }

    /// Runs the workload without faults. `None` if forks behave unlike fresh processes.
    fn prepare(&self) -> Result<Option<Subject>> {
        let Some(command) = self.runner.scenario.job() else {
            return Ok(Some(prepare(self.runner)?).filter(|subject| !subject.forks_differ));
        };
        let recorded = job::record(
            self.runner,
            command,
            &blank_disk(self.runner)?,
            self.deadline,
            self.watcher,
        )?;
        recorded.map(|recorded| Subject::of_job(self.runner, recorded)).transpose()
    }

    fn job_on_its_storage(&mut self) -> Result<Subject> {
        let (storage, isolation) = (self.runner.storage, self.runner.isolation);
        let error = match self.as_programs_run() {
            Err(error) if storage.is_unusual() && !error.is_hosts() => error,
            subject => return subject,
        };
        let runner = Runner { storage: Storage::default(), isolation, ..self.runner };
        let mut local = Footing { runner, notes: BTreeSet::new(), ..*self };
        let Ok(mut subject) = local.as_programs_run() else { return Err(error) };
        local.runner.storage = storage;
        let (runner, blank) =
            (Runner { with_sources: true, ..local.runner }, &subject.stage.control.trace.base);
        let control = Saved::new(save(runner, blank, 1, None, Epoch::Attempt(0))?);
        if control.conduct.outcome == SaveOutcome::Ok && control.trace.refusals.is_empty() {
            return Err(error);
        }
        subject.stage = Arc::new(Stage {
            control,
            earlier: Vec::new(),
            works_only_locally: true,
            ..*subject.stage
        });
        subject.job.iter_mut().for_each(|job| job.incomplete = None);
        subject.rests.clear();
        *self = local;
        Ok(subject)
    }

    fn on_its_storage(&mut self) -> Result<Subject> {
        let (storage, isolation) = (self.runner.storage, self.runner.isolation);
        let subject = self.in_the_worst_order();
        if !storage.is_unusual() || subject.as_ref().map_or_else(|it| it.is_hosts(), is_sound) {
            return subject;
        }
        let runner = Runner { storage: Storage::default(), isolation, ..self.runner };
        let mut local = Footing { runner, notes: BTreeSet::new(), ..*self };
        let Some(on_a_disk) = local.as_programs_run().ok().filter(is_sound) else { return subject };
        local.runner.storage = storage;
        let stage = on_a_disk.stage.clone();
        let mut stopped = rerun(local.runner, on_a_disk, &stage.control.trace.base, stage.version)?;
        // The storage may refuse only the first save, or only a save onto what it let the last leave.
        let mut disk = blank_disk(runner)?;
        for version in 1..=stopped.references.versions.len() as u64 {
            if !is_sound(&stopped) {
                break;
            }
            stopped = rerun(local.runner, stopped, &disk, version)?;
            disk = stopped.stage.control.disk.clone();
        }
        if is_sound(&stopped) {
            return subject;
        }
        *self = local;
        Ok(stopped)
    }

    /// A save that prunes by listing order fails with the order of tmpfs or of btrfs, even if it
    /// works with the seeded order.
    fn in_the_worst_order(&mut self) -> Result<Subject> {
        let subject = self.as_programs_run()?;
        let Stage { version, control, .. } = &*subject.stage;
        let lists = control.trace.inquiries.iter().any(|it| it.kind == InquiryKind::List);
        if !lists || !is_sound(&subject) {
            return Ok(subject);
        }
        let orders = [false, true].map(|reversed| ListingOrder { seed: None, reversed });
        let goes_wrong = self.runner.pool.map(&orders, |order| {
            let runner = Runner { order: *order, ..self.runner };
            let saved = save(runner, &control.trace.base, *version, None, Epoch::Attempt(0))?;
            let exits = self.runner.load(&saved.disk, Epoch::Load)?.exits;
            let answer = subject.references.interpret(runner, *version, &exits).answer;
            Ok(answer != Answer::Version(*version))
        })?;
        let Some(worst) = goes_wrong.iter().position(|is_wrong| *is_wrong) else {
            return Ok(subject);
        };
        self.runner.order = orders[worst];
        self.notes.insert(Note::DependsOnOrder { newest_first: orders[worst].reversed });
        self.as_programs_run()
    }

    /// Prepares the subject, using forks only while they behave as separate programs would.
    fn as_programs_run(&mut self) -> Result<Subject> {
        let pool = self.runner.pool;
        loop {
            match self.prepare() {
                Err(error)
                    if !error.is_hosts()
                        && self.runner.forks()
                        && pool.with_cell(|cell| Ok(cell.is_warm()))? =>
                {
                    self.runner = self.runner.fresh();
                    self.notes.insert(Note::ForksFail);
                }
                Ok(None) => {
                    let has_ranks = self.runner.scenario.options.ranks > 1;
                    let is_untried = has_ranks && pool.shared() < Shared::Rank;
                    pool.note_shared(if is_untried { Shared::Rank } else { Shared::Unknown });
                }
                Ok(Some(subject)) => return Ok(subject),
                Err(error) => return Err(error),
            }
        }
    }
}

fn is_sound(subject: &Subject) -> bool {
    subject.stage.control.conduct.outcome == SaveOutcome::Ok
        && subject.loads[1].said.answer == Answer::Version(subject.stage.version)
}

/// Takes a subject recorded on a local disk, and makes its control the save of `version` onto
/// `base`, on `runner`'s storage.
fn rerun(runner: Runner, mut subject: Subject, base: &Disk, version: u64) -> Result<Subject> {
    let runner = Runner { with_sources: true, ..runner };
    let control = Saved::new(save(runner, base, version, None, Epoch::Attempt(0))?);
    for (loaded, disk) in subject.loads.iter_mut().zip([&control.trace.base, &control.disk]) {
        let ran = runner.load(disk, Epoch::Load)?;
        *loaded = subject.references.loaded(runner, version, ran);
    }
    let (previous, earlier) = (Some(version - 1).filter(|it| *it > 0), Vec::new());
    subject.stage =
        Arc::new(Stage { version, previous, earlier, control, works_only_locally: true });
    Ok(subject)
}
