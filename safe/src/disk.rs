//! The filesystem calls that the rest is made of, in forms that NFS and bucket mounts take.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access, close};

use crate::error::refusal;

pub fn errno_of(error: &io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or_default())
}

pub fn suffixed(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// A folder that is missing has none.
pub fn children(folder: &Path) -> io::Result<BTreeSet<OsString>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeSet::new()),
        entries => entries?.map(|entry| Ok(entry?.file_name())).collect(),
    }
}

/// Leaves out names that are not UTF-8, since none of those is the store's.
pub fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    Ok(children(folder)?.into_iter().filter_map(|name| name.into_string().ok()).collect())
}

/// A listing makes an NFS client ask its server, where a lookup may come from its cache.
pub fn is_listed(path: &Path) -> io::Result<bool> {
    let names = names_in(path.parent().unwrap_or(path))?;
    Ok(names.iter().any(|name| path.ends_with(name)))
}

/// What is at the path. Unlike `Path::is_file`, it does not take an I/O error for an answer.
pub fn kind_of(path: &Path) -> io::Result<Option<fs::FileType>> {
    match path.metadata() {
        Ok(found) => Ok(Some(found.file_type())),
        Err(error) => match errno_of(&error) {
            Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP => Ok(None),
            _ => Err(error),
        },
    }
}

pub fn is_dir(path: &Path) -> io::Result<bool> {
    Ok(kind_of(path)?.is_some_and(|kind| kind.is_dir()))
}

/// A link to a disk that is not mounted must not pass for a folder that is yet to be made.
pub fn refuse_broken_link(folder: &Path) -> io::Result<()> {
    for each in folder.ancestors() {
        if kind_of(each)?.is_some() {
            break;
        }
        // Without a slash at its end, or the link would be followed.
        if let Ok(to) = fs::read_link(each.components().as_path()) {
            let problem = format!("{each:?} is a link to {to:?}, which is not there");
            return Err(refusal(format!("{problem}: is it mounted?")));
        }
    }
    Ok(())
}

pub fn make_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder).or_else(|error| refuse_broken_link(folder).and(Err(error)))
}

/// Everything below the folder, each folder before its contents, by its path from there.
pub fn walk(folder: &Path) -> io::Result<Vec<(PathBuf, fs::FileType)>> {
    let mut found = Vec::new();
    let mut unlisted = vec![PathBuf::new()];
    while let Some(parent) = unlisted.pop() {
        for entry in fs::read_dir(folder.join(&parent))? {
            let entry = entry?;
            let (path, kind) = (parent.join(entry.file_name()), entry.file_type()?);
            if kind.is_dir() {
                unlisted.push(path.clone());
            }
            found.push((path, kind));
        }
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(found)
}

pub fn sync(path: &Path) -> io::Result<()> {
    match File::open(path)?.sync_all() {
        // Some network filesystems have no fsync for folders.
        Err(error) if error.kind() == ErrorKind::InvalidInput && path.is_dir() => Ok(()),
        synced => synced,
    }
}

/// Syncs the folders above this one: this save, or a dead one, may have made any of them.
pub fn sync_path_to(folder: &Path) -> io::Result<()> {
    let folder = folder.canonicalize()?;
    let device = folder.metadata()?.dev();
    for parent in folder.ancestors().skip(1) {
        if parent.metadata()?.dev() != device {
            break;
        }
        // The sync comes first, since `access` also says no when it meets an I/O error.
        let is_ours = || access(parent, AccessFlags::R_OK | AccessFlags::W_OK).is_ok();
        match sync(parent) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied && !is_ours() => break,
            synced => synced?,
        }
    }
    Ok(())
}

/// Makes a new file that is never empty, because Mountpoint uploads an empty one late.
pub fn touch(path: &Path) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    io::Write::write_all(&mut file, b"\n")?;
    Ok(close(file)?)
}

/// Writes in order, as a bucket needs, and checks `close`, where it reports a lost upload.
pub fn create_synced<R: Read>(path: &Path, mut contents: R) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    io::copy(&mut contents, &mut file)?;
    file.sync_all()?;
    Ok(close(file)?)
}

pub fn or_gone(removed: io::Result<()>) -> io::Result<()> {
    removed.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

pub fn remove_file(path: &Path) -> io::Result<()> {
    or_gone(fs::remove_file(path))
}

/// Lets the owner remove what is below the folder. It follows no link.
pub fn make_writable(folder: &Path) -> io::Result<()> {
    let found = folder.symlink_metadata()?;
    if found.is_dir() {
        if found.mode() & 0o700 != 0o700 {
            fs::set_permissions(folder, Permissions::from_mode(found.mode() | 0o700))?;
        }
        fs::read_dir(folder)?.try_for_each(|entry| make_writable(&entry?.path()))?;
    }
    Ok(())
}

pub fn remove_tree(folder: &Path) -> io::Result<()> {
    or_gone(fs::remove_dir_all(folder)).or_else(|_| {
        let _ = make_writable(folder);
        // Mountpoint refuses to remove a folder, which goes by itself with its last file.
        for (path, _) in walk(folder).unwrap_or_default().iter().filter(|(_, kind)| !kind.is_dir())
        {
            remove_file(&folder.join(path))?;
        }
        or_gone(fs::remove_dir_all(folder))
    })
}
