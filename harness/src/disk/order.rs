//! The order of a folder's listing. No filesystem promises one, and most go by a hash of the name.

use std::ffi::OsStr;

use super::{Disk, Hasher, Ino, Name};

/// Positions must fit in 31 bits for some filesystems' `lseek`, and leave room for `.` and `..`.
const POSITIONS: std::ops::Range<u64> = 3..(1 << 31) - 2;

#[derive(Clone, Copy, Debug, Default)]
pub struct ListingOrder {
    /// For the hash of each name. Without one, the oldest file comes first, as on btrfs.
    pub seed: Option<u64>,
    /// Together, an order and its reverse show every two names both ways round.
    pub reversed: bool,
}

pub struct Listed {
    /// It rises along the listing, and does not depend on which other names there are.
    pub position: u64,
    pub name: Name,
    pub ino: Ino,
    pub mode: u32,
}

impl Listed {
    pub fn is_dots(&self) -> bool {
        self.position < POSITIONS.start
    }
}

impl ListingOrder {
    pub fn listed(self, name: &Name, ino: Ino, mode: u32) -> Listed {
        let key = self.seed.map_or(ino, |seed| Hasher::of((seed, name)) as u64);
        let step = key % (POSITIONS.end - POSITIONS.start);
        let position =
            if self.reversed { POSITIONS.end - 1 - step } else { POSITIONS.start + step };
        Listed { position, name: name.clone(), ino, mode }
    }
}

impl Disk {
    /// With `.` and `..` first.
    pub fn listing(&self, ino: Ino, order: ListingOrder) -> nix::Result<Vec<Listed>> {
        let folder = self.folder(ino)?;
        let dots = [(1, ".", ino), (2, "..", folder.parent)].map(|(position, name, ino)| {
            Ok(Listed { position, name: OsStr::new(name).into(), ino, mode: libc::S_IFDIR })
        });
        let entries = folder.entries.iter();
        let entries = entries.map(|(name, &ino)| Ok(order.listed(name, ino, self.get(ino)?.mode)));
        let mut listing = dots.into_iter().chain(entries).collect::<nix::Result<Vec<_>>>()?;
        listing.sort_by_key(|listed| listed.position);
        Ok(listing)
    }
}
