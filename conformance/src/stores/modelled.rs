//! Makes the calls of a sequence on savecheck's own live disk, as the kernel passes them to FUSE.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, mpsc};

use nix::errno::Errno;
use savecheck_harness::disk::{Change, Entry, Ino, RenameMode, Seed, SyncScope};
use savecheck_harness::live::{
    self, Conditions, Expiry, Live, Lock, LockKind, Reach, Storage, WriteMode,
};
use savecheck_harness::scheduler::Pace;
use savecheck_harness::workload::{FOLDER, empty_disk};

use super::calls::{Call, PAGE, Sequence, names, outcome, pages, size};

/// A model, or one that is wrong on purpose.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub storage: Storage,
    /// Without this, no cache is ever out of date.
    pub caches: bool,
    /// Without this, a listing leaves the caches as they are.
    pub listings_refresh: bool,
}

#[derive(Clone, Copy)]
struct Slot {
    ino: Ino,
    handle: u64,
    flags: i32,
    position: u64,
}

struct Kernel {
    live: Arc<Live>,
    candidate: Candidate,
    folder: Ino,
    slots: HashMap<(usize, usize), Slot>,
}

impl Candidate {
    /// The results under `expiry` for as long as `goes_on` says, and how many choices those took.
    pub fn run(
        self,
        sequence: &Sequence,
        expiry: Expiry,
        goes_on: impl Fn(usize, &str) -> bool,
    ) -> (Vec<String>, usize) {
        let (live, disk) = (Live::new().expect("a descriptor is free"), empty_disk());
        let folder = disk.find(FOLDER).expect("an empty disk has it");
        live.begin(Conditions {
            disk,
            nodes: vec![0, self.storage.nodes - 1],
            storage: self.storage,
            expiry: if self.caches { expiry } else { Expiry::default() },
            recording: true,
            ..Conditions::plain(2)
        });
        let mut kernel =
            Kernel { live: live.clone(), candidate: self, folder, slots: HashMap::new() };
        let mut results = Vec::new();
        for (index, (client, call)) in sequence.calls.iter().enumerate() {
            results.push(outcome(kernel.system_call(*client, call)));
            if !goes_on(index, &results[index]) {
                break;
            }
        }
        (results, live.end().map_or(0, |record| record.expiry.choices))
    }
}

impl Kernel {
    fn system_call(&mut self, client: usize, call: &Call) -> nix::Result<String> {
        let live = self.live.clone();
        let disk = &mut live.enter(client, Pace::Free)?;
        disk.reconsider();
        match self.make(disk, client, call) {
            // The kernel looks up a path again, but can do nothing about a descriptor.
            Err(Errno::ESTALE) if call.slot().is_none() => self.make(disk, client, call),
            result => result,
        }
    }

    /// The last entry of `path`, and what it names.
    fn find(
        &self,
        disk: &mut live::Call,
        path: &str,
        creates: bool,
    ) -> nix::Result<(Entry, nix::Result<Ino>)> {
        let (mut entry, mut found) = (Entry::new(self.folder, "."), Ok(self.folder));
        let mut names = Path::new(path).iter().peekable();
        while let Some(name) = names.next() {
            let creates = creates && names.peek().is_none();
            entry = Entry::new(found?, name);
            found = disk.lookup_for(entry.folder, name, &|| creates);
        }
        match found {
            Err(errno) if errno != Errno::ENOENT => Err(errno),
            _ => Ok((entry, found)),
        }
    }

    fn vacant(&self, disk: &mut live::Call, path: &str) -> nix::Result<Entry> {
        let (entry, found) = self.find(disk, path, true)?;
        found.map_or(Ok(entry), |_| Err(Errno::EEXIST))
    }

    fn open(&self, disk: &mut live::Call, path: &str, flags: i32) -> nix::Result<(Ino, u64)> {
        let seed = Seed::new(libc::S_IFREG | 0o700);
        match self.find(disk, path, flags & libc::O_EXCL != 0)? {
            _ if flags & libc::O_TMPFILE == libc::O_TMPFILE => disk.create(None, seed, flags),
            (_, Ok(ino)) if flags & libc::O_DIRECTORY != 0 => Ok((ino, disk.open_folder(ino))),
            (_, Ok(_)) if flags & libc::O_EXCL != 0 => Err(Errno::EEXIST),
            (entry, Err(_)) if flags & libc::O_CREAT != 0 => disk.create(Some(entry), seed, flags),
            (_, found) => Ok((found?, disk.open(found?, flags)?)),
        }
    }

