//! Bytes that can be read at any place.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

pub trait Source: Send + Sync {
    /// Fills all of `buffer`.
    fn fill(&self, buffer: &mut [u8], at: u64) -> io::Result<()>;
}

impl Source for File {
    fn fill(&self, buffer: &mut [u8], at: u64) -> io::Result<()> {
        self.read_exact_at(buffer, at)
    }
}

impl Source for Vec<u8> {
    fn fill(&self, buffer: &mut [u8], at: u64) -> io::Result<()> {
        self.get(at as usize..).unwrap_or_default().read_exact(buffer)
    }
}

/// A stretch of a source, which reads as a file of its own.
#[derive(Clone)]
pub struct Span {
    source: Arc<dyn Source>,
    start: u64,
    size: u64,
    position: u64,
}

impl Span {
    pub fn new(source: impl Source + 'static, size: u64) -> Self {
        Self { source: Arc::new(source), start: 0, size, position: 0 }
    }

    pub fn of_file(file: File) -> io::Result<Self> {
        let size = file.metadata()?.len();
        Ok(Self::new(file, size))
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn part(&self, at: u64, size: u64) -> io::Result<Self> {
        at.checked_add(size).filter(|end| *end <= self.size).ok_or(ErrorKind::UnexpectedEof)?;
        Ok(Self { source: self.source.clone(), start: self.start + at, size, position: 0 })
    }

    /// Up to `most` bytes from `at` on.
    pub fn bytes_at(&self, at: u64, most: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; most.min(self.size.saturating_sub(at)) as usize];
        self.part(at.min(self.size), bytes.len() as u64)?.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

impl Read for Span {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.size.saturating_sub(self.position).min(buffer.len() as u64);
        self.source.fill(&mut buffer[..len as usize], self.start + self.position.min(self.size))?;
        self.position += len;
        Ok(len as usize)
    }
}

impl Seek for Span {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::End(by) => self.size.checked_add_signed(by),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
        };
        self.position = position.ok_or(ErrorKind::UnexpectedEof)?;
        Ok(self.position)
    }
}
