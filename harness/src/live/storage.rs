//! The kind of storage that a run is on, and how its processes are spread over nodes.

use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::locks::Locking;
use crate::crash::Model;
use crate::disk::{Disk, Inode, Time};

const SECOND: Time = 1_000_000_000;
/// Times up to this long after savecheck began are taken to come from the clock.
const SESSION: Time = 7 * 24 * 3600 * SECOND;

/// A whole second, before any time that a run stamps.
pub(super) static BEGINNING: LazyLock<Time> =
    LazyLock::new(|| Disk::default().now() / SECOND * SECOND);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Storage {
    pub model: Model,
    pub nodes: usize,
    pub locks: Locking,
    pub times: Times,
}

/// What the times of files are worth.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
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
pub enum Times {
    /// A later change has a later time.
    #[default]
    Exact,
    /// Every file shows one time, even if a program sets another.
    Frozen,
    /// All saves fall within one tick of the clock. A time that a program sets keeps its seconds.
    Coarse,
    /// A later change has an earlier time, as if each were stamped by a slower clock.
    Skewed,
}

impl Default for Storage {
    /// A local disk.
    fn default() -> Self {
        Self { model: Model::Posix, nodes: 1, locks: Locking::Effective, times: Times::Exact }
    }
}

impl Storage {
    /// Whether a save without faults can go otherwise here than on a local disk.
    pub fn is_unusual(self) -> bool {
        self.model.capabilities().has_nodes()
            || self.locks == Locking::Unsupported
            || self.times != Times::Exact
    }

    pub fn locks_bind_everyone(self) -> bool {
        self.locks == Locking::Effective && self.nodes == 1
    }

    /// Whether a real folder cannot stand in for it, so that it takes FUSE.
    pub fn needs_fuse(self) -> bool {
        let can = self.model.capabilities();
        can.is_bucket && !can.has_url || self.nodes > 1
    }

    /// The node of a rank, and the ranks on that node. Ranks fill the nodes in blocks. Each further
    /// team of ranks, a rival or a reader, begins on the node after those of the team before.
    pub fn place(self, team: usize, rank: usize, ranks: usize) -> (usize, std::ops::Range<usize>) {
        // A load on other disks would find nothing.
        let team = if self.model.capabilities().has_node_disks { 0 } else { team };
        let used = self.nodes.min(ranks);
        let block = rank * used / ranks;
        let first = |block: usize| (block * ranks).div_ceil(used);
        let step = if used < self.nodes { used } else { 1 };
        ((block + team * step) % self.nodes, first(block)..first(block + 1))
    }
}

impl Times {
    /// `inode` with its times as a program sees them. The disk itself keeps exact times.
    pub(super) fn shown(self, mut inode: Inode) -> Inode {
        let beginning = *BEGINNING;
        for time in [&mut inode.atime, &mut inode.mtime, &mut inode.ctime] {
            let is_from_clock = (beginning..beginning + SESSION).contains(time);
            *time = match self {
                Self::Frozen => beginning,
                Self::Coarse if is_from_clock => beginning,
                Self::Coarse => *time - time.rem_euclid(SECOND),
                Self::Skewed if is_from_clock => beginning - (*time - beginning),
                Self::Skewed | Self::Exact => *time,
            };
        }
        inode
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_fill_the_nodes_in_blocks_and_a_rival_begins_elsewhere() {
        let nodes = |nodes, team, ranks| {
            let storage = Storage { nodes, ..Storage::default() };
            Vec::from_iter((0..ranks).map(|rank| storage.place(team, rank, ranks).0))
        };
        assert_eq!(nodes(2, 0, 5), [0, 0, 0, 1, 1]);
        assert_eq!(nodes(2, 1, 4), [1, 1, 0, 0]);
        assert_eq!(nodes(4, 1, 2), [2, 3]);
        assert_eq!([nodes(2, 1, 1), nodes(2, 2, 1), nodes(1, 1, 1)], [[1], [0], [0]]);
        assert_eq!(Storage { nodes: 2, ..Storage::default() }.place(0, 4, 5).1, 3..5);
    }
}
