//! Replaces one file or folder in one step, under the name that it has.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};

use crate::disk::{self, children, is_dir, kind_of};
use crate::error::refusal;
use crate::staging::{self, Staging};
use crate::{Error, mount, permissions, swap, whole};

/// As the kernel has it.
const MOST_LINKS: usize = 40;

/// Has `write` make a file or a folder at the path that it is given, and returns once that is at
/// `path` and on the disk. If `write` fails, nothing has changed.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.bin");
/// savecheck_safe::atomic(&path, |temp| std::fs::write(temp, b"weights"))?;
/// # Ok::<(), savecheck_safe::Error>(())
/// ```
///
/// `write` is given an empty folder if `path` is a folder or ends in a slash. Otherwise nothing is
/// there yet. A link is followed, and modes are kept. Entries of a folder that are not written
/// again stay. Storage that cannot do this in one step gives [`Error::NotAtomic`].
pub fn atomic<T>(
    path: impl AsRef<Path>,
    write: impl FnOnce(&Path) -> io::Result<T>,
) -> Result<T, Error> {
    let given = crate::local(path.as_ref())?;
    let target = real_target(given)?;
    let (Some(parent), Some(name)) = (target.parent(), target.file_name()) else {
        return Err(Error::NotAtomic(target, "it is the root".into()));
    };
    staging::sweep(parent)?;
    let staging = Staging::create(parent)?;
    let (staged, drafts) = (staging.folder(), staging.folder().join("new"));
    // What is replaced may be private.
    permissions::make_private(staged)?;
    fs::create_dir(&drafts)?;
    // The name is the given one, since a writer may choose its format by the suffix.
    let temp = drafts.join(given.file_name().unwrap_or(name));
    let is_folder = is_dir(&target)? || given.as_os_str().as_encoded_bytes().ends_with(b"/");
    if is_folder {
        refuse_unless_atomic(&target, staged)?;
        fs::create_dir(&temp)?;
    }
    let value = write(&temp)?;
    if !is_folder && is_dir(&temp)? {
        refuse_unless_atomic(&target, staged)?;
    }
    settle(&drafts, &temp, &target)?;
    staging.confirm_whole()?;
    commit(&temp, &target, staged)?;
    disk::sync(parent)?;
    disk::sync_path_to(parent)?;
    Ok(value)
}

/// Follows links, also to a file that is yet to be made, and makes the folders above.
fn real_target(given: &Path) -> io::Result<PathBuf> {
    let mut path = PathBuf::from_iter(path::absolute(given)?.components());
    disk::make_folder(path.parent().unwrap_or(&path))?;
    for _ in 0..MOST_LINKS {
        match kind_of(&path)? {
            Some(kind) if kind.is_file() || kind.is_dir() => return path.canonicalize(),
            Some(_) => return Err(refusal(format!("{given:?} is neither a file nor a folder"))),
            None => {}
        }
        let parent = path.parent().unwrap_or(&path);
        if !is_dir(parent)? {
            break;
        }
        match fs::read_link(&path) {
            Ok(next) => path = parent.join(next),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(parent.canonicalize()?.join(path.file_name().unwrap_or_default()));
            }
            // A rival has made it meanwhile.
            Err(error) if error.kind() == ErrorKind::InvalidInput => {}
            Err(error) => return Err(error),
        }
    }
    Err(refusal(format!("{given:?} is a link that leads nowhere: is it mounted?")))
}

fn refuse_unless_atomic(folder: &Path, staged: &Path) -> Result<(), Error> {
    let is_there = is_dir(folder)?;
    let why = if mount::is_bucket(staged)? {
        "a bucket cannot rename a folder in one step"
    } else if is_there && folder.metadata()?.dev() != staged.metadata()?.dev() {
        "it is a mount point"
    } else if is_there && !children(folder)?.is_empty() && !swap::is_possible(staged)? {
        "this filesystem cannot exchange two folders, or has no hard links"
    } else {
        return Ok(());
    };
    Err(Error::NotAtomic(folder.into(), why.into()))
}

/// Checks what was written, gives it the permissions of what it replaces, and syncs it.
fn settle(drafts: &Path, temp: &Path, target: &Path) -> io::Result<()> {
    let names = children(drafts)?;
    if !names.iter().map(|name| drafts.join(name)).eq([temp]) {
        let wanted = temp.file_name().unwrap_or_default();
        return Err(refusal(format!(
            "the writer was to write just {wanted:?}, but left {names:?}"
        )));
    }
    let written = disk::walk(drafts)?;
    if !written.iter().any(|(_, kind)| kind.is_file()) {
        return Err(refusal("the writer wrote no regular file".into()));
    }
    whole::refuse_open_files(drafts)?;
    for (path, _) in written.iter().filter(|(_, kind)| kind.is_file()) {
        whole::refuse_cut_file(&drafts.join(path))?;
    }
    permissions::inherit(temp, target)?;
    let mut synced = written.iter().rev().filter(|(_, kind)| kind.is_file() || kind.is_dir());
    synced.try_for_each(|(path, _)| disk::sync(&drafts.join(path)))
}

fn commit(temp: &Path, target: &Path, staged: &Path) -> Result<(), Error> {
    // A folder that exists stays the same folder where it can: it may be someone's working one.
    if is_dir(target)? && (!children(target)?.is_empty() || swap::is_possible(staged)?) {
        return swap::replace_folder(temp, target, staged);
    }
    fs::rename(temp, target).or_else(|error| match error.kind() {
        // A rival has made it meanwhile.
        ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists => {
            swap::replace_folder(temp, target, staged)
        }
        _ => Err(Error::of_replacing(target, error)),
    })
}
