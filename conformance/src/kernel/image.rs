//! Images of a block device, and the log of writes to one.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};

pub const BLOCK: usize = 4096;
/// `mkfs.xfs` refuses less than 300 MB.
pub const IMAGE_SIZE: u64 = 320 << 20;

/// The blocks that are not all zeros, which are few.
#[derive(Clone, Default)]
pub struct Image(BTreeMap<u64, Box<[u8; BLOCK]>>);

impl Image {
    pub fn read(path: &Path) -> io::Result<Self> {
        let (file, mut image, mut next) = (File::open(path)?, Self::default(), 0);
        let mut block = [0; BLOCK];
        loop {
            let offset = match lseek(&file, next, Whence::SeekData) {
                Err(Errno::ENXIO) => return Ok(image),
                found => found?,
            };
            file.read_exact_at(&mut block, offset as u64)?;
            image.apply(offset as u64, &block);
            next = offset + BLOCK as i64;
        }
    }

    pub fn apply(&mut self, mut offset: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let skip = offset as usize % BLOCK;
            let (start, len) = (offset - skip as u64, bytes.len().min(BLOCK - skip));
            let block = self.0.entry(start).or_insert_with(|| Box::new([0; BLOCK]));
            block[skip..skip + len].copy_from_slice(&bytes[..len]);
            if **block == [0; BLOCK] {
                self.0.remove(&start);
            }
            (offset, bytes) = (offset + len as u64, &bytes[len..]);
        }
    }

    /// Always to a new inode, so that no loop device or cache of an earlier image is reused.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        if path.exists() {
            fs::remove_file(path)?;
        }
        let file = File::create_new(path)?;
        file.set_len(IMAGE_SIZE)?;
        self.0.iter().try_for_each(|(offset, block)| file.write_all_at(&**block, *offset))
    }
}

pub struct BlockWrite<'a> {
    pub offset: u64,
    pub bytes: &'a [u8],
}

const HEADER: usize = 16;

impl<'a> BlockWrite<'a> {
    pub fn append_to(&self, mut log: &File) -> io::Result<()> {
        let header = [self.offset, self.bytes.len() as u64].map(u64::to_le_bytes);
        log.write_all(&[header.as_flattened(), self.bytes].concat())
    }

    /// Each whole write in `log`, with the length that the log had once it was there.
    pub fn all_in(log: &'a [u8]) -> impl Iterator<Item = (Self, u64)> {
        let mut next = 0;
        std::iter::from_fn(move || {
            let number = |at: usize| Some(u64::from_le_bytes(*log.get(at..)?.first_chunk()?));
            let (offset, len) = (number(next)?, number(next + 8)? as usize);
            let bytes = log.get(next + HEADER..next + HEADER + len)?;
            next += HEADER + len;
            Some((Self { offset, bytes }, next as u64))
        })
    }
}
