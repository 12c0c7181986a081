//! Tells a mounted bucket from a filesystem.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::stat::{major, minor};

use crate::disk::{errno_of, remove_tree, touch};
use crate::error::is_refusal;

/// These hand their calls to a program or a server, which may keep the files in a bucket.
const MAY_BE_BUCKETS: [&str; 5] = ["fuse", "9p", "virtiofs", "nfs", "nfs4"];

/// Whether a rename of a folder cannot be relied on here.
///
/// Trying one is not enough, since gcsfuse may move the files one by one and report success. No
/// bucket has hard links, but neither have exFAT and some SMB and cluster mounts. So where links
/// are missing, the type of the mount decides.
pub fn is_bucket(own_folder: &Path) -> io::Result<bool> {
    let (probe, link) = (own_folder.join("probe"), own_folder.join("link"));
    touch(&probe)?;
    match fs::hard_link(&probe, &link) {
        Ok(()) => [link, probe].iter().try_for_each(fs::remove_file).map(|()| false),
        Err(error) if !is_refusal(&error) => Err(error),
        // Only a FUSE daemon says this.
        Err(error) if errno_of(&error) == Errno::ENOSYS => Ok(true),
        Err(_) => {
            let is_suspect = type_of(own_folder)?.is_none_or(|it| MAY_BE_BUCKETS.contains(&&*it));
            if is_suspect || !renames_a_folder(own_folder)? {
                return Ok(true);
            }
            fs::remove_file(probe).map(|()| false)
        }
    }
}

/// Such as "exfat" or "fuse".
fn type_of(folder: &Path) -> io::Result<Option<String>> {
    let device = folder.metadata()?.dev();
    let number = format!("{}:{}", major(device), minor(device));
    let mounts = match fs::read("/proc/self/mountinfo") {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        mounts => String::from_utf8_lossy(&mounts?).into_owned(),
    };
    let line = mounts.lines().find(|line| line.split(' ').nth(2) == Some(&number));
    Ok(line.and_then(|line| line.split_once(" - ")?.1.split([' ', '.']).next()).map(String::from))
}

fn renames_a_folder(own_folder: &Path) -> io::Result<bool> {
    let (from, to) = (own_folder.join("folder"), own_folder.join("renamed"));
    fs::create_dir(&from)?;
    touch(&from.join("probe"))?;
    match fs::rename(&from, &to) {
        Ok(()) => remove_tree(&to).map(|()| true),
        // EMFILE is what gcsfuse says of a folder with more files than it will move.
        Err(error) if is_refusal(&error) || errno_of(&error) == Errno::EMFILE => Ok(false),
        Err(error) => Err(error),
    }
}
