//! The part of a trial that explains it. In a run of several saves, that is the save that was struck,
//! as if it were the only one.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::ops::Range;

use crate::crash::{Moment, applied, part};
use crate::disk::{Change, Disk, Ino, ROOT, Trace};
use crate::execute::{Observation, Trial};
use crate::explain::{Evidence, Probed};
use crate::fault::Fault;
use crate::history::Answer;
use crate::judge::{Guarantee, Witness};
use crate::record::{Recording, Saved, opened};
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
    rewritten_later: HashMap<Ino, bool>,
    /// In a run of several saves, the version already reported as saved when this save began.
    pub follows: Option<u64>,
}

impl<'t> Excerpt<'t> {
    pub fn of(trial: &'t Trial, recording: &'t Recording<'t>) -> Self {
        let saved = &trial.saved;
        // What a signal's handler does has no twin in the control.
        let is_own =
            saved.is_part || trial.fault().signal().is_some() && trial.fault().moment().is_some();
        let control = if is_own { saved } else { &trial.target.control };
        let mut excerpt = Self {
            trial,
            recording,
            start: 0,
            faults: trial.faults.clone(),
            steps: saved.result.steps.clone(),
            trace: Cow::Borrowed(&saved.trace),
            control: Cow::Borrowed(&control.trace),
            complete: Cow::Borrowed(&control.disk),
            rewritten_later: HashMap::new(),
            follows: None,
        };
        let listed = recording.checkpoints.iter().filter(|_| trial.faults.len() == 1);
        let rests = |run: &Saved| match trial.load_kind.resumes {
            true => Vec::from_iter(run.result.course.saves.iter().map(|save| save.end)),
            false => Vec::from_iter(listed.clone().map(|it| it.at.event)),
        };
        let (mut own, mut planned) = (rests(saved), rests(control));
        if let Some(signalled) = saved.result.fired_at.filter(|_| is_own && !saved.is_part) {
            own.insert(own.partition_point(|rest| *rest < signalled), signalled);
            planned.clone_from(&own);
        }
        if let Some(anchor) =
            anchor(trial, recording).filter(|_| !saved.is_part && !planned.is_empty())
        {
            // An injected fault belongs to the save that its own call is part of, even as the first.
            let struck =
                trial.fault().moment().filter(|_| trial.fault().injected.is_none() || is_own);
            let struck = struck.map_or(anchor + 1, |moment| moment.begun(&saved.trace));
            let before = own.iter().rposition(|rest| *rest <= anchor && *rest < struck.max(1));
            let before = before.or(own.iter().rposition(|rest| *rest < anchor));
            let start = before.map_or(0, |at| own[at]).min(saved.trace.events.len());
            let planned_start = before.map_or(0, |at| planned[at.min(planned.len() - 1)]);
            let reach = struck.max(anchor + 1) - start + planned_start;
            let end = planned.iter().find(|rest| **rest >= reach).copied();
            excerpt.narrow(start, planned_start..end.unwrap_or(control.trace.events.len()));
            let reported = before.and_then(|at| listed.clone().nth(at)).filter(|it| it.is_reported);
            excerpt.follows = reported.map(|it| it.at.version);
        }
        if is_own && !saved.is_part {
            excerpt.note_fixed_names();
        }
        excerpt
    }

    /// No later save is seen after a handler's, but one would write a name without a number again.
    fn note_fixed_names(&mut self) {
        let is_numbered = |name: &OsStr| name.as_encoded_bytes().iter().any(u8::is_ascii_digit);
        for (path, ino, _) in self.complete.walk(ROOT) {
            let is_known = self.trial.target.control.disk.find(&path).is_some();
            let has_its_folder = path.parent().is_some_and(|it| self.trace.base.find(it).is_some());
            if is_known && has_its_folder && !path.file_name().is_some_and(is_numbered) {
                self.rewritten_later.entry(ino).or_insert(true);
            }
        }
    }

    /// To the save that begins at `start`, and that has the events `planned` in the control.
    fn narrow(&mut self, start: usize, planned: Range<usize>) {
        let end = planned.end;
        self.start = start;
        self.complete = Cow::Owned(applied(&self.control, Moment::before(end)));
        for (_, change) in
            self.control.changes().filter(|(event, it)| *event >= end && it.alters_content())
        {
            let held = self.complete.content(change.ino()).map_or(0, |content| content.len());
            let appends = matches!(change, Change::Write(write) if write.offset >= held);
            *self.rewritten_later.entry(change.ino()).or_default() |= !appends;
        }
        self.control = Cow::Owned(part(&self.control, planned));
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
        for disk in
            disks.iter().filter(|_| trial.load_kind.resumes || !recording.checkpoints.is_empty())
        {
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
            whole: &trial.saved.trace,
            start: self.start,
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
            dropped: reading.dropped.as_ref(),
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
            reviewed: trial.review.explanation.as_ref(),
            last_resort: trial.review.last_resort.as_ref(),
            works_only_locally: trial.target.works_only_locally,
            refusals: trial.refusals().collect(),
            stale: &result.stale,
            depends_on_order: reading.depends_on_order,
            masks: self.recording.temp_names.masks(trial.traces()),
        }
    }
}

/// The first event that the fault affects. `None` if there is none.
fn anchor(trial: &Trial, recording: &Recording) -> Option<usize> {
    let (fault, saved) = (trial.fault(), &trial.saved);
    let needed = recording.needed.inodes(&saved.trace);
    let unstored = fault.crash().into_iter().flat_map(|crash| {
        crash.lost.iter().copied().chain(crash.torn.iter().map(|tear| tear.unit))
    });
    let matters = |event: &usize| {
        saved.trace.events.get(*event).is_some_and(|it| needed.contains(&it.op.ino()))
    };
    let moment = fault.moment().map(|moment| moment.completed(&saved.trace));
    // A signal that the run has outlived has done no harm yet.
    let fired_at = saved.result.fired_at.filter(|_| fault.signal().is_none() || moment.is_none());
    [unstored.filter(matters).min(), fired_at, moment].into_iter().flatten().min()
}
