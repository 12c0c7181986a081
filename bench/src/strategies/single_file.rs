//! One file, saved with one more precaution at each step.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_128;

use super::Strategy;

pub const FILE: &str = "model.bin";

pub const IN_PLACE: Strategy = Strategy {
    name: "in-place",
    summary: "truncate the file and write it",
    save: |dir, _, payload| fs::write(dir.join(FILE), payload),
    load: read,
};

pub const RENAME: Strategy = Strategy {
    name: "rename",
    summary: "write a temp file, rename it",
    save: |dir, _, payload| commit(stage(dir, &[payload])?, &dir.join(FILE)),
    load: read,
};

pub const FSYNC_RENAME: Strategy = Strategy {
    name: "fsync-rename",
    summary: "and fsync the file first",
    save: |dir, _, payload| {
        let temp = stage(dir, &[payload])?;
        temp.as_file().sync_all()?;
        commit(temp, &dir.join(FILE))
    },
    load: read,
};

pub const FSYNC_RENAME_FSYNC: Strategy = Strategy {
    name: "fsync-rename-fsync",
    summary: "and fsync the folder after",
    save: |dir, _, payload| replace(dir, FILE, &[payload]),
    load: read,
};

pub const CHECKSUMMED: Strategy = Strategy {
    name: "checksummed",
    summary: "and verify a checksum on load",
    save: |dir, _, payload| replace(dir, FILE, &[&checksum(payload), payload]),
    load: |dir| verified(read(dir)?),
};

pub const FIXED_TEMP_NAME: Strategy = Strategy {
    name: "fixed-temp-name",
    summary: "as checksummed, but every save uses the same temp file",
    save: |dir, _, payload| {
        let temp = dir.join("model.tmp");
        let mut file = File::create(&temp)?;
        file.write_all(&checksum(payload))?;
        file.write_all(payload)?;
        file.sync_all()?;
        fs::rename(temp, dir.join(FILE))?;
        File::open(dir)?.sync_all()
    },
    load: CHECKSUMMED.load,
};

pub fn read(dir: &Path) -> io::Result<Vec<u8>> {
    fs::read(dir.join(FILE))
}

/// Replaces `dir/name` with the joined `parts`, atomically and durably.
pub fn replace(dir: &Path, name: &str, parts: &[&[u8]]) -> io::Result<()> {
    let temp = stage(dir, parts)?;
    temp.as_file().sync_all()?;
    commit(temp, &dir.join(name))?;
    File::open(dir)?.sync_all()
}

pub fn replace_checksummed(dir: &Path, name: &str, payload: &[u8]) -> io::Result<()> {
    replace(dir, name, &[&checksum(payload), payload])
}

pub fn read_checksummed(dir: &Path, name: &str) -> io::Result<Vec<u8>> {
    verified(fs::read(dir.join(name))?)
}

pub fn stage(dir: &Path, parts: &[&[u8]]) -> io::Result<NamedTempFile> {
    let mut temp = NamedTempFile::new_in(dir)?;
    parts.iter().try_for_each(|part| temp.write_all(part))?;
    Ok(temp)
}

pub fn commit(temp: NamedTempFile, target: &Path) -> io::Result<()> {
    temp.persist(target)?;
    Ok(())
}

pub fn checksum(payload: &[u8]) -> [u8; 16] {
    xxh3_128(payload).to_le_bytes()
}

/// Strips the leading checksum, or refuses if it does not match the rest.
pub fn verified(mut stored: Vec<u8>) -> io::Result<Vec<u8>> {
    match stored.split_first_chunk() {
        Some((sum, payload)) if *sum == checksum(payload) => {
            stored.drain(..sum.len());
            Ok(stored)
        }
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "checksum mismatch")),
    }
}
