//! The persistence models: what each filesystem promises about a power cut.
//!
//! All of them assume that a sector is written whole or not at all, that a rename is atomic, and
//! that changes to one name reach storage in order. None models lying hardware or media errors.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Tear;
use crate::disk::PAGE;

/// What the filesystem is assumed to promise.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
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
pub enum Model {
    /// Only what POSIX promises, plus atomic sectors and an atomic rename.
    #[default]
    Posix,
    /// ext4 with default options.
    Ext4,
    /// XFS with default options.
    Xfs,
    /// Btrfs with default options.
    Btrfs,
    /// NFS as its manual pages describe it.
    Nfs,
}

/// The ways in which models differ.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    /// Everything but file data reaches storage in the order it was done.
    pub ordered_metadata: bool,
    /// Syncing a file also stores the names that lead to it.
    pub sync_stores_path: bool,
    /// Every change but a write is stored when its call returns, and a write when the file is closed.
    pub server: bool,
    /// A file can grow without its data, and read as zeros.
    pub size_before_data: bool,
}

impl Model {
    /// The local filesystems that models are checked against.
    pub const REAL: [Self; 3] = [Self::Ext4, Self::Xfs, Self::Btrfs];

    pub(super) fn rules(self) -> Rules {
        let journalled = Self::REAL.contains(&self);
        Rules {
            ordered_metadata: journalled,
            sync_stores_path: journalled,
            server: self == Self::Nfs,
            size_before_data: matches!(self, Self::Posix | Self::Ext4),
        }
    }

    /// Whether overwriting needs fresh space, as it does wherever blocks may be copied on write.
    #[doc(hidden)]
    pub fn overwrites_take_space(self) -> bool {
        !matches!(self, Self::Ext4 | Self::Xfs)
    }

    /// Whether a write that cannot be stored succeeds, and `fsync` or `close` fails in its place.
    #[doc(hidden)]
    pub fn defers_write_errors(self) -> bool {
        self == Self::Nfs
    }

    /// Whether writes to `range`, in a file that had `old_len` bytes, can land as `tear` says.
    pub(super) fn can_tear(self, tear: &Tear, range: &Range<u64>, old_len: u64) -> bool {
        let size = tear.size.max(old_len);
        let within_size = |part: &&Range<u64>| part.start < size;
        let whole_pages = |part: &Range<u64>| {
            (part.start.is_multiple_of(PAGE) || part.start <= range.start)
                && (part.end.is_multiple_of(PAGE) || part.end >= range.end)
        };
        let grew_by_pages = size == old_len || size >= range.end || size.is_multiple_of(PAGE);
        let last_byte_landed =
            size == old_len || !tear.missing.iter().any(|part| part.contains(&(size - 1)));
        let mut missing = tear.missing.iter().filter(within_size);
        match self {
            Self::Posix => true,
            Self::Ext4 => {
                grew_by_pages && missing.all(|part| part.end <= old_len || whole_pages(part))
            }
            Self::Xfs => {
                grew_by_pages
                    && last_byte_landed
                    && missing.all(|part| part.end <= old_len || whole_pages(part))
            }
            Self::Btrfs | Self::Nfs => {
                grew_by_pages && last_byte_landed && missing.all(whole_pages)
            }
        }
    }
}
