//! The kinds of fault, as users choose them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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

impl Family {
    /// The nine families of the first release. [`Family::EVERY`] has the later ones too.
    pub const ALL: [Self; 9] = [
        Self::Enospc,
        Self::Error,
        Self::ShortWrite,
        Self::Kill,
        Self::Power,
        Self::Torn,
        Self::Concurrent,
        Self::Truncate,
        Self::Corrupt,
    ];

    /// Every family of real faults, which is the default choice. Later releases may add to it.
    pub const EVERY: &[Self] = &[
        Self::Enospc,
        Self::Error,
        Self::ShortWrite,
        Self::Kill,
        Self::Power,
        Self::Torn,
        Self::Concurrent,
        Self::Truncate,
        Self::Corrupt,
        Self::Signal,
        Self::Stall,
    ];

    /// Lower for what happens to more jobs.
    #[doc(hidden)]
    pub fn rarity(self) -> usize {
        use Family::*;
        let commonest_first = [
            Control, Kill, Enospc, Signal, Error, ShortWrite, Stall, Concurrent, Power, Torn,
            Truncate,
        ];
        commonest_first.iter().take_while(|other| **other != self).count()
    }

    /// Whether the save can react to it, and so is run again for each of its faults.
    #[doc(hidden)]
    pub fn reruns(self) -> bool {
        matches!(self, Self::Enospc | Self::Error | Self::ShortWrite | Self::Signal | Self::Stall)
    }

    /// Whether it cuts one attempt to save short, so that a next one has a checkpoint to keep.
    #[doc(hidden)]
    pub fn interrupts(self) -> bool {
        !matches!(
            self,
            Self::Control | Self::Concurrent | Self::Truncate | Self::Corrupt | Self::Stall
        )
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
