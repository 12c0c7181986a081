//! Zip archives, which torch and npz files are.

use std::io::{self, BufReader, Read};

use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use crate::problem::{Problem, Result, damaged};
use crate::source::Span;

pub const SIGNATURE: &[u8] = b"PK\x03\x04";
const END: &[u8] = b"PK\x05\x06";
const END_SIZE: usize = 22;
const LONGEST_COMMENT: usize = 0xffff;
/// Small enough to be summed from the core's cache.
const PIECE: usize = 128 << 10;

pub struct Archive {
    file: Span,
    zip: ZipArchive<BufReader<Span>>,
    pub names: Vec<String>,
}

impl From<ZipError> for Problem {
    fn from(error: ZipError) -> Self {
        match error {
            ZipError::Io(error) => error.into(),
            ZipError::UnsupportedArchive(_) | ZipError::CompressionMethodNotSupported(_) => {
                Self::PastLimit(error.to_string())
            }
            other => Self::Damaged(other.to_string()),
        }
    }
}

/// The crate would search a whole file for an end, and takes one whose comment is cut.
fn has_an_end(file: &Span) -> io::Result<bool> {
    let most = (END_SIZE + LONGEST_COMMENT) as u64;
    let tail = file.bytes_at(file.size().saturating_sub(most), most)?;
    Ok(tail.windows(END_SIZE).enumerate().rev().any(|(at, record)| {
        record.starts_with(END)
            && at + END_SIZE + usize::from(u16::from_le_bytes([record[20], record[21]]))
                <= tail.len()
    }))
}

impl Archive {
    pub fn open(file: &Span) -> Result<Self> {
        let cut = || damaged("cut short (its zip archive has no end)");
        if !has_an_end(file)? {
            return cut();
        }
        let zip = ZipArchive::new(BufReader::new(file.clone()))?;
        // That is the end of an archive inside this one.
        if zip.offset() > 0 {
            return cut();
        }
        let names = zip.file_names().map(|name| Ok(name?.into_owned())).collect::<Result<_>>()?;
        Ok(Self { file: file.clone(), zip, names })
    }

    fn place(&self, name: &str) -> Result<usize> {
        self.zip.index_for_name(name).map_or_else(|| damaged(format!("it lacks `{name}`")), Ok)
    }

    pub fn size_of(&mut self, name: &str) -> Result<u64> {
        Ok(self.zip.by_index_raw(self.place(name)?)?.size())
    }

    pub fn stream(&mut self, name: &str) -> Result<Box<dyn Read + '_>> {
        match self.stored(name)? {
            Some(data) => Ok(Box::new(data)),
            None => Ok(Box::new(self.zip.by_name(name)?)),
        }
    }

    fn stored(&mut self, name: &str) -> Result<Option<Span>> {
        let entry = self.zip.by_index_raw(self.place(name)?)?;
        let start = entry.data_start().filter(|_| entry.compression() == CompressionMethod::Stored);
        Ok(start.map(|start| self.file.part(start, entry.compressed_size())).transpose()?)
    }

    /// An entry that is compressed is unpacked into a temp file.
    pub fn entry(&mut self, name: &str) -> Result<Span> {
        if let Some(data) = self.stored(name)? {
            return Ok(data);
        }
        let (mut unpacked, size) = (tempfile::tempfile()?, self.size_of(name)?);
        io::copy(&mut self.zip.by_name(name)?.take(size), &mut unpacked)?;
        Ok(Span::of_file(unpacked)?)
    }

    /// Reads every entry. Returns whether each had a checksum, which torch can be told to leave out.
    pub fn verify(&mut self) -> Result<bool> {
        let (mut buffer, mut room, mut has_sums) = (vec![0; PIECE], self.file.size(), true);
        for (index, name) in self.names.iter().enumerate() {
            let entry = self.zip.by_index_raw(index)?;
            let (packed, size, has_no_sum) =
                (entry.compressed_size(), entry.size(), entry.crc32() == 0);
            drop(entry);
            let Some(rest) = room.checked_sub(packed) else {
                return damaged("its entries claim more bytes than it has");
            };
            room = rest;
            if has_no_sum {
                has_sums &= size == 0;
                continue;
            }
            let (mut entry, mut read) = (self.zip.by_index(index)?, 0);
            let ended = loop {
                match entry.read(&mut buffer) {
                    Ok(len @ 1..) if read <= size => read += len as u64,
                    ended => break ended.map_err(Problem::from),
                }
            };
            match ended {
                Ok(_) if read == size => {}
                Err(Problem::Io(error)) => return Err(Problem::Io(error)),
                _ => return damaged(format!("changed (`{name}` does not match its checksum)")),
            }
        }
        Ok(has_sums)
    }
}
