//! Copies real files, to stand in for them.

use std::fs::{self, File, FileTimes, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, symlink};
use std::path::Path;

use nix::sys::stat::{Mode, SFlag, mknod};
use walkdir::WalkDir;

/// A copy is made again for each run, so it must be small.
const MOST_BYTES: u64 = 256 << 20;
const MOST_FILES: usize = 10_000;

fn tree(top: &Path) -> WalkDir {
    WalkDir::new(top).follow_root_links(false)
}

pub fn is_small(top: &Path) -> bool {
    let (mut bytes, mut sizes) = (0, tree(top).into_iter().enumerate());
    sizes.all(|(count, item)| {
        item.and_then(|item| item.metadata()).is_ok_and(|found| {
            bytes += found.len();
            count < MOST_FILES && bytes <= MOST_BYTES
        })
    })
}

/// Copies a file, a link or a whole folder, over whatever is at `to`.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    // A folder comes after what it holds, since its mode may forbid adding that.
    for item in tree(from).contents_first(true) {
        let item = item?;
        let (found, inside) = (item.metadata()?, item.path().strip_prefix(from).unwrap_or(from));
        let target: std::path::PathBuf = to.components().chain(inside.components()).collect();
        if found.is_dir() {
            fs::create_dir_all(&target)?;
            imitate(&found, &target)?;
            continue;
        }
        target.parent().map_or(Ok(()), fs::create_dir_all)?;
        // Writing over a link would write to where it leads.
        let _ = fs::remove_file(&target);
        if found.is_symlink() {
            symlink(fs::read_link(item.path())?, target)?;
        } else if found.is_file() {
            fs::copy(item.path(), &target)?;
            imitate(&found, &target)?;
        } else if found.file_type().is_char_device() && found.rdev() == 0 {
            mark_as_removed(&target)?;
        }
    }
    Ok(())
}

/// Gives `path` the mode and the times of another file.
pub fn imitate(other: &Metadata, path: &Path) -> io::Result<()> {
    let times = FileTimes::new().set_modified(other.modified()?).set_accessed(other.accessed()?);
    File::open(path)?.set_times(times)?;
    fs::set_permissions(path, other.permissions())
}

/// In a layer of an overlay, this device hides the file of its name in the layers below.
pub fn mark_as_removed(path: &Path) -> io::Result<()> {
    Ok(mknod(path, SFlag::S_IFCHR, Mode::empty(), 0)?)
}
