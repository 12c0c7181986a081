//! What a restart has cost, and the causes that only further restarts can show.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::explain::{
    blocked_by, cuts_what_it_reads, fails_when_done, in_two_commits, pruned_the_newest,
    removed_when_done, rows_not_cut_back, too_much_lost, written_too_late, wrong_though_whole,
};
use super::progress::{Measure, done_by};
use super::series::{Names, Series};
use super::survey::{left_at, leftovers, without};
use crate::crash::Moment;
use crate::disk::{Change, Disk, Op, Paths, ROOT};
use crate::error::Result;
use crate::explain::Explanation;
use crate::fault::{Fault, Injection};
use crate::history::Answer;
use crate::judge::{Outcome, is_whole};
use crate::ledger::Setback;
use crate::record::{Loaded, Review, Saved, Target, opened};

/// How many leftovers are removed one by one, to see whether they stop a restart.
const MOST_LEFTOVERS: usize = 4;

/// One trial, with what is known of its job.
pub struct Reviewer<'a> {
    pub names: &'a Names,
    pub measure: &'a Measure,
    pub series: &'a [Series],
    pub saved_shapes: &'a [String],
    pub max_lost: Option<u64>,
    pub target: &'a Target,
    pub saved: &'a Saved,
    pub fault: &'a Fault,
    pub loaded: &'a Loaded,
    pub answer_on: &'a dyn Fn(&Disk) -> Result<Answer>,
}

