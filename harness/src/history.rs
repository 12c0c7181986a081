//! The oracle: a run is a trace with acknowledgements in it. A load at any moment must give a
//! version between the last one acknowledged and the last one begun.

use std::ops::RangeInclusive;

use crate::fault::{Derivation, Fault, Harm};
use crate::judge::Outcome;

/// The place in a trace after the run's exit.
pub const AFTER_EXIT: usize = usize::MAX;

/// What a load gave, before it is known which version it should have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Version(u64),
    Nothing,
    /// The load failed. `as_when_empty` is set if it also fails on a folder without any save.
    Refusal {
        as_when_empty: bool,
    },
    Other,
    Hung,
}

impl Answer {
    /// Greater for the worse of two answers from one disk.
    pub fn harm(self) -> impl Ord {
        match self {
            Self::Version(version) => (0, u64::MAX - version),
            Self::Nothing => (1, 0),
            Self::Refusal { .. } => (2, 0),
            Self::Other => (3, 0),
            Self::Hung => (4, 0),
        }
    }
}

/// A version was reported as saved once this many events of the trace were complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    pub version: u64,
    pub event: usize,
}

/// What one run saves, and when it has said so.
#[derive(Clone, Debug)]
pub struct Acknowledged {
    pub versions: RangeInclusive<u64>,
    /// After each of these, no load may give an older version.
    pub acks: Vec<Ack>,
    /// The versions that must also survive a power cut. They differ from `acks` only for a job.
    pub promises: Vec<Ack>,
}

#[derive(Clone, Debug)]
pub struct History<'a> {
    /// What the disk held when the run began.
    pub previous: Option<u64>,
    pub run: &'a Acknowledged,
    /// How many further versions rivals save. Each of those counts as new, like the run's last.
    pub rivals: u64,
    /// Whether a load that finds nothing goes on to do the work again, as a job's restart does.
    pub redoes_work: bool,
}

/// The versions that a load may give at one moment of a history.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expected {
    pub new: RangeInclusive<u64>,
    pub previous: Option<u64>,
    /// The last that was acknowledged.
    pub promised: Option<u64>,
    redoes_work: bool,
}

impl Acknowledged {
    pub fn new(versions: RangeInclusive<u64>, acks: Vec<Ack>) -> Self {
        Self { versions, promises: acks.clone(), acks }
    }
}

/// The events of those `acks` that came while the run went on.
pub fn before_exit(acks: &[Ack]) -> Vec<usize> {
    acks.iter().map(|ack| ack.event).filter(|event| *event != AFTER_EXIT).collect()
}

fn latest(acks: &[Ack], event: usize) -> Option<u64> {
    acks.iter().filter(|ack| ack.event <= event).map(|ack| ack.version).max()
}

impl History<'_> {
    /// What is expected of a load of the disk that `fault` leaves.
    ///
    /// A power cut can take back what was acknowledged but not synced. That breaks `durable`
    /// alone: `atomic` asks only for what was acknowledged before the first thing that was lost.
    pub fn expected(&self, fault: &Fault) -> Expected {
        let at = fault.moment().map_or(AFTER_EXIT, |moment| moment.event().unwrap_or(AFTER_EXIT));
        let first_loss = fault.crash().and_then(|crash| {
            crash.lost.iter().copied().chain(crash.torn.iter().map(|tear| tear.unit)).min()
        });
        Expected {
            promised: latest(&self.run.promises, at),
            ..self.expected_at(first_loss.unwrap_or(at))
        }
    }

    /// What is expected of a load that begins once `event` events are complete.
    pub fn expected_at(&self, event: usize) -> Expected {
        let (first, last) = (*self.run.versions.start(), *self.run.versions.end());
        let oldest_new =
            latest(&self.run.acks, event).map_or(first, |kept| kept + 1).clamp(first, last);
        Expected {
            new: oldest_new..=last + self.rivals,
            previous: if oldest_new > first { Some(oldest_new - 1) } else { self.previous },
            promised: latest(&self.run.promises, event),
            redoes_work: self.redoes_work,
        }
    }
}

