//! The part of a trial that explains it. In a run of several saves, that is the save that was struck,
//! as if it were the only one.

use std::borrow::Cow;
use std::collections::HashSet;

use crate::crash::{Moment, applied, part};
use crate::disk::{Disk, Ino, ROOT, Trace};
use crate::execute::{Observation, Trial};
use crate::explain::{Evidence, Probed};
use crate::fault::Fault;
use crate::history::Answer;
use crate::judge::{Guarantee, Witness};
use crate::record::{Recording, opened};
use crate::scheduler::Step;

pub struct Excerpt<'t> {
    pub trial: &'t Trial,
    recording: &'t Recording<'t>,
    /// How many events of the trial came before this excerpt.
    start: usize,
    faults: Vec<Fault>,
    steps: Vec<Step>,
    pub trace: Cow<'t, Trace>,
    control: Cow<'t, Trace>,
    /// The disk after the same save without a fault.
    pub complete: Cow<'t, Disk>,
    rewritten_later: HashSet<Ino>,
    /// In a run of several saves, the version already reported as saved when this save began.
    pub follows: Option<u64>,
}

impl<'t> Excerpt<'t> {
    pub fn of(trial: &'t Trial, recording: &'t Recording<'t>) -> Self {
        let saved = &trial.saved;
        let control = if saved.is_part { saved } else { &trial.target.control };
        let mut excerpt = Self {
            trial,
            recording,
            start: 0,
            faults: trial.faults.clone(),
            steps: saved.result.steps.clone(),
            trace: Cow::Borrowed(&saved.trace),
            control: Cow::Borrowed(&control.trace),
            complete: Cow::Borrowed(&control.disk),
            rewritten_later: HashSet::new(),
            follows: None,
        };
        if let Some(anchor) =
            anchor(trial, recording).filter(|_| !saved.is_part && trial.faults.len() == 1)
        {
            // An injected fault belongs to the save that its own call is part of, even as the first.
            let struck =
                trial.fault().moment().map_or(anchor + 1, |moment| moment.begun(&saved.trace));
            let before = recording
                .checkpoints
                .iter()
                .rfind(|it| it.at.event <= anchor && it.at.event < struck.max(1));
            let before = before.or(recording.checkpoints.iter().rfind(|it| it.at.event < anchor));
            let after =
                recording.checkpoints.iter().find(|it| it.at.event >= struck.max(anchor + 1));
            let start = before.map_or(0, |it| it.at.event).min(saved.trace.events.len());
            let end = after.map_or(control.trace.events.len(), |it| it.at.event);
            excerpt.narrow(start, end);
            excerpt.follows = before.filter(|it| it.is_reported).map(|it| it.at.version);
        }
        excerpt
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
        let (trial, recording) = (self.trial, self.recording);
        let disks = [&trial.disk, &self.trace.base, &*self.complete];
        let loads = recording.loads.iter().chain([&trial.loaded]);
        let mut read: HashSet<_> =
            loads.flat_map(|one| disks.map(|disk| opened(one, disk))).flatten().collect();
        // Each of several saves may have names of its own.
        for disk in disks.iter().filter(|_| !recording.checkpoints.is_empty()) {
            let files = disk.walk(ROOT).into_iter().filter(|(.., inode)| !inode.is_folder());
            read.extend(
                files.filter(|(path, ..)| recording.needed.covers(path)).map(|(_, ino, _)| ino),
            );
        }
        read
    }

    pub fn evidence(&self, guarantee: Guarantee) -> Evidence<'_> {
        let (trial, result) = (self.trial, &self.trial.saved.result);
        let Observation { save, load, reading, .. } = trial.observation(guarantee);
        let next_saves = trial.follow_ups.iter().map(|next| &next.target.control.trace);
        Evidence {
            faults: &self.faults,
            guarantee,
            options: &self.recording.runner.scenario.options,
            trace: &self.trace,
            steps: &self.steps,
            struck: result.struck,
            fired_at: result.fired_at.map(|event| event.saturating_sub(self.start)),
            writers: result.writers,
            left: &trial.disk,
            control: &self.control,
            complete: &self.complete,
            save,
            load,
            first_load: trial.outcomes().load,
            next_saves: next_saves.collect(),
            differences: &reading.differences,
            started_afresh: reading.answer == Answer::Nothing,
            left_processes: result.left_processes,
            rewritten_later: &self.rewritten_later,
            witness: trial.breaks(guarantee).unwrap_or(Witness::Load),
            kind: self.recording.oracle.run_kind(),
            read: self.read(),
            opened: (trial.loaded.questions.as_ref())
                .map(|_| opened(&trial.loaded, &trial.disk).into_iter().collect()),
            needed: self.recording.needed.inodes(&self.trace),
            probed: Probed::default(),
            works_only_locally: trial.target.works_only_locally,
            refusals: trial.refusals().collect(),
            stale: &result.stale,
            depends_on_order: reading.depends_on_order,
            masks: self.recording.temp_names.masks(trial.traces()),
        }
    }
}

/// The first event that the fault affects. `None` if there is none, or the run has only one save.
fn anchor(trial: &Trial, recording: &Recording) -> Option<usize> {
    recording.checkpoints.first()?;
    let (fault, saved) = (trial.fault(), &trial.saved);
    let needed = recording.needed.inodes(&saved.trace);
    let unstored = fault.crash().into_iter().flat_map(|crash| {
        crash.lost.iter().copied().chain(crash.torn.iter().map(|tear| tear.unit))
    });
    let matters = |event: &usize| {
        saved.trace.events.get(*event).is_some_and(|it| needed.contains(&it.op.ino()))
    };
    let moment = fault.moment().map(|moment| moment.completed(&saved.trace));
    [unstored.filter(matters).min(), saved.result.fired_at, moment].into_iter().flatten().min()
}
