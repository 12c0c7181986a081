//! Immutable runs of bytes that every state of a disk shares.
//!
//! Chunks stay in memory up to a budget. Past it they spill to one unnamed scratch file, which
//! the kernel frees however the process ends. Equal spilled chunks are stored once, so saving
//! the same checkpoint a hundred times takes the space of one.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

/// The largest chunk, and the largest piece in which a `write()` reaches the disk. Any larger,
/// and FUSE splits a write by its buffer's address, so that equal saves give different traces.
pub const PIECE: usize = 126_976;

const MEMORY_BUDGET: usize = 192 << 20;
/// Smaller chunks never spill: their bookkeeping would outweigh them.
const SMALLEST_SPILLED: usize = 512;
/// More room for the chunks of small writes, most of which are soon joined into larger ones.
const ROOM_FOR_SMALL: usize = 32 << 20;
const MOST_POOLED: usize = 1024;

static IN_MEMORY: AtomicUsize = AtomicUsize::new(0);
static NEXT_ID: AtomicU64 = AtomicU64::new(0);
/// Page faults on fresh memory are most of the cost of a write, so full buffers are reused.
static POOL: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
static SPILL: LazyLock<Mutex<Spill>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Spill {
    file: Option<Arc<File>>,
    end: u64,
    by_hash: HashMap<u128, Weak<Chunk>>,
    /// Slots by their size. Using one again is far cheaper than giving its space back.
    free: HashMap<usize, Vec<u64>>,
}

impl Spill {
    fn slot_for(&mut self, len: usize) -> u64 {
        self.free.get_mut(&slot_size(len)).and_then(Vec::pop).unwrap_or_else(|| {
            let at = self.end;
            self.end += slot_size(len) as u64;
            at
        })
    }
}

/// Few sizes, so that a slot soon finds another chunk.
fn slot_size(len: usize) -> usize {
    len.next_power_of_two().min(PIECE.max(len))
}

/// The folder for spilled chunks and for sandboxes: `SAVECHECK_SCRATCH`, else `TMPDIR`.
pub fn scratch_folder() -> PathBuf {
    std::env::var_os("SAVECHECK_SCRATCH").map_or_else(std::env::temp_dir, PathBuf::from)
}

#[derive(Debug)]
pub struct Chunk {
    id: u64,
    len: usize,
    place: Place,
}

#[derive(Debug)]
enum Place {
    Memory(Vec<u8>),
    Scratch { file: Arc<File>, at: u64, hash: u128 },
}

impl Chunk {
    /// Fails only if the scratch folder cannot take the bytes.
    pub fn new(bytes: &[u8]) -> io::Result<Arc<Self>> {
        let len = bytes.len();
        let budget = MEMORY_BUDGET + if len <= PIECE / 2 { ROOM_FOR_SMALL } else { 0 };
        if len >= SMALLEST_SPILLED && IN_MEMORY.load(Relaxed) + len > budget {
            return Self::spilled(bytes);
        }
        IN_MEMORY.fetch_add(len, Relaxed);
        let pooled = (len == PIECE).then(|| POOL.lock().pop()).flatten();
        let mut buffer = pooled.unwrap_or_default();
        buffer.extend_from_slice(bytes);
        Ok(Self::at(Place::Memory(buffer), len))
    }

    fn spilled(bytes: &[u8]) -> io::Result<Arc<Self>> {
        let hash = xxh3_128(bytes);
        let mut spill = SPILL.lock();
        if let Some(equal) = spill.by_hash.get(&hash).and_then(Weak::upgrade) {
            return Ok(equal);
        }
        let file = match &spill.file {
            Some(file) => file.clone(),
            None => Arc::new(tempfile::tempfile_in(scratch_folder())?),
        };
        spill.file = Some(file.clone());
        let at = spill.slot_for(bytes.len());
        file.write_all_at(bytes, at)?;
        let chunk = Self::at(Place::Scratch { file, at, hash }, bytes.len());
        spill.by_hash.insert(hash, Arc::downgrade(&chunk));
        Ok(chunk)
    }

    fn at(place: Place, len: usize) -> Arc<Self> {
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Arc::new(Self { id, len, place })
    }

    /// Equal ids mean equal bytes.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn size(&self) -> u64 {
        self.len as u64
    }

    pub fn bytes(&self, start: usize, len: usize) -> Cow<'_, [u8]> {
        match &self.place {
            Place::Memory(bytes) => Cow::Borrowed(&bytes[start..start + len]),
            Place::Scratch { file, at, .. } => {
                let mut bytes = vec![0; len];
                file.read_exact_at(&mut bytes, at + start as u64)
                    .expect("the scratch file can be read back");
                Cow::Owned(bytes)
            }
        }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        match &mut self.place {
            Place::Memory(buffer) => {
                IN_MEMORY.fetch_sub(self.len, Relaxed);
                if self.len == PIECE {
                    buffer.clear();
                    let mut pool = POOL.lock();
                    if pool.len() < MOST_POOLED {
                        pool.push(std::mem::take(buffer));
                    }
                }
            }
            Place::Scratch { at, hash, .. } => {
                let mut spill = SPILL.lock();
                if spill.by_hash.get(hash).is_some_and(|chunk| chunk.strong_count() == 0) {
                    spill.by_hash.remove(hash);
                }
                spill.free.entry(slot_size(self.len)).or_default().push(*at);
            }
        }
    }
}
