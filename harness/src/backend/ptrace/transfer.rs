//! The calls that move bytes. They reach the disk in the same pieces as through FUSE.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, SpliceFFlags, open, tee};
use nix::sys::stat::Mode;
use nix::unistd::{pipe2, read};

use super::descriptors::Need;
use super::resolve::Visit;
use super::translate::{Action, Patch, Sequel, or_pass};
use crate::disk::{Ino, PIECE};
use crate::live::{WriteMode, check_alignment};
use crate::scheduler::Pace;
use crate::syscall::Buffers;

/// The most that Linux moves in one call.
const MOST_BYTES: u64 = 0x7fff_f000;
const IOVEC_SIZE: u64 = 16;

impl Visit<'_> {
    /// Addresses and lengths.
    fn parts(&self, buffers: Buffers) -> Result<Vec<[u64; 2]>, Errno> {
        match buffers {
            Buffers::One { address, len } => Ok(vec![[address, len]]),
            Buffers::Vector { count, .. } if count > libc::UIO_MAXIOV as u64 => Err(Errno::EINVAL),
            Buffers::Vector { address, count } => {
                Ok(self.tracee.words(address, count as usize * 2)?.as_chunks().0.to_vec())
            }
        }
    }

    /// The file behind `fd`, unless it is elsewhere, or a pipe or folder.
    pub(super) fn regular_file(&self, fd: i32, need: Need) -> Option<Ino> {
        self.open_file(fd, need).filter(|ino| self.live.disk().content(*ino).is_ok())
    }

    pub(super) fn read(
        &mut self,
        fd: i32,
        buffers: Buffers,
        offset: Option<u64>,
    ) -> Result<Action, Errno> {
        let ino = or_pass!(self.regular_file(fd, Need::Reading));
        let (offset, len) =
            (offset.unwrap_or_else(|| self.tracee.position(fd)), total(&self.parts(buffers)?));
        check_alignment(self.tracee.flags(fd), offset, len)?;
        self.call()?.read(ino, offset, len)?;
        Ok(Action::Make(Sequel::Nothing))
    }

    pub(super) fn write(
        &mut self,
        fd: i32,
        buffers: Buffers,
        offset: Option<u64>,
        flags: i32,
    ) -> Result<Action, Errno> {
        let ino = or_pass!(self.regular_file(fd, Need::Writing));
        let parts = self.parts(buffers)?;
        let (opened, start) =
            (self.tracee.flags(fd), offset.unwrap_or_else(|| self.tracee.position(fd)));
        check_alignment(opened, start, total(&parts))?;
        let mut mode = WriteMode::from_flags(opened);
        mode.sync |= flags & (libc::RWF_SYNC | libc::RWF_DSYNC) != 0;
        mode.append |= flags & libc::RWF_APPEND != 0;
        let gather = |start: u64, len: u64| {
            let (mut bytes, mut skip) = (Vec::new(), start);
            for &[address, size] in &parts {
                let take = size.saturating_sub(skip).min(len - bytes.len() as u64);
                bytes.extend(self.tracee.bytes(address.wrapping_add(skip), take as usize)?);
                skip = skip.saturating_sub(size);
            }
            Ok(bytes)
        };
        let taken = self.store(ino, start, total(&parts), mode, false, gather)?;
        let mut patch = Patch::default();
        match buffers {
            _ if taken == total(&parts) => {}
            Buffers::One { .. } => patch.argument = Some((2, taken)),
            Buffers::Vector { address, .. } => {
                let whole =
                    (0..parts.len()).take_while(|&count| total(&parts[..=count]) < taken).count();
                patch.argument = Some((2, whole as u64 + 1));
                patch.word =
                    Some((address + whole as u64 * IOVEC_SIZE + 8, taken - total(&parts[..whole])));
            }
        }
        Ok(Action::Make(Sequel::Moves(taken, patch)))
    }

    /// Each side is a descriptor, and the address of its offset or 0.
    pub(super) fn copy(
        &mut self,
        from: (i32, u64),
        to: (i32, u64),
        (len, len_index): (u64, usize),
        waits: bool,
    ) -> Result<Action, Errno> {
        let (source, target) =
            (self.regular_file(from.0, Need::Reading), self.regular_file(to.0, Need::Writing));
        or_pass!(source.or(target));
        // The kernel refuses to copy to the end of a file, or from a descriptor that cannot read.
        let (reading, writing) = (self.tracee.flags(from.0), self.tracee.flags(to.0));
        let can_read = reading & libc::O_PATH == 0 && reading & libc::O_ACCMODE != libc::O_WRONLY;
        or_pass!((can_read && (target.is_none() || writing & libc::O_APPEND == 0)).then_some(()));
        let offset = |(fd, address)| {
            if address == 0 {
                Ok(self.tracee.position(fd))
            } else {
                self.tracee.words(address, 1).map(|words| words[0])
            }
        };
        let start = offset(from)?;
        if let Some(ino) = source {
            self.enter(Pace::Step)?.read(ino, start, len.min(MOST_BYTES))?;
        }
        let ino = or_pass!(target);
        let link = self.tracee.link(from.0);
        let found = or_pass!(fs::metadata(&link).ok());
        let shorten = |taken| {
            Action::Make(Sequel::Moves(
                taken,
                Patch { argument: Some((len_index, taken)), word: None },
            ))
        };
        if found.file_type().is_fifo() {
            // Only `splice` takes from a pipe, and it must not be given an offset in one.
            or_pass!((len_index == 4 && from.1 == 0 && len > 0).then_some(()));
            let bytes = match peek(&link, len) {
                Err(Errno::EAGAIN) if waits && reading & libc::O_NONBLOCK == 0 => {
                    return Ok(Action::Repeat);
                }
                bytes => bytes?,
            };
            if bytes.is_empty() {
                return Ok(Action::Answer(0));
            }
            let gather = |at: u64, len: u64| Ok(bytes[at as usize..][..len as usize].to_vec());
            let mode = WriteMode::from_flags(writing);
            return self
                .store(ino, offset(to)?, bytes.len() as u64, mode, false, gather)
                .map(shorten);
        }
        or_pass!((!found.is_dir()).then_some(()));
        // What a device will give cannot be seen beforehand. Programs fall back to read and write.
        let file = found.is_file().then(|| File::open(link).ok()).flatten().ok_or(Errno::EINVAL)?;
        let gather = |at: u64, len: u64| {
            let mut bytes = vec![0; len as usize];
            file.read_exact_at(&mut bytes, start + at).map(|()| bytes).map_err(|_| Errno::EINVAL)
        };
        let len = len.min(found.len().saturating_sub(start)).min(MOST_BYTES);
        // The write shares a step with its read: the real call rereads the source, so no rival may
        // come between.
        let mode = WriteMode::from_flags(writing);
        self.store(ino, offset(to)?, len, mode, source.is_some(), gather).map(shorten)
    }

    /// Writes `len` bytes from `gather`, and says how many the disk took.
    fn store(
        &self,
        ino: Ino,
        start: u64,
        len: u64,
        mode: WriteMode,
        has_turn: bool,
        gather: impl Fn(u64, u64) -> Result<Vec<u8>, Errno>,
    ) -> Result<u64, Errno> {
        if (start.saturating_add(len) as i64) < 0 {
            return Err(Errno::EINVAL);
        }
        let mut taken = 0;
        while taken < len {
            let (offset, size) = (start + taken, (len - taken).min(PIECE as u64));
            let piece = Pace::Transfer { ino, offset, len: size, full: size == PIECE as u64 };
            let pace = if has_turn { Pace::Free } else { piece };
            let written = gather(taken, size)
                .and_then(|bytes| self.enter(pace)?.write(ino, offset, &bytes, mode));
            match written {
                Ok(written) if written as u64 == size => taken += size,
                Ok(written) => return Ok(taken + written as u64),
                Err(errno) if taken == 0 => return Err(errno),
                Err(_) => break,
            }
        }
        Ok(taken)
    }
}

fn total(parts: &[[u64; 2]]) -> u64 {
    parts.iter().fold(0u64, |sum, [_, len]| sum.saturating_add(*len)).min(MOST_BYTES)
}

/// Up to `most` of the bytes that a pipe holds, which stay in it. Empty once its writers are gone.
fn peek(pipe: &Path, most: u64) -> Result<Vec<u8>, Errno> {
    let flags = OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    let (theirs, (copy, end)) = (open(pipe, flags, Mode::empty())?, pipe2(flags)?);
    let len = tee(theirs, &end, most.min(MOST_BYTES) as usize, SpliceFFlags::SPLICE_F_NONBLOCK)?;
    let mut bytes = vec![0; len];
    if len > 0 {
        read(copy, &mut bytes)?;
    }
    Ok(bytes)
}
