//! Every strategy, with exactly what it breaks and the twin that mends it.

use savecheck::Family::{self, *};
use savecheck::Guarantee::{self, *};
use savecheck_scenarios::{Strategy, backup, pointer, rotation, safe, shards, single_file};

use super::crates;

type Breaks = (Guarantee, &'static [Family]);

#[derive(Clone, Copy)]
pub struct Entry {
    pub strategy: Strategy,
    pub history: u64,
    pub breaks: &'static [Breaks],
    /// It breaks less, and nothing else.
    pub twin: Option<Strategy>,
}

const fn sound(strategy: Strategy) -> Entry {
    Entry { strategy, history: 1, breaks: &[], twin: None }
}

const fn broken(strategy: Strategy, twin: Strategy, breaks: &'static [Breaks]) -> Entry {
    Entry { strategy, history: 1, breaks, twin: Some(twin) }
}

impl Entry {
    pub fn pairs(&self) -> Vec<(Guarantee, Family)> {
        let pairs = |&(guarantee, families): &Breaks| {
            families.iter().map(move |family| (guarantee, *family))
        };
        self.breaks.iter().flat_map(pairs).collect()
    }
}

/// All that can stop a save halfway, or look at it then. A short write is only written again.
const HALFWAY: &[Family] = &[Enospc, Error, Kill, Power, Torn, Concurrent, Signal];
const CRASHES: &[Family] = &[Power, Torn];
/// Without a checksum, a file that is cut or damaged loads.
const LOADS_A_CUT_FILE: Breaks = (Detectable, &[Truncate]);
const LOADS_DAMAGE: Breaks = (Verified, &[Corrupt]);
/// Both report success, and what is left is of neither.
const RIVALS_MIX: Breaks = (Honest, &[Concurrent]);
const LONGER_THAN_KEPT: u64 = rotation::KEEP as u64 + 1;

/// Lists the entries, and defines `property_tests!`, which gives each a test of its name.
macro_rules! catalogue {
    ($($name:ident: $entry:expr,)*) => {
        pub const CATALOGUE: &[Entry] = &[$($name()),*];
        $(pub const fn $name() -> Entry {
            $entry
        })*

        #[macro_export]
        macro_rules! property_tests {
            ($test:path) => {
                $(#[test]
                fn $name() {
                    $test($crate::support::catalogue::$name());
                })*
            };
        }
    };
}

catalogue! {
    in_place: broken(single_file::IN_PLACE, single_file::RENAME, &[
        RIVALS_MIX,
        (Detectable, HALFWAY),
        LOADS_A_CUT_FILE,
        (Atomic, HALFWAY),
        (Durable, CRASHES),
        LOADS_DAMAGE,
    ]),
    // The name can reach the disk before the data.
    rename: broken(single_file::RENAME, single_file::FSYNC_RENAME, &[
        (Detectable, CRASHES),
        LOADS_A_CUT_FILE,
        (Atomic, CRASHES),
        (Durable, CRASHES),
        LOADS_DAMAGE,
    ]),
    // Only the rename can be lost, and no write is left to tear.
    fsync_rename: broken(single_file::FSYNC_RENAME, single_file::FSYNC_RENAME_FSYNC, &[
        LOADS_A_CUT_FILE,
        (Durable, &[Power]),
        LOADS_DAMAGE,
    ]),
    fsync_rename_fsync: broken(single_file::FSYNC_RENAME_FSYNC, single_file::CHECKSUMMED, &[
        LOADS_A_CUT_FILE,
        LOADS_DAMAGE,
    ]),
    checksummed: sound(single_file::CHECKSUMMED),
    // A rival writes into the file that the other has renamed. The checksum notices.
    fixed_temp_name: broken(single_file::FIXED_TEMP_NAME, single_file::CHECKSUMMED, &[
        RIVALS_MIX,
        (Atomic, &[Concurrent]),
    ]),
    // The backup is never used, since a half-written file is not missing.
    backup_then_copy: broken(backup::BACKUP_THEN_COPY, backup::BACKUP_VERIFIED, &[
        RIVALS_MIX,
        (Detectable, HALFWAY),
        LOADS_A_CUT_FILE,
        (Atomic, HALFWAY),
        LOADS_DAMAGE,
    ]),
    backup_verified: sound(backup::BACKUP_VERIFIED),
    // Shards of two versions each pass their own checksum, as does one that is stale.
    shards: broken(shards::SHARDS, shards::SHARDS_MANIFEST, &[
        RIVALS_MIX,
        (Detectable, HALFWAY),
        (Atomic, HALFWAY),
        LOADS_DAMAGE,
    ]),
    shards_manifest: sound(shards::SHARDS_MANIFEST),
    // The pointer dangles, which the load at least notices.
    latest_before: broken(pointer::LATEST_BEFORE, pointer::LATEST_AFTER, &[(Atomic, HALFWAY)]),
    latest_after: sound(pointer::LATEST_AFTER),
    prune_before: Entry {
        history: LONGER_THAN_KEPT,
        ..broken(rotation::PRUNE_BEFORE, rotation::PRUNE_AFTER, &[(Atomic, HALFWAY)])
    },
    prune_after: Entry { history: LONGER_THAN_KEPT, ..sound(rotation::PRUNE_AFTER) },
    // A frame knows where it ends, so a cut is noticed.
    zstd: broken(crates::ZSTD, crates::ZSTD_CHECKSUMMED, &[LOADS_DAMAGE]),
    zstd_checksummed: sound(crates::ZSTD_CHECKSUMMED),
    tempfile_persist: broken(crates::TEMPFILE_PERSIST, single_file::CHECKSUMMED, &[
        (Atomic, CRASHES),
        (Durable, CRASHES),
    ]),
    atomic_write_file: broken(crates::ATOMIC_WRITE_FILE, crates::ATOMIC_WRITE_FILE_CHECKSUMMED, &[
        LOADS_A_CUT_FILE,
        LOADS_DAMAGE,
    ]),
    atomic_write_file_checksummed: sound(crates::ATOMIC_WRITE_FILE_CHECKSUMMED),
    // A cut shows in the length, and a write that is lost whole takes the header with it. But where
    // the header lands and some of the data does not, that loads as zeros.
    safetensors: broken(crates::SAFETENSORS, crates::SAFETENSORS_SEALED, &[
        (Detectable, &[Torn]),
        (Atomic, CRASHES),
        (Durable, CRASHES),
        LOADS_DAMAGE,
    ]),
    safetensors_sealed: sound(crates::SAFETENSORS_SEALED),
    safe: Entry { history: safe::KEEP as u64 + 1, ..sound(safe::SAFE) },
}
