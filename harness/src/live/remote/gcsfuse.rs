//! Cloud Storage FUSE 3 on a flat bucket, with its defaults on a large machine such as a GPU node.
//!
//! From its `docs/semantics.md` and its source. Nothing here is measured.
//!
//! # Refused
//! - Hard links, `O_TMPFILE`, `fallocate`, xattrs, special files, and `renameat2` with any flag.
//! - Renaming a folder that holds a new file which is not closed yet.
//! - Storing a file that another node has replaced, renamed or removed since it was opened. So of
//!   two nodes that write one file, the first to close wins. Reading such a file fails too.
//!
//! # Seen by other nodes
//! - A new file that is written in order, once it is closed. `fsync` does nothing to it. Reading,
//!   renaming or shortening it, or writing elsewhere than at its end, stores what it has so far.
//! - Any other file, whole, at each `fsync` and `close`. So a writer that is killed publishes what
//!   it had written.
//! - The rename of a file, at once. That of a folder, one object at a time. On a small machine
//!   `--rename-dir-limit` is 0, and the rename of a folder with anything in it fails instead.
//! - A node caches names and attributes for good: until it lists the folder or opens the file. It
//!   does not cache that a name is missing. (A small machine does, for 5 s, and the rest for 60 s.)
//! - Locks bind only their own node, and `chmod` does nothing.
//!
//! # A crash
//! A file that was not stored leaves the old object, or none. All else is stored at once.
//!
//! # Left out
//! Hierarchical buckets, the file cache, and an open that trusts cached attributes.

use nix::errno::Errno;

use super::objects::{self, Upload, upload};
use crate::disk::{
    Attributes, Change, Content, Entry, Ino, Inode, Listed, Op, RenameMode, Seed, SyncScope,
    Unsupported,
};
use crate::live::filesystem::{Filesystem, Local, Result, open_with};
use crate::live::{Call, Lock, OpenFile, WriteMode};

pub(super) struct Gcsfuse;

/// Stores this node's version of a file, unless another node came first.
fn store(call: &mut Call, op: Op) -> Result {
    let ino = op.ino();
    let result = match upload(call, ino) {
        Some(Upload { is_overtaken: true, .. }) => Err(Errno::ESTALE),
        // A staged file can be sent again, but the bytes that were streamed are gone.
        Some(Upload { is_streamed: true, failure: Some(errno), .. }) => Err(*errno),
        _ => objects::complete(call, op),
    };
    upload(call, ino).into_iter().for_each(|own| own.failure = result.err());
    result
}

/// After its last close. That of a process which was killed has not been seen.
fn store_or_drop(call: &mut Call, ino: Ino) {
    let has_failed = upload(call, ino).is_some_and(|own| own.failure.is_some());
    if has_failed || store(call, Op::Close { ino }).is_err() {
        objects::abandon(call, ino);
    }
}

fn end_streaming(call: &mut Call, ino: Ino) -> Result {
    let is_streamed = upload(call, ino).is_some_and(|own| own.is_streamed);
    if is_streamed { store(call, Op::Close { ino }) } else { Ok(()) }
}

fn forget_name(call: &mut Call, entry: &Entry) {
    let node = call.node();
    call.state.clients.caches.names.forget(node, entry);
}

/// The bucket has no rename for a folder, so its objects move in the order of their names.
fn move_folder(call: &mut Call, from: Entry, to: Entry) -> Result {
    let ino = call.disk().lookup(from.folder, &from.name)?;
    let Ok(folder) = call.disk().folder(ino).cloned() else {
        objects::overtake(call, ino);
        return Local.rename(call, from, to, RenameMode::Replace);
    };
    let target = match call.disk().lookup(to.folder, &to.name) {
        Ok(empty) => empty,
        Err(_) => Local.make(call, Some(to), Seed::new(call.disk().get(ino)?.mode))?,
    };
    for name in folder.entries.keys() {
        move_folder(call, Entry::new(ino, name), Entry::new(target, name))?;
    }
    Local.unlink(call, from, true)
}

