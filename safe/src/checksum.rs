//! A file's checksum: SHA-256 over its first block and the CRC-32 of each later one.

use sha2::{Digest, Sha256};

pub const BLOCK: usize = 1 << 20;

/// The CRC-32 of each block of a piece that starts at a block's boundary.
pub fn crcs(piece: &[u8]) -> Vec<u32> {
    piece.chunks(BLOCK).map(crc32fast::hash).collect()
}

/// As [`crcs`], and copies the piece in steps so small that each is summed from the core's cache.
pub fn copy_with_crcs(piece: &[u8], copy: &mut [u8]) -> Vec<u32> {
    const STEP: usize = 64 << 10;
    let copy_block = |(block, copy): (&[u8], &mut [u8])| {
        let mut crc = crc32fast::Hasher::new();
        for (step, copy) in block.chunks(STEP).zip(copy.chunks_mut(STEP)) {
            copy.copy_from_slice(step);
            crc.update(copy);
        }
        crc.finalize()
    };
    piece.chunks(BLOCK).zip(copy.chunks_mut(BLOCK)).map(copy_block).collect()
}

/// Takes the file's first block or more, and the [`crcs`] of its pieces in order.
pub fn finish(start: &[u8], pieces: &[Vec<u32>]) -> String {
    let mut digest = Sha256::new_with_prefix(&start[..start.len().min(BLOCK)]);
    for crc in pieces.iter().flatten().skip(1) {
        digest.update(crc.to_le_bytes());
    }
    hex(&digest.finalize())
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
