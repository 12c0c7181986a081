//! The part of a trial that explains it. In a run of several saves, that is the save that was struck,
//! as if it were the only one.

use std::borrow::Cow;
use std::collections::HashSet;

use super::subject::{Subject, opened};
use super::trial::{Testimony, Trial};
use crate::crash::{Moment, applied, part};
use crate::disk::{Disk, Ino, ROOT, Trace};
use crate::explain::{Evidence, Probed, RunKind};
use crate::fault::Fault;
use crate::history::Answer;
use crate::judge::{Guarantee, Witness};
use crate::scenario::Options;
use crate::scheduler::Step;

pub struct Episode<'t> {
    pub trial: &'t Trial,
    subject: &'t Subject,
    /// How many events of the trial came before this episode.
    start: usize,
    faults: Vec<Fault>,
    steps: Vec<Step>,
    pub trace: Cow<'t, Trace>,
    control: Cow<'t, Trace>,
    /// The disk after the same save without a fault.
    pub complete: Cow<'t, Disk>,
    rewritten_later: HashSet<Ino>,
    /// In a run of several saves, the version already acknowledged when this save began.
    pub follows: Option<u64>,
}

impl<'t> Episode<'t> {
    pub fn of(trial: &'t Trial, subject: &'t Subject) -> Self {
        let saved = &trial.saved;
        let control = if saved.is_part { saved } else { &trial.stage.control };
        let mut episode = Self {
            trial,
            subject,
            start: 0,
            faults: trial.faults.clone(),
            steps: saved.conduct.steps.clone(),
            trace: Cow::Borrowed(&saved.trace),
            control: Cow::Borrowed(&control.trace),
            complete: Cow::Borrowed(&control.disk),
            rewritten_later: HashSet::new(),
            follows: None,
        };
        if let Some(anchor) =
            anchor(trial, subject).filter(|_| !saved.is_part && trial.faults.len() == 1)
        {
            // An injected fault belongs to the save that its own call is part of, even as the first.
            let struck =
                trial.fault().moment().map_or(anchor + 1, |moment| moment.begun(&saved.trace));
            let before = subject
                .rests
                .iter()
                .rfind(|rest| rest.at.event <= anchor && rest.at.event < struck.max(1));
            let before = before.or(subject.rests.iter().rfind(|rest| rest.at.event < anchor));
            let after = subject.rests.iter().find(|rest| rest.at.event >= struck.max(anchor + 1));
            let start = before.map_or(0, |rest| rest.at.event).min(saved.trace.events.len());
            let end = after.map_or(control.trace.events.len(), |rest| rest.at.event);
            episode.narrow(start, end);
            episode.follows = before.map(|rest| rest.at.version);
        }
        episode
    }

    fn narrow(&mut self, start: usize, end: usize) {
        self.start = start;
        let later = self
            .control
            .changes()
            .filter(|(event, change)| *event >= end && change.alters_content());
        self.rewritten_later = later.map(|(_, change)| change.ino()).collect();
        self.complete = Cow::Owned(applied(&self.control, Moment::before(end)));
        self.control = Cow::Owned(part(&self.control, start..end));
        // A derived fault's trace is the control's and goes on past the fault, so end it with this
        // save.
        let own_end =
            if self.trial.fault().injected.is_some() { self.trace.events.len() } else { end };
        self.trace = Cow::Owned(part(&self.trace, start..own_end));
        self.faults.iter_mut().for_each(|fault| *fault = fault.rebased(start));
        self.steps.retain(|step| step.event >= start);
        self.steps.iter_mut().for_each(|step| step.event -= start);
    }

    /// The files that the load reads, on any of the disks. Empty if that is not known.
    fn read(&self) -> HashSet<Ino> {
        let (trial, subject) = (self.trial, self.subject);
        let disks = [&trial.disk, &self.trace.base, &*self.complete];
        let loads = subject.loads.iter().chain([&trial.loaded]);
        let mut read: HashSet<_> =
            loads.flat_map(|one| disks.map(|disk| opened(one, disk))).flatten().collect();
        // Each of several saves may have names of its own.
        for disk in disks.iter().filter(|_| !subject.rests.is_empty()) {
            let files = disk.walk(ROOT).into_iter().filter(|(.., inode)| !inode.is_folder());
            read.extend(
                files.filter(|(path, ..)| subject.needed.covers(path)).map(|(_, ino, _)| ino),
            );
        }
        read
    }

    pub fn evidence<'e>(&'e self, options: &'e Options, guarantee: Guarantee) -> Evidence<'e> {
        let (trial, conduct) = (self.trial, &self.trial.saved.conduct);
        let Testimony { save, load, reading, .. } = trial.testimony(guarantee);
        let next_saves = trial.recoveries.iter().map(|next| &next.stage.control.trace);
        Evidence {
            faults: &self.faults,
            guarantee,
            options,
            trace: &self.trace,
            steps: &self.steps,
            struck: conduct.struck,
            fired_at: conduct.fired_at.map(|event| event.saturating_sub(self.start)),
            writers: conduct.writers,
            left: &trial.disk,
            control: &self.control,
            complete: &self.complete,
            save,
            load,
            first_load: trial.outcomes().load,
            next_saves: next_saves.collect(),
            differences: &reading.differences,
            started_afresh: reading.answer == Answer::Nothing,
            left_processes: conduct.left_processes,
            rewritten_later: &self.rewritten_later,
            witness: trial.breaks(guarantee).unwrap_or(Witness::Load),
            kind: if self.subject.job.is_some() { &super::job::JOB } else { &RunKind::SAVE },
            read: self.read(),
            opened: (trial.loaded.questions.as_ref())
                .map(|_| opened(&trial.loaded, &trial.disk).into_iter().collect()),
            needed: self.subject.needed.inodes(&self.trace),
            probed: Probed::default(),
            works_only_locally: trial.stage.works_only_locally,
            refusals: trial.refusals().collect(),
            stale: &conduct.stale,
            depends_on_order: reading.depends_on_order,
            masks: self.subject.temp_names.masks(trial.traces()),
        }
    }
}

/// The first event that the fault affects. `None` if there is none, or the run has only one save.
fn anchor(trial: &Trial, subject: &Subject) -> Option<usize> {
    subject.rests.first()?;
    let (fault, saved) = (trial.fault(), &trial.saved);
    let needed = subject.needed.inodes(&saved.trace);
    let unstored = fault.crash().into_iter().flat_map(|crash| {
        crash.lost.iter().copied().chain(crash.torn.iter().map(|tear| tear.unit))
    });
    let matters = |event: &usize| {
        saved.trace.events.get(*event).is_some_and(|it| needed.contains(&it.op.ino()))
    };
    let moment = fault.moment().map(|moment| moment.completed(&saved.trace));
    [unstored.filter(matters).min(), saved.conduct.fired_at, moment].into_iter().flatten().min()
}
