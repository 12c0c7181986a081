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
//! # nfs, mountpoint-s3, gcsfuse, node-local and s3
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
    /// Each node has a disk of its own at the same path, which promises what POSIX does.
    NodeLocal,
    /// A bucket that is reached by an `s3://` URL, with no mount. In Rust it needs the feature `s3`.
    S3,
}

/// All that the engine knows of a model. Nothing else tells models apart by name.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    pub(super) crash: Rules,
    /// Overwriting needs fresh space, as it does wherever blocks may be copied on write.
    pub overwrites_take_space: bool,
    /// A write that cannot be stored succeeds, and `fsync` or `close` fails in its place.
    pub defers_write_errors: bool,
    /// Nodes reach it through caches of their own, so that a `close` can fail too.
    pub has_clients: bool,
    /// No node sees the files of another.
    pub has_node_disks: bool,
    /// A file is an object, which is stored whole at a close or a sync.
    pub is_bucket: bool,
    /// Programs reach it by requests, and not by a path.
    pub has_url: bool,
    pub renames: Renames,
    pub appends: bool,
    pub forgets_empty_folders: bool,
    pub hides_empty_file_errors: bool,
    /// What a node has cached does not expire with time.
    pub caches_for_good: bool,
}

/// What can be renamed in one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Renames {
    Nothing,
    Files,
    FilesAndFolders,
}

/// What a power cut leaves.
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
        self.capabilities().crash
    }

    #[doc(hidden)]
    pub fn capabilities(self) -> &'static Capabilities {
        match self {
            Self::Posix => &POSIX,
            Self::Ext4 => &EXT4,
            Self::Xfs => &XFS,
            Self::Btrfs => &BTRFS,
            Self::Nfs => &NFS,
            Self::MountpointS3 => &MOUNTPOINT_S3,
            Self::Gcsfuse => &GCSFUSE,
            Self::NodeLocal => &NODE_LOCAL,
            Self::S3 => &S3,
        }
    }
}

const POSIX: Capabilities = Capabilities {
    crash: Rules {
        metadata: Metadata::Unordered,
        growth: Growth::BeforeData,
        grain: SECTOR,
        in_place: true,
        late_zeroing: true,
        late_length: true,
        replacing_stores_length: false,
    },
    overwrites_take_space: true,
    defers_write_errors: false,
    has_clients: false,
    has_node_disks: false,
    is_bucket: false,
    has_url: false,
    renames: Renames::FilesAndFolders,
    appends: true,
    forgets_empty_folders: false,
    hides_empty_file_errors: false,
    caches_for_good: false,
};

const BY_PAGES: Rules = Rules { grain: PAGE, late_length: false, ..POSIX.crash };

const EXT4: Capabilities = Capabilities {
    crash: Rules {
        metadata: Metadata::Journal {
            folder_sync_commits_all: true,
            data_sync_commits_names: false,
        },
        late_zeroing: false,
        late_length: true,
        replacing_stores_length: true,
        ..BY_PAGES
    },
    overwrites_take_space: false,
    ..POSIX
};

const XFS: Capabilities = Capabilities {
    crash: Rules {
        metadata: Metadata::Journal {
            folder_sync_commits_all: false,
            data_sync_commits_names: true,
        },
        growth: Growth::WithLastPage,
        ..BY_PAGES
    },
    ..EXT4
};

const BTRFS: Capabilities = Capabilities {
    crash: Rules {
        metadata: Metadata::TransactionsAndLog,
        growth: Growth::WithAnyPage,
        in_place: false,
        ..BY_PAGES
    },
    ..POSIX
};

const NFS: Capabilities = Capabilities {
    crash: Rules {
        metadata: Metadata::Server,
        growth: Growth::WithLastPage,
        in_place: false,
        late_zeroing: false,
        ..BY_PAGES
    },
    defers_write_errors: true,
    has_clients: true,
    ..POSIX
};

const GCSFUSE: Capabilities = Capabilities {
    caches_for_good: true,
    crash: Rules { metadata: Metadata::Bucket, ..NFS.crash },
    has_clients: true,
    is_bucket: true,
    renames: Renames::Files,
    ..POSIX
};

const MOUNTPOINT_S3: Capabilities = Capabilities {
    renames: Renames::Nothing,
    appends: false,
    forgets_empty_folders: true,
    hides_empty_file_errors: true,
    ..GCSFUSE
};

const NODE_LOCAL: Capabilities = Capabilities { has_node_disks: true, ..POSIX };

const S3: Capabilities = Capabilities {
    crash: NFS.crash,
    is_bucket: true,
    has_url: true,
    renames: Renames::Nothing,
    appends: false,
    forgets_empty_folders: true,
    ..POSIX
};

impl Capabilities {
    /// Whether it matters which node a process is on.
    pub fn has_nodes(&self) -> bool {
        self.has_clients || self.has_node_disks
    }
}

impl Rules {
    pub fn is_journalled(self) -> bool {
        matches!(self.metadata, Metadata::Journal { .. })
    }
}
