//! What each call does. The provided methods are a local filesystem's, which the models in `remote`
//! override.

use nix::errno::Errno;

use super::observe::Aspect;
use super::{Call, Lock, OpenFile, WriteMode};
use crate::disk::{Change, Content, Entry, Ino, Inode, Listed, Op, RenameMode, Seed, SyncScope};

pub(super) type Result<T = ()> = std::result::Result<T, Errno>;

pub(super) struct Local;

impl Filesystem for Local {}

pub(super) trait Filesystem {
    /// `found` is what the disk has. `creates` tells whether the caller is about to make a name.
    fn lookup(
        &self,
        _: &mut Call,
        _: &Entry,
        found: Result<Ino>,
        _creates: &dyn Fn() -> bool,
    ) -> Result<Ino> {
        found
    }

    fn list(&self, call: &mut Call, ino: Ino) -> Result<Vec<Listed>> {
        call.disk().listing(ino, call.state.order)
    }

    fn status(&self, call: &mut Call, ino: Ino) -> Result<Inode> {
        call.disk().get(ino).cloned()
    }

    fn content(&self, call: &mut Call, ino: Ino) -> Result<Content> {
        call.disk().content(ino).cloned()
    }

    fn open(&self, call: &mut Call, ino: Ino, flags: i32) -> Result<u64> {
        open_with(self, call, ino, flags)
    }

    /// Empties a file that is opened with `O_TRUNC`.
    fn empty(&self, call: &mut Call, ino: Ino) -> Result {
        self.alter(call, Change::Resize { ino, len: 0 })
    }

    /// Makes a file that its caller has found no sign of, and opens it.
    fn create(
        &self,
        call: &mut Call,
        entry: Option<Entry>,
        seed: Seed,
        flags: i32,
    ) -> Result<(Ino, u64)> {
        let ino = self.make(call, entry, seed)?;
        Ok((ino, call.new_handle(ino, flags)))
    }

    fn make(&self, call: &mut Call, entry: Option<Entry>, seed: Seed) -> Result<Ino> {
        let ino = call.disk().next_ino();
        call.perform(Op::Change(call.disk().plan_create(entry, seed)?)).map(|()| ino)
    }

    fn link(&self, call: &mut Call, ino: Ino, entry: Entry) -> Result {
        call.perform(Op::Change(call.disk().plan_link(ino, entry)?))
    }

    fn unlink(&self, call: &mut Call, entry: Entry, folder: bool) -> Result {
        call.perform(Op::Change(call.disk().plan_unlink(entry, folder)?))
    }

    fn rename(&self, call: &mut Call, from: Entry, to: Entry, mode: RenameMode) -> Result {
        let change = call.disk().plan_rename(from, to, mode)?;
        change.map_or(Ok(()), |change| call.perform(Op::Change(change)))
    }

    /// A change of a length, of space or of attributes.
    fn alter(&self, call: &mut Call, change: Change) -> Result {
        call.perform(Op::Change(change))
    }

    fn write(
        &self,
        call: &mut Call,
        ino: Ino,
        offset: u64,
        data: &[u8],
        mode: WriteMode,
    ) -> Result<usize> {
        call.write_to_disk(ino, offset, data, mode)
    }

    fn sync(&self, call: &mut Call, ino: Ino, scope: SyncScope) -> Result {
        call.perform(Op::Sync { ino, scope })
    }

    fn close(&self, call: &mut Call, ino: Ino) -> Result {
        let was_written = call.state.actors[call.actor].unclosed.remove(&ino);
        if was_written { call.perform(Op::Close { ino }) } else { Ok(()) }
    }

    /// The last descriptor of an open file is gone, and so is its handle.
    fn release(&self, _: &mut Call, _: &OpenFile) {}

    /// Whether the lock binds other nodes. Its file was opened with `flags`.
    fn lock(&self, _: &mut Call, _: &Lock, _flags: i32) -> Result<bool> {
        Ok(true)
    }
}

/// Opens a file as a local filesystem does, but leaves emptying it to `filesystem`.
pub(super) fn open_with(
    filesystem: &(impl Filesystem + ?Sized),
    call: &mut Call,
    ino: Ino,
    flags: i32,
) -> Result<u64> {
    let truncates = flags & libc::O_TRUNC != 0;
    let (reads, write) = (reads(flags), writes(flags) || truncates);
    call.disk().content(ino)?;
    call.disk()
        .permits(ino, if reads { libc::R_OK } else { 0 } | if write { libc::W_OK } else { 0 })?;
    if !truncates {
        let only_appends = !reads && flags & libc::O_APPEND != 0;
        call.see(ino, if only_appends { Aspect::End } else { Aspect::Body });
    }
    call.perform(Op::Open { ino, write })?;
    let handle = call.new_handle(ino, flags);
    let emptied = if truncates { filesystem.empty(call, ino) } else { Ok(()) };
    emptied.map(|()| handle).inspect_err(|_| call.release(handle))
}

pub(super) fn reads(flags: i32) -> bool {
    flags & libc::O_ACCMODE != libc::O_WRONLY
}

pub(super) fn writes(flags: i32) -> bool {
    flags & libc::O_ACCMODE != libc::O_RDONLY
}
