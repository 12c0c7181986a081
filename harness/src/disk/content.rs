//! The bytes of a file: a sparse map of slices of chunks, cheap to clone.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, LazyLock, OnceLock};

use imbl::OrdMap;
use parking_lot::Mutex;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use super::Digest;
use super::chunk::{Chunk, PIECE};

/// Content is hashed in windows of this size, so that states that share most of a file share
/// most of the work.
const WINDOW: u64 = 1 << 20;
const MOST_REMEMBERED_WINDOWS: usize = 1 << 18;

/// The digest of a window's bytes, by a digest of the slices that make it up.
static WINDOWS: LazyLock<Mutex<HashMap<Digest, Digest>>> = LazyLock::new(Mutex::default);
static ZEROS: [u8; PIECE] = [0; PIECE];

#[derive(Clone, Debug, Default)]
pub struct Content {
    len: u64,
    allocated: u64,
    extents: OrdMap<u64, Extent>,
    digest: OnceLock<Digest>,
}

#[derive(Clone, Debug)]
struct Extent {
    len: u64,
    /// A chunk and where in it this extent starts. `None` is space reserved by `fallocate`.
    data: Option<(Arc<Chunk>, u64)>,
}

/// What a range of a file consists of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    Hole,
    Reserved,
    Data,
}

impl Extent {
    fn part(&self, skip: u64, len: u64) -> Self {
        let data = self.data.as_ref().map(|(chunk, start)| (chunk.clone(), start + skip));
        Self { len, data }
    }
}

impl Content {
    pub fn from_bytes(bytes: &[u8]) -> io::Result<Self> {
        let mut content = Self::default();
        content.write_bytes(0, bytes)?;
        Ok(content)
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The space that the file takes: holes take none.
    pub fn allocated(&self) -> u64 {
        self.allocated
    }

    pub fn write(&mut self, offset: u64, chunk: &Arc<Chunk>, len: u64) {
        self.punch(offset..offset + len);
        self.put(offset, Extent { len, data: Some((chunk.clone(), 0)) });
        self.len = self.len.max(offset + len);
    }

    pub fn write_bytes(&mut self, mut offset: u64, bytes: &[u8]) -> io::Result<()> {
        for piece in bytes.chunks(PIECE) {
            self.write(offset, &Chunk::new(piece)?, piece.len() as u64);
            offset += piece.len() as u64;
        }
        Ok(())
    }

    /// Whether just these chunks, each whole, make up the file from `offset` to their end.
    pub fn consists_of<'a>(
        &self,
        mut offset: u64,
        chunks: impl IntoIterator<Item = &'a Arc<Chunk>>,
    ) -> bool {
        let mut extents = self.extents.range(offset..);
        chunks.into_iter().all(|chunk| {
            let start = offset;
            offset += chunk.size();
            matches!(extents.next(), Some((at, Extent { len, data: Some((own, 0)) }))
                if (*at, *len) == (start, chunk.size()) && Arc::ptr_eq(own, chunk))
        })
    }

    pub fn resize(&mut self, len: u64) {
        if len <= self.len {
            self.punch(len..u64::MAX);
        }
        self.digest.take();
        self.len = len;
    }

    /// Gives the holes in `range` space, without changing the length.
    pub fn reserve(&mut self, range: Range<u64>) {
        for (hole, backing) in self.layout(range) {
            if backing == Backing::Hole {
                self.put(hole.start, Extent { len: hole.end - hole.start, data: None });
            }
        }
    }

    /// Makes `range` a hole, without changing the length.
    pub fn punch(&mut self, range: Range<u64>) {
        self.digest.take();
        let hit: Vec<_> =
            self.touching(range.clone()).map(|(at, extent)| (at, extent.clone())).collect();
        for (at, extent) in hit {
            self.extents.remove(&at);
            self.allocated -= extent.len;
            if at < range.start {
                self.put(at, extent.part(0, range.start - at));
            }
            if at + extent.len > range.end {
                self.put(range.end, extent.part(range.end - at, at + extent.len - range.end));
            }
        }
    }

    /// Makes `range` read as it does in `source`, without changing the length.
    pub fn splice(&mut self, source: &Self, range: Range<u64>) {
        self.punch(range.clone());
        for (part, skip, extent) in source.within(range) {
            self.put(part.start, extent.part(skip, part.end - part.start));
        }
    }

    fn put(&mut self, at: u64, extent: Extent) {
        if extent.len > 0 {
            self.allocated += extent.len;
            self.extents.insert(at, extent);
        }
    }

    fn touching(&self, range: Range<u64>) -> impl Iterator<Item = (u64, &Extent)> {
        let first = self.extents.get_prev(&range.start).map_or(range.start, |(at, _)| *at);
        self.extents
            .range(first..)
            .map(|(at, extent)| (*at, extent))
            .take_while(move |(at, _)| *at < range.end && range.start < range.end)
            .filter(move |(at, extent)| at + extent.len > range.start)
    }