impl Expected {
    pub fn outcome(&self, answer: Answer, fault: &Fault) -> Outcome {
        let harm = match &fault.derived {
            Some(Derivation::Damage(damage)) if !self.redoes_work => Some(damage.harm),
            _ => None,
        };
        match answer {
            Answer::Version(version) if self.new.contains(&version) => Outcome::New,
            Answer::Version(version) if Some(version) == self.previous => Outcome::Old,
            Answer::Version(version) if Some(version) < self.previous => Outcome::Older,
            // A loader that swallows damage and starts afresh has not detected it.
            Answer::Nothing if harm.is_some_and(|harm| harm != Harm::Removed) => Outcome::Wrong,
            Answer::Nothing | Answer::Refusal { as_when_empty: true }
                if self.previous.is_none() =>
            {
                Outcome::Old
            }
            Answer::Nothing => Outcome::Nothing,
            Answer::Refusal { .. } => Outcome::Refused,
            Answer::Version(_) | Answer::Other => Outcome::Wrong,
            Answer::Hung => Outcome::Hung,
        }
    }

    /// Whether `answer` is the promised version or a later one. `None` if nothing was promised.
    pub fn keeps_promise(&self, answer: Answer) -> Option<bool> {
        let due = self.promised?..=*self.new.end();
        Some(matches!(answer, Answer::Version(version) if due.contains(&version)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crash::{Crash, Moment};
    use crate::fault::Damage;

    fn history(previous: Option<u64>, run: Acknowledged) -> History<'static> {
        History { previous, run: Box::leak(run.into()), rivals: 0, redoes_work: false }
    }

    fn one_save(version: u64) -> History<'static> {
        let run = Acknowledged::new(version..=version, vec![Ack { version, event: AFTER_EXIT }]);
        history(Some(version - 1).filter(|old| *old > 0), run)
    }

    fn kill(event: usize) -> Fault {
        Derivation::Kill(Moment::before(event)).into()
    }

    #[test]
    fn starting_afresh_is_wrong_unless_a_file_is_gone_or_nothing_was_saved() {
        let damage = |harm| Fault::from(Derivation::Damage(Damage { file: 3, harm }));
        let outcome = |version, answer, fault: Fault| {
            one_save(version).expected(&fault).outcome(answer, &fault)
        };
        assert_eq!(outcome(2, Answer::Nothing, damage(Harm::Cut { len: 1 })), Outcome::Wrong);
        assert_eq!(outcome(1, Answer::Nothing, damage(Harm::Cut { len: 1 })), Outcome::Wrong);
        assert_eq!(outcome(2, Answer::Nothing, damage(Harm::Removed)), Outcome::Nothing);
        assert_eq!(outcome(1, Answer::Nothing, kill(0)), Outcome::Old);
        assert_eq!(outcome(1, Answer::Refusal { as_when_empty: true }, kill(0)), Outcome::Old);
        assert_eq!(outcome(1, Answer::Refusal { as_when_empty: false }, kill(0)), Outcome::Refused);
    }

    #[test]
    fn a_single_save_promises_its_version_only_at_exit() {
        let expected =
            |promised| Expected { new: 2..=2, previous: Some(1), promised, redoes_work: false };
        assert_eq!(one_save(2).expected(&kill(99)), expected(None));
        assert_eq!(one_save(2).expected(&Fault::default()), expected(Some(2)));
    }

    #[test]
    fn each_acknowledgement_raises_what_a_load_must_give() {
        let acks = [(2, 10), (3, 20), (4, 30)].map(|(version, event)| Ack { version, event });
        let history = history(Some(1), Acknowledged::new(2..=4, acks.into()));
        assert_eq!(history.expected(&kill(19)).previous, Some(2));
        assert_eq!(history.expected(&kill(20)).previous, Some(3));
        let crash = Crash { at: Moment::before(25), lost: vec![15], torn: Vec::new() };
        let expected = history.expected(&Derivation::Power(crash).into());
        assert_eq!(
            expected,
            Expected { new: 3..=4, previous: Some(2), promised: Some(3), redoes_work: false }
        );
        assert_eq!(expected.keeps_promise(Answer::Version(2)), Some(false));
    }
}