impl Reviewer<'_> {
    /// Of the restart on `left`. An unbroken run does `total` pieces of work.
    pub fn review(&self, left: &Disk, total: u64) -> Result<Review> {
        let (setback, outcome) = (self.setback(total), self.outcome(self.loaded.said.answer));
        let too_much =
            setback.map(Setback::loss).zip(self.max_lost).filter(|(lost, most)| lost > most);
        let too_much = too_much.filter(|_| is_whole(outcome) && !self.fault.strikes_afterwards());
        let has_restarted = self.loaded.questions.is_some();
        let goes_back = matches!(outcome, Outcome::Older | Outcome::Nothing | Outcome::Refused);
        let pruned =
            (goes_back && !self.fault.strikes_afterwards()).then(|| self.pruned(left)).flatten();
        let explanation = match outcome {
            _ if pruned.is_some() => pruned,
            Outcome::Wrong | Outcome::Refused if has_restarted => match self.blocker(left)? {
                Some(path) => Some(blocked_by(&self.names.shape(&path), left.find(&path))),
                None if self.fails_when_done(total)? => Some(fails_when_done()),
                None => cuts_what_it_reads(self.loaded)
                    .or_else(|| self.between_two_commits())
                    .map_or_else(|| self.by_the_last_save(left, outcome), |it| Ok(Some(it)))?,
            },
            _ => too_much.map(|(lost, most)| too_much_lost(lost, most, self.fault)),
        };
        let is_open = explanation.is_none() && has_restarted && outcome == Outcome::Wrong;
        let late = match is_open && !self.fault.strikes_afterwards() {
            true => self.follows_its_checkpoint(left)?,
            false => None,
        };
        let last_resort = late.as_deref().map(written_too_late);
        Ok(Review { setback, breaks_atomic: too_much.is_some(), explanation, last_resort })
    }

    fn outcome(&self, answer: Answer) -> Outcome {
        self.target.history(self.saved, true).expected(self.fault).outcome(answer, self.fault)
    }

    /// How many events the run had made when it ended.
    fn end(&self) -> usize {
        self.fault.moment().unwrap_or(Moment::End).completed(&self.saved.trace)
    }

    /// How many events the run had made when its fault came.
    fn struck_at(&self) -> usize {
        self.saved.result.fired_at.unwrap_or(usize::MAX).min(self.end())
    }

    /// How much work the run had done when it ended.
    fn reached(&self) -> Option<u64> {
        let result = &self.saved.result;
        Some(match self.saved.is_part {
            true => result.acknowledged.acks.first()?.version,
            false => self.target.version - 1 + done_by(&result.course.marks, self.end()),
        })
    }

    fn setback(&self, total: u64) -> Option<Setback> {
        let (reached, answer) = (self.reached()?, self.loaded.said.answer);
        let resumed = match answer {
            Answer::Version(version) => version,
            Answer::Nothing => 0,
            // With no checkpoint yet, the user starts the job anew.
            Answer::Refusal { .. } if is_whole(self.outcome(answer)) => 0,
            _ => return None,
        };
        let [reached, resumed] =
            [reached, resumed.min(reached)].map(|it| self.measure.in_units(it.min(total)));
        (*self.measure != Measure::Nothing).then_some(Setback { reached, resumed })
    }

    /// Whether the run was stopped inside a write.
    fn is_torn(&self) -> bool {
        let trace = &self.saved.trace;
        self.fault.moment().is_some_and(|it| it.begun(trace) != it.completed(trace))
    }

    /// Whether no step was left, nothing is damaged, and a restart refuses the finished job too.
    pub fn fails_when_done(&self, total: u64) -> Result<bool> {
        let is_intact = self.fault.injected.is_none()
            && self.fault.without_losses().is_none()
            && !self.fault.strikes_afterwards()
            && !self.is_torn();
        let is_done = self.measure.is_independent() && self.reached() >= Some(total);
        let answer = self.loaded.said.answer;
        Ok(is_intact
            && is_done
            && self.outcome(answer) == Outcome::Refused
            && (self.answer_on)(&self.target.control.disk)? == answer)
    }

    /// If the job has removed the newest checkpoint of a series, and kept an older one or, at its end, none.
    fn pruned(&self, left: &Disk) -> Option<Explanation> {
        let (trace, kept) = (&self.saved.trace, left.walk(ROOT));
        let is_saved =
            |shape: &str| self.saved_shapes.iter().any(|it| Path::new(it).starts_with(shape));
        let last_commit = self.saved.result.course.commits.last().map_or(usize::MAX, |it| it.end);
        let (mut paths, mut next_ino) = (Paths::new(&trace.base), trace.base.next_ino());
        trace.changes().take_while(|(event, _)| *event < self.end()).find_map(|(event, change)| {
            let (ino, path) = (change.ino(), paths.of(change.ino()));
            paths.follow(change);
            next_ino = next_ino.max(ino + 1);
            matches!(change, Change::Unlink { .. } | Change::Rename { .. }).then_some(())?;
            let shape = Some(self.names.shape(&path))
                .filter(|it| is_saved(it) && left.find(&path).is_none())?;
            // Files are numbered in the order in which they are made.
            let alike =
                kept.iter().filter(|it| it.1 < next_ino && self.names.shape(&it.0) == shape);
            match alike.map(|(_, other, _)| *other).max() {
                Some(kept) => (kept < ino).then(|| pruned_the_newest(&path, ino)),
                None => (last_commit <= event && self.fault.injected.is_none())
                    .then(|| removed_when_done(&path, ino)),
            }
        })
    }

    /// If the job was stopped inside a save that updates a file, syncs it, and updates it again.
    fn between_two_commits(&self) -> Option<Explanation> {
        let control = &self.target.control;
        let is_plain = self.fault.injected.is_none() && self.fault.without_losses().is_none();
        let (end, commits) = (
            self.fault.moment().filter(|_| is_plain).map(|_| self.end()),
            &control.result.course.commits,
        );
        let end = end.or(self.saved.result.fired_at.filter(|_| self.fault.signal().is_some()))?;
        let save = commits.iter().find(|save| save.contains(&end))?;
        let (events, paths) = (&control.trace.events, Paths::new(&control.disk));
        let updates = |ino, range: Range<usize>| {
            events[range].iter().filter_map(|it| it.op.write()).any(|it| it.ino == ino)
        };
        (save.start..end).find_map(|at| {
            let Op::Sync { ino, .. } = events[at].op else { return None };
            let shape = self.names.shape(&paths.of(ino));
            let is_a_database =
                self.series.iter().any(|it| it.is_updated() && it.kind.shape == shape);
            (is_a_database && updates(ino, save.start..at) && updates(ino, at..save.end))
                .then(|| in_two_commits(&shape))
        })
    }

    /// A leftover without which the restart resumes. A checkpoint, or a temp file that the restart
    /// takes for one, is another flaw.
    fn blocker(&self, left: &Disk) -> Result<Option<PathBuf>> {
        let (paths, trace) = (Paths::new(left), &self.saved.trace);
        let read = Vec::from_iter(opened(self.loaded, left).into_iter().map(|ino| paths.of(ino)));
        let (mut then, mut renamed) = (Paths::new(&self.target.control.trace.base), Vec::new());
        for (_, change) in self.target.control.trace.changes() {
            let is_renamed = matches!(change, Change::Rename { .. });
            renamed.extend(is_renamed.then(|| self.names.shape(&then.of(change.ino()))));
            then.follow(change);
        }
        let signalled = self.fault.signal().map(|_| self.saved.result.fired_at.unwrap_or(0));
        let is_saved = |path: &Path| {
            let (shape, ino) = (self.names.shape(path), left.find(path));
            let by_a_handler = trace.changes().any(|(event, change)| {
                signalled.is_some()
                    && Some(change.ino()) == ino
                    && (self.fault.warning.is_some() || Some(event) >= signalled)
            });
            let is_a_journal =
                self.series.iter().any(|it| it.kind.shape == shape && it.members.len() > 1);
            let is_read = read.iter().any(|file| file.starts_with(path));
            self.saved_shapes.iter().any(|saved| Path::new(saved).starts_with(&shape))
                || is_read && (by_a_handler || renamed.contains(&shape) || is_a_journal)
        };
        let suspects = leftovers(self.names, left).into_iter().filter(|path| !is_saved(path));
        for path in suspects.take(MOST_LEFTOVERS) {
            let outcome =
                self.outcome((self.answer_on)(&without(left, std::slice::from_ref(&path)))?);
            let falls_back = self.fault.strikes_afterwards() && outcome != Outcome::Wrong;
            if is_whole(outcome) || falls_back {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    /// Compares the restart with one from the folder as the last complete save left it.
    fn by_the_last_save(&self, left: &Disk, outcome: Outcome) -> Result<Option<Explanation>> {
        let (result, trace) = (&self.saved.result, &self.saved.trace);
        let is_slow = matches!(self.fault.injected, Some(Injection::Stall { .. }));
        let is_lossless = self.fault.without_losses().is_none() && !self.fault.strikes_afterwards();
        let begun = self.struck_at();
        // Up to its fault, a run is the one that was not struck.
        let unstruck = &self.target.control;
        // A save that was cut inside a write never became what it would have.
        let is_torn = self.is_torn();
        let has_counted =
            |save: &&Range<usize>| if is_torn { save.end <= begun } else { save.start <= begun };
        let planned = unstruck.result.course.commits.iter().filter(has_counted);
        // Or a signal has made it save before its first checkpoint was due.
        let first =
            unstruck.result.course.commits.first().filter(|_| self.fault.signal().is_some());
        let first = first.filter(|_| !self.target.earlier.is_empty());
        let planned =
            planned.rev().take(2).chain(first).map(|save| (false, &unstruck.trace, save.end));
        let slow = result.course.commits.iter().find(|save| is_slow && save.end > begun);
        let slow = slow.filter(|save| save.end <= self.end()).map(|save| (true, trace, save.end));
        for (was_slow, trace, commit) in
            planned.chain(slow).filter(|_| !self.fault.strikes_afterwards())
        {
            let answer = (self.answer_on)(&left_at(trace, commit))?;
            if self.outcome(answer) == outcome && !matches!(answer, Answer::Version(_)) {
                return Ok(Some(wrong_though_whole(
                    was_slow,
                    !self.target.earlier.is_empty(),
                    outcome,
                    self.loaded.said.dropped.as_ref(),
                )));
            }
        }
        let save = result.course.commits.iter().rfind(|save| save.end <= self.end());
        let then = left_at(trace, save.map_or(0, |save| save.end));
        let is_cut = trace.events.iter().any(|event| matches!(event.op, Op::Failed(..))) || is_torn;
        let is_appended = |path: &PathBuf| {
            self.series.iter().any(|it| it.is_appended() && it.kind.shape == self.names.shape(path))
        };
        let rows = left.walk(ROOT).into_iter().map(|(path, ..)| path).filter(is_appended);
        for path in rows
            .filter(|_| outcome == Outcome::Wrong && is_lossless && !is_cut)
            .take(MOST_LEFTOVERS)
        {
            let mut cut_back = left.clone();
            cut_back.graft(&path, &then);
            if !self.saved_shapes.contains(&self.names.shape(&path))
                && is_whole(self.outcome((self.answer_on)(&cut_back)?))
            {
                return Ok(Some(rows_not_cut_back(&path)));
            }
        }
        Ok(None)
    }

    /// A file that was due before the step after the fault, that the restart never writes, and with which
    /// it ends well. The best model so far is often such a file.
    fn follows_its_checkpoint(&self, left: &Disk) -> Result<Option<PathBuf>> {
        let begun = self.struck_at();
        let Saved { result, trace, disk: finished, .. } = &*self.target.control;
        let ends = result.course.commits.iter().map(|save| save.end);
        let bounds = ends.chain(result.course.marks.iter().copied());
        let Some(until) = bounds.clone().filter(|at| *at > begun).min() else { return Ok(None) };
        let since = bounds.filter(|at| *at <= begun).max().unwrap_or(0);
        let [saved, due] = [since, until].map(|event| left_at(trace, event));
        let is_late = |path: &PathBuf| {
            let is_as_left = |disk: &Disk| disk.body_at(path) == left.body_at(path);
            [&saved, &self.loaded.disk].into_iter().all(is_as_left)
                && ![&due, finished].into_iter().any(is_as_left)
        };
        let files = due.walk(ROOT).into_iter().filter(|(.., inode)| !inode.is_folder());
        let late = Vec::from_iter(files.map(|(path, ..)| path).filter(is_late));
        let mut completed = left.clone();
        late.iter().for_each(|path| completed.graft(path, &due));
        let cures = !late.is_empty() && is_whole(self.outcome((self.answer_on)(&completed)?));
        Ok(late.into_iter().next().filter(|_| cures))
    }
}
