//! Tells from a restart which version it gave, and which versions a struck job had acknowledged.

use std::path::Path;
use std::sync::Arc;

use super::checkpoints::{Checkpoints, ResumePoint};
use super::explain::JOB;
use super::restart::{Restart, Restarter};
use super::result::JobResult;
use crate::crash::Moment;
use crate::disk::{Paths, Trace};
use crate::error::Result;
use crate::explain::{Masks, RunKind};
use crate::fault::{Aim, Family, Fault, Masking, Site, StableWords, sites};
use crate::history::{AFTER_EXIT, Ack, Acknowledged, Answer};
use crate::judge::SaveOutcome;
use crate::record::{
    Checkpoint, Load, LoadKind, Loaded, Observed, Oracle, Reading, SaveResult, Saved, Target, save,
    unique_id,
};
use crate::sandbox::{Exit, Termination, worst_of};
use crate::workload::{FOLDER, Runner};

pub struct Job {
    pub restarter: Restarter,
    pub checkpoints: Checkpoints,
    /// What an unbroken run ends with, if two of them agree on that.
    pub right: Option<JobResult>,
    pub refuses_when_empty: bool,
    pub words: Arc<StableWords>,
    /// The site at which each event of the control starts.
    pub sites: Vec<Option<Site>>,
}

impl Oracle for Job {
    fn save(
        &self,
        runner: Runner,
        target: &Target,
        aim: Option<Aim>,
    ) -> Result<Observed<SaveResult>> {
        let mut run = save(runner, &target.control.trace.base, 1, aim, target.epoch())?;
        self.acknowledge(&mut run);
        Ok(run)
    }

    fn load(&self, load: Load, aim: Option<Aim>) -> Result<(Loaded, bool)> {
        let restart = self.restarter.restart(load.runner, load.use_cache, load.disk, aim)?;
        let said = self.read(&restart, load.family);
        let Observed { said: exit, trace, disk, questions, id } = restart.run;
        Ok((Observed { said, trace, disk, questions, id }, exit.fired))
    }

    /// A job that has ended is judged by its own result.
    fn own_result(&self, load: Load, saved: &Saved, fault: &Fault) -> Result<Option<Loaded>> {
        let has_finished =
            saved.result.acknowledged.acks.iter().any(|ack| ack.version == self.finished())
                && fault.moment().is_none_or(|moment| moment == Moment::End);
        let Some(right) = self.right.as_ref().filter(|_| has_finished) else { return Ok(None) };
        let result = self.restarter.reader.result(load.runner, load.use_cache, load.disk)?;
        let said = match result.difference(right) {
            None => Reading::new(Answer::Version(self.finished()), ""),
            Some(difference) if fault.crash().is_none() && result.has_parts_of(right) => {
                Reading::new(
                    Answer::Other,
                    format!("the job exits 0, and {difference} from an unbroken run's"),
                )
            }
            // After a power cut, the user can still run the job again.
            Some(_) => return Ok(None),
        };
        let (trace, disk) = (Trace::new(load.disk.clone()), load.disk.clone());
        Ok(Some(Observed { said, trace, disk, questions: None, id: unique_id() }))
    }

    fn reader(&self, runner: Runner, exits: &[Exit], afterwards: &Reading) -> Reading {
        match worst_of(exits) {
            Exit { status: Termination::Code(0), .. } => afterwards.clone(),
            exit => Reading::new(Answer::Refusal { as_when_empty: false }, runner.complaint(exit)),
        }
    }

    fn load_kind(&self, family: Family) -> LoadKind {
        LoadKind { resumes: true, checks_content: self.can_compare(family) }
    }

    fn run_kind(&self) -> &'static RunKind {
        &JOB
    }
}

impl Job {
    /// The version of the finished job.
    fn finished(&self) -> u64 {
        self.checkpoints.count + 1
    }

    /// Whether the result of a restart after a fault of `family` can be checked. A signal can
    /// trigger an extra checkpoint, whose result is unknown if the job's checkpoints are
    /// incomplete.
    fn can_compare(&self, family: Family) -> bool {
        self.right.is_some() && !(family == Family::Signal && self.flawed_point().is_some())
    }

    /// The first checkpoint from which even a clean restart ends with a different result.
    pub fn flawed_point(&self) -> Option<&ResumePoint> {
        self.checkpoints.points.iter().find(|point| point.other_result.is_some())
    }

