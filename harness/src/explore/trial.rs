//! A trial, with all that came of it.

use std::sync::Arc;

use super::oracle::{Loaded, Reading};
use super::save::{Reader, Saved};
use super::stage::Stage;
use crate::crash::Moment;
use crate::disk::{Digest, Disk, Inode, ROOT, Refusal, Trace};
use crate::fault::{Derivation, Family, Fault, Injection, Race};
use crate::history::{Answer, History, Stakes};
use crate::judge::{Guarantee, Outcome, Outcomes, SaveOutcome, Witness, judge, needs_recovery};

#[derive(Clone)]
pub struct Trial {
    /// The faults of this and all earlier attempts.
    pub faults: Vec<Fault>,
    pub stage: Arc<Stage>,
    pub saved: Arc<Saved>,
    /// What the fault left.
    pub disk: Disk,
    pub loaded: Loaded,
    /// What the load that raced with the save gave.
    pub reader: Option<Reading>,
    /// The saves that followed, for as long as they worked.
    pub recoveries: Vec<Recovery>,
    /// For a job: whether the result of its restart can be compared.
    pub job: Option<Comparable>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Comparable(pub bool);

/// A later save, without faults.
#[derive(Clone)]
pub struct Recovery {
    pub stage: Arc<Stage>,
    /// `None` if that save failed.
    pub loaded: Option<Loaded>,
}

/// The save and the load that show a guarantee broken, with what each said.
pub struct Testimony<'a> {
    pub save: SaveOutcome,
    pub save_message: &'a str,
    pub load: Outcome,
    pub reading: &'a Reading,
}

impl Recovery {
    pub fn works(&self) -> bool {
        let answer = self.loaded.as_ref().map(|loaded| loaded.said.answer);
        answer == Some(Answer::Version(self.stage.version))
    }
}

impl Trial {
    pub fn fault(&self) -> &Fault {
        &self.faults[self.faults.len() - 1]
    }

    pub fn family(&self) -> Family {
        self.fault().family()
    }

    pub fn stakes(&self) -> Stakes {
        self.history().stakes(self.fault())
    }

