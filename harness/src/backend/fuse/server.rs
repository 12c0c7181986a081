//! Translates FUSE requests into calls on the live disk.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use fuser::{
    AccessFlags, BsdFileFlags, FileAttr, FileHandle, Filesystem, FopenFlags, Generation, INodeNo,
    InitFlags, IoctlFlags, KernelConfig, LockOwner, OpenFlags, Owner, RenameFlags, ReplyAttr,
    ReplyCreate, ReplyData, ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyIoctl, ReplyLock,
    ReplyLseek, ReplyOpen, ReplyStatfs, ReplyWrite, ReplyXattr, Request, RequestId, TimeOrNow,
    WriteFlags,
};
use nix::errno::Errno;
use parking_lot::Mutex;

use super::attributes::{disk_time, file_attr, file_type};
use super::callers::Callers;
use super::handles::TELL_HANDLE;
use super::linger::Linger;
use crate::disk::{
    Attributes, Backing, Change, Entry, Hasher, Ino, Listed, PAGE, PIECE, RenameMode, Seed,
    SyncScope,
};
use crate::live::{Call, Caller, Live, Lock, LockKind, Reach, WriteMode, check_alignment};
use crate::scheduler::Pace;

const NEVER_CACHED: Duration = Duration::ZERO;
const UNTIL_FORGOTTEN: Duration = Duration::from_secs(1 << 24);
/// A reply can have only so many parts.
const MOST_SLICES: usize = 512;

pub struct Server {
    live: Arc<Live>,
    actor: usize,
    callers: Arc<Callers>,
    thread: Arc<AtomicI32>,
    listings: Mutex<HashMap<u64, Vec<Listed>>>,
    maps_direct_files: bool,
    linger: Option<Linger>,
}

/// What the kernel is told of an inode that it reached by name.
struct Found {
    attr: FileAttr,
    name_ttl: Duration,
    generation: Generation,
}

/// Sends the error, or else binds the value and goes on to answer with it.
macro_rules! answer {
    ($reply:ident, $result:expr, $value:pat => $answer:expr) => {
        match $result {
            Ok($value) => $answer,
            Err(errno) => $reply.error(fuser::Errno::from_i32(errno as i32)),
        }
    };
}

fn found(call: &mut Call, ino: Ino) -> Result<Found, Errno> {
    let attr = file_attr(ino, call.disk().get(ino)?);
    let name_ttl = if call.has_single_view() { UNTIL_FORGOTTEN } else { NEVER_CACHED };
    Ok(Found { attr, name_ttl, generation: Generation(call.generation()) })
}

fn seed(mode: u32, owner: Owner) -> Seed {
    Seed { mode, uid: owner.uid, gid: owner.gid, target: None }
}

fn reply_xattr(reply: ReplyXattr, value: Result<Vec<u8>, Errno>, room: u32) {
    let fitting = value.and_then(|value| {
        if room == 0 || value.len() <= room as usize { Ok(value) } else { Err(Errno::ERANGE) }
    });
    answer!(reply, fitting, value => if room == 0 { reply.size(value.len() as u32) } else { reply.data(&value) });
}

impl Server {
    pub fn new(
        live: Arc<Live>,
        actor: usize,
        callers: Arc<Callers>,
        thread: Arc<AtomicI32>,
    ) -> Self {
        let listings = Mutex::default();
        Self { live, actor, callers, thread, listings, maps_direct_files: false, linger: None }
    }

    pub fn lingering_on(self, device: OwnedFd) -> Self {
        Self { linger: Some(Linger::on(device)), ..self }
    }

    fn linger(&self) {
        self.linger.iter().for_each(Linger::wait);
    }

    fn meet(&self, request: &Request) {
        self.live.set_caller(self.actor, Caller::Inside(request.pid()));
    }

    /// Answers a call that may be stalled from another thread, so that this one serves the rest.
    fn when_due(&self, answer: impl FnOnce() + Send + 'static) {
        if !self.live.claim_stall(self.actor) {
            answer();
            return self.linger();
        }
        let live = self.live.clone();
        std::thread::spawn(move || {
            live.sit_out_stall();
            answer();
        });
    }