impl Filesystem for Gcsfuse {
    fn lookup(
        &self,
        call: &mut Call,
        entry: &Entry,
        found: Result<Ino>,
        creates: &dyn Fn() -> bool,
    ) -> Result<Ino> {
        if !call.has_peers() || found.is_err_and(|errno| errno != Errno::ENOENT) {
            return found;
        }
        let truth = found.ok().filter(|ino| objects::seen(call, *ino).is_some());
        // An object is looked for by its whole path, so a folder that is gone hides nothing.
        let (node, names) = (call.node(), &call.state.clients.caches.names);
        let cached = names.oldest(node, entry).copied().flatten();
        if cached.is_some_and(|ino| call.disk().folder(ino).is_ok()) {
            forget_name(call, entry);
        }
        let known = call.cached_name(entry, truth, creates);
        if known.is_none() {
            forget_name(call, entry);
        }
        known.ok_or(Errno::ENOENT)
    }

    fn list(&self, call: &mut Call, ino: Ino) -> Result<Vec<Listed>> {
        let (node, mut listing) = (call.node(), Local.list(call, ino)?);
        listing.retain(|listed| objects::seen(call, listed.ino).is_some());
        call.state.clients.caches.names.forget_where(node, |entry| entry.folder == ino);
        for listed in &listing {
            call.state.clients.caches.statuses.forget(node, &listed.ino);
        }
        Ok(listing)
    }

    fn status(&self, call: &mut Call, ino: Ino) -> Result<Inode> {
        objects::status(call, ino).ok_or_else(|| call.gone())
    }

    fn content(&self, call: &mut Call, ino: Ino) -> Result<Content> {
        end_streaming(call, ino)?;
        if call.open_file().is_some_and(|open| open.replaced.is_some()) {
            return Err(Errno::ESTALE);
        }
        objects::seen(call, ino).and_then(|inode| inode.content().cloned()).ok_or(Errno::ESTALE)
    }

    fn open(&self, call: &mut Call, ino: Ino, flags: i32) -> Result<u64> {
        objects::revalidate(call, ino)?;
        open_with(self, call, ino, flags)
    }

    fn create(
        &self,
        call: &mut Call,
        entry: Option<Entry>,
        seed: Seed,
        flags: i32,
    ) -> Result<(Ino, u64)> {
        let taken = entry.as_ref().and_then(|it| call.disk().lookup(it.folder, &it.name).ok());
        entry.iter().for_each(|entry| forget_name(call, entry));
        let ino = match taken.filter(|ino| objects::seen(call, *ino).is_none()) {
            Some(unfinished) => unfinished,
            None if entry.is_none() => {
                let ino = call.disk().next_ino();
                return Err(call.refuse(Unsupported::UnnamedFile, ino, Errno::EOPNOTSUPP));
            }
            None => Local.make(call, entry, seed)?,
        };
        objects::begin(call, ino, true);
        Ok((ino, call.new_handle(ino, flags)))
    }

    fn make(&self, call: &mut Call, entry: Option<Entry>, seed: Seed) -> Result<Ino> {
        if ![libc::S_IFDIR, libc::S_IFLNK].contains(&(seed.mode & libc::S_IFMT)) {
            let ino = call.disk().next_ino();
            return Err(call.refuse(Unsupported::SpecialFile, ino, Errno::EOPNOTSUPP));
        }
        entry.iter().for_each(|entry| forget_name(call, entry));
        Local.make(call, entry, seed)
    }

    fn link(&self, call: &mut Call, ino: Ino, _: Entry) -> Result {
        // The daemon says ENOSYS, which recent kernels remember and turn into this.
        Err(call.refuse(Unsupported::HardLink, ino, Errno::EPERM))
    }

