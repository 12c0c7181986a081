//! Mountpoint for Amazon S3, on a general-purpose bucket, with `--allow-overwrite` and
//! `--allow-delete`.
//!
//! From its `doc/SEMANTICS.md` and its source. `conformance/` checks the calls against Mountpoint's
//! own filesystem over a bucket in memory. What a crash leaves is not measured.
//!
//! # Refused
//! - Every rename, hard and symbolic links, `O_TMPFILE`, `O_SYNC`, `fallocate` and xattrs.
//! - Writing to an object without emptying it first, so also appending.
//! - A write anywhere but at the end, which drops the upload. A write after `fsync`.
//! - Reading and writing through one descriptor. On one node, opening or removing a file that is
//!   being written, or writing one that is being read.
//! - Changing an object's length, mode or times. During an upload that is accepted, and ignored.
//! - `rmdir` of a folder that the bucket has. It vanishes with its last object.
//!
//! # Seen by other nodes
//! - An upload, once it is complete: at `fsync`, or at the first `close` by the process that opened
//!   the file and after it has bytes. Otherwise it completes after the last close, and an error is
//!   seen by nobody. So a writer that is killed publishes what it had written.
//! - A folder, once an object is in it.
//! - Of two nodes' uploads of one file, the later to complete.
//! - A node's `stat` can lag, and meanwhile it cannot create a file that another has removed.
//! - A read of a replaced object gives its old bytes, or fails.
//! - Locks bind only their own node.
//!
//! # A crash
//! An upload that was not complete leaves the old object, or none. All else is stored at once.
//!
//! # Left out
//! S3 Express One Zone, the data cache, the kernel's page cache, and the limits on the size and the number of uploads.

use nix::errno::Errno;

use super::expiry::Item;
use super::objects::{self, upload};
use crate::disk::{
    Change, Content, Entry, Ino, Inode, Listed, Op, Paths, ROOT, RenameMode, Seed, SyncScope,
    Unsupported,
};
use crate::live::filesystem::{Filesystem, Local, Result, open_with};
use crate::live::handles::Role;
use crate::live::{Call, Lock, OpenFile, WriteMode};

pub(super) struct Mountpoint;

/// Whether the bucket has it, or has anything below it.
fn is_stored(call: &Call, ino: Ino) -> bool {
    match call.disk().folder(ino) {
        Ok(folder) => folder.entries.values().any(|inside| is_stored(call, *inside)),
        Err(_) => call.state.clients.bucket.has_object(ino),
    }
}

/// Whether this node would find it, if it had nothing cached.
fn exists(call: &Call, ino: Ino) -> bool {
    let Ok(folder) = call.disk().folder(ino) else {
        return is_stored(call, ino) || call.state.clients.bucket.is_new_on(call.node(), ino);
    };
    // The folder under test stands for the root of the mount.
    let is_root = folder.parent == ROOT && call.state.trace.base.get(ino).is_ok();
    is_root
        || call.state.clients.local_folders.contains(&(call.node(), ino))
        || is_stored(call, ino)
}

/// What the disk has under this name, though this node cannot see it.
fn hidden(call: &Call, entry: &Entry) -> Option<Ino> {
    call.disk().lookup(entry.folder, &entry.name).ok().filter(|ino| !exists(call, *ino))
}

fn forget_name(call: &mut Call, entry: &Entry) {
    let node = call.node();
    call.state.clients.caches.names.forget(node, entry);
}

/// Takes a folder off the disk if no node has anything in it.
fn prune(call: &mut Call, entry: &Entry) {
    let Ok(ino) = call.disk().lookup(entry.folder, &entry.name) else { return };
    let Ok(folder) = call.disk().folder(ino).cloned() else { return };
    folder.entries.keys().for_each(|name| prune(call, &Entry::new(ino, name)));
    let is_known = call.state.clients.local_folders.iter().any(|(_, local)| *local == ino);
    if !is_known && call.disk().folder(ino).is_ok_and(|folder| folder.entries.is_empty()) {
        objects::remove_unseen(call, entry.clone());
    }
}

fn set_role(call: &mut Call, handle: Option<u64>, role: Role) {
    if let Some(open) = handle.and_then(|handle| call.state.handles.get_mut(&handle)) {
        open.role = role;
    }
}

/// Completes the upload of the open file `handle`.
fn complete(call: &mut Call, handle: Option<u64>, op: Op) -> Result {
    let (ino, node) = (op.ino(), call.node());
    let result = objects::complete(call, op);
    match result {
        Ok(()) => set_role(call, handle, Role::HasUploaded),
        Err(Errno::EINTR) => {}
        Err(errno) => {
            objects::abandon(call, ino);
            set_role(call, handle, Role::HasFailed(errno));
        }
    }
    if result.is_ok() && !call.state.clients.local_folders.is_empty() {
        for entry in Paths::new(call.disk()).ancestry(ino) {
            call.state.clients.local_folders.remove(&(node, entry.folder));
        }
    }
    result
}