    fn serve<T>(
        &self,
        pace: Pace,
        work: impl FnOnce(&mut Call) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        if self.thread.load(Relaxed) == 0 {
            self.thread.store(nix::unistd::gettid().as_raw(), Relaxed);
        }
        work(&mut self.live.enter(self.actor, pace)?)
    }

    fn done(
        &self,
        reply: ReplyEmpty,
        pace: Pace,
        work: impl FnOnce(&mut Call) -> Result<(), Errno>,
    ) {
        let result = self.serve(pace, work);
        self.when_due(move || answer!(reply, result, () => reply.ok()));
    }

    fn entry(
        &self,
        reply: ReplyEntry,
        pace: Pace,
        work: impl FnOnce(&mut Call) -> Result<Ino, Errno>,
    ) {
        let result = self.serve(pace, |call| work(call).and_then(|ino| found(call, ino)));
        self.when_due(move || answer!(reply, result, found => reply.entry_with_ttls(&NEVER_CACHED, &found.name_ttl, &found.attr, found.generation)));
    }

    fn make(&self, reply: ReplyEntry, parent: INodeNo, name: &OsStr, seed: Seed) {
        self.entry(reply, Pace::Step, |call| call.make(Some(Entry::new(parent.0, name)), seed));
    }

    fn remove(&self, reply: ReplyEmpty, entry: Entry, folder: bool) {
        self.done(reply, Pace::Step, |call| call.unlink(entry, folder));
    }

    fn open_new(
        &self,
        request: &Request,
        reply: ReplyCreate,
        entry: Option<Entry>,
        seed: Seed,
        flags: i32,
    ) {
        let result = self.serve(Pace::Step, |call| {
            let (ino, handle) =
                call.by(|| self.callers.process(request.pid())).create(entry, seed, flags)?;
            Ok((found(call, ino)?, FileHandle(handle)))
        });
        let flags = self.open_flags(flags);
        self.when_due(move || answer!(reply, result, (found, handle) => {
            reply.created_with_ttls(&NEVER_CACHED, &found.name_ttl, &found.attr, found.generation, handle, flags);
        }));
    }

    /// The page cache would hide errors and short writes from `write()`. Before Linux 6.6 a file
    /// cannot be mapped without it, so there files that are only read keep it.
    fn open_flags(&self, flags: i32) -> FopenFlags {
        if self.maps_direct_files || flags & libc::O_ACCMODE != libc::O_RDONLY {
            FopenFlags::FOPEN_DIRECT_IO
        } else {
            FopenFlags::empty()
        }
    }

    fn lock(
        &self,
        ino: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        kind: i32,
        pid: u32,
    ) -> Lock {
        let kind = match kind {
            libc::F_RDLCK => LockKind::Shared,
            libc::F_WRLCK => LockKind::Exclusive,
            _ => LockKind::Unlock,
        };
        Lock {
            ino: ino.0,
            actor: self.actor,
            owner: owner.0,
            handle: handle.0,
            range: None,
            kind,
            pid,
            reach: Reach::default(),
        }
    }

    fn set_lock(&self, request: &Request, lock: Lock, wait: bool, reply: ReplyEmpty) {
        let finish = |result: Result<(), Errno>| answer!(reply, result, () => reply.ok());
        match self.live.enter(self.actor, Pace::Step) {
            Ok(mut call) => call.set_lock(lock, wait, request.request_id().0, finish),
            Err(errno) => finish(Err(errno)),
        }
    }
}

