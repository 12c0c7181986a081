//! The calls that look at a disk, open files and take locks. Those that store are in `store`.

use std::ffi::OsStr;
use std::sync::atomic::Ordering::Relaxed;

use nix::errno::Errno;

use super::observe::Aspect;
use super::{Call, Lock, LockScope};
use crate::disk::{
    Change, Content, Entry, Ino, Inode, InquiryKind, Listed, Name, Node, Op, RenameMode, Seed,
};
use crate::scheduler::{Access, Resource};

impl Call<'_> {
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

    /// The process has been shown something that is not modelled, so no other disk is like this.
    pub fn see_unknown(&mut self) {
        self.state.observer = None;
    }

    /// A step of a path that the process has given.
    pub fn lookup(&mut self, folder: Ino, name: &OsStr) -> Result<Ino, Errno> {
        let ino = self.find(folder, name)?;
        if ino < self.state.trace.base.next_ino()
            && self.state.actors[self.actor].looked_up.insert(ino)
        {
            self.inquire(InquiryKind::Lookup, ino)?;
        }
        Ok(ino)
    }

    fn find(&mut self, folder: Ino, name: &OsStr) -> Result<Ino, Errno> {
        self.touch(|| Resource::Name(Entry::new(folder, name)), Access::Read);
        if let Some(observer) = &mut self.state.observer {
            observer.lookup(folder, name);
        }
        self.disk().folder(folder)?;
        self.disk().permits(folder, libc::X_OK)?;
        self.disk().lookup(folder, name)
    }

    pub fn stat(&mut self, ino: Ino) -> Result<&Inode, Errno> {
        self.inquire(InquiryKind::Stat, ino)?;
        self.status(ino)
    }

    pub fn access(&mut self, ino: Ino, mask: i32) -> Result<(), Errno> {
        self.inquire(InquiryKind::Stat, ino)?;
        self.disk().permits(ino, mask)
    }

    /// For a call that shows a part of what `stat` does.
    pub fn status(&mut self, ino: Ino) -> Result<&Inode, Errno> {
        if self.disk().content(ino).is_ok() {
            self.touch(|| Resource::File(ino), Access::Read);
        }
        self.see(ino, Aspect::Status);
        self.disk().get(ino)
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

    /// For going on with a listing that did not fit in one call.
    pub fn list_again(&mut self, ino: Ino) -> Result<Vec<Listed>, Errno> {
        self.touch(|| Resource::Listing(ino), Access::Read);
        self.see(ino, Aspect::Listing);
        self.disk().listing(ino, self.state.order)
    }

    /// The inode, for its extended attributes.
    pub fn with_xattrs(&mut self, ino: Ino) -> Result<&Inode, Errno> {
        self.see(ino, Aspect::Xattrs);
        self.disk().get(ino)
    }

    /// A snapshot of the file, of which the caller reads `len` bytes at `offset`.
    pub fn read(&mut self, ino: Ino, offset: u64, len: u64) -> Result<Content, Errno> {
        self.touch(|| Resource::File(ino), Access::Read);
        let content = self.disk().content(ino)?.clone();
        let len = len.min(content.len().saturating_sub(offset));
        if len > 0 {
            self.perform(Op::Read { ino, len })?;
        }
        Ok(content)
    }

    /// A number that no other open file has had.
    pub fn new_handle(&mut self, ino: Ino) -> u64 {
        let handle = self.live.serial.fetch_add(1, Relaxed);
        self.state.handles.insert(handle, ino);
        handle
    }

    pub fn open_folder(&mut self, ino: Ino) -> u64 {
        let handle = self.new_handle(ino);
        self.state.actors[self.actor].open_folders.push(handle);
        handle
    }

    pub fn open(&mut self, ino: Ino, flags: i32) -> Result<u64, Errno> {
        let (reads, writes) =
            (flags & libc::O_ACCMODE != libc::O_WRONLY, flags & libc::O_ACCMODE != libc::O_RDONLY);
        let truncates = flags & libc::O_TRUNC != 0;
        let write = writes || truncates;
        self.disk().content(ino)?;
        self.disk().permits(
            ino,
            if reads { libc::R_OK } else { 0 } | if write { libc::W_OK } else { 0 },
        )?;
        if !truncates {
            let only_appends = !reads && flags & libc::O_APPEND != 0;
            self.see(ino, if only_appends { Aspect::End } else { Aspect::Body });
        }
        self.perform(Op::Open { ino, write })?;
        if truncates {
            self.change(Change::Resize { ino, len: 0 })?;
        }
        Ok(self.new_handle(ino))
    }

    /// `open` with `O_CREAT`, or without an entry `O_TMPFILE`. Another writer may have made the
    /// file since this one's kernel looked.
    pub fn create(
        &mut self,
        entry: Option<Entry>,
        seed: Seed,
        flags: i32,
    ) -> Result<(Ino, u64), Errno> {
        let existing = entry.as_ref().and_then(|entry| self.find(entry.folder, &entry.name).ok());
        if let Some(ino) = existing.filter(|_| flags & libc::O_EXCL == 0) {
            return Ok((ino, self.open(ino, flags)?));
        }
        let ino = self.make(entry, seed)?;
        Ok((ino, self.new_handle(ino)))
    }

    pub fn make(&mut self, entry: Option<Entry>, seed: Seed) -> Result<Ino, Errno> {
        let ino = self.disk().next_ino();
        self.look_at(entry.iter());
        self.change(self.disk().plan_create(entry, seed)?)?;
        Ok(ino)
    }

    pub fn link(&mut self, ino: Ino, entry: Entry) -> Result<(), Errno> {
        self.look_at([&entry]);
        self.change(self.disk().plan_link(ino, entry)?)
    }

    /// `rmdir` if `folder`, else `unlink`.
    pub fn unlink(&mut self, entry: Entry, folder: bool) -> Result<(), Errno> {
        self.look_at([&entry]);
        self.change(self.disk().plan_unlink(entry, folder)?)
    }

    pub fn rename(&mut self, from: Entry, to: Entry, mode: RenameMode) -> Result<(), Errno> {
        self.look_at([&from, &to]);
        self.disk().plan_rename(from, to, mode)?.map_or(Ok(()), |change| self.change(change))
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
        if self.state.actors[actor].unclosed.remove(&ino) {
            self.perform(Op::Close { ino })
        } else {
            Ok(())
        }
    }

    /// Whether closing any file would do something.
    pub fn has_unclosed(&self) -> bool {
        !self.state.actors[self.actor].unclosed.is_empty()
    }

    /// As when the last of the process and its children has exited.
    pub fn close_all(&mut self) {
        let mut unclosed: Vec<_> = self.state.actors[self.actor].unclosed.drain().collect();
        unclosed.sort_unstable();
        for ino in unclosed {
            // Nobody is left to hear of an error.
            let _ = self.perform(Op::Close { ino });
        }
    }

    /// The last descriptor of an open file is gone.
    pub fn release(&mut self, handle: u64) {
        self.state.locks.drop_where(|lock| lock.handle == handle);
        self.state.actors[self.actor].open_folders.retain(|open| *open != handle);
        if let Some(ino) = self.state.handles.remove(&handle) {
            self.state.reclaim(ino);
        }
    }

    pub fn lock_scope(&self) -> LockScope {
        self.state.locks.scope
    }

    pub fn blocker(&mut self, wanted: &Lock) -> Option<Lock> {
        self.touch(|| Resource::Lock(wanted.ino), Access::Read);
        self.state.locks.blocker(wanted).cloned()
    }

    /// Takes or drops `lock`. If it `waits`, `answer` may be called later, by whoever unlocks.
    pub fn set_lock(
        &mut self,
        lock: Lock,
        waits: bool,
        request: u64,
        answer: impl FnOnce(Result<(), Errno>) + Send + 'static,
    ) {
        self.contend(lock.ino);
        if self.state.locks.try_set(&lock) {
            answer(Ok(()));
        } else if waits {
            self.state.locks.wait(lock, request, answer);
        } else {
            self.deny_lock();
            answer(Err(Errno::EAGAIN));
        }
    }

    /// Notes an attempt on a lock, wherever the lock itself is kept.
    pub fn contend(&mut self, ino: Ino) {
        self.touch(|| Resource::Lock(ino), Access::Write);
    }

    pub fn deny_lock(&mut self) {
        self.state.actors[self.actor].denied_a_lock = true;
    }
}
