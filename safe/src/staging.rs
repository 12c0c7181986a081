//! The temporary folders of a store, and how a dead save's is told from a live one's.
//!
//! Each has a lock file beside it, which its save holds from before the folder exists. The kernel
//! frees the lock however the save ends, so a folder whose lock is free or gone is litter.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};
use rustix::io::{Errno, retry_on_intr};

use super::{ATTEMPTS, names_in};

const PREFIX: &str = ".savecheck-tmp-";
const LOCK_SUFFIX: &str = ".lock";

/// A folder that counts as live until this is dropped, and is then removed.
pub struct Staging {
    folder: PathBuf,
    lock: File,
}

impl Staging {
    pub fn create(root: &Path) -> io::Result<Self> {
        for _ in 0..ATTEMPTS {
            let folder = fresh_name(root);
            let lock = match File::create_new(lock_of(&folder)) {
                // Forks of one process draw the same names.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                created => created?,
            };
            let staging = Self { folder, lock };
            match retry_on_intr(|| flock(&staging.lock, FlockOperation::LockExclusive)) {
                Ok(()) | Err(Errno::NOLCK | Errno::NOSYS | Errno::OPNOTSUPP) => {}
                Err(errno) => return Err(errno.into()),
            }
            // A rival may have swept the lock file in the moment before it was held.
            if lock_of(&staging.folder).try_exists()? {
                fs::create_dir(&staging.folder)?;
                return Ok(staging);
            }
        }
        Err(io::Error::other("something keeps removing the lock files"))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A sweep takes the lock file first. It takes a live save's only where locks do not work.
    pub fn confirm_whole(&self) -> io::Result<()> {
        if lock_of(&self.folder).try_exists()? {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "{} was cleared away during the save: do locks there reach across hosts?",
            self.folder.display()
        )))
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        remove(&self.folder);
    }
}

/// Removes the litter of dead saves.
pub fn sweep(root: &Path) -> io::Result<()> {
    let names = names_in(root)?;
    let temporary = names.iter().filter(|name| name.starts_with(PREFIX));
    let folders: BTreeSet<_> =
        temporary.map(|name| root.join(name.trim_end_matches(LOCK_SUFFIX))).collect();
    for folder in folders {
        let lock = File::open(lock_of(&folder));
        let is_dead = match &lock {
            // Shared, so that two who probe do not take each other for the owner.
            Ok(lock) => flock(lock, FlockOperation::NonBlockingLockShared).is_ok(),
            Err(error) => error.kind() == ErrorKind::NotFound,
        };
        if is_dead {
            remove(&folder);
        }
    }
    Ok(())
}

/// Removes a checkpoint. It is renamed first, so that a load finds all of it or none.
pub fn discard(root: &Path, checkpoint: &Path) {
    let doomed = fresh_name(root);
    if fs::rename(checkpoint, &doomed).is_ok() {
        remove(&doomed);
    }
}

/// What cannot be removed now is left to a later sweep.
fn remove(folder: &Path) {
    let _ = fs::remove_file(lock_of(folder));
    let _ = fs::remove_dir_all(folder);
}

fn fresh_name(root: &Path) -> PathBuf {
    root.join(format!("{PREFIX}{:016x}", fastrand::u64(..)))
}

fn lock_of(folder: &Path) -> PathBuf {
    let mut name = folder.as_os_str().to_owned();
    name.push(LOCK_SUFFIX);
    name.into()
}
