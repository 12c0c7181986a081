//! The calls that a backend makes. Each notes what it touches and sees, and leaves the rest to the
//! model's `Filesystem`.

use std::ffi::OsStr;

use nix::errno::Errno;

use super::Call;
use super::filesystem::Filesystem;
use super::observe::Aspect;
use super::{WriteMode, remote};
use crate::disk::{
    Change, Content, Entry, Ino, Inode, InquiryKind, Listed, Name, Node, Op, PAGE, RenameMode,
    Seed, SyncScope,
};
use crate::scheduler::{Access, Resource};

impl Call<'_> {
    pub(super) fn filesystem(&self) -> &'static dyn Filesystem {
        remote::filesystem(self.state.storage.model)
    }

    pub(super) fn touch_file(&mut self, ino: Ino) {
        self.touch(|| Resource::File(ino), Access::Write);
    }

    pub(super) fn touch(&mut self, resource: impl FnOnce() -> Resource, access: Access) {
        if self.state.gate.is_scheduled() {
            self.state.gate.touch(self.actor, resource(), access);
        }
    }

    pub(super) fn see(&mut self, ino: Ino, aspect: Aspect) {
        if let Some(observer) = &mut self.state.observer {
            observer.see(ino, aspect);
        }
    }

    /// Notes that the process saw something that is not modelled, so this run cannot be cached.
    pub fn see_unknown(&mut self) {
        self.state.observer = None;
    }

    /// Looks up one component of a path.
    pub fn lookup(&mut self, folder: Ino, name: &OsStr) -> Result<Ino, Errno> {
        self.lookup_for(folder, name, &|| false)
    }

    /// Like `lookup`. `creates` tells whether the process is about to create the name.
    pub fn lookup_for(
        &mut self,
        folder: Ino,
        name: &OsStr,
        creates: &dyn Fn() -> bool,
    ) -> Result<Ino, Errno> {
        let found = self.find(folder, name);
        let ino = self.filesystem().lookup(self, &Entry::new(folder, name), found, creates)?;
        if ino < self.state.trace.base.next_ino()
            && self.state.actors[self.actor].looked_up.insert(ino)
        {
            self.inquire(InquiryKind::Lookup, ino)?;
        }
        Ok(ino)
    }

    pub(super) fn find(&mut self, folder: Ino, name: &OsStr) -> Result<Ino, Errno> {
        self.touch(|| Resource::Name(Entry::new(folder, name)), Access::Read);
        if let Some(observer) = &mut self.state.observer {
            observer.lookup(folder, name);
        }
        self.disk().folder(folder)?;
        self.disk().permits(folder, libc::X_OK)?;
        self.disk().lookup(folder, name)
    }

    pub fn stat(&mut self, ino: Ino) -> Result<Inode, Errno> {
        self.inquire(InquiryKind::Stat, ino)?;
        self.status(ino)
    }

    pub fn access(&mut self, ino: Ino, mask: i32) -> Result<(), Errno> {
        self.inquire(InquiryKind::Stat, ino)?;
        self.disk().permits(ino, mask)
    }

    /// For a call that shows a part of what `stat` does.
    pub fn status(&mut self, ino: Ino) -> Result<Inode, Errno> {
        if self.disk().content(ino).is_ok() {
            self.touch(|| Resource::File(ino), Access::Read);
        }
        self.see(ino, Aspect::Status);
        let inode = self.filesystem().status(self, ino)?;
        Ok(self.state.storage.times.shown(inode))
    }

    pub fn link_target(&mut self, ino: Ino) -> Result<Name, Errno> {
        self.see(ino, Aspect::Body);
        match &self.disk().get(ino)?.node {
            Node::Symlink(target) => Ok(target.clone()),
            _ => Err(Errno::EINVAL),
        }
    }

    pub fn list(&mut self, ino: Ino) -> Result<Vec<Listed>, Errno> {
        self.inquire(InquiryKind::List, ino)?;
        self.list_again(ino)
    }

    /// Continues a listing that did not fit in one call.
    pub fn list_again(&mut self, ino: Ino) -> Result<Vec<Listed>, Errno> {
        self.touch(|| Resource::Listing(ino), Access::Read);
        self.see(ino, Aspect::Listing);
        self.filesystem().list(self, ino)
    }

    /// The inode, for its extended attributes.
    pub fn with_xattrs(&mut self, ino: Ino) -> Result<&Inode, Errno> {
        self.see(ino, Aspect::Xattrs);
        self.disk().get(ino)
    }

    /// A snapshot of the file, of which the caller reads `len` bytes at `offset`.
    pub fn read(&mut self, ino: Ino, offset: u64, len: u64) -> Result<Content, Errno> {
        self.touch(|| Resource::File(ino), Access::Read);
        let content = self.filesystem().content(self, ino)?;
        let len = len.min(content.len().saturating_sub(offset));
        if len > 0 {
            self.perform(Op::Read { ino, len })?;
        }
        Ok(content)
    }

    /// Maps a file on a backend that sees no page faults. That counts as reading the pages, and
    /// any later step of the process may read them again.
    pub fn read_unseen(&mut self, ino: Ino, offset: u64, len: u64) -> Result<(), Errno> {
        self.read(ino, offset, len.div_ceil(PAGE).saturating_mul(PAGE))?;
        self.state.actors[self.actor].reads_unseen.insert(ino);
        Ok(())
    }

    pub(super) fn touch_unseen(&mut self) {
        let state = &mut *self.state;
        if state.gate.is_scheduled() {
            for ino in &state.actors[self.actor].reads_unseen {
                state.gate.touch(self.actor, Resource::File(*ino), Access::Read);
            }
        }
    }

    pub fn open(&mut self, ino: Ino, flags: i32) -> Result<u64, Errno> {
        // What a bucket mount lets one process open depends on what the others have open.
        if self.state.storage.model.capabilities().is_bucket {
            self.touch_file(ino);
        } else if self.state.storage.nodes > 1 {
            self.touch(|| Resource::File(ino), Access::Read);
        }
        self.filesystem().open(self, ino, flags)
    }

    /// `open` with `O_CREAT`, or without an entry `O_TMPFILE`. Another writer may have made the
    /// file since this one's kernel looked.
    pub fn create(
        &mut self,
        entry: Option<Entry>,
        seed: Seed,
        flags: i32,
    ) -> Result<(Ino, u64), Errno> {
        let existing = entry.as_ref().and_then(|entry| {
            let found = self.find(entry.folder, &entry.name);
            self.filesystem().lookup(self, entry, found, &|| true).ok()
        });
        match existing {
            Some(_) if flags & libc::O_EXCL != 0 => Err(Errno::EEXIST),
            Some(ino) => Ok((ino, self.open(ino, flags)?)),
            None => self.filesystem().create(self, entry, seed, flags),
        }
    }

    pub fn make(&mut self, entry: Option<Entry>, seed: Seed) -> Result<Ino, Errno> {
        self.look_at(entry.iter());
        self.filesystem().make(self, entry, seed)
    }

    pub fn link(&mut self, ino: Ino, entry: Entry) -> Result<(), Errno> {
        self.look_at([&entry]);
        self.filesystem().link(self, ino, entry)
    }

    /// `rmdir` if `folder`, else `unlink`.
    pub fn unlink(&mut self, entry: Entry, folder: bool) -> Result<(), Errno> {
        self.look_at([&entry]);
        self.filesystem().unlink(self, entry, folder)
    }

    pub fn rename(&mut self, from: Entry, to: Entry, mode: RenameMode) -> Result<(), Errno> {
        self.look_at([&from, &to]);
        self.filesystem().rename(self, from, to, mode)
    }

    /// Changes a file's length, allocated space or attributes.
    pub fn change(&mut self, change: Change) -> Result<(), Errno> {
        self.filesystem().alter(self, change)
    }

    /// Writes one piece, and says how much of it was taken.
    pub fn write(
        &mut self,
        ino: Ino,
        offset: u64,
        data: &[u8],
        mode: WriteMode,
    ) -> Result<usize, Errno> {
        self.filesystem().write(self, ino, offset, data, mode)
    }

    pub fn sync(&mut self, ino: Ino, scope: SyncScope) -> Result<(), Errno> {
        if self.state.storage.nodes > 1 {
            self.touch_file(ino);
        }
        self.filesystem().sync(self, ino, scope)
    }

    /// Removes the attribute if there is no `value`.
    pub fn set_xattr(
        &mut self,
        ino: Ino,
        name: &OsStr,
        value: Option<&[u8]>,
        flags: i32,
    ) -> Result<(), Errno> {
        self.see(ino, Aspect::Xattrs);
        self.change(self.disk().plan_xattr(ino, name.into(), value.map(Into::into), flags)?)
    }

    /// Notes all that decides whether these names can be changed, even if they then cannot.
    fn look_at<'e>(&mut self, entries: impl IntoIterator<Item = &'e Entry>) {
        for entry in entries {
            if let Ok(ino) = self.find(entry.folder, &entry.name)
                && self.disk().folder(ino).is_ok()
            {
                self.touch(|| Resource::Listing(ino), Access::Read);
                self.see(ino, Aspect::Listing);
            }
        }
    }

    /// Any `close` of a descriptor, by the process that `lock_owner` stands for.
    pub fn close(&mut self, ino: Ino, lock_owner: u64) -> Result<(), Errno> {
        let actor = self.actor;
        self.state.locks.drop_where(|lock| {
            (lock.ino, lock.actor, lock.owner) == (ino, actor, lock_owner) && lock.range.is_some()
        });
        if self.state.close_shows(self.actor, ino) {
            self.touch_file(ino);
        }
        self.filesystem().close(self, ino)
    }

    /// Whether closing any file would do something.
    pub fn has_unclosed(&self) -> bool {
        !self.state.actors[self.actor].unclosed.is_empty()
    }

    /// Closes the actor's files, as when the process and all its children have exited.
    pub fn close_all(&mut self) {
        let mut unclosed: Vec<_> = self.state.actors[self.actor].unclosed.drain().collect();
        unclosed.sort_unstable();
        for ino in unclosed {
            // Nobody is left to hear of an error.
            let _ = self.perform(Op::Close { ino });
        }
    }
}
