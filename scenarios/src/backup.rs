//! The old file is copied aside, and the new one written over it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use rustix::fs::{FlockOperation, flock};

use crate::Strategy;
use crate::single_file::{FILE, checksum, read, replace, verified};

pub const BACKUP: &str = "model.bak";

pub const BACKUP_THEN_COPY: Strategy = Strategy {
    name: "backup-then-copy",
    summary: "copy the file aside, overwrite it, and load the copy if it is missing",
    save: |dir, _, payload| {
        if dir.join(FILE).try_exists()? {
            fs::copy(dir.join(FILE), dir.join(BACKUP))?;
        }
        overwrite(dir, &[payload])
    },
    load: |dir| read(dir).or_else(|_| fs::read(dir.join(BACKUP))),
};

pub const BACKUP_VERIFIED: Strategy = Strategy {
    name: "backup-verified",
    summary: "and lock, and let a checksum decide what to back up and to load",
    save: |dir, _, payload| {
        let lock = File::open(dir)?;
        rustix::io::retry_on_intr(|| flock(&lock, FlockOperation::LockExclusive))?;
        match read(dir).and_then(verified) {
            Ok(old) => replace(dir, BACKUP, &[&checksum(&old), &old])?,
            // After a failed save the backup is the only good copy.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidData) => {}
            Err(error) => return Err(error),
        }
        overwrite(dir, &[&checksum(payload), payload])
    },
    load: |dir| read(dir).and_then(verified).or_else(|_| verified(fs::read(dir.join(BACKUP))?)),
};

/// Writes the joined `parts` over the file, durably but not atomically.
pub fn overwrite(dir: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let mut file = File::create(dir.join(FILE))?;
    parts.iter().try_for_each(|part| file.write_all(part))?;
    file.sync_all()?;
    File::open(dir)?.sync_all()
}