    fn unlink(&self, call: &mut Call, entry: Entry, folder: bool) -> Result {
        let ino = call.disk().lookup(entry.folder, &entry.name)?;
        forget_name(call, &entry);
        Local.unlink(call, entry, folder)?;
        objects::overtake(call, ino);
        Ok(())
    }

    fn rename(&self, call: &mut Call, from: Entry, to: Entry, mode: RenameMode) -> Result {
        let ino = call.disk().lookup(from.folder, &from.name)?;
        if mode != RenameMode::Replace {
            return Err(call.refuse(Unsupported::RenameFlags, ino, Errno::EINVAL));
        }
        let Some(Change::Rename { replaced, .. }) =
            call.disk().plan_rename(from.clone(), to.clone(), mode)?
        else {
            return Ok(());
        };
        let inside = Vec::from_iter(call.disk().walk(ino).into_iter().map(|(_, ino, _)| ino));
        let is_new = |call: &mut Call, ino| {
            upload(call, ino).is_some() && !call.state.clients.bucket.has_object(ino)
        };
        if let Some(open) = inside.into_iter().find(|ino| is_new(call, *ino)) {
            return Err(call.refuse(Unsupported::RenameOpenFile, open, Errno::EOPNOTSUPP));
        }
        store(call, Op::Close { ino })?;
        [&from, &to].into_iter().for_each(|entry| forget_name(call, entry));
        move_folder(call, from, to)?;
        replaced.into_iter().for_each(|replaced| objects::overtake(call, replaced));
        Ok(())
    }

    fn alter(&self, call: &mut Call, change: Change) -> Result {
        match change {
            Change::Resize { ino, len } => {
                if upload(call, ino).is_some_and(|own| len < own.content.len()) {
                    end_streaming(call, ino)?;
                }
                objects::begin(call, ino, false);
                objects::resize(call, ino, len)?;
                let is_open = call.open_on_node(ino).next().is_some();
                if is_open {
                    return Ok(());
                }
                store(call, Op::Close { ino }).inspect_err(|_| objects::abandon(call, ino))
            }
            Change::SetAttributes {
                ino,
                attributes: Attributes { mtime: mtime @ Some(_), .. },
            } => {
                let attributes = Attributes { mtime, ..Attributes::default() };
                Local.alter(call, Change::SetAttributes { ino, attributes })
            }
            Change::SetAttributes { .. } => Ok(()),
            Change::SetXattr { ino, .. } => {
                Err(call.refuse(Unsupported::Xattr, ino, Errno::EOPNOTSUPP))
            }
            _ => Err(call.refuse(Unsupported::Allocate, change.ino(), Errno::EOPNOTSUPP)),
        }
    }

    fn write(
        &self,
        call: &mut Call,
        ino: Ino,
        offset: u64,
        data: &[u8],
        mode: WriteMode,
    ) -> Result<usize> {
        let end = objects::begin(call, ino, false).content.len();
        let offset = if mode.append { end } else { offset };
        if offset != end {
            end_streaming(call, ino)?;
            objects::begin(call, ino, false);
        }
        let len = objects::write(call, ino, offset, data, mode)?;
        if mode.sync {
            self.sync(call, ino, SyncScope::Whole)?;
        }
        Ok(len)
    }

    fn sync(&self, call: &mut Call, ino: Ino, _: SyncScope) -> Result {
        let is_staged = upload(call, ino).is_some_and(|own| !own.is_streamed);
        if is_staged { store(call, Op::Sync { ino, scope: SyncScope::Whole }) } else { Ok(()) }
    }

    fn close(&self, call: &mut Call, ino: Ino) -> Result {
        store(call, Op::Close { ino })
    }

    fn release(&self, call: &mut Call, open: &OpenFile) {
        if call.open_on_node(open.ino).next().is_none() {
            store_or_drop(call, open.ino);
        }
    }

    fn lock(&self, _: &mut Call, _: &Lock, _: i32) -> Result<bool> {
        Ok(false)
    }
}
