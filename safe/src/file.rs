//! Moves one file to and from the disk in parallel pieces, checksumming each on its way.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;
use std::{fmt, thread};

use memmap2::{Advice, MmapMut};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, OFlag, fallocate};
use serde::{Deserialize, Serialize};

use crate::checksum::{self, BLOCK};
use crate::disk::errno_of;

const PIECE: usize = 4 * BLOCK;
const HUGE_PAGE: usize = 2 << 20;
const MILLISECONDS_BEFORE_RETRIES: [u64; 3] = [10, 100, 1000];

/// What a manifest says of one file.
#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    pub size: u64,
    pub checksum: String,
}

/// The contents of a file, as a byte slice.
///
/// They lie in huge pages where the kernel has them, which fill far faster than a `Vec` does.
pub struct Bytes {
    memory: MmapMut,
    start: usize,
    len: usize,
}

impl Bytes {
    fn zeroed(len: usize) -> io::Result<Self> {
        if len < HUGE_PAGE {
            return Ok(Self { memory: MmapMut::map_anon(len)?, start: 0, len });
        }
        let memory = MmapMut::map_anon(len + HUGE_PAGE)?;
        // Huge pages are only an optimisation, so an error is ignored.
        let _ = memory.advise(Advice::HugePage);
        Ok(Self { start: memory.as_ptr().align_offset(HUGE_PAGE), memory, len })
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.start..][..self.len]
    }
}

impl DerefMut for Bytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..][..self.len]
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "Bytes({})", self.len)
    }
}

/// Why a file of a checkpoint cannot be used.
pub enum Problem {
    Damage(String),
    /// An I/O error, which does not show that the checkpoint is damaged.
    Io(io::Error),
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        match errno_of(&error) {
            Errno::ENOENT | Errno::ENOTDIR => Self::Damage("missing".into()),
            Errno::ELOOP | Errno::ENAMETOOLONG | Errno::EBADMSG => {
                Self::Damage(format!("unreadable ({error})"))
            }
            _ => Self::Io(error),
        }
    }
}

/// Names the file in any damage, and repeats a read that a network filesystem may get over.
pub fn inspect<T>(name: &str, read: impl Fn() -> Result<T, Problem>) -> Result<T, Problem> {
    let mut pauses = MILLISECONDS_BEFORE_RETRIES.into_iter();
    loop {
        match (read(), pauses.next()) {
            (Err(Problem::Damage(what)), _) => {
                return Err(Problem::Damage(format!("{}: {what}", name.escape_debug())));
            }
            (Err(Problem::Io(error)), Some(pause))
                if matches!(errno_of(&error), Errno::EIO | Errno::ESTALE | Errno::ETIMEDOUT) =>
            {
                thread::sleep(Duration::from_millis(pause));
            }
            (result, _) => return result,
        }
    }
}

/// Creates the file, gets it onto the disk, and returns its checksum.
pub fn write_synced(path: &Path, data: &[u8]) -> io::Result<String> {
    let file = File::create_new(path)?;
    let direct = open_direct(path, data.len(), File::options().write(true));
    if let Some(direct) = &direct {
        // Allocate first, since direct writes that extend a file run one at a time. The writes
        // themselves report any error.
        let _ = fallocate(direct, FallocateFlags::empty(), 0, data.len() as _);
    }
    let crcs = in_parallel(data.chunks(PIECE), |offset, piece, buffer| {
        if let Some(direct) = direct.as_ref().filter(|_| piece.len() == PIECE) {
            let aligned = piece_of(buffer, PIECE)?;
            let crcs = checksum::copy_with_crcs(piece, aligned);
            match direct.write_all_at(aligned, offset) {
                // The filesystem wants another alignment, or a short write has upset it.
                Err(error) if error.kind() == ErrorKind::InvalidInput => {}
                written => return written.map(|()| crcs),
            }
        }
        file.write_all_at(piece, offset)?;
        Ok(checksum::crcs(piece))
    })?;
    file.sync_all()?;
    Ok(checksum::finish(data, &crcs))
}

/// A way past the page cache for a large file, if the filesystem has one.
fn open_direct(path: &Path, size: usize, options: &mut std::fs::OpenOptions) -> Option<File> {
    (size > PIECE).then(|| options.custom_flags(OFlag::O_DIRECT.bits()).open(path).ok())?
}