/// A descriptor that has been closed, though a copy of it may be left, gives way to a new one.
fn make_room(call: &mut Call, ino: Ino, uploads: bool) -> Result {
    let is_in_the_way =
        |open: &OpenFile| open.role == Role::Uploads || uploads && open.role == Role::Reads;
    let others = call.open_on_node(ino).filter(|(_, open)| is_in_the_way(open));
    let others: Vec<_> = others.map(|(handle, open)| (handle, open.was_closed)).collect();
    // Once the mount sees that an object was replaced, it is another file to it.
    let (node, is_replaced) =
        (call.node(), |handle: &u64| call.state.handles[handle].replaced.is_some());
    let (old, mut others): (Vec<_>, Vec<_>) = others.into_iter().partition(|(handle, _)| {
        is_replaced(handle) && call.state.handles[handle].role == Role::Reads
    });
    if !old.is_empty() && call.state.clients.expiry.might(node, Item::Replaced(ino)) {
        others.extend(old);
    }
    if others.iter().any(|(_, was_closed)| !was_closed) {
        return Err(call.refuse(Unsupported::OpenTwice, ino, Errno::EPERM));
    }
    for (handle, _) in others {
        complete(call, Some(handle), Op::Close { ino })?;
        set_role(call, Some(handle), Role::GaveWay);
    }
    Ok(())
}

fn refuse_sync_flags(call: &mut Call, ino: Ino, flags: i32) -> Result {
    if flags & libc::O_DSYNC == 0 {
        return Ok(());
    }
    Err(call.refuse(Unsupported::SyncFlags, ino, Errno::EINVAL))
}

impl Filesystem for Mountpoint {
    fn lookup(
        &self,
        call: &mut Call,
        entry: &Entry,
        found: Result<Ino>,
        _: &dyn Fn() -> bool,
    ) -> Result<Ino> {
        if found.is_err_and(|errno| errno != Errno::ENOENT) {
            return found;
        }
        let (node, truth) = (call.node(), found.ok().filter(|ino| exists(call, *ino)));
        let cached = call.state.clients.caches.names.oldest(node, entry).copied().flatten();
        let is_folder = cached.is_some_and(|ino| call.disk().folder(ino).is_ok());
        // The kernel remembers a folder that has just vanished.
        if is_folder && truth.is_none() && found.ok() == cached {
            let lingers = call.state.clients.expiry.lingers(node, Item::Name(entry.clone()));
            return cached.filter(|_| lingers).ok_or(Errno::ENOENT);
        }
        if cached.is_none() || !call.has_peers() {
            forget_name(call, entry);
        }
        let ino = call.cached_name(entry, truth, &|| false).ok_or(Errno::ENOENT)?;
        if call.state.clients.caches.statuses.oldest(node, &ino).is_none() && truth == Some(ino) {
            objects::revalidate(call, ino)?;
        }
        Ok(ino)
    }

    fn list(&self, call: &mut Call, ino: Ino) -> Result<Vec<Listed>> {
        let mut listing = Local.list(call, ino)?;
        listing.retain(|listed| listed.is_dots() || exists(call, listed.ino));
        // A listing brings each file's attributes with it.
        for listed in listing.iter().filter(|listed| !listed.is_dots()) {
            let entry = Entry { folder: ino, name: listed.name.clone() };
            forget_name(call, &entry);
            self.lookup(call, &entry, Ok(listed.ino), &|| false)?;
        }
        Ok(listing)
    }

    fn status(&self, call: &mut Call, ino: Ino) -> Result<Inode> {
        let (node, is_overtaken) =
            (call.node(), upload(call, ino).is_some_and(|it| it.is_overtaken));
        if is_overtaken && call.state.clients.expiry.might(node, Item::Gone(ino)) {
            return Err(Errno::ESTALE);
        }
        objects::status(call, ino).ok_or(Errno::ENOENT)
    }

    fn content(&self, call: &mut Call, ino: Ino) -> Result<Content> {
        let (node, open) = (call.node(), call.open_file().cloned());
        if open.as_ref().is_some_and(|open| open.role != Role::Reads) {
            // The kernel knows by itself that an empty file has nothing to read.
            if upload(call, ino).is_some_and(|own| own.content.is_empty())
                && call.state.clients.expiry.lingers(node, Item::Bytes(ino))
            {
                return Ok(Content::default());
            }
            return Err(call.refuse(Unsupported::ReadAndWrite, ino, Errno::EBADF));
        }
        call.mark_used();
        let (old, inode) = (open.and_then(|open| open.replaced), objects::seen(call, ino));
        let is_lost = old.is_some() || inode.as_ref().is_none_or(|inode| inode.links == 0);
        if is_lost && call.state.clients.expiry.holds(node, Item::Replaced(ino)) {
            let has_noticed = call.state.clients.expiry.might(node, Item::Gone(ino));
            return Err(if has_noticed { Errno::ESTALE } else { Errno::EIO });
        }
        old.or_else(|| inode?.content().cloned()).ok_or(Errno::EIO)
    }

