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
}

impl Family {
    /// Every family of real faults.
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

    /// Whether it cuts one attempt to save short, so that a next one has a checkpoint to keep.
    #[doc(hidden)]
    pub fn interrupts(self) -> bool {
        !matches!(self, Self::Control | Self::Concurrent | Self::Truncate | Self::Corrupt)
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
}