    /// Where the job rests after each checkpoint, with the name of that checkpoint.
    pub fn named_checkpoints(&self, control: &Trace, masks: &Masks) -> Vec<Checkpoint> {
        let (files, mut paths) = (self.checkpoints.meter.files(control), Paths::new(&control.base));
        let (mut changes, mut latest) = (control.changes().peekable(), None);
        let rest = |point: &ResumePoint| {
            while let Some((_, change)) = changes.next_if(|(event, _)| *event < point.complete) {
                paths.follow(change);
                latest = Some(change.ino())
                    .filter(|ino| change.alters_content() && files.contains(ino))
                    .or(latest);
            }
            let path = latest.map_or(FOLDER.into(), |ino| paths.of(ino));
            // A folder with a number in its name is the checkpoint; otherwise the file is.
            let is_numbered = |part: &&Path| {
                part.file_name()
                    .is_some_and(|name| name.as_encoded_bytes().iter().any(u8::is_ascii_digit))
            };
            let name = masks.quoted(path.ancestors().skip(1).find(is_numbered).unwrap_or(&path));
            Checkpoint {
                at: Ack { version: point.version, event: point.rest },
                name,
                is_reported: false,
            }
        };
        let mut named: Vec<_> = self.checkpoints.points.iter().map(rest).collect();
        // A job that keeps one name for all its checkpoints has them told apart by number.
        if named.windows(2).any(|pair| pair[0].name == pair[1].name) {
            for (checkpoint, nth) in named.iter_mut().zip(1..) {
                checkpoint.name = format!("checkpoint {nth} in {}", checkpoint.name);
            }
        }
        named
    }

    /// Fills in what a run of the job had acknowledged. Up to its fault it does as the control did,
    /// so it has reached each checkpoint whose last operation it has made.
    pub fn acknowledge(&self, Observed { said: result, trace, .. }: &mut Observed<SaveResult>) {
        let own = sites(trace, &self.words, Masking::Random);
        let before_fault = &own[..result.fired_at.unwrap_or(own.len()).min(own.len())];
        let reached = |moment: usize| {
            let last = self.sites[..moment].iter().flatten().next_back()?;
            Some(before_fault.iter().position(|site| site.as_ref() == Some(last))? + 1)
        };
        let acks = |place: fn(&ResumePoint) -> Option<usize>| {
            let ack = |point: &ResumePoint| {
                Some(Ack { version: point.version, event: reached(place(point)?)? })
            };
            Vec::from_iter(self.checkpoints.points.iter().filter_map(ack))
        };
        let mut history = Acknowledged {
            versions: 1..=self.finished(),
            acks: acks(|point| Some(point.complete)),
            promises: acks(|point| point.superseded),
        };
        if result.outcome == SaveOutcome::Ok && self.right.is_some() {
            let finished = Ack { version: self.finished(), event: AFTER_EXIT };
            history.acks.push(finished);
            history.promises.push(finished);
        }
        result.acknowledged = history;
    }

    fn read(&self, Restart { run, result }: &Restart, family: Family) -> Reading {
        let Some(result) = result else {
            let refusal = Answer::Refusal { as_when_empty: self.refuses_when_empty };
            let answer = if run.said.status == Termination::Hung { Answer::Hung } else { refusal };
            return Reading::new(answer, &run.said.complaint);
        };
        let redone = self.checkpoints.meter.checkpoints(&run.trace).len() as u64;
        let version = self.checkpoints.count.saturating_sub(redone);
        // The control reports an incomplete checkpoint once, and that must hide no other fault.
        let point = self.checkpoints.points.iter().find(|point| point.version == version);
        let usual = point
            .and_then(|point| point.other_result.as_ref())
            .filter(|_| family != Family::Control);
        let right =
            self.right.as_ref().filter(|_| self.can_compare(family) && usual != Some(result));
        match right.and_then(|right| result.difference(right)) {
            Some(difference) => Reading::new(
                Answer::Other,
                format!("the restart exits 0, and {difference} from an unbroken run's"),
            ),
            None if version == 0 => {
                Reading::new(Answer::Nothing, "the restart does all the work again")
            }
            None => Reading::new(Answer::Version(version), ""),
        }
    }
}