    fn open(&self, call: &mut Call, ino: Ino, flags: i32) -> Result<u64> {
        refuse_sync_flags(call, ino, flags)?;
        // The kernel keeps the name that it has cached, and so does not create the file.
        if !exists(call, ino) && upload(call, ino).is_none() || call.disk().get(ino)?.links == 0 {
            return Err(Errno::ENOENT);
        }
        objects::revalidate(call, ino)?;
        let empties = flags & libc::O_TRUNC != 0;
        let uploads = match flags & libc::O_ACCMODE {
            libc::O_WRONLY => true,
            libc::O_RDWR => empties,
            _ => false,
        };
        if uploads && !empties {
            return Err(call.refuse(Unsupported::Modify, ino, Errno::EPERM));
        }
        make_room(call, ino, uploads)?;
        let handle =
            open_with(self, call, ino, if uploads { flags } else { flags & !libc::O_TRUNC })?;
        set_role(call, Some(handle), if uploads { Role::Uploads } else { Role::Reads });
        Ok(handle)
    }

    fn empty(&self, call: &mut Call, ino: Ino) -> Result {
        objects::begin(call, ino, false);
        objects::resize(call, ino, 0).inspect_err(|_| objects::abandon(call, ino))
    }

    fn create(
        &self,
        call: &mut Call,
        entry: Option<Entry>,
        seed: Seed,
        flags: i32,
    ) -> Result<(Ino, u64)> {
        let next = call.disk().next_ino();
        let Some(entry) = entry else {
            return Err(call.refuse(Unsupported::UnnamedFile, next, Errno::EOPNOTSUPP));
        };
        refuse_sync_flags(call, next, flags)?;
        if flags & libc::O_ACCMODE == libc::O_RDONLY {
            return Err(call.refuse(Unsupported::ReadAndWrite, next, Errno::EPERM));
        }
        forget_name(call, &entry);
        if hidden(call, &entry).is_some() {
            prune(call, &entry);
        }
        let ino = match hidden(call, &entry) {
            Some(ino) => call
                .disk()
                .content(ino)
                .map(drop)
                .and_then(|()| make_room(call, ino, true))
                .map(|()| ino)?,
            None => Local.make(call, Some(entry.clone()), seed)?,
        };
        let node = call.node();
        call.state.clients.caches.names.refresh(node, entry, Some(ino));
        objects::begin(call, ino, true);
        let handle = call.new_handle(ino, flags);
        set_role(call, Some(handle), Role::Uploads);
        Ok((ino, handle))
    }

    fn make(&self, call: &mut Call, entry: Option<Entry>, seed: Seed) -> Result<Ino> {
        let (node, next) = (call.node(), call.disk().next_ino());
        let Some(entry) = entry.filter(|_| seed.mode & libc::S_IFMT == libc::S_IFDIR) else {
            return Err(match seed.target {
                Some(_) => call.refuse(Unsupported::Symlink, next, Errno::EPERM),
                None => call.refuse(Unsupported::SpecialFile, next, Errno::EINVAL),
            });
        };
        forget_name(call, &entry);
        let ino = match hidden(call, &entry).filter(|ino| call.disk().folder(*ino).is_ok()) {
            Some(ino) => ino,
            None => Local.make(call, Some(entry.clone()), seed)?,
        };
        call.state.clients.local_folders.insert((node, ino));
        call.state.clients.caches.names.refresh(node, entry, Some(ino));
        Ok(ino)
    }

    fn link(&self, call: &mut Call, ino: Ino, _: Entry) -> Result {
        Err(call.refuse(Unsupported::HardLink, ino, Errno::EPERM))
    }

