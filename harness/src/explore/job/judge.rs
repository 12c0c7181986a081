//! Tells from a restart which version it gave, and which versions a struck job had acknowledged.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::ladder::{Ladder, Rung};
use super::product::Product;
use super::restart::{Restart, Restarter};
use crate::crash::Moment;
use crate::disk::{Disk, Paths, Trace};
use crate::error::Result;
use crate::explore::memo::{Observed, unique_id};
use crate::explore::oracle::{Loaded, Reading};
use crate::explore::save::{Conduct, Saved};
use crate::fault::{Aim, Family, Fault, Masking, Site, StableWords, sites};
use crate::history::{AFTER_EXIT, Ack, Acknowledged, Answer};
use crate::judge::SaveOutcome;
use crate::sandbox::Termination;
use crate::workload::{FOLDER, Runner};

pub struct Job {
    pub(super) restarter: Restarter,
    pub(super) ladder: Ladder,
    /// What an unbroken run ends with, if two of them agree on that.
    pub(super) right: Option<Product>,
    pub(super) refuses_when_empty: bool,
    pub(super) words: Arc<StableWords>,
    /// The site at which each event of the control starts.
    pub(super) sites: Vec<Option<Site>>,
}

impl Job {
    /// The version of the finished job.
    pub fn finished(&self) -> u64 {
        self.ladder.checkpoints + 1
    }

    /// Whether the result of a restart after a fault of `family` can be checked. A signal can
    /// trigger an extra checkpoint, whose result is unknown if the job's checkpoints are
    /// incomplete.
    pub fn can_compare(&self, family: Family) -> bool {
        self.right.is_some() && !(family == Family::Signal && self.flawed_rung().is_some())
    }

    /// The first checkpoint from which even a clean restart ends with a different result.
    pub(super) fn flawed_rung(&self) -> Option<&Rung> {
        self.ladder.rungs.iter().find(|rung| rung.other_product.is_some())
    }

    /// Where the job rests after each checkpoint, with the name of that checkpoint.
    pub fn rests(&self, control: &Trace) -> Vec<(Ack, PathBuf)> {
        let (files, mut paths) = (self.ladder.gauge.files(control), Paths::new(&control.base));
        let (mut changes, mut latest) = (control.changes().peekable(), None);
        let rest = |rung: &Rung| {
            while let Some((_, change)) = changes.next_if(|(event, _)| *event < rung.complete) {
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
            let name = path.ancestors().skip(1).find(is_numbered).unwrap_or(&path).to_owned();
            (Ack { version: rung.version, event: rung.rest }, name)
        };
        self.ladder.rungs.iter().map(rest).collect()
    }

    /// Fills in what a run of the job had acknowledged. Up to its fault it does as the control did,
    /// so it has reached each checkpoint whose last operation it has made.
    pub fn acknowledge(&self, conduct: &mut Conduct, trace: &Trace) {
        let own = sites(trace, &self.words, Masking::Random);
        let before_fault = &own[..conduct.fired_at.unwrap_or(own.len()).min(own.len())];
        let reached = |moment: usize| {
            let last = self.sites[..moment].iter().flatten().next_back()?;
            Some(before_fault.iter().position(|site| site.as_ref() == Some(last))? + 1)
        };
        let acks = |place: fn(&Rung) -> Option<usize>| {
            let ack =
                |rung: &Rung| Some(Ack { version: rung.version, event: reached(place(rung)?)? });
            Vec::from_iter(self.ladder.rungs.iter().filter_map(ack))
        };
        let mut history = Acknowledged {
            versions: 1..=self.finished(),
            acks: acks(|rung| Some(rung.complete)),
            promises: acks(|rung| rung.superseded),
        };
        if conduct.outcome == SaveOutcome::Ok && self.right.is_some() {
            let finished = Ack { version: self.finished(), event: AFTER_EXIT };
            history.acks.push(finished);
            history.promises.push(finished);
        }
        conduct.acknowledged = history;
    }

    /// A job that has ended is judged by its own result. `None` where it must be restarted.
    pub fn own_result(
        &self,
        runner: Runner,
        recalls: bool,
        saved: &Saved,
        fault: &Fault,
        disk: &Disk,
    ) -> Result<Option<Loaded>> {
        let has_finished =
            saved.conduct.acknowledged.acks.iter().any(|ack| ack.version == self.finished())
                && fault.moment().is_none_or(|moment| moment == Moment::End);
        if let Some(right) = self.right.as_ref().filter(|_| has_finished) {
            let product = self.restarter.inspector.product(runner, recalls, disk)?;
            let verdict = match product.difference(right) {
                None => Some(Reading::plain(Answer::Version(self.finished()))),
                // After a power cut, the user can still run the job again.
                Some(difference) if fault.crash().is_none() && product.has_parts_of(right) => {
                    let message =
                        format!("the job exits 0, and {difference} from an unbroken run's");
                    Some(Reading { message, ..Reading::plain(Answer::Other) })
                }
                Some(_) => None,
            };
            if let Some(said) = verdict {
                let (trace, disk) = (Trace::new(disk.clone()), disk.clone());
                return Ok(Some(Observed { said, trace, disk, questions: None, id: unique_id() }));
            }
        }
        Ok(None)
    }

    /// Restarts the job on `disk`, and also returns whether `aim` struck.
    pub fn load(
        &self,
        runner: Runner,
        recalls: bool,
        family: Family,
        disk: &Disk,
        aim: Option<Aim>,
    ) -> Result<(Loaded, bool)> {
        let restart = self.restarter.restart(runner, recalls, disk, aim)?;
        let said = self.read(&restart, family);
        let Observed { said: ending, trace, disk, questions, id } = restart.run;
        Ok((Observed { said, trace, disk, questions, id }, ending.fired))
    }

    fn read(&self, Restart { run, product }: &Restart, family: Family) -> Reading {
        let Some(product) = product else {
            let refusal = Answer::Refusal { as_when_empty: self.refuses_when_empty };
            let answer = if run.said.status == Termination::Hung { Answer::Hung } else { refusal };
            return Reading { message: run.said.complaint.clone(), ..Reading::plain(answer) };
        };
        let redone = self.ladder.gauge.checkpoints(&run.trace).len() as u64;
        let version = self.ladder.checkpoints.saturating_sub(redone);
        // The control reports an incomplete checkpoint once, and that must hide no other fault.
        let rung = self.ladder.rungs.iter().find(|rung| rung.version == version);
        let usual =
            rung.and_then(|rung| rung.other_product.as_ref()).filter(|_| family != Family::Control);
        let right =
            self.right.as_ref().filter(|_| self.can_compare(family) && usual != Some(product));
        match right.and_then(|right| product.difference(right)) {
            Some(difference) => {
                let message =
                    format!("the restart exits 0, and {difference} from an unbroken run's");
                Reading { message, ..Reading::plain(Answer::Other) }
            }
            None if version == 0 => Reading {
                message: "the restart does all the work again".into(),
                ..Reading::plain(Answer::Nothing)
            },
            None => Reading::plain(Answer::Version(version)),
        }
    }
}
