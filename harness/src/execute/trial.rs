//! A trial, with all that came of it.

use std::sync::Arc;

use super::follow_up::FollowUp;
use crate::crash::Moment;
use crate::disk::{Digest, Disk, Inode, ROOT, Refusal, Trace};
use crate::fault::{Derivation, Family, Fault, Injection, Race};
use crate::history::{Answer, Expected, History};
use crate::judge::{
    Guarantee, Outcome, Outcomes, SaveOutcome, Witness, is_whole, judge, needs_recovery,
};
use crate::record::{LoadKind, Loaded, Observed, Reader, Reading, Review, Saved, Target};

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
    pub review: Review,
}

/// The save and the load that show a guarantee broken, with what each said.
pub struct Observation<'a> {
    pub save: SaveOutcome,
    pub save_message: &'a str,
    pub load: Outcome,
    pub reading: &'a Reading,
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
        let mut verdicts = judge(self.fault(), self.outcomes());
        if self.is_stopped_by_storage() || self.review.breaks_atomic {
            let is_the_same = |witness: &Option<_>| witness.is_some() && self.review.breaks_atomic;
            verdicts.retain(|(it, witness)| *it != Guarantee::Atomic && !is_the_same(witness));
            verdicts.push((Guarantee::Atomic, Some(Witness::Load)));
        }
        if self.load_kind.resumes && self.needs_recovery() {
            let is_stuck = matches!(self.outcomes().load, Outcome::Refused | Outcome::Hung);
            verdicts.push((Guarantee::Recoverable, is_stuck.then_some(Witness::Load)));
        }
        verdicts.retain(|(guarantee, broken)| match guarantee {
            _ if broken.is_some() => true,
            Guarantee::Honest => self.load_kind.checks_success,
            Guarantee::Detectable | Guarantee::Verified => self.load_kind.checks_content,
            _ => true,
        });
        let Some(last) = self.follow_ups.last() else { return verdicts };
        verdicts.extend(self.needs_recovery().then_some((Guarantee::Recoverable, None)));
        // A follow-up can break a guarantee that the fault does not test, but shows none to hold.
        for guarantee in Guarantee::ALL.into_iter().filter(|it| last.breaks(*it)) {
            match verdicts.iter_mut().find(|(judged, _)| *judged == guarantee) {
                Some((_, witness)) => _ = witness.get_or_insert(Witness::FollowUp),
                None if guarantee == Guarantee::Recoverable => {}
                None => verdicts.push((guarantee, Some(Witness::FollowUp))),
            }
        }
        verdicts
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
    pub fn next_target(&self) -> Option<Arc<Target>> {
        is_whole(self.outcomes().load).then_some(())?;
        let Some(resumed) = &self.loaded.said.resumed else {
            return self.follow_ups.first().filter(|it| it.works()).map(|it| it.target.clone());
        };
        let (Observed { trace, disk, id, .. }, said) = (self.loaded.clone(), (**resumed).clone());
        let control = Saved::new(Observed { said, trace, disk, questions: None, id });
        Some(Arc::new(Target { earlier: self.faults.clone(), ..Target::first(control) }))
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
        let loads = [&self.loaded].into_iter().chain(later.map(|next| &next.loaded));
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
        // So is a first checkpoint, which has no older one to lose.
        let is_first = self.load_kind.resumes && self.expected().previous.is_none();
        (faults + 1000 * (self.faults.len() - 1) + usize::from(is_first)) * 2
            + usize::from(has_empty_file)
    }

    pub fn observation(&self, guarantee: Guarantee) -> Observation<'_> {
        let outcomes = self.outcomes();
        let own = Observation {
            save: outcomes.save,
            save_message: self.save_message(),
            load: outcomes.load,
            reading: &self.loaded.said,
        };
        match (
            self.breaks(guarantee),
            self.follow_ups.last(),
            self.reader.as_ref().zip(outcomes.reader),
        ) {
            (Some(Witness::FollowUp), Some(last), _) => {
                let ((save, load), saved) = (last.outcomes(), &last.target.control);
                Observation {
                    save,
                    save_message: &saved.result.message,
                    load,
                    reading: &last.loaded.said,
                }
            }
            (Some(Witness::Reader), _, Some((reading, load))) => {
                Observation { load, reading, ..own }
            }
            _ => own,
        }
    }

    /// Its last follow-up, as the control of that save.
    pub fn into_last_follow_up(mut self) -> Option<Self> {
        let FollowUp { target, loaded } = self.follow_ups.pop()?;
        let (saved, disk) = (target.control.clone(), target.control.disk.clone());
        let (faults, follow_ups) = (vec![Fault::default()], Vec::new());
        Some(Self { faults, target, saved, disk, loaded, reader: None, follow_ups, ..self })
    }

    /// The traces of the trial's save and of the saves that followed.
    pub fn traces(&self) -> impl Iterator<Item = &Trace> {
        let later = self.follow_ups.iter().map(|next| &next.target.control.trace);
        [&self.saved.trace].into_iter().chain(later)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::unique_id;
    use crate::script;
    use Guarantee::*;

    fn loaded(disk: &Disk, answer: Answer) -> Loaded {
        let (said, trace) = (Reading::new(answer, ""), Trace::new(disk.clone()));
        Observed { said, trace, disk: disk.clone(), questions: None, id: unique_id() }
    }

    fn target(version: u64, outcome: SaveOutcome) -> Arc<Target> {
        let base = script::disk("write model old");
        Arc::new(Target::first(Saved::scripted(&base, "write model new", version, outcome)))
    }

    /// The save of version 2 is killed and its load gives `answer`. Then that save is tried again.
    fn killed(answer: Answer, retry: Option<(SaveOutcome, Answer)>) -> Trial {
        let first = target(2, SaveOutcome::Ok);
        let (saved, disk) = (first.control.clone(), first.control.disk.clone());
        let follow_up =
            |(save, answer)| FollowUp { target: target(2, save), loaded: loaded(&disk, answer) };
        Trial {
            faults: vec![Derivation::Kill(Moment::before(1)).into()],
            loaded: loaded(&disk, answer),
            follow_ups: Vec::from_iter(retry.map(follow_up)),
            reader: None,
            load_kind: LoadKind::PLAIN,
            review: Review::default(),
            target: first,
            saved,
            disk,
        }
    }

    fn with(trial: &Trial, witness: Option<Witness>) -> Vec<Guarantee> {
        let verdicts = trial.verdicts();
        Guarantee::ALL.into_iter().filter(|it| verdicts.contains(&(*it, witness))).collect()
    }

    #[test]
    fn a_good_follow_up_shows_only_recoverable_to_hold() {
        let trial = killed(Answer::Version(1), Some((SaveOutcome::Ok, Answer::Version(2))));
        assert_eq!(with(&trial, None), [Detectable, Atomic, Recoverable]);
        assert_eq!(with(&killed(Answer::Version(1), None), None), [Detectable, Atomic]);
        assert!(trial.next_target().is_some());
    }

    #[test]
    fn a_follow_up_that_loads_wrongly_takes_back_what_the_first_load_held() {
        let trial = killed(Answer::Version(1), Some((SaveOutcome::Ok, Answer::Other)));
        assert_eq!(
            with(&trial, Some(Witness::FollowUp)),
            [Honest, Detectable, Atomic, Recoverable]
        );
        assert_eq!(with(&trial, None), []);
        assert_eq!(trial.observation(Atomic).load, Outcome::Wrong);
        assert!(trial.next_target().is_none());
    }

    #[test]
    fn the_first_load_stays_the_witness_of_what_it_broke() {
        let trial = killed(Answer::Nothing, Some((SaveOutcome::Failed, Answer::Nothing)));
        assert_eq!(with(&trial, Some(Witness::Load)), [Atomic]);
        assert_eq!(with(&trial, Some(Witness::FollowUp)), [Recoverable]);
    }

    #[test]
    fn a_load_that_resumes_is_its_own_recovery_and_holds_only_what_it_can_see() {
        let load_kind = LoadKind { resumes: true, checks_content: false, checks_success: false };
        let resumed = Trial { load_kind, ..killed(Answer::Version(1), None) };
        assert_eq!(with(&resumed, None), [Atomic, Recoverable]);
        let stuck = Trial { load_kind, ..killed(Answer::Refusal { as_when_empty: false }, None) };
        assert_eq!(with(&stuck, Some(Witness::Load)), [Atomic, Recoverable]);
    }
}
