//! The kinds of fault, as users choose them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::crash::Model;

/// A kind of fault.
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
pub enum Family {
    /// No fault at all: the save that every run starts with. It cannot be chosen or left out.
    Control,
    /// Space runs out.
    Enospc,
    /// An operation fails with EIO, EDQUOT, EACCES or EINTR.
    Error,
    /// A write takes only part of its bytes.
    ShortWrite,
    /// The save is killed.
    Kill,
    /// Power fails, and what was not synced is lost or kept.
    Power,
    /// Power fails, and an unsynced write lands in part.
    Torn,
    /// Ranks, rival saves and readers interleave.
    Concurrent,
    /// After a good save, a file is cut short or missing.
    Truncate,
    /// After a good save, a file's bytes are damaged.
    Corrupt,
    /// The save gets SIGTERM or SIGINT, and is killed if it has not ended after a grace.
    Signal,
    /// One operation takes seconds, while the other threads run on.
    Stall,
}

/// What a family's faults do to a save. Which guarantees it tests, and how, follows from this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Nothing,
    FailsCall,
    Delays,
    Interleaves,
    Signals,
    Kills,
    CutsPower,
    ShortensFile,
    AltersFile,
}

impl Family {
    /// Every family of real faults, which is the default choice. Later releases may add to it.
    pub const EVERY: &[Self] = <Self as strum::VariantArray>::VARIANTS.split_at(1).1;

    /// Its effect, and its rarity.
    fn traits(self) -> (Effect, usize) {
        match self {
            Self::Control => (Effect::Nothing, 0),
            Self::Kill => (Effect::Kills, 1),
            Self::Enospc => (Effect::FailsCall, 2),
            Self::Signal => (Effect::Signals, 3),
            Self::Error => (Effect::FailsCall, 4),
            Self::ShortWrite => (Effect::FailsCall, 5),
            Self::Stall => (Effect::Delays, 6),
            Self::Concurrent => (Effect::Interleaves, 7),
            Self::Power => (Effect::CutsPower, 8),
            Self::Torn => (Effect::CutsPower, 9),
            Self::Truncate => (Effect::ShortensFile, 10),
            Self::Corrupt => (Effect::AltersFile, 11),
        }
    }

    #[doc(hidden)]
    pub fn effect(self) -> Effect {
        self.traits().0
    }

    /// Lower for what happens to more jobs.
    #[doc(hidden)]
    pub fn rarity(self) -> usize {
        self.traits().1
    }

    /// A bucket has no disk of its own to fill or to lose, and takes a request whole.
    #[doc(hidden)]
    pub fn can_strike(self, model: Model) -> bool {
        !model.capabilities().has_url
            || !matches!(self, Self::Enospc | Self::ShortWrite | Self::Power | Self::Torn)
    }

    /// Whether the save can react to it, and so is run again for each of its faults.
    #[doc(hidden)]
    pub fn reruns(self) -> bool {
        matches!(self.effect(), Effect::FailsCall | Effect::Signals | Effect::Delays)
    }

    /// Whether it cuts one attempt to save short, so that a next one has a checkpoint to keep.
    #[doc(hidden)]
    pub fn interrupts(self) -> bool {
        use Effect::*;
        matches!(self.effect(), FailsCall | Signals | Kills | CutsPower)
    }
}

/// Who races with a save.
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
pub enum Race {
    /// The ranks of one save.
    Ranks,
    /// Saves of different versions.
    Rivals,
    /// A load during the save.
    Reader,
    /// A load that starts as soon as any rank's save returns.
    EarlyReader,
    /// Saves of different versions, as threads of one process.
    Threads,
}

/// A signal that asks a process to end.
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
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Signal {
    Term,
    Int,
    Hup,
    Quit,
    Usr1,
    Usr2,
    Alrm,
    Xcpu,
}

impl Signal {
    pub fn number(self) -> nix::sys::signal::Signal {
        format!("SIG{self}").parse().expect("each is named as the system names it")
    }
}
