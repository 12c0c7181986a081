//! Turns what a program asks for into a change, or into the errno that Linux would give.
//!
//! The kernel checks much of this first, but each writer has a mount of its own, and what its
//! kernel saw a moment ago may since have been changed by another.

use std::sync::Arc;

use nix::errno::Errno;

use super::{Change, Disk, Entry, Fallocate, Ino, Name, ROOT, Seed};

pub(super) const LONGEST_NAME: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RenameMode {
    Replace,
    NoReplace,
    Exchange,
}

impl RenameMode {
    pub fn from_flags(flags: u32) -> Result<Self, Errno> {
        match flags {
            0 => Ok(Self::Replace),
            libc::RENAME_NOREPLACE => Ok(Self::NoReplace),
            libc::RENAME_EXCHANGE => Ok(Self::Exchange),
            _ => Err(Errno::EINVAL),
        }
    }
}

impl Disk {
    /// Checks `access` (`R_OK`, `W_OK`, `X_OK`). One user runs every workload and owns every file.
    pub fn permits(&self, ino: Ino, access: i32) -> Result<(), Errno> {
        let inode = self.get(ino)?;
        let granted = match Seed::new(0).uid {
            0 if inode.is_folder() || inode.mode & 0o111 != 0 => 0o7,
            0 => 0o6,
            _ => inode.mode >> 6,
        };
        if access as u32 & !granted & 0o7 == 0 { Ok(()) } else { Err(Errno::EACCES) }
    }

    /// What `entry` names, if anything, provided that its folder can be changed.
    fn occupant(&self, entry: &Entry) -> Result<Option<Ino>, Errno> {
        if self.get(entry.folder)?.links == 0 {
            return Err(Errno::ENOENT);
        }
        let occupant = match self.lookup(entry.folder, &entry.name) {
            Err(Errno::ENOENT) => None,
            found => Some(found?),
        };
        self.permits(entry.folder, libc::W_OK | libc::X_OK)?;
        Ok(occupant)
    }

    fn vacant(&self, entry: &Entry) -> Result<(), Errno> {
        self.occupant(entry)?.map_or(Ok(()), |_| Err(Errno::EEXIST))
    }

    pub fn plan_create(&self, entry: Option<Entry>, seed: Seed) -> Result<Change, Errno> {
        entry.iter().try_for_each(|entry| self.vacant(entry))?;
        Ok(Change::Create { ino: self.next_ino, entry, seed })
    }

    pub fn plan_link(&self, ino: Ino, entry: Entry) -> Result<Change, Errno> {
        self.vacant(&entry)?;
        if self.get(ino)?.is_folder() {
            return Err(Errno::EPERM);
        }
        Ok(Change::Link { ino, entry })
    }

    /// `rmdir` if `folder`, else `unlink`.
    pub fn plan_unlink(&self, entry: Entry, folder: bool) -> Result<Change, Errno> {
        let ino = self.occupant(&entry)?.ok_or(Errno::ENOENT)?;
        self.removable(ino, folder)?;
        Ok(Change::Unlink { ino, entry })
    }

    fn removable(&self, ino: Ino, as_folder: bool) -> Result<(), Errno> {
        match (self.folder(ino), as_folder) {
            (Ok(_), false) => Err(Errno::EISDIR),
            (Ok(folder), true) if !folder.entries.is_empty() => Err(Errno::ENOTEMPTY),
            (Err(errno), true) => Err(errno),
            _ => Ok(()),
        }
    }

    /// `None` where both names are of one inode, and nothing is to be done.
    pub fn plan_rename(
        &self,
        from: Entry,
        to: Entry,
        mode: RenameMode,
    ) -> Result<Option<Change>, Errno> {
        let ino = self.occupant(&from)?.ok_or(Errno::ENOENT)?;
        let replaced = self.occupant(&to)?;
        let exchange = mode == RenameMode::Exchange;
        match (mode, replaced) {
            (RenameMode::NoReplace, Some(_)) => return Err(Errno::EEXIST),
            (RenameMode::Exchange, None) => return Err(Errno::ENOENT),
            (_, Some(same)) if same == ino => return Ok(None),
            _ if self.encloses(ino, to.folder) => return Err(Errno::EINVAL),
            (RenameMode::Exchange, Some(other)) if self.encloses(other, from.folder) => {
                return Err(Errno::EINVAL);
            }
            (RenameMode::Replace, Some(other)) => {
                self.removable(other, self.get(ino)?.is_folder())?
            }
            _ => {}
        }
        Ok(Some(Change::Rename { ino, from, to, replaced, exchange }))
    }

    fn encloses(&self, outer: Ino, folder: Ino) -> bool {
        let parent =
            |ino: &Ino| self.folder(*ino).ok().filter(|_| *ino != ROOT).map(|folder| folder.parent);
        std::iter::successors(Some(folder), parent).take(self.inodes.len()).any(|ino| ino == outer)
    }

    pub fn plan_allocate(
        &self,
        ino: Ino,
        offset: u64,
        len: u64,
        mode: i32,
    ) -> Result<Change, Errno> {
        self.content(ino)?;
        let (zero, reserve) = match mode & !libc::FALLOC_FL_KEEP_SIZE {
            0 => (false, true),
            libc::FALLOC_FL_PUNCH_HOLE => (true, false),
            libc::FALLOC_FL_ZERO_RANGE => (true, true),
            _ => return Err(Errno::EOPNOTSUPP),
        };
        let range = offset..offset.checked_add(len).ok_or(Errno::EFBIG)?;
        let keep_size = mode & libc::FALLOC_FL_KEEP_SIZE != 0;
        Ok(Change::Allocate { ino, how: Fallocate { range, zero, reserve, keep_size } })
    }

    /// Removes the attribute if there is no `value`.
    pub fn plan_xattr(
        &self,
        ino: Ino,
        name: Name,
        value: Option<Arc<[u8]>>,
        flags: i32,
    ) -> Result<Change, Errno> {
        // An ACL would be stored but not enforced, so say that there are none, as many mounts do.
        if name.as_encoded_bytes().starts_with(b"system.") {
            return Err(Errno::EOPNOTSUPP);
        }
        let exists = self.get(ino)?.xattrs.contains_key(&name);
        if exists && flags & libc::XATTR_CREATE != 0 {
            return Err(Errno::EEXIST);
        }
        if !exists && (value.is_none() || flags & libc::XATTR_REPLACE != 0) {
            return Err(Errno::ENODATA);
        }
        Ok(Change::SetXattr { ino, name, value })
    }
}
