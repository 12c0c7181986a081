//! From what a save and a load did to the guarantees that they held or broke.

use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fault::{Derivation, Family, Fault, Harm, Race};

/// Something that a save strategy can promise.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Guarantee {
    /// A save that reports success loads as itself.
    Honest,
    /// No load succeeds with the wrong content, and nothing hangs.
    Detectable,
    /// Whatever happens during a save, the load gives the old version or the new.
    Atomic,
    /// A save that reported success survives a power cut.
    Durable,
    /// Damaged bytes are never loaded.
    Verified,
    /// The next save works on whatever a failed one left.
    Recoverable,
}

impl Guarantee {
    /// All six.
    pub const ALL: [Self; 6] = [
        Self::Honest,
        Self::Detectable,
        Self::Atomic,
        Self::Durable,
        Self::Verified,
        Self::Recoverable,
    ];
    /// Those that are required unless others are named.
    pub const DEFAULT: [Self; 3] = [Self::Honest, Self::Detectable, Self::Atomic];
}

/// How a save ended.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum SaveOutcome {
    /// It reported success.
    Ok,
    /// It reported an error, panicked or crashed.
    Failed,
    /// A kill or a power cut stopped it.
    Killed,
    /// It passed the timeout.
    Hung,
}

/// What a load gave.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Outcome {
    /// The version being saved.
    New,
    /// The previous version.
    Old,
    /// A version before that.
    Older,
    /// What it gives before any save.
    Nothing,
    /// It failed.
    Refused,
    /// It succeeded with anything else.
    Wrong,
    /// It passed the timeout.
    Hung,
}

/// What a load gave, before it is known which version it should have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Version(u64),
    Nothing,
    /// `as_when_empty` if it refuses a folder without any save, too.
    Refusal {
        as_when_empty: bool,
    },
    Other,
    Hung,
}

/// The versions that are at stake in a save.
#[derive(Clone, Debug)]
pub struct Stakes {
    /// More than one with rivals.
    pub new: RangeInclusive<u64>,
    pub previous: Option<u64>,
}

