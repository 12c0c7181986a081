//! The order of a folder's listing. No filesystem promises one, and most go by a hash of the name.

use std::ffi::OsStr;

use super::{Disk, Hasher, Ino, Name};

/// Positions must fit in 31 bits for some filesystems' `lseek`, and leave room for `.` and `..`.
const POSITIONS: std::ops::Range<u64> = 3..(1 << 31) - 2;

#[derive(Clone, Copy, Debug, Default)]
pub struct ListingOrder {
    pub seed: u64,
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

impl ListingOrder {
    fn position(self, name: &OsStr) -> u64 {
        let step = Hasher::of((self.seed, name)) as u64 % (POSITIONS.end - POSITIONS.start);
        if self.reversed { POSITIONS.end - 1 - step } else { POSITIONS.start + step }
    }
}

impl Disk {
    /// With `.` and `..` first.
    pub fn listing(&self, ino: Ino, order: ListingOrder) -> nix::Result<Vec<Listed>> {
        let folder = self.folder(ino)?;
        let dots = [(1, ".", ino), (2, "..", folder.parent)].map(|(position, name, ino)| {
            Ok(Listed { position, name: OsStr::new(name).into(), ino, mode: libc::S_IFDIR })
        });
        let entries = folder.entries.iter().map(|(name, &ino)| {
            let (position, mode) = (order.position(name), self.get(ino)?.mode);
            Ok(Listed { position, name: name.clone(), ino, mode })
        });
        let mut listing = dots.into_iter().chain(entries).collect::<nix::Result<Vec<_>>>()?;
        listing.sort_by_key(|listed| listed.position);
        Ok(listing)
    }
}