impl Filesystem for Server {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let needed = InitFlags::FUSE_ATOMIC_O_TRUNC
            | InitFlags::FUSE_POSIX_LOCKS
            | InitFlags::FUSE_FLOCK_LOCKS;
        config
            .add_capabilities(needed)
            .map_err(|lacking| io::Error::other(format!("this kernel's FUSE lacks {lacking:?}")))?;
        self.maps_direct_files =
            config.add_capabilities(InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP).is_ok();
        config
            .set_max_write(PIECE as u32)
            .map_err(|_| io::Error::other("FUSE refused the write size"))?;
        Ok(())
    }

    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), fuser::Errno> {
        self.live.interrupt(self.actor, request.0);
        Ok(())
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.entry(reply, Pace::Lookup(Hasher::of((parent.0, name))), |call| {
            call.lookup_for(parent.0, name, &|| self.callers.creates(request.pid(), name))
        });
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let attr = self.serve(Pace::Step, |call| Ok(file_attr(ino.0, &call.stat(ino.0)?)));
        answer!(reply, attr, attr => reply.attr(&NEVER_CACHED, &attr));
        self.linger();
    }

    fn setattr(
        &self,
        request: &Request,
        INodeNo(ino): INodeNo,
        permissions: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        atime: Option<TimeOrNow>,
        mtime: Option<TimeOrNow>,
        _: Option<SystemTime>,
        handle: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        self.meet(request);
        let attr = self.serve(Pace::Step, |call| {
            if let Some(len) = size {
                handle.map_or_else(|| call.disk().permits(ino, libc::W_OK), |_| Ok(()))?;
                call.change(Change::Resize { ino, len })?;
            }
            let [atime, mtime] = [atime, mtime].map(|time| {
                time.filter(|_| size.is_none()).map(|time| disk_time(time, call.disk().now()))
            });
            if permissions.or(uid).or(gid).is_some() || atime.or(mtime).is_some() {
                call.change(Change::SetAttributes {
                    ino,
                    attributes: Attributes { permissions, uid, gid, atime, mtime },
                })?;
            }
            Ok(file_attr(ino, call.disk().get(ino)?))
        });
        self.when_due(move || answer!(reply, attr, attr => reply.attr(&NEVER_CACHED, &attr)));
    }

    fn access(&self, _: &Request, ino: INodeNo, mask: AccessFlags, reply: ReplyEmpty) {
        self.done(reply, Pace::Free, |call| call.access(ino.0, mask.bits()));
    }

    fn readlink(&self, _: &Request, ino: INodeNo, reply: ReplyData) {
        answer!(reply, self.serve(Pace::Free, |call| call.link_target(ino.0)), target => reply.data(target.as_encoded_bytes()));
    }

    fn mknod(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        self.meet(request);
        match mode & libc::S_IFMT {
            libc::S_IFCHR | libc::S_IFBLK => reply.error(fuser::Errno::EPERM),
            _ => self.make(reply, parent, name, seed(mode, owner)),
        }
    }

    fn mkdir(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        self.meet(request);
        self.make(reply, parent, name, seed(libc::S_IFDIR | mode, owner));
    }

    fn symlink(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        self.meet(request);
        self.make(
            reply,
            parent,
            name,
            Seed { uid: owner.uid, gid: owner.gid, ..Seed::symlink(target) },
        );
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.meet(request);
        self.remove(reply, Entry::new(parent.0, name), false);
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.meet(request);
        self.remove(reply, Entry::new(parent.0, name), true);
    }

    fn rename(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        self.meet(request);
        let (from, to) = (Entry::new(parent.0, name), Entry::new(new_parent.0, new_name));
        self.done(reply, Pace::Step, |call| {
            call.rename(from, to, RenameMode::from_flags(flags.bits())?)
        });
    }

    fn link(
        &self,
        request: &Request,
        ino: INodeNo,
        parent: INodeNo,
        name: &OsStr,
        reply: ReplyEntry,
    ) {
        self.meet(request);
        self.entry(reply, Pace::Step, |call| {
            call.link(ino.0, Entry::new(parent.0, name)).map(|()| ino.0)
        });
    }

    fn open(&self, request: &Request, ino: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        self.meet(request);
        let opener = || self.callers.process(request.pid());
        let handle = self.serve(Pace::Step, |call| call.by(opener).open(ino.0, flags.0));
        let flags = self.open_flags(flags.0);
        self.when_due(
            move || answer!(reply, handle, handle => reply.opened(FileHandle(handle), flags)),
        );
    }

    fn create(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        flags: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        self.meet(request);
        self.open_new(request, reply, Some(Entry::new(parent.0, name)), seed(mode, owner), flags);
    }

    fn tmpfile(
        &self,
        request: &Request,
        _: INodeNo,
        mode: u32,
        _: u32,
        flags: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        self.meet(request);
        self.open_new(request, reply, None, seed(mode, owner), flags);
    }

    fn read(
        &self,
        request: &Request,
        INodeNo(ino): INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        self.meet(request);
        let len = u64::from(size);
        let pace = Pace::Transfer { ino, offset, len, full: len >= PIECE as u64 };
        let content = check_alignment(flags.0, offset, len)
            .and_then(|()| self.serve(pace, |call| call.through(handle.0).read(ino, offset, len)));
        answer!(reply, content, content => {
            let pieces = content.pieces(offset..offset + len);
            if pieces.len() > MOST_SLICES {
                reply.data(&pieces.concat());
            } else {
                reply.data_vectored(&pieces.iter().map(|piece| IoSlice::new(piece)).collect::<Vec<_>>());
            }
        });
        self.linger();
    }

    fn write(
        &self,
        request: &Request,
        INodeNo(ino): INodeNo,
        handle: FileHandle,
        offset: u64,
        data: &[u8],
        kind: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        self.meet(request);
        let (pace, mode) = if kind.contains(WriteFlags::FUSE_WRITE_CACHE) {
            (Pace::Writeback, WriteMode { mapped: true, ..WriteMode::default() })
        } else {
            (
                Pace::Transfer { ino, offset, len: data.len() as u64, full: data.len() == PIECE },
                WriteMode::from_flags(flags.0),
            )
        };
        let written = check_alignment(flags.0, offset, data.len() as u64).and_then(|()| {
            self.serve(pace, |call| call.through(handle.0).write(ino, offset, data, mode))
        });
        self.when_due(move || answer!(reply, written, len => reply.written(len as u32)));
    }

    fn fallocate(
        &self,
        request: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        len: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        self.meet(request);
        self.done(reply, Pace::Step, |call| {
            call.change(call.disk().plan_allocate(ino.0, offset, len, mode)?)
        });
    }

    fn lseek(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: i64,
        whence: i32,
        reply: ReplyLseek,
    ) {
        let position = self.serve(Pace::Step, |call| {
            let inode = call.status(ino.0)?;
            let content = inode.content().ok_or(Errno::EINVAL)?;
            let start = u64::try_from(offset)
                .ok()
                .filter(|start| *start < content.len())
                .ok_or(Errno::ENXIO)?;
            let wants_data = whence == libc::SEEK_DATA;
            let part = content
                .layout(start..content.len())
                .into_iter()
                .find(|(_, backing)| (*backing == Backing::Data) == wants_data);
            part.map(|(part, _)| part.start)
                .or((!wants_data).then_some(content.len()))
                .ok_or(Errno::ENXIO)
        });
        answer!(reply, position, position => reply.offset(position as i64));
    }

    fn flush(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        reply: ReplyEmpty,
    ) {
        self.done(reply, self.live.pace_of_close(self.actor, ino.0), |call| {
            call.by(|| self.callers.process(request.pid())).through(handle.0).close(ino.0, owner.0)
        });
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.done(reply, Pace::Free, |call| {
            call.release(handle.0);
            Ok(())
        });
    }

    fn fsync(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        data_only: bool,
        reply: ReplyEmpty,
    ) {
        self.meet(request);
        let ranges = data_only.then(|| self.callers.msync_ranges(request.pid(), ino.0)).flatten();
        self.done(reply, Pace::Step, |call| match ranges {
            Some(ranges) => call.through(handle.0).sync_ranges(ino.0, &ranges),
            None => call
                .through(handle.0)
                .sync(ino.0, if data_only { SyncScope::Data } else { SyncScope::Whole }),
        });
    }

    fn ioctl(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: IoctlFlags,
        command: u32,
        _: &[u8],
        _: u32,
        reply: ReplyIoctl,
    ) {
        match command {
            TELL_HANDLE => reply.ioctl(0, &handle.0.to_ne_bytes()),
            _ => reply.error(fuser::Errno::ENOTTY),
        }
        self.linger();
    }

    fn fsyncdir(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        data_only: bool,
        reply: ReplyEmpty,
    ) {
        self.meet(request);
        self.fsync(request, ino, handle, data_only, reply);
    }

    fn opendir(&self, _: &Request, ino: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let handle = self.serve(Pace::Free, |call| {
            call.disk().permits(ino.0, libc::R_OK).map(|()| call.open_folder(ino.0))
        });
        answer!(reply, handle, handle => reply.opened(FileHandle(handle), FopenFlags::empty()));
    }

    fn readdir(
        &self,
        _: &Request,
        INodeNo(ino): INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        if offset == 0 || !self.listings.lock().contains_key(&handle.0) {
            match self.serve(Pace::Step, |call| call.list(ino)) {
                Ok(listing) => self.listings.lock().insert(handle.0, listing),
                Err(errno) => return reply.error(fuser::Errno::from_i32(errno as i32)),
            };
        }
        for (position, Listed { name, ino, mode, .. }) in
            self.listings.lock()[&handle.0].iter().enumerate().skip(offset as usize)
        {
            if reply.add(INodeNo(*ino), position as u64 + 1, file_type(*mode), name) {
                break;
            }
        }
        reply.ok();
    }

    fn releasedir(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        flags: OpenFlags,
        reply: ReplyEmpty,
    ) {
        self.listings.lock().remove(&handle.0);
        self.release(request, ino, handle, flags, None, false, reply);
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        answer!(reply, self.serve(Pace::Free, |call| Ok(call.capacity())), (size, free) => {
            reply.statfs(size.div_ceil(PAGE), free / PAGE, free / PAGE, 1 << 32, 1 << 31, PAGE as u32, 255, PAGE as u32);
        });
    }

    fn setxattr(
        &self,
        _: &Request,
        ino: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        self.done(reply, Pace::Step, |call| call.set_xattr(ino.0, name, Some(value), flags));
    }

    fn removexattr(&self, _: &Request, ino: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.done(reply, Pace::Step, |call| call.set_xattr(ino.0, name, None, 0));
    }

    fn getxattr(&self, _: &Request, ino: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        let value = self.serve(Pace::Free, |call| {
            call.with_xattrs(ino.0)?
                .xattrs
                .get(name)
                .map(|value| value.to_vec())
                .ok_or(Errno::ENODATA)
        });
        reply_xattr(reply, value, room);
        self.linger();
    }

    fn listxattr(&self, _: &Request, ino: INodeNo, room: u32, reply: ReplyXattr) {
        let names = self.serve(Pace::Free, |call| {
            Ok(call
                .with_xattrs(ino.0)?
                .xattrs
                .keys()
                .flat_map(|name| [name.as_encoded_bytes(), b"\0"].concat())
                .collect())
        });
        reply_xattr(reply, names, room);
    }

    fn getlk(
        &self,
        _: &Request,
        ino: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        start: u64,
        end: u64,
        kind: i32,
        pid: u32,
        reply: ReplyLock,
    ) {
        let wanted = Lock { range: Some(start..=end), ..self.lock(ino, handle, owner, kind, pid) };
        answer!(reply, self.serve(Pace::Step, |call| call.blocker(wanted)), blocker => match blocker {
            Some(Lock { range: Some(range), kind, pid, .. }) => {
                reply.locked(*range.start(), *range.end(), if kind == LockKind::Shared { libc::F_RDLCK } else { libc::F_WRLCK }, pid);
            }
            _ => reply.locked(start, end, libc::F_UNLCK, 0),
        });
    }

    fn setlk(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        start: u64,
        end: u64,
        kind: i32,
        pid: u32,
        wait: bool,
        reply: ReplyEmpty,
    ) {
        self.set_lock(
            request,
            Lock { range: Some(start..=end), ..self.lock(ino, handle, owner, kind, pid) },
            wait,
            reply,
        );
    }

    fn flock(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        kind: i32,
        pid: u32,
        wait: bool,
        reply: ReplyEmpty,
    ) {
        self.set_lock(request, self.lock(ino, handle, owner, kind, pid), wait, reply);
    }
}