    fn history(&self) -> History<'_> {
        self.stage.history(&self.saved, self.job.is_some())
    }

    fn is_cut_off(&self) -> bool {
        let has_returned = matches!(self.fault().derived, Some(Derivation::Stop(_)));
        !has_returned && self.fault().moment().is_some_and(|moment| moment != Moment::End)
    }

    fn save_outcome(&self) -> SaveOutcome {
        let outcome = self.saved.conduct.outcome;
        let one_rank_killed = matches!(
            self.fault().injected,
            Some(Injection::Kill { .. } | Injection::PowerOff { .. })
        ) && outcome == SaveOutcome::Failed;
        match self.fault().derived {
            Some(Derivation::Stop(_)) => SaveOutcome::Ok,
            _ if self.is_cut_off() || one_rank_killed => SaveOutcome::Killed,
            _ => outcome,
        }
    }

    /// What the save printed. Empty if it was cut off, since it would never have printed that.
    pub fn save_message(&self) -> &str {
        if self.is_cut_off() { "" } else { &self.saved.conduct.message }
    }

    pub fn outcomes(&self) -> Outcomes {
        let stakes = self.stakes();
        let outcome = |reading: &Reading| stakes.outcome(reading.answer, self.fault());
        let of_reader = |(reader, reading): (&Reader, &Reading)| {
            self.history().stakes_at(reader.began).outcome(reading.answer, self.fault())
        };
        Outcomes {
            save: self.save_outcome(),
            load: outcome(&self.loaded.said),
            reader: self.saved.conduct.reader.as_ref().zip(self.reader.as_ref()).map(of_reader),
            kept_promise: stakes.keeps_promise(self.loaded.said.answer),
        }
    }

    /// Each guarantee that the trial tests, with the load that broke it, if any.
    pub fn verdicts(&self) -> Vec<(Guarantee, Option<Witness>)> {
        let last = self.recoveries.last().filter(|_| self.needs_recovery());
        let recoverable =
            last.map(|last| (Guarantee::Recoverable, (!last.works()).then_some(Witness::FollowUp)));
        let mut verdicts = judge(self.fault(), self.outcomes());
        if self.is_stopped_by_storage() {
            verdicts.retain(|(guarantee, _)| *guarantee != Guarantee::Atomic);
            verdicts.push((Guarantee::Atomic, Some(Witness::Load)));
        }
        if let Some(Comparable(is_comparable)) = self.job {
            let restarts = !matches!(self.outcomes().load, Outcome::Refused | Outcome::Hung);
            let recoverable = (Guarantee::Recoverable, (!restarts).then_some(Witness::Load));
            verdicts.extend(self.needs_recovery().then_some(recoverable));
            let needs_result =
                |it| matches!(it, Guarantee::Honest | Guarantee::Detectable | Guarantee::Verified);
            verdicts.retain(|(guarantee, broken)| {
                is_comparable || broken.is_some() || !needs_result(*guarantee)
            });
        }
        verdicts.into_iter().chain(recoverable).collect()
    }

    /// Whether the storage's normal behaviour stopped the save. Failing under a fault is allowed,
    /// but a save that fails this way can never store a new version.
    fn is_stopped_by_storage(&self) -> bool {
        let conduct = &self.saved.conduct;
        if self.fault().race() == Some(Race::Ranks) {
            return conduct.outcome == SaveOutcome::Failed && !conduct.stale.is_empty();
        }
        let is_refused = self.refusals().next().is_some() && self.outcomes().load != Outcome::New;
        self.stage.works_only_locally && (conduct.outcome != SaveOutcome::Ok || is_refused)
    }

    pub fn refusals(&self) -> impl Iterator<Item = Refusal> {
        self.saved.trace.refusals.iter().chain(&self.loaded.trace.refusals).copied()
    }

    pub fn breaks(&self, guarantee: Guarantee) -> Option<Witness> {
        let mut verdicts = self.verdicts().into_iter();
        verdicts.find_map(|(judged, witness)| witness.filter(|_| judged == guarantee))
    }

    pub fn needs_recovery(&self) -> bool {
        needs_recovery(self.fault(), self.save_outcome())
    }

    /// The save that a further fault can strike, if there is a checkpoint for it to destroy.
    pub fn next_stage(&self) -> Option<&Arc<Stage>> {
        let is_whole = matches!(self.outcomes().load, Outcome::New | Outcome::Old);
        self.recoveries.first().filter(|next| is_whole && next.works()).map(|next| &next.stage)
    }

    /// The version that the next save stores: the same again, unless the load gave it.
    pub fn next_version(&self) -> u64 {
        match self.loaded.said.answer {
            Answer::Version(loaded)
                if loaded >= self.stage.version && self.saved.conduct.writers > 1 =>
            {
                self.stakes().new.end() + 1
            }
            Answer::Version(loaded) if loaded >= self.stage.version => loaded + 1,
            _ => self.stage.version,
        }
    }

    /// The id of a save or load of this trial that hung.
    pub fn hang(&self) -> Option<Digest> {
        let later = self.recoveries.iter();
        let saves = [&self.saved].into_iter().chain(later.clone().map(|next| &next.stage.control));
        let loads = [&self.loaded].into_iter().chain(later.flat_map(|next| &next.loaded));
        let hung_loads = loads.filter(|loaded| loaded.said.answer == Answer::Hung);
        let hung_saves = saves.filter(|saved| saved.hangs());
        hung_saves.map(|saved| saved.id).chain(hung_loads.map(|loaded| loaded.id)).next()
    }

    /// Lower for trials that need less to go wrong, and then for those whose save tells more.
    pub fn weight(&self) -> usize {
        let faults: usize = self.faults.iter().map(Fault::weight).sum();
        // An empty file is a poor witness: a loader's own message shows better on one that is cut.
        let is_empty =
            |(.., inode): &(_, _, &Inode)| inode.content().is_some_and(|it| it.is_empty());
        let has_empty_file = self.disk.walk(ROOT).iter().any(is_empty);
        (faults + 1000 * (self.faults.len() - 1)) * 2 + usize::from(has_empty_file)
    }

    pub fn testimony(&self, guarantee: Guarantee) -> Testimony<'_> {
        let outcomes = self.outcomes();
        let own = Testimony {
            save: outcomes.save,
            save_message: self.save_message(),
            load: outcomes.load,
            reading: &self.loaded.said,
        };
        match (self.recoveries.last(), &self.reader, outcomes.reader) {
            (Some(Recovery { stage, loaded }), ..) if guarantee == Guarantee::Recoverable => {
                let (conduct, none) = (&stage.control.conduct, &Fault::default());
                let next =
                    Testimony { save: conduct.outcome, save_message: &conduct.message, ..own };
                let Some(Loaded { said: reading, .. }) = loaded else { return next };
                let load =
                    stage.history(&stage.control, false).stakes(none).outcome(reading.answer, none);
                Testimony { load, reading, ..next }
            }
            (_, Some(reading), Some(load)) if self.breaks(guarantee) == Some(Witness::Reader) => {
                Testimony { load, reading, ..own }
            }
            _ => own,
        }
    }

    /// The traces of the trial's save and of the saves that followed.
    pub fn traces(&self) -> impl Iterator<Item = &Trace> {
        let later = self.recoveries.iter().map(|next| &next.stage.control.trace);
        [&self.saved.trace].into_iter().chain(later)
    }
}
