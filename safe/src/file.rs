//! Moves one file to and from the disk in parallel pieces, checksumming each on its way.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Mutex;
use std::thread;

use memmap2::{Advice, MmapMut};
use rustix::fs::{FallocateFlags, OFlags, fallocate};
use rustix::io::Errno;

use super::checksum::{self, BLOCK};
use super::invalid;
use super::manifest::Entry;

const PIECE: usize = 4 * BLOCK;
const HUGE_PAGE: usize = 2 << 20;

/// Creates the file, gets it onto the disk, and returns its checksum.
pub fn write_synced(path: &Path, data: &[u8]) -> io::Result<String> {
    let file = File::create_new(path)?;
    let direct = (data.len() > PIECE).then(|| open_direct(path, data.len())).flatten();
    let crcs = in_parallel(data.chunks(PIECE), |offset, piece, buffer| {
        if let Some(direct) = direct.as_ref().filter(|_| piece.len() == PIECE) {
            let aligned = aligned_copy(piece, buffer)?;
            let crcs = checksum::crcs(aligned);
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

/// A way past the page cache, if the filesystem has one.
fn open_direct(path: &Path, size: usize) -> Option<File> {
    let mut options = File::options();
    options.custom_flags(OFlags::DIRECT.bits().cast_signed());
    let file = options.write(true).open(path).ok()?;
    // Direct writes that extend a file run one at a time. They report any error themselves.
    let _ = fallocate(&file, FallocateFlags::empty(), 0, size as u64);
    Some(file)
}

/// Direct I/O needs aligned memory, and is far faster from a huge page, which is one segment.
fn aligned_copy<'a>(piece: &[u8], buffer: &'a mut Option<MmapMut>) -> io::Result<&'a [u8]> {
    let buffer = match buffer {
        Some(buffer) => buffer,
        None => {
            let fresh = MmapMut::map_anon(HUGE_PAGE + PIECE)?;
            // Only for speed.
            let _ = fresh.advise(Advice::HugePage);
            buffer.insert(fresh)
        }
    };
    let start = buffer.as_ptr().align_offset(HUGE_PAGE);
    let copy = &mut buffer[start..start + piece.len()];
    copy.copy_from_slice(piece);
    Ok(copy)
}

/// Reads a file of the checkpoint in the canonical `folder`. Damage is `InvalidData`.
pub fn read_verified(folder: &Path, entry: &Entry) -> io::Result<Vec<u8>> {
    let read = || {
        let file = open_inside(folder, &entry.name)?;
        let size = file.metadata()?.len();
        if size != entry.size {
            let kind = if size < entry.size { "short" } else { "long" };
            let expected = entry.size;
            return Err(invalid(format!("{kind} ({size} bytes, not {expected})")));
        }
        let mut data = vec![0; usize::try_from(size).map_err(io::Error::other)?];
        let crcs = in_parallel(data.chunks_mut(PIECE), |offset, piece, _| {
            file.read_exact_at(piece, offset)?;
            Ok(checksum::crcs(piece))
        })?;
        if checksum::finish(&data, &crcs) != entry.checksum {
            return Err(invalid("changed (its checksum differs)".into()));
        }
        Ok(data)
    };
    read().map_err(|error| as_damage(&entry.name, error))
}

pub fn open_inside(folder: &Path, name: &str) -> io::Result<File> {
    let path = folder.join(name).canonicalize()?;
    if !path.starts_with(folder) {
        let problem = "unreadable (it is a link that leads outside the checkpoint)";
        return Err(invalid(problem.into()));
    }
    if !path.metadata()?.is_file() {
        return Err(invalid("unreadable (it is not a regular file)".into()));
    }
    File::open(path)
}

/// Names the file in an error that is about it. No permission, say, is not.
pub fn as_damage(name: &str, error: io::Error) -> io::Error {
    let name = name.escape_debug();
    match Errno::from_io_error(&error) {
        Some(Errno::NOENT | Errno::NOTDIR) => invalid(format!("{name}: missing")),
        Some(Errno::IO | Errno::STALE | Errno::LOOP | Errno::NAMETOOLONG | Errno::BADMSG) => {
            invalid(format!("{name}: unreadable ({error})"))
        }
        Some(_) => error,
        None => invalid(format!("{name}: {error}")),
    }
}

/// Calls `work` with each piece, its offset and the thread's own buffer. Results are in order.
fn in_parallel<P: Send>(
    pieces: impl ExactSizeIterator<Item = P> + Send,
    work: impl Fn(u64, P, &mut Option<MmapMut>) -> io::Result<Vec<u32>> + Sync,
) -> io::Result<Vec<Vec<u32>>> {
    // Enough requests in flight to keep a fast disk busy while some threads copy and checksum.
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let threads = (2 * cores).clamp(4, 16).min(pieces.len());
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