    /// Each extent's share of `range`, and how far into the extent that starts.
    fn within(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, u64, &Extent)> {
        self.touching(range.clone()).map(move |(at, extent)| {
            let part = at.max(range.start)..(at + extent.len).min(range.end);
            let skip = part.start - at;
            (part, skip, extent)
        })
    }

    /// All of `range` in order, also where it lies past the end of the file.
    pub fn layout(&self, range: Range<u64>) -> Vec<(Range<u64>, Backing)> {
        let mut layout = Vec::new();
        let mut next = range.start;
        for (part, _, extent) in self.within(range.clone()) {
            layout.push((next..part.start, Backing::Hole));
            next = part.end;
            layout.push((
                part,
                if extent.data.is_some() { Backing::Data } else { Backing::Reserved },
            ));
        }
        layout.push((next..range.end, Backing::Hole));
        layout.retain(|(part, _)| !part.is_empty());
        layout
    }

    /// The bytes of `range` that the file has, in order and without copying where possible.
    pub fn pieces(&self, range: Range<u64>) -> Vec<Cow<'_, [u8]>> {
        let end = range.end.min(self.len);
        let zeros = |gap: Range<u64>| {
            gap.clone()
                .step_by(PIECE)
                .map(move |at| Cow::Borrowed(&ZEROS[..PIECE.min((gap.end - at) as usize)]))
        };
        let mut pieces = Vec::new();
        let mut next = range.start;
        for (part, skip, extent) in self.within(range.start..end) {
            if let Some((chunk, start)) = &extent.data {
                pieces.extend(zeros(next..part.start));
                pieces.push(chunk.bytes((start + skip) as usize, (part.end - part.start) as usize));
                next = part.end;
            }
        }
        pieces.extend(zeros(next..end));
        pieces
    }

    pub fn read(&self, range: Range<u64>) -> Vec<u8> {
        self.pieces(range).concat()
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.read(0..self.len)
    }

    /// The ranges to read to see every byte that may not be zero, none too large for memory.
    pub fn windows(&self) -> impl Iterator<Item = Range<u64>> {
        let mut next = 0;
        std::iter::from_fn(move || {
            let (part, ..) =
                self.within(next..self.len).find(|(.., extent)| extent.data.is_some())?;
            let start = part.start / WINDOW * WINDOW;
            next = (start + WINDOW).min(self.len);
            Some(start..next)
        })
    }

    /// Depends on the bytes alone, not on how they were written.
    pub fn digest(&self) -> Digest {
        *self.digest.get_or_init(|| {
            let windows = self.windows().map(|window| self.window_digest(window));
            windows.fold(xxh3_128(&self.len.to_le_bytes()), Digest::wrapping_add)
        })
    }

    /// Zero for a window of zeros, so that it equals a hole.
    fn window_digest(&self, window: Range<u64>) -> Digest {
        let mut layout = Xxh3Default::new();
        layout.update(&window.end.to_le_bytes());
        for (part, skip, extent) in self.within(window.clone()) {
            if let Some((chunk, start)) = &extent.data {
                for number in [part.start, part.end, chunk.id(), start + skip] {
                    layout.update(&number.to_le_bytes());
                }
            }
        }
        let layout = layout.digest128();
        if let Some(known) = WINDOWS.lock().get(&layout) {
            return *known;
        }
        let mut bytes = Xxh3Default::new();
        bytes.update(&window.start.to_le_bytes());
        let mut blank = true;
        for piece in self.pieces(window) {
            blank = blank && *piece == ZEROS[..piece.len()];
            bytes.update(&piece);
        }
        let digest = if blank { 0 } else { bytes.digest128() };
        let mut windows = WINDOWS.lock();
        if windows.len() >= MOST_REMEMBERED_WINDOWS {
            windows.clear();
        }
        windows.insert(layout, digest);
        digest
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn behaves_like_a_vector(steps in prop::collection::vec((0..4, 0..300usize, 0..200usize, 0..3u8), 0..20)) {
            let (mut content, mut plain) = (Content::default(), Vec::new());
            for (kind, at, len, byte) in steps {
                let range = at as u64..(at + len) as u64;
                match kind {
                    0 if len > 0 => {
                        content.write_bytes(range.start, &vec![byte; len]).unwrap();
                        plain.resize(plain.len().max(at + len), 0);
                        plain[at..at + len].fill(byte);
                    }
                    1 => {
                        content.resize(range.start);
                        plain.resize(at, 0);
                    }
                    2 => {
                        content.punch(range);
                        plain.iter_mut().skip(at).take(len).for_each(|byte| *byte = 0);
                    }
                    _ => content.reserve(range),
                }
                prop_assert_eq!(&content.to_vec(), &plain);
                prop_assert_eq!(content.digest(), Content::from_bytes(&plain).unwrap().digest());
            }
        }
    }

    #[test]
    fn one_byte_changes_the_digest_of_a_huge_sparse_file() {
        let mut content = Content::default();
        content.resize(1 << 50);
        let blank = content.digest();
        content.write_bytes(1 << 49, b"x").unwrap();
        assert_ne!(content.digest(), blank);
        content.write_bytes(1 << 49, b"\0").unwrap();
        assert_eq!(content.digest(), blank);
    }
}
