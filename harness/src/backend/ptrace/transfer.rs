//! The calls that move bytes. They reach the disk in the same pieces as through FUSE.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use nix::errno::Errno;

use super::decode::Buffers;
use super::resolve::Visit;
use super::translate::{Action, Patch, Sequel, or_pass};
use crate::disk::{Ino, PIECE};
use crate::live::WriteMode;
use crate::scheduler::Pace;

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
    fn regular_file(&self, fd: i32) -> Option<Ino> {
        self.file(fd).filter(|ino| self.live.disk().content(*ino).is_ok())
    }

    pub(super) fn read(
        &mut self,
        fd: i32,
        buffers: Buffers,
        offset: Option<u64>,
    ) -> Result<Action, Errno> {
        let ino = or_pass!(self.regular_file(fd));
        let (offset, len) =
            (offset.unwrap_or_else(|| self.tracee.position(fd)), total(&self.parts(buffers)?));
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
        let ino = or_pass!(self.regular_file(fd));
        let parts = self.parts(buffers)?;
        let mut mode = WriteMode::from_flags(self.tracee.flags(fd));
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
        let taken = self.store(
            ino,
            offset.unwrap_or_else(|| self.tracee.position(fd)),
            total(&parts),
            mode,
            false,
            gather,
        )?;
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
        len: u64,
        len_index: usize,
    ) -> Result<Action, Errno> {
        let (source, target) = (self.regular_file(from.0), self.regular_file(to.0));
        or_pass!(source.or(target));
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
        // What a pipe holds cannot be seen beforehand. Programs then fall back to read and write.
        let link = self.tracee.link(from.0);
        let size =
            fs::metadata(&link).ok().filter(|found| found.is_file()).ok_or(Errno::EINVAL)?.len();
        let file = File::open(link).map_err(|_| Errno::EINVAL)?;
        let gather = |at: u64, len: u64| {
            let mut bytes = vec![0; len as usize];
            file.read_exact_at(&mut bytes, start + at).map(|()| bytes).map_err(|_| Errno::EINVAL)
        };
        let len = len.min(size.saturating_sub(start)).min(MOST_BYTES);
        // One step with its read: the real call reads the source again, so no rival may come between.
        let taken = self.store(
            ino,
            offset(to)?,
            len,
            WriteMode::from_flags(self.tracee.flags(to.0)),
            source.is_some(),
            gather,
        )?;
        Ok(Action::Make(Sequel::Moves(
            taken,
            Patch { argument: Some((len_index, taken)), word: None },
        )))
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
