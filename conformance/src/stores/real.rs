//! Makes the calls of a sequence on two real mounts.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, RenameFlags, open, renameat2};
use nix::sys::stat::Mode;

use super::calls::{Call, KEEPER, PAGE, Recording, Sequence, names, outcome, pages, size};

struct Client {
    folder: PathBuf,
    extra_flags: i32,
    slots: HashMap<usize, File>,
}

/// In a new folder with this `name`, below both `mounts`. Each file is opened with `extra_flags`.
pub fn record(
    sequence: Sequence,
    mounts: [&Path; 2],
    name: &str,
    extra_flags: i32,
) -> Result<Recording> {
    let mut clients =
        mounts.map(|mount| Client { folder: mount.join(name), extra_flags, slots: HashMap::new() });
    fs::create_dir(&clients[0].folder)
        .and_then(|()| fs::write(clients[0].folder.join(KEEPER), "-"))
        .and_then(|()| fs::metadata(&clients[1].folder))
        .with_context(|| format!("cannot make {} for both", clients[0].folder.display()))?;
    let errno = |error: io::Error| Errno::from_raw(error.raw_os_error().unwrap_or(0));
    let make = |(client, call): &(usize, Call)| outcome(clients[*client].make(call).map_err(errno));
    Ok(Recording { results: sequence.calls.iter().map(make).collect(), sequence })
}

impl Client {
    fn file(&self, slot: &usize) -> io::Result<&File> {
        self.slots.get(slot).ok_or(Errno::EBADF.into())
    }

    fn make(&mut self, call: &Call) -> io::Result<String> {
        let at = |path: &String| self.folder.join(path);
        let sized = |found: fs::Metadata| size(found.is_dir(), found.len());
        match call {
            Call::Open(slot, path, flags) => {
                let extra = if flags & libc::O_DIRECTORY == 0 { self.extra_flags } else { 0 };
                let fd = open(&at(path), OFlag::from_bits_retain(flags | extra), Mode::S_IRWXU)?;
                self.slots.insert(*slot, fd.into());
            }
            Call::Close(slot) => {
                let closed = nix::unistd::close(self.slots.remove(slot).ok_or(Errno::EBADF)?);
                // A FUSE daemon hears of the last close afterwards, but before this call.
                nix::sys::statvfs::statvfs(&self.folder)?;
                closed?
            }
            Call::Write(slot, None, letter) => self.file(slot)?.write_all(&[*letter; PAGE])?,
            Call::Write(slot, Some(page), letter) => {
                self.file(slot)?.write_all_at(&[*letter; PAGE], page * PAGE as u64)?
            }
            Call::Read(slot) => {
                let mut bytes = vec![0; 32 * PAGE];
                let len = self.file(slot)?.read_at(&mut bytes, 0)?;
                return Ok(pages(&bytes[..len]));
            }
            Call::Fstat(slot) => return self.file(slot)?.metadata().map(sized),
            Call::Fsync(slot) => self.file(slot)?.sync_all()?,
            Call::Truncate(slot, len) => self.file(slot)?.set_len(len * PAGE as u64)?,
            Call::Flock(slot) => self.file(slot)?.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => Errno::EAGAIN.into(),
                TryLockError::Error(error) => error,
            })?,
            Call::Stat(path) => return fs::symlink_metadata(at(path)).map(sized),
            Call::List(path) => {
                let name = |item: fs::DirEntry| item.file_name().to_string_lossy().into_owned();
                let listed = fs::read_dir(at(path))?.map(|item| item.map(name));
                return Ok(names(listed.collect::<io::Result<Vec<_>>>()?.into_iter()));
            }
            Call::Mkdir(path) => fs::create_dir(at(path))?,
            Call::Rmdir(path) => fs::remove_dir(at(path))?,
            Call::Unlink(path) => fs::remove_file(at(path))?,
            Call::Rename(from, to, flags) => {
                let flags = RenameFlags::from_bits_retain(*flags);
                renameat2(AT_FDCWD, &at(from), AT_FDCWD, &at(to), flags)?
            }
            Call::Link(from, to) => fs::hard_link(at(from), at(to))?,
            Call::Symlink(target, path) => symlink(target, at(path))?,
            Call::Readlink(path) => return Ok(fs::read_link(at(path))?.display().to_string()),
        }
        Ok("ok".into())
    }
}