    fn make(&mut self, disk: &mut live::Call, client: usize, call: &Call) -> nix::Result<String> {
        let sized =
            |disk: &mut live::Call, ino| disk.stat(ino).map(|it| size(it.is_folder(), it.size()));
        match call {
            Call::Open(slot, path, flags) => {
                let (ino, handle) = self.open(disk, path, *flags)?;
                self.slots
                    .insert((client, *slot), Slot { ino, handle, flags: *flags, position: 0 });
            }
            Call::Stat(path) => {
                let ino = self.find(disk, path, false)?.1?;
                return sized(disk, ino);
            }
            Call::List(path) => {
                let ino = self.find(disk, path, false)?.1?;
                let listing = match self.candidate.listings_refresh {
                    true => disk.list(ino),
                    false => disk.disk().listing(ino, Default::default()),
                };
                return Ok(names(listing?.iter().map(|it| it.name.to_string_lossy().into())));
            }
            Call::Mkdir(path) => {
                let entry = self.vacant(disk, path)?;
                disk.make(Some(entry), Seed::new(libc::S_IFDIR | 0o755))?;
            }
            Call::Rmdir(path) | Call::Unlink(path) => {
                let (entry, found) = self.find(disk, path, false)?;
                found.and_then(|_| disk.unlink(entry, matches!(call, Call::Rmdir(_))))?
            }
            Call::Rename(from, to, flags) => {
                let ((from, found), (to, replaced)) =
                    (self.find(disk, from, false)?, self.find(disk, to, false)?);
                if Ok(found?) != replaced {
                    disk.rename(from, to, RenameMode::from_flags(*flags)?)?
                }
            }
            Call::Link(from, to) => {
                let (ino, entry) = (self.find(disk, from, false)?.1?, self.vacant(disk, to)?);
                disk.link(ino, entry)?
            }
            Call::Symlink(target, path) => {
                let entry = self.vacant(disk, path)?;
                disk.make(Some(entry), Seed::symlink(target))?;
            }
            Call::Readlink(path) => {
                let ino = self.find(disk, path, false)?.1?;
                return Ok(disk.link_target(ino)?.to_string_lossy().into());
            }
            Call::Close(slot) => {
                let open = self.slots.remove(&(client, *slot)).ok_or(Errno::EBADF)?;
                let closed = disk.through(open.handle).close(open.ino, 0);
                disk.release(open.handle);
                closed?
            }
            Call::Fstat(slot) => {
                return sized(disk, self.slots.get(&(client, *slot)).ok_or(Errno::EBADF)?.ino);
            }
            Call::Write(slot, ..)
            | Call::Read(slot)
            | Call::Fsync(slot)
            | Call::Truncate(slot, _)
            | Call::Flock(slot) => {
                let open = self.slots.get_mut(&(client, *slot)).ok_or(Errno::EBADF)?;
                return open.make(disk.through(open.handle), client, call);
            }
        }
        Ok("ok".into())
    }
}

impl Slot {
    fn make(&mut self, disk: &mut live::Call, actor: usize, call: &Call) -> nix::Result<String> {
        let (Self { ino, handle, flags, .. }, page) = (*self, PAGE as u64);
        let access = flags & libc::O_ACCMODE;
        disk.may_write_back(ino);
        match call {
            Call::Write(..) if access == libc::O_RDONLY => return Err(Errno::EBADF),
            Call::Read(_) if access == libc::O_WRONLY => return Err(Errno::EBADF),
            Call::Truncate(..) if access == libc::O_RDONLY => return Err(Errno::EINVAL),
            Call::Write(_, at, letter) => {
                let offset = at.map_or(self.position, |at| at * page);
                disk.write(ino, offset, &[*letter; PAGE], WriteMode::from_flags(flags))?;
                self.position += if at.is_none() { page } else { 0 };
            }
            Call::Read(_) => return Ok(pages(&disk.read(ino, 0, 32 * page)?.to_vec())),
            Call::Truncate(_, len) => disk.change(Change::Resize { ino, len: len * page })?,
            Call::Flock(_) => {
                let (kind, reach, (answer, answered)) =
                    (LockKind::Exclusive, Reach::default(), mpsc::channel());
                let lock =
                    Lock { ino, actor, owner: handle, handle, range: None, kind, pid: 0, reach };
                disk.set_lock(lock, false, 0, move |taken| _ = answer.send(taken));
                answered.recv().expect("a lock that does not wait is answered at once")?
            }
            _ => disk.sync(ino, SyncScope::Whole)?,
        }
        Ok("ok".into())
    }
}
