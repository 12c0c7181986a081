//! Decides which guarantees held or broke, given the outcomes of a save and its load.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fault::{Derivation, Effect, Family, Fault, Race};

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

/// What came of one trial.
#[derive(Clone, Copy, Debug)]
pub struct Outcomes {
    pub save: SaveOutcome,
    pub load: Outcome,
    /// The outcome of the load that raced with the save.
    pub reader: Option<Outcome>,
    /// Whether the load gave what the save had acknowledged, if it had acknowledged anything.
    pub kept_promise: Option<bool>,
}

/// Which of a trial's loads breaks a guarantee.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Witness {
    Load,
    Reader,
    /// A later save, without faults, and its load.
    FollowUp,
}

/// Each guarantee that the trial tests, with the load that broke it, if any. `recoverable` is not
/// judged here, since it needs a follow-up.
pub fn judge(fault: &Fault, outcomes: Outcomes) -> Vec<(Guarantee, Option<Witness>)> {
    let Outcomes { save, load, reader, kept_promise } = outcomes;
    let broke_promise = (kept_promise == Some(false)).then_some(Witness::Load);
    let reader_in = |race| reader.filter(|_| fault.race() == Some(race));
    let witness = |holds: fn(Outcome) -> bool, load: Option<Outcome>, reader: Option<Outcome>| {
        [(load, Witness::Load), (reader, Witness::Reader)]
            .into_iter()
            .find_map(|(outcome, witness)| (!holds(outcome?)).then_some(witness))
    };
    let is_new = |outcome| outcome == Outcome::New;
    let verdict = |guarantee| {
        let witness = match guarantee {
            Guarantee::Honest => broke_promise.filter(|_| save == SaveOutcome::Ok).or(witness(
                is_new,
                None,
                reader_in(Race::EarlyReader),
            )),
            Guarantee::Detectable => (save == SaveOutcome::Hung)
                .then_some(Witness::Load)
                .or(witness(is_sound, Some(load), reader_in(Race::Reader))),
            Guarantee::Atomic => witness(is_whole, Some(load), reader_in(Race::Reader)),
            Guarantee::Durable => kept_promise.map(|_| broke_promise)?,
            Guarantee::Verified => witness(is_sound, Some(load), None),
            Guarantee::Recoverable => return None,
        };
        Some((guarantee, witness))
    };
    // A load may fail, or agree to fall back, when it cannot read.
    let is_of_the_load = matches!(fault.derived, Some(Derivation::LoadError(_)));
    let tested = if is_of_the_load { &[Guarantee::Detectable] } else { tested_by(fault.family()) };
    tested.iter().copied().filter_map(verdict).collect()
}

fn is_sound(load: Outcome) -> bool {
    !matches!(load, Outcome::Wrong | Outcome::Hung)
}

pub fn is_whole(load: Outcome) -> bool {
    matches!(load, Outcome::New | Outcome::Old)
}

/// Whether a follow-up save breaks `guarantee`. It meets no power cut and no damage.
pub fn breaks_without_fault(guarantee: Guarantee, save: SaveOutcome, load: Outcome) -> bool {
    match guarantee {
        Guarantee::Honest => save == SaveOutcome::Ok && load != Outcome::New,
        Guarantee::Detectable => save == SaveOutcome::Hung || !is_sound(load),
        Guarantee::Atomic => !is_whole(load),
        Guarantee::Recoverable => (save, load) != (SaveOutcome::Ok, Outcome::New),
        Guarantee::Durable | Guarantee::Verified => false,
    }
}

/// The guarantees that trials of `family` can show to hold.
pub fn tested_by(family: Family) -> &'static [Guarantee] {
    use Guarantee::*;
    match family.effect() {
        Effect::Nothing => &[Honest],
        Effect::FailsCall | Effect::Delays | Effect::Interleaves => {
            &[Honest, Detectable, Atomic, Recoverable]
        }
        Effect::Kills | Effect::Signals => &[Detectable, Atomic, Recoverable],
        Effect::CutsPower => &[Detectable, Atomic, Durable, Recoverable],
        Effect::ShortensFile => &[Detectable],
        Effect::AltersFile => &[Verified],
    }
}

/// Whether the trial leaves something that a next save must cope with.
pub fn needs_recovery(fault: &Fault, save: SaveOutcome) -> bool {
    fault.crash().is_some() || save != SaveOutcome::Ok
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crash::{Crash, Moment};
    use crate::fault::{Derivation, Injection};
    use crate::scheduler::Schedule;

    fn broken(
        fault: &Fault,
        save: SaveOutcome,
        load: Outcome,
        reader: Option<Outcome>,
    ) -> Vec<Guarantee> {
        let kept_promise = (save == SaveOutcome::Ok).then_some(load == Outcome::New);
        judge(fault, Outcomes { save, load, reader, kept_promise })
            .into_iter()
            .filter_map(|(guarantee, witness)| witness.map(|_| guarantee))
            .collect()
    }

    #[test]
    fn the_old_version_after_a_power_cut_breaks_only_a_save_that_had_returned() {
        let cut = Derivation::Power(Crash::lossless(Moment::End)).into();
        assert_eq!(broken(&cut, SaveOutcome::Ok, Outcome::Old, None), [Guarantee::Durable]);
        assert_eq!(broken(&cut, SaveOutcome::Killed, Outcome::Old, None), []);
        assert_eq!(broken(&cut, SaveOutcome::Killed, Outcome::Older, None), [Guarantee::Atomic]);
    }

    #[test]
    fn a_follow_up_breaks_what_the_same_outcomes_would_in_any_save() {
        use Guarantee::*;
        let broken = |save, load| {
            Vec::from_iter(
                Guarantee::ALL.into_iter().filter(|it| breaks_without_fault(*it, save, load)),
            )
        };
        assert_eq!(broken(SaveOutcome::Ok, Outcome::New), []);
        assert_eq!(broken(SaveOutcome::Ok, Outcome::Old), [Honest, Recoverable]);
        assert_eq!(
            broken(SaveOutcome::Ok, Outcome::Wrong),
            [Honest, Detectable, Atomic, Recoverable]
        );
        assert_eq!(broken(SaveOutcome::Failed, Outcome::Old), [Recoverable]);
        assert_eq!(broken(SaveOutcome::Failed, Outcome::Refused), [Atomic, Recoverable]);
        assert_eq!(broken(SaveOutcome::Hung, Outcome::Old), [Detectable, Recoverable]);
    }

    #[test]
    fn each_kind_of_reader_is_judged_for_its_own_guarantees() {
        let race = |race| Fault::from(Injection::race(race, Schedule::default()));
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
}
