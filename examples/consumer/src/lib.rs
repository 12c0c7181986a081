//! Keeps one blob in a folder, behind its length.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

const FILE: &str = "state.bin";

pub fn save(dir: &Path, blob: &[u8]) -> io::Result<()> {
    let mut temp = tempfile::NamedTempFile::new_in(dir)?;
    temp.write_all(&(blob.len() as u64).to_le_bytes())?;
    temp.write_all(blob)?;
    temp.as_file().sync_all()?;
    temp.persist(dir.join(FILE))?;
    File::open(dir)?.sync_all()
}

pub fn load(dir: &Path) -> io::Result<Vec<u8>> {
    match fs::read(dir.join(FILE))?.split_first_chunk() {
        Some((len, blob)) if u64::from_le_bytes(*len) == blob.len() as u64 => Ok(blob.into()),
        _ => Err(io::Error::other(format!("{FILE} is cut short"))),
    }
}