/// The start of a thread's own buffer, which is aligned as direct I/O needs.
fn piece_of(buffer: &mut Option<Bytes>, len: usize) -> io::Result<&mut [u8]> {
    if buffer.as_ref().is_none_or(|buffer| buffer.len() < len) {
        *buffer = Some(Bytes::zeroed(len)?);
    }
    Ok(&mut buffer.as_mut().expect("it has just been made")[..len])
}

/// Reads the file through small buffers, so that it need not fit in memory.
pub fn checksum_of(file: &File, size: u64) -> io::Result<String> {
    let size = usize::try_from(size).map_err(io::Error::other)?;
    let head = Mutex::new(Vec::new());
    let lengths = (0..size).step_by(PIECE).map(|offset| PIECE.min(size - offset));
    let crcs = in_parallel(lengths, |offset, len, buffer| {
        let piece = piece_of(buffer, len)?;
        file.read_exact_at(piece, offset)?;
        if offset == 0 {
            *head.lock().expect("only one thread takes it") = piece[..len.min(BLOCK)].to_vec();
        }
        Ok(checksum::crcs(piece))
    })?;
    Ok(checksum::finish(&head.into_inner().expect("only one thread took it"), &crcs))
}

/// Checks a file of the checkpoint in the canonical `folder`.
pub fn verify(folder: &Path, entry: &Entry) -> Result<(), Problem> {
    inspect(&entry.name, || compare(&checksum_of(&open_whole(folder, entry)?, entry.size)?, entry))
}

/// As [`verify`], and keeps what it reads.
pub fn read_verified(folder: &Path, entry: &Entry) -> Result<Bytes, Problem> {
    inspect(&entry.name, || {
        let file = open_whole(folder, entry)?;
        let mut data = Bytes::zeroed(usize::try_from(entry.size).map_err(io::Error::other)?)?;
        let direct = open_direct(&folder.join(&entry.name), data.len(), File::options().read(true));
        let crcs = in_parallel(data.chunks_mut(PIECE), |offset, piece, _| {
            let direct = direct.as_ref().filter(|_| piece.len() == PIECE);
            if direct.is_none_or(|direct| direct.read_exact_at(piece, offset).is_err()) {
                file.read_exact_at(piece, offset)?;
            }
            Ok(checksum::crcs(piece))
        })?;
        compare(&checksum::finish(&data, &crcs), entry).map(|()| data)
    })
}

fn compare(checksum: &str, entry: &Entry) -> Result<(), Problem> {
    if checksum != entry.checksum {
        return Err(Problem::Damage("changed (its checksum differs)".into()));
    }
    Ok(())
}

fn open_whole(folder: &Path, entry: &Entry) -> Result<File, Problem> {
    let file = open_inside(folder, &entry.name)?;
    let (size, expected) = (file.metadata()?.len(), entry.size);
    if size != expected {
        let kind = if size < expected { "short" } else { "long" };
        return Err(Problem::Damage(format!("{kind} ({size} bytes, not {expected})")));
    }
    Ok(file)
}

pub fn open_inside(folder: &Path, name: &str) -> Result<File, Problem> {
    let unreadable = |why| Err(Problem::Damage(format!("unreadable ({why})")));
    let path = folder.join(name).canonicalize()?;
    if !path.starts_with(folder) {
        return unreadable("it is a link that leads outside the checkpoint");
    }
    if !path.metadata()?.is_file() {
        return unreadable("it is not a regular file");
    }
    Ok(File::open(path)?)
}

/// Calls `work` with each piece, its offset and the thread's own buffer. Results are in order.
fn in_parallel<P: Send>(
    pieces: impl ExactSizeIterator<Item = P> + Send,
    work: impl Fn(u64, P, &mut Option<Bytes>) -> io::Result<Vec<u32>> + Sync,
) -> io::Result<Vec<Vec<u32>>> {
    // Enough requests in flight to keep a fast disk busy while some threads copy and checksum.
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let threads = (2 * cores).clamp(8, 16).min(pieces.len());
    let mut results = vec![Vec::new(); pieces.len()];
    let queue = Mutex::new(pieces.zip(&mut results).enumerate());
    let next = || queue.lock().expect("taking a piece cannot panic").next();
    let drain = || {
        let mut buffer = None;
        while let Some((index, (piece, result))) = next() {
            *result = work((index * PIECE) as u64, piece, &mut buffer)?;
        }
        io::Result::Ok(())
    };
    thread::scope(|scope| {
        let helpers: Vec<_> = (1..threads).map(|_| scope.spawn(drain)).collect();
        drain()?;
        helpers
            .into_iter()
            .try_for_each(|helper| helper.join().expect("a piece's work does not panic"))
    })?;
    Ok(results)
}
