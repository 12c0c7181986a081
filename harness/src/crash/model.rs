//! The persistence models: what each filesystem promises about a power cut.
//!
//! Unless a rule below says otherwise, a sector is written whole or not at all, a rename is atomic,
//! and changes to one name reach storage in order. A sync stores the file's data and length, and
//! that of a folder the names in it. No model has lying hardware, media errors, or mount options
//! other than the defaults. "Metadata" is every change but a write.
//!
//! The evidence for the three local filesystems is what `conformance/` finds in the kernel. Its
//! runs have no `fallocate`, attributes, symbolic links, exchanges, mappings or failed syncs.
//!
//! # posix
//! Nothing more is promised: any unsynced change is lost or kept by itself, and a write lands by
//! sectors, before or after its length. It allows all that the next three do, also where they
//! fall short of POSIX.
//!
//! # ext4
//! - Metadata goes through one journal, in order. So does the length that a write gives a file.
//! - `fsync` commits the journal up to the file's last metadata, `fdatasync` up to its creation or
//!   its last change of length, and the `fsync` of any folder all of it.
//! - Data is written in place by pages, in any order, whatever the journal has reached. A
//!   truncation zeroes the rest of its last page in that way too.
//! - An `O_SYNC` write into the last stored page does not store a length that an earlier, unsynced
//!   write gave the file, and its own bytes past the stored length are then lost.
//! - The length can commit before the data (`dioread_nolock`), and the file then reads as zeros.
//!   A rename over another file always commits it (`auto_da_alloc`), and waits for no data.
//!
//! # xfs
//! - As ext4, but a folder's `fsync` commits only up to the last change in that folder, and
//!   `fdatasync` also up to the last change of the file's names. A rename stores no length.
//! - An `O_SYNC` write always stores its length.
//! - A file grows only to the end of data that has landed, though earlier pages may be missing.
//! - A truncation can commit before the rest of its last page is zeroed.
//! - Left out: it writes back what was appended before it lengthens a file by truncation.
//!
//! # btrfs
//! - Transactions commit in order, and nothing is written in place: pages land whole, and only
//!   once all earlier metadata has.
//! - A sync bypasses the transaction. It logs the file, its names and the new folders above them,
//!   and promises nothing of other changes. It may log some of those too, by rules that change
//!   from one kernel to the next, so whatever precedes a sync is taken to be in no order after it.
//! - The log holds each file's names by themselves. So until its folder is synced, a name that was
//!   taken away can be back, and a file moved to another folder can have both names. If a file
//!   in the log is replaced by one that is not, the name can be gone with no rename.
//! - When any page lands, the file takes the length that it has in memory (`no-holes`).
//! - A truncation zeroes the rest of its last page only in memory. If the file grows again, the new
//!   length can commit before the zeros.
//! - Syncing a folder logs the length of each file that has got a name in it. So a file that was
//!   emptied and rewritten shorter can have its new length and its old bytes.
//!
//! # nfs, mountpoint-s3 and gcsfuse
//! These also refuse and cache, so their rules open their own files in `live/remote`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::disk::{PAGE, SECTOR};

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
    /// NFS 4.2 with Linux clients and default options.
    Nfs,
    /// Mountpoint for Amazon S3 on a general-purpose bucket, with overwriting and deleting allowed.
    MountpointS3,
    /// Cloud Storage FUSE on a flat bucket, with its defaults on a large machine.
    Gcsfuse,
}

/// The ways in which models differ.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    pub metadata: Metadata,
    pub growth: Growth,
    /// What is written back around the bytes of a write.
    pub grain: u64,
    /// Whether a page goes over its old sectors, so that the power can fail halfway through it.
    pub in_place: bool,
    /// Whether a truncation can be stored before the zeros that it puts in its last page. Should
    /// the file grow again, the old bytes are then back.
    pub late_zeroing: bool,
    /// Whether a synchronous write that does not lengthen the file in memory can leave a shorter
    /// stored length as it is, when that ends in the same page.
    pub late_length: bool,
    /// Whether a rename over another file stores the length of the file renamed.
    pub replacing_stores_length: bool,
}

/// How everything but file data reaches storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Metadata {
    Unordered,
    /// In order, so that storing one change stores all before it.
    Journal {
        folder_sync_commits_all: bool,
        data_sync_commits_names: bool,
    },
    /// In order, except for what a sync takes ahead.
    TransactionsAndLog,
    /// Before the call returns.
    Server,
    /// The same, but a file's making, length and bytes get there together, at a close or a sync.
    Bucket,
}

/// When a write's new length is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Growth {
    BeforeData,
    WithAnyPage,
    WithLastPage,
}

impl Model {
    /// The local filesystems that models are checked against.
    pub const REAL: [Self; 3] = [Self::Ext4, Self::Xfs, Self::Btrfs];

    pub(super) fn rules(self) -> Rules {
        let ext4 =
            Metadata::Journal { folder_sync_commits_all: true, data_sync_commits_names: false };
        let xfs =
            Metadata::Journal { folder_sync_commits_all: false, data_sync_commits_names: true };
        let (metadata, growth, grain, in_place) = match self {
            Self::Posix => (Metadata::Unordered, Growth::BeforeData, SECTOR, true),
            Self::Ext4 => (ext4, Growth::BeforeData, PAGE, true),
            Self::Xfs => (xfs, Growth::WithLastPage, PAGE, true),
            Self::Btrfs => (Metadata::TransactionsAndLog, Growth::WithAnyPage, PAGE, false),
            Self::Nfs => (Metadata::Server, Growth::WithLastPage, PAGE, false),
            Self::MountpointS3 | Self::Gcsfuse => {
                (Metadata::Bucket, Growth::WithLastPage, PAGE, false)
            }
        };
        let late_zeroing = matches!(self, Self::Posix | Self::Xfs | Self::Btrfs);
        let late_length = matches!(self, Self::Posix | Self::Ext4);
        let replacing_stores_length = self == Self::Ext4;
        Rules {
            metadata,
            growth,
            grain,
            in_place,
            late_zeroing,
            late_length,
            replacing_stores_length,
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

    /// Whether nodes reach it through caches of their own, so that a `close` can fail too.
    #[doc(hidden)]
    pub fn has_clients(self) -> bool {
        self == Self::Nfs || self.is_bucket()
    }

    #[doc(hidden)]
    pub fn is_bucket(self) -> bool {
        matches!(self, Self::MountpointS3 | Self::Gcsfuse)
    }

    #[doc(hidden)]
    pub fn forgets_empty_folders(self) -> bool {
        self == Self::MountpointS3
    }
}

impl Rules {
    pub fn is_journalled(self) -> bool {
        matches!(self.metadata, Metadata::Journal { .. })
    }
}