impl Stakes {
    pub fn outcome(&self, answer: Answer, fault: &Fault) -> Outcome {
        let harm = match &fault.derived {
            Some(Derivation::Damage(damage)) => Some(damage.harm),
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
}

/// What came of one trial.
#[derive(Clone, Copy, Debug)]
pub struct Outcomes {
    pub save: SaveOutcome,
    pub load: Outcome,
    /// Of the load that raced with the save.
    pub reader: Option<Outcome>,
}

/// Which of a trial's loads breaks a guarantee.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Witness {
    Load,
    Reader,
}

/// Each guarantee that the trial bears on, with what broke it. `recoverable` takes another save.
pub fn judge(fault: &Fault, outcomes: Outcomes) -> Vec<(Guarantee, Option<Witness>)> {
    use Family::*;
    let Outcomes { save, load, reader } = outcomes;
    let family = fault.family();
    let saved = save == SaveOutcome::Ok;
    let reader_in = |race| reader.filter(|_| fault.race() == Some(race));
    let witness = |holds: fn(Outcome) -> bool, load: Option<Outcome>, reader: Option<Outcome>| {
        [(load, Witness::Load), (reader, Witness::Reader)]
            .into_iter()
            .find_map(|(outcome, witness)| (!holds(outcome?)).then_some(witness))
    };
    let is_new = |outcome| outcome == Outcome::New;
    let is_sound = |outcome| !matches!(outcome, Outcome::Wrong | Outcome::Hung);
    let is_whole = |outcome| matches!(outcome, Outcome::New | Outcome::Old);
    let mut judged = Vec::new();
    if matches!(family, Control | Enospc | Error | ShortWrite | Concurrent) {
        judged.push((
            Guarantee::Honest,
            witness(is_new, saved.then_some(load), reader_in(Race::EarlyReader)),
        ));
    }
    if !matches!(family, Control | Corrupt) {
        let hung = (save == SaveOutcome::Hung).then_some(Witness::Load);
        judged.push((
            Guarantee::Detectable,
            hung.or(witness(is_sound, Some(load), reader_in(Race::Reader))),
        ));
    }
    if !matches!(family, Control | Truncate | Corrupt) {
        judged.push((Guarantee::Atomic, witness(is_whole, Some(load), reader_in(Race::Reader))));
    }
    if matches!(family, Power | Torn) && saved {
        judged.push((Guarantee::Durable, witness(is_new, Some(load), None)));
    }
    if family == Corrupt {
        judged.push((Guarantee::Verified, witness(is_sound, Some(load), None)));
    }
    judged
}

/// Whether the trial leaves something that a next save must cope with.
pub fn needs_recovery(fault: &Fault, save: SaveOutcome) -> bool {
    fault.crash().is_some() || save != SaveOutcome::Ok
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crash::{Crash, Moment};
    use crate::fault::{Damage, Injection, Schedule};

    fn broken(
        fault: &Fault,
        save: SaveOutcome,
        load: Outcome,
        reader: Option<Outcome>,
    ) -> Vec<Guarantee> {
        judge(fault, Outcomes { save, load, reader })
            .into_iter()
            .filter_map(|(guarantee, witness)| witness.map(|_| guarantee))
            .collect()
    }

    fn damage(harm: Harm) -> Fault {
        Derivation::Damage(Damage { file: 3, harm }).into()
    }

    #[test]
    fn the_old_version_after_a_power_cut_breaks_only_a_save_that_had_returned() {
        let cut = Derivation::Power(Crash { at: Moment::End, lost: vec![], torn: vec![] }).into();
        assert_eq!(broken(&cut, SaveOutcome::Ok, Outcome::Old, None), [Guarantee::Durable]);
        assert_eq!(broken(&cut, SaveOutcome::Killed, Outcome::Old, None), []);
        assert_eq!(broken(&cut, SaveOutcome::Killed, Outcome::Older, None), [Guarantee::Atomic]);
    }

    #[test]
    fn each_kind_of_reader_is_judged_for_its_own_guarantees() {
        let race = |race| Fault::from(Injection::Race { race, schedule: Schedule::default() });
        let with_reader =
            |race: &Fault, outcome| broken(race, SaveOutcome::Ok, Outcome::New, Some(outcome));
        assert_eq!(with_reader(&race(Race::Reader), Outcome::Old), []);
        assert_eq!(
            with_reader(&race(Race::Reader), Outcome::Wrong),
            [Guarantee::Detectable, Guarantee::Atomic]
        );
        assert_eq!(with_reader(&race(Race::EarlyReader), Outcome::Old), [Guarantee::Honest]);
        assert_eq!(with_reader(&race(Race::EarlyReader), Outcome::Wrong), [Guarantee::Honest]);
    }

    #[test]
    fn starting_afresh_is_wrong_unless_a_file_is_gone_or_nothing_was_saved() {
        let (first, later) =
            (Stakes { new: 1..=1, previous: None }, Stakes { new: 2..=2, previous: Some(1) });
        let kill = Derivation::Kill(Moment::before(0)).into();
        assert_eq!(later.outcome(Answer::Nothing, &damage(Harm::Cut { len: 1 })), Outcome::Wrong);
        assert_eq!(first.outcome(Answer::Nothing, &damage(Harm::Cut { len: 1 })), Outcome::Wrong);
        assert_eq!(later.outcome(Answer::Nothing, &damage(Harm::Removed)), Outcome::Nothing);
        assert_eq!(first.outcome(Answer::Nothing, &kill), Outcome::Old);
        assert_eq!(first.outcome(Answer::Refusal { as_when_empty: true }, &kill), Outcome::Old);
        assert_eq!(
            first.outcome(Answer::Refusal { as_when_empty: false }, &kill),
            Outcome::Refused
        );
    }
}
