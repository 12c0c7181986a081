//! What the disk itself can do, and the syncing and evicting that make savers comparable.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Instant;

use memmap2::{Advice, MmapMut};
use nix::fcntl::{FallocateFlags, OFlag, PosixFadviseAdvice, fallocate, posix_fadvise};
use serde::Serialize;

use super::scratch::interruption;

const ALIGNMENT: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;
const REQUEST: usize = 4 << 20;

/// A way to move bytes with no format and no precaution. The fastest is the disk's limit.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum RawIo {
    /// `O_DIRECT`, with several requests in flight.
    Direct,
    /// Through the page cache, in order.
    Buffered,
}

pub struct RawSpeed {
    /// Bytes per second, with the final fsync.
    pub write: f64,
    /// Bytes per second, from a cold cache.
    pub read: f64,
}

impl RawIo {
    /// `None` if the filesystem does not have this way.
    pub fn measure(self, folder: &Path, size: u64) -> io::Result<Option<RawSpeed>> {
        match self.write_and_read(folder, size.next_multiple_of(ALIGNMENT as u64)) {
            Err(error)
                if matches!((self, error.kind()), (Self::Direct, ErrorKind::InvalidInput)) =>
            {
                Ok(None)
            }
            measured => measured.map(Some),
        }
    }

    fn write_and_read(self, folder: &Path, size: u64) -> io::Result<RawSpeed> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let (flags, threads) = match self {
            Self::Direct => (OFlag::O_DIRECT, (2 * cores).clamp(8, 16)),
            Self::Buffered => (OFlag::empty(), 1),
        };
        let threads = size.div_ceil(REQUEST as u64).min(threads as u64);
        let buffers = (0..threads).map(|_| random_buffer());
        let mut buffers = buffers.collect::<io::Result<Vec<_>>>()?;

        let start = Instant::now();
        let mut options = File::options();
        options.read(true).write(true).custom_flags(flags.bits());
        let file = options.create_new(true).open(folder.join("raw"))?;
        // Only for speed: the writes report any error.
        let _ = fallocate(&file, FallocateFlags::empty(), 0, size.cast_signed());
        cover(size, &mut buffers, |bytes, at| file.write_all_at(bytes, at))?;
        sync_tree(folder)?;
        let write = size as f64 / start.elapsed().as_secs_f64();

        evict_tree(folder)?;
        let start = Instant::now();
        cover(size, &mut buffers, |bytes, at| file.read_exact_at(bytes, at))?;
        let read = size as f64 / start.elapsed().as_secs_f64();
        Ok(RawSpeed { write, read })
    }
}

/// In huge pages, which a disk takes as one segment each.
fn random_buffer() -> io::Result<MmapMut> {
    let mut buffer = MmapMut::map_anon(HUGE_PAGE + REQUEST)?;
    // Only for speed.
    let _ = buffer.advise(Advice::HugePage);
    fastrand::fill(&mut buffer);
    Ok(buffer)
}

/// Covers `size` bytes with aligned requests, on a thread for each buffer.
fn cover(
    size: u64,
    buffers: &mut [MmapMut],
    request: impl Fn(&mut [u8], u64) -> io::Result<()> + Sync,
) -> io::Result<()> {
    let next = AtomicU64::new(0);
    let drain = |buffer: &mut MmapMut| {
        let start = buffer.as_ptr().align_offset(HUGE_PAGE);
        loop {
            let offset = next.fetch_add(REQUEST as u64, Ordering::Relaxed);
            if offset >= size || interruption().is_some() {
                return Ok(());
            }
            let length = (size - offset).min(REQUEST as u64) as usize;
            request(&mut buffer[start..start + length], offset)?;
        }
    };
    thread::scope(|scope| {
        let spawn = |buffer| scope.spawn(|| drain(buffer));
        let threads: Vec<_> = buffers.iter_mut().map(spawn).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a request does not panic"))
    })
}

/// Makes durable whatever a saver left unsynced.
pub fn sync_tree(folder: &Path) -> io::Result<()> {
    visit(folder, &mut |file| match file.sync_all() {
        // Some network filesystems have no fsync for folders.
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
        synced => synced,
    })
}

/// Drops synced files from the page cache, which needs no root.
pub fn evict_tree(folder: &Path) -> io::Result<()> {
    let advice = PosixFadviseAdvice::POSIX_FADV_DONTNEED;
    visit(folder, &mut |file| Ok(posix_fadvise(file, 0, 0, advice)?))
}

/// The space that the folder's files take.
pub fn bytes_on_disk(folder: &Path) -> io::Result<u64> {
    let mut bytes = 0;
    visit(folder, &mut |file| {
        let metadata = file.metadata()?;
        if metadata.is_file() {
            bytes += metadata.blocks() * 512;
        }
        Ok(())
    })?;
    Ok(bytes)
}

/// Opens each regular file and each folder, a folder after its contents.
fn visit(folder: &Path, action: &mut impl FnMut(&File) -> io::Result<()>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let kind = entry.file_type()?;
        if kind.is_dir() {
            visit(&entry.path(), action)?;
        } else if kind.is_file() {
            action(&File::open(entry.path())?)?;
        }
    }
    action(&File::open(folder)?)
}
