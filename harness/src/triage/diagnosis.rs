//! Tests an explanation, by loading disks that differ from a good one only in what it blames.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::disk::{Disk, Ino, Paths, ROOT};
use crate::error::Result;
use crate::execute::{Executor, Trial};
use crate::explain::{Cause, Evidence, Explanation, explain, litter};
use crate::fault::Family;
use crate::history::Answer;
use crate::judge::{Guarantee, Outcome, Witness, is_whole};
use crate::record::opened;
use crate::search::Excerpt;
use crate::text::counted;
use crate::workload::FOLDER;

/// How many guesses may be refuted before the cause is called unknown.
const MOST_GUESSES: usize = 12;
const MOST_REMOVALS: usize = 8;

pub struct Diagnosis<'a> {
    pub executor: Executor<'a>,
    pub excerpt: &'a Excerpt<'a>,
}

fn grafted<'p>(disk: &Disk, paths: impl IntoIterator<Item = &'p PathBuf>, source: &Disk) -> Disk {
    let mut disk = disk.clone();
    paths.into_iter().for_each(|path| disk.graft(path, source));
    disk
}

impl Diagnosis<'_> {
    fn answer(&self, disk: &Disk) -> Result<Answer> {
        Ok(self.executor.load(disk, self.excerpt.trial.family())?.said.answer)
    }

    fn outcome(&self, disk: &Disk) -> Result<Outcome> {
        let trial = self.excerpt.trial;
        Ok(trial.expected().outcome(self.answer(disk)?, &Default::default()))
    }

    fn loads_whole(&self, disk: &Disk) -> Result<bool> {
        Ok(is_whole(self.outcome(disk)?))
    }

    /// The first explanation that its own test bears out.
    pub fn explain(&self, evidence: &mut Evidence) -> Result<Explanation> {
        // Skip the test: after a hang each load takes the whole timeout, and no one disk holds what
        // a reader saw.
        if self.excerpt.trial.hang().is_some() || evidence.by_reader() {
            return Ok(explain(evidence));
        }
        self.probe(evidence)?;
        evidence.probed.only_litter_blocks = evidence.witness == Witness::FollowUp
            && explain(evidence).cause == Cause::BlockedByDamage
            && self.recovers_without_litter()?;
        let is_of_the_files = !is_whole(evidence.first_load)
            && evidence.witness != Witness::FollowUp
            && !self.excerpt.trial.fault().strikes_afterwards();
        for _ in 0..MOST_GUESSES {
            let explanation = explain(evidence);
            let is_testable = is_of_the_files && explanation.cause.lies_in_its_files();
            match if is_testable { self.harmless(&explanation.files)? } else { Vec::new() } {
                harmless if harmless.iter().all(|ino| evidence.probed.harmless.contains(ino)) => {
                    return Ok(if harmless.is_empty() {
                        explanation
                    } else {
                        evidence.unexplained()
                    });
                }
                harmless => evidence.probed.harmless.extend(harmless),
            }
        }
        Ok(evidence.unexplained())
    }

    fn paths_of(&self, ino: Ino) -> BTreeSet<PathBuf> {
        let Excerpt { trial, trace, complete, .. } = self.excerpt;
        let on = |disk: &Disk| Paths::new(disk).of(ino);
        let paths = [&trial.disk, &trace.base, &**complete].map(on).into_iter();
        paths.filter(|path| path.parent().is_some()).collect()
    }

    /// Which of `files` are not to blame. Empty if they alone, as the trial left them, spoil the
    /// disk from before or after the save.
    fn harmless(&self, files: &[Ino]) -> Result<Vec<Ino>> {
        let (left, base, complete) =
            (&self.excerpt.trial.disk, &self.excerpt.trace.base, &*self.excerpt.complete);
        let paths: BTreeSet<_> = files.iter().flat_map(|ino| self.paths_of(*ino)).collect();
        if paths.is_empty() || paths.contains(Path::new(FOLDER)) {
            return Ok(Vec::new());
        }
        for good in [base, complete] {
            if !self.loads_whole(&grafted(good, &paths, left))? {
                return Ok(Vec::new());
            }
        }
        // Of two files, one may matter after all, together with a third.
        let mut harmless = Vec::new();
        for &ino in files.iter().filter(|_| files.len() > 1) {
            let is_whole = self.loads_whole(&grafted(complete, &self.paths_of(ino), base))?;
            harmless.extend(is_whole.then_some(ino));
        }
        Ok(if harmless.is_empty() { files.into() } else { harmless })
    }

    /// Whether the save that followed the fault, and went wrong, works once the litter is gone.
    fn recovers_without_litter(&self) -> Result<bool> {
        let Excerpt { trial, trace, complete, .. } = self.excerpt;
        let litter = litter(&trial.disk, &trace.base, complete);
        if litter.is_empty() || trial.follow_ups.len() != 1 {
            return Ok(false);
        }
        let disk = grafted(&trial.disk, litter.iter().rev(), &Disk::default());
        let loaded = self.executor.load(&disk, trial.family())?;
        let cleaned = Trial { disk, loaded, follow_ups: Vec::new(), ..(*trial).clone() };
        Ok(self.executor.uncached().follow_up(&cleaned)?.works())
    }

    /// Adds the evidence that the trace cannot give, by running more loads.
    fn probe(&self, evidence: &mut Evidence) -> Result<()> {
        let Excerpt { trial, trace, follows, .. } = self.excerpt;
        if let Some(version) = *follows {
            let kept =
                matches!(self.answer(&trace.base)?, Answer::Version(loaded) if loaded >= version);
            evidence.probed.acknowledged_early = !kept;
        }
        // What lies beside one part of a run is its earlier checkpoints, and no leftover.
        if trial.family() != Family::Control || trial.saved.is_part {
            return Ok(());
        }
        let changed: BTreeSet<_> = trace.changes().map(|(_, change)| change.ino()).collect();
        let mut untouched = opened(&trial.loaded, &trial.disk);
        untouched.retain(|ino| !changed.contains(ino));
        let names = Paths::new(&trial.disk);
        let mut one_each: Vec<_> =
            untouched.iter().take(MOST_REMOVALS).map(|ino| vec![*ino]).collect();
        one_each.extend((untouched.len() > 1).then_some(untouched));
        for stale in one_each {
            let paths: Vec<_> = stale.iter().map(|ino| names.of(*ino)).collect();
            if self.outcome(&grafted(&trial.disk, &paths, &Disk::default()))? == Outcome::New {
                evidence.probed.stale = stale;
                break;
            }
        }
        Ok(())
    }

    /// What the trial costs its user.
    pub fn loss(&self, evidence: &Evidence) -> Result<String> {
        let trial = self.excerpt.trial;
        let reading = trial.observation(evidence.guarantee).reading;
        let is_silent =
            evidence.guarantee != Guarantee::Recoverable && evidence.load == Outcome::Wrong;
        if evidence.witness == Witness::FollowUp && !is_silent {
            return Ok("every later checkpoint, until the folder is put right by hand".into());
        }
        let has_steps =
            self.executor.recording.outline.as_ref().is_some_and(|job| job.unit.is_a_step());
        let steps = trial.review.setback.filter(|_| has_steps).map(|it| counted(it.loss(), "step"));
        Ok(match (reading.answer, evidence.load) {
            (_, Outcome::Wrong) if reading.answer != Answer::Nothing => {
                "all later work: wrong data is loaded, with no error".into()
            }
            _ if trial.hang().is_some() => {
                "the time until someone ends the process that hangs".into()
            }
            _ if evidence.by_reader() => {
                "that one load; the checkpoint is left as the save made it".into()
            }
            (Answer::Version(version), _) => {
                steps.map_or(String::new(), |steps| steps + ": ") + &self.since(version)
            }
            (Answer::Refusal { .. }, _) => self.loss_after_cleaning(evidence)?,
            _ => "everything: the work starts again from nothing, with no error".into(),
        })
    }

    fn since(&self, version: u64) -> String {
        let saved =
            self.executor.recording.checkpoints.iter().find(|saved| saved.at.version == version);
        format!(
            "the work since {}",
            saved.map_or(format!("version {version}"), |saved| saved.name.clone())
        )
    }

    /// What the trial costs a user whose load fails, and who then removes the save's new files.
    fn loss_after_cleaning(&self, evidence: &Evidence) -> Result<String> {
        let (left, base) = (&self.excerpt.trial.disk, &self.excerpt.trace.base);
        let resumes = self.excerpt.trial.load_kind.resumes;
        let is_new = |path: &Path| base.find(path).is_none();
        let new = left.walk(ROOT).into_iter().map(|(path, ino, _)| (path, ino));
        let mut new: Vec<_> =
            new.filter(|(path, _)| is_new(path) && !path.parent().is_some_and(is_new)).collect();
        // A file that the load never reads cannot be why it fails.
        new.retain(|(_, ino)| evidence.needed.contains(ino));
        let paths: Vec<_> = new.into_iter().map(|(path, _)| path).collect();
        let cleaned = (!paths.is_empty()).then(|| grafted(left, &paths, base));
        let once = format!("once {} removed by hand", evidence.masks.listed(&paths));
        Ok(
            match cleaned
                .map(|disk| Result::<_>::Ok((self.answer(&disk)?, self.loads_whole(&disk)?)))
                .transpose()?
            {
                Some((Answer::Nothing, _)) if resumes => {
                    format!(
                        "everything: the restart fails, and {once} it starts from the first step"
                    )
                }
                Some((Answer::Version(version), _)) if resumes => {
                    format!("{}, {once}; until then every restart fails", self.since(version))
                }
                Some((_, true)) if !resumes => {
                    format!("nothing, {once}; until then every load fails")
                }
                Some((Answer::Version(version), _)) => format!("{}, {once}", self.since(version)),
                _ => {
                    "everything, unless an older checkpoint can be put back by hand: the load fails"
                        .into()
                }
            },
        )
    }
}