    fn unlink(&self, call: &mut Call, entry: Entry, folder: bool) -> Result {
        let (node, ino) = (call.node(), call.disk().lookup(entry.folder, &entry.name)?);
        if !exists(call, ino) {
            forget_name(call, &entry);
            return Err(match folder {
                true => call.refuse(Unsupported::RemoveFolder, ino, Errno::ENOENT),
                false => Errno::ENOENT,
            });
        }
        if let (Ok(inside), true) = (call.disk().folder(ino), folder) {
            let is_local = call.state.clients.local_folders.contains(&(node, ino));
            if is_stored(call, ino) || !is_local {
                return Err(Errno::EPERM);
            } else if inside.entries.values().any(|inside| exists(call, *inside)) {
                return Err(Errno::ENOTEMPTY);
            }
            call.state.clients.local_folders.remove(&(node, ino));
            forget_name(call, &entry);
            return Ok(());
        }
        if upload(call, ino).is_some() {
            return Err(call.refuse(Unsupported::RemoveOpenFile, ino, Errno::EPERM));
        }
        if call.state.clients.bucket.is_uploaded_to(ino) {
            objects::overtake(call, ino);
            call.state.clients.bucket.hide(ino);
        } else {
            Local.unlink(call, entry.clone(), folder)?;
        }
        forget_name(call, &entry);
        Ok(())
    }

    fn rename(&self, call: &mut Call, from: Entry, _: Entry, mode: RenameMode) -> Result {
        let (node, ino) =
            (call.node(), call.disk().lookup(from.folder, &from.name).unwrap_or(ROOT));
        // Once a mount has learnt that its bucket has no rename, it says ENOSYS of folders too.
        let has_learnt = call.state.clients.expiry.might(node, Item::Gone(ino));
        let errno = match mode {
            RenameMode::Replace if has_learnt || call.disk().folder(ino).is_err() => Errno::ENOSYS,
            RenameMode::Replace => Errno::EPERM,
            // The kernel turns ENOSYS into this if there are flags, and would remember that.
            _ => Errno::EINVAL,
        };
        Err(call.refuse(Unsupported::Rename, ino, errno))
    }

    fn alter(&self, call: &mut Call, change: Change) -> Result {
        let (node, ino) = (call.node(), change.ino());
        let is_local = call.state.clients.local_folders.contains(&(node, ino));
        let (what, errno) = match change {
            Change::Allocate { .. } => (Unsupported::Allocate, Errno::EOPNOTSUPP),
            Change::SetXattr { .. } => (Unsupported::Xattr, Errno::EOPNOTSUPP),
            _ if is_local || upload(call, ino).is_some() => return Ok(()),
            Change::Resize { .. } => (Unsupported::Modify, Errno::EPERM),
            _ => (Unsupported::Attributes, Errno::EPERM),
        };
        Err(call.refuse(what, ino, errno))
    }

    fn write(
        &self,
        call: &mut Call,
        ino: Ino,
        offset: u64,
        data: &[u8],
        mode: WriteMode,
    ) -> Result<usize> {
        let end = upload(call, ino).map_or(0, |own| own.content.len());
        let written = match call.open_file().map_or(Role::GaveWay, |open| open.role) {
            Role::Uploads if mode.append || offset == end => {
                call.mark_used();
                objects::write(call, ino, end, data, mode)
            }
            Role::Uploads => Err(call.refuse(Unsupported::WriteOutOfOrder, ino, Errno::EINVAL)),
            Role::HasFailed(errno) => return Err(errno),
            Role::HasUploaded => {
                return Err(call.refuse(Unsupported::WriteAfterSync, ino, Errno::EIO));
            }
            Role::GaveWay => return Err(call.refuse(Unsupported::OpenTwice, ino, Errno::EBADF)),
            Role::Reads => return Err(call.refuse(Unsupported::Modify, ino, Errno::EBADF)),
        };
        if let Some(errno) = written.err().filter(|errno| *errno != Errno::EINTR) {
            objects::abandon(call, ino);
            set_role(call, call.handle, Role::HasFailed(errno));
        }
        written
    }

    fn sync(&self, call: &mut Call, ino: Ino, scope: SyncScope) -> Result {
        match call.open_file().map(|open| open.role) {
            Some(Role::Uploads) => complete(call, call.handle, Op::Sync { ino, scope }),
            Some(Role::HasFailed(errno)) => Err(errno),
            _ => Ok(()),
        }
    }

    fn close(&self, call: &mut Call, ino: Ino) -> Result {
        let has_bytes = upload(call, ino).is_some_and(|own| !own.content.is_empty());
        let Some(open) = call.handle.and_then(|handle| call.state.handles.get_mut(&handle)) else {
            return Ok(());
        };
        open.was_closed = true;
        match open.role {
            Role::Uploads if has_bytes && open.opener == call.process => {
                complete(call, call.handle, Op::Close { ino })
            }
            Role::HasFailed(errno) => Err(errno),
            _ => Ok(()),
        }
    }

    fn release(&self, call: &mut Call, open: &OpenFile) {
        if open.role == Role::Uploads {
            let _ = complete(call, None, Op::Close { ino: open.ino });
        }
    }

    fn lock(&self, _: &mut Call, _: &Lock, _: i32) -> Result<bool> {
        Ok(false)
    }
}
