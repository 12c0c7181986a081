//! Finds what a writer has left unfinished without an error: a file that is still open, or one that
//! is shorter than it says, as npy, safetensors and zip files do. A `BufWriter` that is dropped
//! loses its tail in that way.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use serde_json::Value;

use crate::error::refusal;

const NPY: &[u8] = b"\x93NUMPY";
const ZIP_END_SIZE: usize = 22;
/// Neither numpy nor safetensors reads a header that is longer.
const LONGEST_HEADER: u64 = 100_000_000;
const NEVER_EMPTY: [&str; 4] = ["npy", "npz", "safetensors", "zip"];
const OTHER_WHOLE: [&str; 4] = ["pt", "pth", "ckpt", "keras"];

/// Fails if this process has a file below the folder open for writing.
pub fn refuse_open_files(folder: &Path) -> io::Result<()> {
    let folder = folder.canonicalize()?;
    // A descriptor that cannot be looked at has been closed meanwhile.
    for descriptor in fs::read_dir("/proc/self/fd").into_iter().flatten().flatten() {
        let Ok(path) = fs::read_link(descriptor.path()) else { continue };
        let Ok(name) = path.strip_prefix(&folder) else { continue };
        let is_writable = descriptor.metadata().is_ok_and(|link| link.mode() & 0o200 != 0);
        if is_writable && !name.to_string_lossy().ends_with(" (deleted)") {
            return Err(refusal(format!("{name:?} is still open for writing: close it first")));
        }
    }
    Ok(())
}

/// The first bytes tell the format.
pub fn refuse_cut_file(path: &Path) -> io::Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let has =
        |ends: [&str; 4]| ends.iter().any(|end| path.extension().is_some_and(|it| it == *end));
    if !has(NEVER_EMPTY) && !has(OTHER_WHOLE) && name.contains(|it: char| it.is_ascii_digit()) {
        // Such as `model.pt.000`: it may be the first piece of a file that was split.
        return Ok(());
    }
    let file = File::open(path)?;
    let contents = Contents { size: file.metadata()?.len(), file };
    let head = contents.read(0, 10)?;
    let is_cut = match &head[..] {
        [] => has(NEVER_EMPTY),
        [b'P', b'K', 3, 4, ..] => !contents.has_zip_end()?,
        _ if head.starts_with(NPY) => contents.npy_size()? > contents.size,
        [_, _, _, _, _, _, _, _, b'{', b'"'] => contents.safetensors_size()? > contents.size,
        _ => false,
    };
    if is_cut { Err(refusal(format!("the writer left {name:?} cut short"))) } else { Ok(()) }
}

struct Contents {
    file: File,
    size: u64,
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

impl Contents {
    /// As many of these bytes as there are.
    fn read(&self, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len.min(self.size.saturating_sub(offset)) as usize];
        self.file.read_exact_at(&mut bytes, offset).map(|()| bytes)
    }

    fn has_zip_end(&self) -> io::Result<bool> {
        let longest = ZIP_END_SIZE as u64 + u64::from(u16::MAX);
        let tail = self.read(self.size.saturating_sub(longest), longest)?;
        Ok(tail.windows(ZIP_END_SIZE).rev().enumerate().any(|(after, end)| {
            end.starts_with(b"PK\x05\x06") && little_endian(&end[20..]) <= after as u64
        }))
    }

    /// Several arrays may follow one another. It stops at one of records or of objects.
    fn npy_size(&self) -> io::Result<u64> {
        let mut end = 0;
        while end < self.size {
            let head = self.read(end, 12)?;
            let Some(rest) = head.strip_prefix(NPY) else { break };
            let width = if rest.first() == Some(&1) { 2 } else { 4 };
            let length = rest.get(2..2 + width).map_or(0, little_endian);
            let start = end + 8 + width as u64;
            end = start + length;
            let header = self.read(start, length.min(LONGEST_HEADER))?;
            let Some(data) = array_size(&String::from_utf8_lossy(&header)) else { break };
            end = end.saturating_add(data);
        }
        Ok(end)
    }

    fn safetensors_size(&self) -> io::Result<u64> {
        let length = little_endian(&self.read(0, 8)?);
        if length > LONGEST_HEADER {
            return Ok(0);
        }
        let header: Value = serde_json::from_slice(&self.read(8, length)?).unwrap_or_default();
        let tensors = header.as_object().into_iter().flat_map(|tensors| tensors.values());
        let data = tensors.filter_map(|tensor| tensor["data_offsets"][1].as_u64()).max();
        Ok((8 + length).saturating_add(data.unwrap_or(0)))
    }
}

/// From a header such as `{'descr': '<f4', 'fortran_order': False, 'shape': (3, 5), }`.
fn array_size(header: &str) -> Option<u64> {
    let field = |name: &str, open: char, close: char| {
        let value = header.split_once(&format!("'{name}':"))?.1.trim_start();
        Some(value.strip_prefix(open)?.split_once(close)?.0)
    };
    let kind = field("descr", '\'', '\'')?.trim_start_matches(['<', '>', '|', '=']);
    let width: u64 =
        kind.strip_prefix(|it| "biufcmMSUV".contains(it))?.split('[').next()?.parse().ok()?;
    let item = width.checked_mul(if kind.starts_with('U') { 4 } else { 1 })?;
    let lengths = field("shape", '(', ')')?.split(',').map(str::trim).filter(|it| !it.is_empty());
    lengths.into_iter().try_fold(item, |size, length| size.checked_mul(length.parse().ok()?))
}
