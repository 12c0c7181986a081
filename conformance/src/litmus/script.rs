//! Saves written as lists of system calls, and the traces that they make.

use std::path::Path;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use savecheck_harness::disk::{
    Change, Chunk, Disk, Entry, Ino, Op, PIECE, RenameMode, Seed, SyncScope, Trace, Write,
};

/// One system call. Paths are relative to the root, which is the empty path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    Create(String),
    Mkdir(String),
    /// Writes `len` copies of `byte`.
    Write {
        path: String,
        offset: u64,
        len: u64,
        byte: u8,
        mode: WriteMode,
    },
    Truncate(String, u64),
    Rename(String, String),
    Link(String, String),
    /// `unlink` or `rmdir`.
    Remove(String),
    /// Of a file or a folder.
    Fsync(String),
    Fdatasync(String),
    Syncfs,
    Close(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WriteMode {
    Buffered,
    /// `O_SYNC`.
    Sync,
    /// `O_DSYNC`.
    DataSync,
}

/// Shorthands that make a list of calls read like the save.
pub mod calls {
    use super::{Call, WriteMode};

    pub fn create(path: &str) -> Call {
        Call::Create(path.into())
    }

    pub fn mkdir(path: &str) -> Call {
        Call::Mkdir(path.into())
    }

    pub fn write(path: &str, offset: u64, len: u64, byte: u8) -> Call {
        write_as(WriteMode::Buffered, path, offset, len, byte)
    }

    pub fn write_as(mode: WriteMode, path: &str, offset: u64, len: u64, byte: u8) -> Call {
        Call::Write { path: path.into(), offset, len, byte, mode }
    }

    pub fn truncate(path: &str, len: u64) -> Call {
        Call::Truncate(path.into(), len)
    }

    pub fn rename(from: &str, to: &str) -> Call {
        Call::Rename(from.into(), to.into())
    }

    pub fn remove(path: &str) -> Call {
        Call::Remove(path.into())
    }

    pub fn fsync(path: &str) -> Call {
        Call::Fsync(path.into())
    }

    pub fn fdatasync(path: &str) -> Call {
        Call::Fdatasync(path.into())
    }

    pub fn close(path: &str) -> Call {
        Call::Close(path.into())
    }
}

/// Builds the trace of a list of calls.
pub struct Tracer {
    pub trace: Trace,
    /// As the calls so far have left it.
    pub disk: Disk,
}

impl Tracer {
    /// Starts from what `setup` makes, taken as safely stored.
    pub fn after(setup: &[Call]) -> Result<Self, Errno> {
        let mut tracer = Self { trace: Trace::new(Disk::default()), disk: Disk::default() };
        setup.iter().try_for_each(|call| tracer.call(call))?;
        Ok(Self { trace: Trace::new(tracer.disk.clone()), disk: tracer.disk })
    }

    pub fn trace_of(setup: &[Call], save: &[Call]) -> Result<Trace, Errno> {
        let mut tracer = Self::after(setup)?;
        save.iter().try_for_each(|call| tracer.call(call))?;
        Ok(tracer.trace)
    }

    /// A call that fails changes nothing.
    pub fn call(&mut self, call: &Call) -> Result<(), Errno> {
        for op in self.plan(call)? {
            self.trace.push(op);
            if let Some(event) = self.trace.events.last()
                && let Some(change) = event.op.change()
            {
                self.disk.apply(change, event.time);
            }
        }
        Ok(())
    }

    fn plan(&self, call: &Call) -> Result<Vec<Op>, Errno> {
        let disk = &self.disk;
        let create = |path, mode| disk.plan_create(Some(self.entry(path)?), Seed::new(mode));
        let sync = |path, scope| Ok::<_, Errno>(Op::Sync { ino: self.ino(path)?, scope });
        Ok(vec![match call {
            Call::Create(path) => Op::Change(create(path, libc::S_IFREG | 0o644)?),
            Call::Mkdir(path) => Op::Change(create(path, libc::S_IFDIR | 0o755)?),
            Call::Write { path, offset, len, byte, mode } => {
                return write_pieces(self.file(path)?, *offset, *len, *byte, *mode);
            }
            Call::Truncate(path, len) => {
                Op::Change(Change::Resize { ino: self.file(path)?, len: *len })
            }
            Call::Rename(from, to) => {
                let (from, to) = (self.entry(from)?, self.entry(to)?);
                let change = disk.plan_rename(from, to, RenameMode::Replace)?;
                return Ok(change.map(Op::Change).into_iter().collect());
            }
            Call::Link(from, to) => Op::Change(disk.plan_link(self.ino(from)?, self.entry(to)?)?),
            Call::Remove(path) => {
                let is_folder = disk.get(self.ino(path)?)?.is_folder();
                Op::Change(disk.plan_unlink(self.entry(path)?, is_folder)?)
            }
            Call::Fsync(path) => sync(path, SyncScope::Whole)?,
            Call::Fdatasync(path) => sync(path, SyncScope::Data)?,
            Call::Syncfs => Op::SyncAll,
            Call::Close(path) => Op::Close { ino: self.file(path)? },
        }])
    }

    fn ino(&self, path: &str) -> Result<Ino, Errno> {
        self.disk.find(path).ok_or(Errno::ENOENT)
    }

    fn file(&self, path: &str) -> Result<Ino, Errno> {
        let ino = self.ino(path)?;
        self.disk.content(ino).map(|_| ino)
    }

    fn entry(&self, path: &str) -> Result<Entry, Errno> {
        let path = Path::new(path);
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
        Ok(Entry::new(self.disk.find(folder).ok_or(Errno::ENOENT)?, name))
    }
}

/// In pieces, as a mount receives it. Full pieces share their bytes, so a huge write is cheap.
fn write_pieces(
    ino: Ino,
    start: u64,
    len: u64,
    byte: u8,
    mode: WriteMode,
) -> Result<Vec<Op>, Errno> {
    let piece = |len: u64| Chunk::new(&vec![byte; PIECE.min(len as usize)]).or(Err(Errno::ENOSPC));
    let (full, end) = (piece(len)?, start + len);
    let mut ops = Vec::new();
    for offset in (start..end).step_by(PIECE) {
        let data = if end - offset >= full.size() { full.clone() } else { piece(end - offset)? };
        let write = Write { continues: offset > start, ..Write::new(ino, offset, data) };
        ops.push(Op::Change(Change::Write(write)));
        if mode != WriteMode::Buffered {
            ops.push(Op::Sync { ino, scope: SyncScope::LastWrite });
        }
    }
    Ok(ops)
}
