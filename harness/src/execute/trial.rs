//! A trial, with all that came of it.

use std::sync::Arc;

use crate::crash::Moment;
use crate::disk::{Digest, Disk, Inode, ROOT, Refusal, Trace};
use crate::fault::{Derivation, Family, Fault, Injection, Race};
use crate::history::{Answer, Expected, History};
use crate::judge::{Guarantee, Outcome, Outcomes, SaveOutcome, Witness, judge, needs_recovery};
use crate::record::{LoadKind, Loaded, Reader, Reading, Saved, Target};

#[derive(Clone)]
pub struct Trial {
    /// The faults of this and all earlier attempts.
    pub faults: Vec<Fault>,
    pub target: Arc<Target>,
    pub saved: Arc<Saved>,
    /// What the fault left.
    pub disk: Disk,
    pub loaded: Loaded,
    /// What the load that raced with the save gave.
    pub reader: Option<Reading>,
    /// The saves that followed, for as long as they worked.
    pub follow_ups: Vec<FollowUp>,
    pub load_kind: LoadKind,
}

/// A later save, without faults.
#[derive(Clone)]
pub struct FollowUp {
    pub target: Arc<Target>,
    /// `None` if that save failed.
    pub loaded: Option<Loaded>,
}

/// The save and the load that show a guarantee broken, with what each said.
pub struct Observation<'a> {
    pub save: SaveOutcome,
    pub save_message: &'a str,
    pub load: Outcome,
    pub reading: &'a Reading,
}

impl FollowUp {
    pub fn works(&self) -> bool {
        let answer = self.loaded.as_ref().map(|loaded| loaded.said.answer);
        answer == Some(Answer::Version(self.target.version))
    }
}

impl Trial {
    pub fn fault(&self) -> &Fault {
        &self.faults[self.faults.len() - 1]
    }

    pub fn family(&self) -> Family {
        self.fault().family()
    }

    pub fn expected(&self) -> Expected {
        self.history().expected(self.fault())
    }

    fn history(&self) -> History<'_> {
        self.target.history(&self.saved, self.load_kind.resumes)
    }

    fn is_cut_off(&self) -> bool {
        let has_returned = matches!(self.fault().derived, Some(Derivation::Stop(_)));
        !has_returned && self.fault().moment().is_some_and(|moment| moment != Moment::End)
    }

    fn save_outcome(&self) -> SaveOutcome {
        let outcome = self.saved.result.outcome;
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
        if self.is_cut_off() { "" } else { &self.saved.result.message }
    }

    pub fn outcomes(&self) -> Outcomes {
        let expected = self.expected();
        let outcome = |reading: &Reading| expected.outcome(reading.answer, self.fault());
        let of_reader = |(reader, reading): (&Reader, &Reading)| {
            self.history().expected_at(reader.began).outcome(reading.answer, self.fault())
        };
        Outcomes {
            save: self.save_outcome(),
            load: outcome(&self.loaded.said),
            reader: self.saved.result.reader.as_ref().zip(self.reader.as_ref()).map(of_reader),
            kept_promise: expected.keeps_promise(self.loaded.said.answer),
        }
    }

    /// Each guarantee that the trial tests, with the load that broke it, if any.
    pub fn verdicts(&self) -> Vec<(Guarantee, Option<Witness>)> {
        let last = self.follow_ups.last().filter(|_| self.needs_recovery());
        let recoverable =
            last.map(|last| (Guarantee::Recoverable, (!last.works()).then_some(Witness::FollowUp)));
        let mut verdicts = judge(self.fault(), self.outcomes());
        if self.is_stopped_by_storage() {
            verdicts.retain(|(guarantee, _)| *guarantee != Guarantee::Atomic);
            verdicts.push((Guarantee::Atomic, Some(Witness::Load)));
        }
        if self.load_kind.resumes && self.needs_recovery() {
            let is_stuck = matches!(self.outcomes().load, Outcome::Refused | Outcome::Hung);
            verdicts.push((Guarantee::Recoverable, is_stuck.then_some(Witness::Load)));
        }
        if !self.load_kind.checks_content {
            let needs_content = [Guarantee::Honest, Guarantee::Detectable, Guarantee::Verified];
            verdicts.retain(|(it, broken)| broken.is_some() || !needs_content.contains(it));
        }
        verdicts.into_iter().chain(recoverable).collect()
    }

    /// Whether the storage's normal behaviour stopped the save. Failing under a fault is allowed,
    /// but a save that fails this way can never store a new version.
    fn is_stopped_by_storage(&self) -> bool {
        let result = &self.saved.result;
        if self.fault().race() == Some(Race::Ranks) {
            return result.outcome == SaveOutcome::Failed && !result.stale.is_empty();
        }
        let is_refused = self.refusals().next().is_some() && self.outcomes().load != Outcome::New;
        self.target.works_only_locally && (result.outcome != SaveOutcome::Ok || is_refused)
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
    pub fn next_target(&self) -> Option<&Arc<Target>> {
        let is_whole = matches!(self.outcomes().load, Outcome::New | Outcome::Old);
        self.follow_ups.first().filter(|next| is_whole && next.works()).map(|next| &next.target)
    }

    /// The version that the next save stores: the same again, unless the load gave it.
    pub fn next_version(&self) -> u64 {
        match self.loaded.said.answer {
            Answer::Version(loaded)
                if loaded >= self.target.version && self.saved.result.writers > 1 =>
            {
                self.expected().new.end() + 1
            }
            Answer::Version(loaded) if loaded >= self.target.version => loaded + 1,
            _ => self.target.version,
        }
    }

    /// The id of a save or load of this trial that hung.
    pub fn hang(&self) -> Option<Digest> {
        let later = self.follow_ups.iter();
        let saves = [&self.saved].into_iter().chain(later.clone().map(|next| &next.target.control));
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

    pub fn observation(&self, guarantee: Guarantee) -> Observation<'_> {
        let outcomes = self.outcomes();
        let own = Observation {
            save: outcomes.save,
            save_message: self.save_message(),
            load: outcomes.load,
            reading: &self.loaded.said,
        };
        match (self.follow_ups.last(), &self.reader, outcomes.reader) {
            (Some(FollowUp { target, loaded }), ..) if guarantee == Guarantee::Recoverable => {
                let (result, none) = (&target.control.result, &Fault::default());
                let next =
                    Observation { save: result.outcome, save_message: &result.message, ..own };
                let Some(Loaded { said: reading, .. }) = loaded else { return next };
                let load = target
                    .history(&target.control, false)
                    .expected(none)
                    .outcome(reading.answer, none);
                Observation { load, reading, ..next }
            }
            (_, Some(reading), Some(load)) if self.breaks(guarantee) == Some(Witness::Reader) => {
                Observation { load, reading, ..own }
            }
            _ => own,
        }
    }

    /// The traces of the trial's save and of the saves that followed.
    pub fn traces(&self) -> impl Iterator<Item = &Trace> {
        let later = self.follow_ups.iter().map(|next| &next.target.control.trace);
        [&self.saved.trace].into_iter().chain(later)
    }
}
