//! The temporary folders of a store, and how a dead save's is told from a live one's.
//!
//! Each has a lock file beside it, which its save holds from before the folder exists. The kernel
//! frees the lock however the save ends. But a lock may bind one host only, or not work at all, so
//! the name says which host it is from, and where the lock proves nothing the folder must lie still
//! for a while. A wrong guess makes a live save fail, and can never commit a part of one.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::libc::{EINTR, EINVAL, ENOLCK, ENOSYS, EOPNOTSUPP};
use nix::sys::utsname::uname;
use sha2::{Digest, Sha256};

use crate::disk::{self, is_listed, names_in, suffixed};
use crate::layout::{COMMITTED, Slot};
use crate::{ATTEMPTS, checksum};

pub const PREFIX: &str = ".savecheck-tmp-";
const LOCK_SUFFIX: &str = ".lock";
/// A file of this name says that the store's folder named after it goes when the staging folder
/// does, unless a marker has committed it.
const OWNS: &str = ".savecheck-owns-";
/// This takes that back, on a bucket that forbids deleting.
const DISOWNS: &str = ".savecheck-disowns-";
/// The errors that mean locks are unsupported. 524 is the kernel's ENOTSUPP, which Cray's DVS
/// leaks.
const NO_LOCKS: [i32; 5] = [ENOLCK, ENOSYS, EOPNOTSUPP, EINVAL, 524];
const STILL_ON_ANOTHER_HOST: Duration = Duration::from_secs(600);
const STILL_WITHOUT_LOCKS: Duration = Duration::from_secs(3600);

/// A folder that counts as live until this is dropped, and is then removed.
pub struct Staging {
    folder: PathBuf,
    lock: Option<File>,
}

impl Staging {
    pub fn create(root: &Path) -> io::Result<Self> {
        for _ in 0..ATTEMPTS {
            let folder = root.join(format!("{PREFIX}{}@{}", token(), this_host()?));
            let lock = lock_of(&folder);
            // A bucket shows a file to other hosts only once it has been closed.
            let created = match disk::touch(&lock) {
                // Forks of one process draw the same names.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                created => created,
            };
            let mut staging = Self { folder, lock: None };
            created?;
            staging.lock = hold(&lock)?;
            // A rival may have swept the lock file in the moment before it was held.
            if lock.try_exists()? {
                fs::create_dir(&staging.folder)?;
                return Ok(staging);
            }
        }
        Err(io::Error::other("something keeps removing the lock files"))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn own(&self, name: &str) -> io::Result<()> {
        disk::touch(&self.folder.join(format!("{OWNS}{name}")))
    }

    /// Otherwise, in a copy without the markers, a checkpoint would pass for a dead save's.
    pub fn disown(&self, name: &str) {
        let _ = fs::remove_file(self.folder.join(format!("{OWNS}{name}")))
            .or_else(|_| disk::touch(&self.folder.join(format!("{DISOWNS}{name}"))));
    }

    /// Fails if a sweep has begun on this folder. A sweep removes the lock file before anything
    /// else.
    pub fn confirm_whole(&self) -> io::Result<()> {
        if is_listed(&lock_of(&self.folder))? {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "{} was cleared away during the save: do locks there reach across hosts?",
            self.folder.display()
        )))
    }
}

/// What cannot be removed now is left to a later sweep.
impl Drop for Staging {
    fn drop(&mut self) {
        self.lock = None;
        let _ = release(&self.folder).and_then(|()| disk::remove_tree(&self.folder));
    }
}

fn hold(lock: &Path) -> io::Result<Option<File>> {
    // NFS locks only a writer's file, and Mountpoint alters no stored file.
    let file = match File::options().read(true).write(true).open(lock) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => File::open(lock)?,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    while let Err(error) = file.lock() {
        match error.raw_os_error() {
            Some(EINTR) => {}
            Some(code) if NO_LOCKS.contains(&code) => break,
            _ => return Err(error),
        }
    }
    Ok(Some(file))
}

/// Removes the litter of dead saves, and says what it could not.
pub fn sweep(root: &Path) -> io::Result<Vec<String>> {
    let names = names_in(root)?;
    let temporary = names.iter().filter(|name| name.starts_with(PREFIX));
    let folders: BTreeSet<_> = temporary.map(|name| name.trim_end_matches(LOCK_SUFFIX)).collect();
    let failure = |name| match sweep_one(root, name) {
        Err(error) if error.kind() != ErrorKind::NotFound => Some(format!("{name}: {error}")),
        _ => None,
    };
    Ok(folders.into_iter().filter_map(failure).collect())
}

fn sweep_one(root: &Path, name: &str) -> io::Result<()> {
    let folder = root.join(name);
    let lock = File::open(lock_of(&folder));
    // The lock is shared, so that two sweeps do not take each other for the owner.
    let is_dead = match lock.as_ref().map(File::try_lock_shared) {
        Err(error) if error.kind() == ErrorKind::NotFound => true,
        Ok(Err(TryLockError::WouldBlock)) => false,
        Ok(Ok(())) => match name.split_once('@') {
            Some((_, host)) if host != this_host()? => time_still(&folder)? > STILL_ON_ANOTHER_HOST,
            _ => true,
        },
        _ => time_still(&folder)? > STILL_WITHOUT_LOCKS,
    };
    if is_dead {
        release(&folder)?;
        // The folder's save may still be alive. Rename first, so that either its commit or this
        // fails.
        let doomed = fresh_name(root);
        disk::remove_tree(if fs::rename(&folder, &doomed).is_ok() { &doomed } else { &folder })?;
    }
    Ok(())
}

fn time_still(folder: &Path) -> io::Result<Duration> {
    let mut paths = vec![lock_of(folder)];
    for tree in owned_by(folder)?.into_iter().chain([folder.into()]) {
        if disk::kind_of(&tree)?.is_some_and(|kind| kind.is_dir()) {
            paths.extend(disk::walk(&tree)?.into_iter().map(|(path, _)| tree.join(path)));
            paths.push(tree);
        }
    }
    paths.iter().try_fold(Duration::MAX, |least, path| {
        Ok(least.min(path.symlink_metadata()?.modified()?.elapsed().unwrap_or_default()))
    })
}

pub fn owned_by(staged: &Path) -> io::Result<Vec<PathBuf>> {
    let names = names_in(staged)?;
    let slots = names.iter().filter_map(|name| Slot::of(name.strip_prefix(OWNS)?));
    Ok(slots
        .filter(|slot| slot.needs_marker && !names.contains(&format!("{DISOWNS}{}", slot.name)))
        .map(|slot| staged.with_file_name(slot.name))
        .collect())
}

/// Removes the lock file, then what the folder owns.
fn release(folder: &Path) -> io::Result<()> {
    disk::remove_file(&lock_of(folder))?;
    for owned in owned_by(folder)? {
        if !is_listed(&suffixed(&owned, COMMITTED))? {
            disk::remove_tree(&owned)?;
        }
    }
    Ok(())
}

pub fn token() -> String {
    format!("{:016x}", fastrand::u64(..))
}

/// Whatever has such a name has no lock file, so it is litter.
pub fn fresh_name(root: &Path) -> PathBuf {
    root.join(format!("{PREFIX}{}", token()))
}

fn this_host() -> io::Result<String> {
    Ok(checksum::hex(&Sha256::digest(uname()?.nodename().as_encoded_bytes())[..4]))
}

fn lock_of(folder: &Path) -> PathBuf {
    suffixed(folder, LOCK_SUFFIX)
}
