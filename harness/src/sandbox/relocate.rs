//! Puts the folder under test at a path that a job has built in.
//!
//! A mount there would need that path to exist, and could not be renamed into. So the folder above
//! is rebuilt in memory, in the cell's own mount namespace: all its entries are bound into the copy
//! but that one, which becomes a link. What is really at the path is never opened.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns};

const NONE: Option<&str> = None;

/// `at` is absolute. `scaffold` is an empty folder to build in.
pub fn relocate(at: &Path, folder: &Path, scaffold: &Path) -> io::Result<()> {
    let above = at.ancestors().skip(1).find(|above| above.is_dir()).unwrap_or(Path::new("/"));
    let inside = at.strip_prefix(above).map_err(io::Error::other)?;
    let above = above.canonicalize()?;
    mount(Some("savecheck"), scaffold, Some("tmpfs"), MsFlags::empty(), NONE)?;
    // The scaffold may lie below one of the entries, and must not be copied along with it.
    mount(NONE, scaffold, NONE, MsFlags::MS_UNBINDABLE, NONE)?;
    fs::set_permissions(scaffold, above.metadata()?.permissions())?;
    for entry in fs::read_dir(&above)? {
        let entry = entry?;
        let (kind, copy) = (entry.file_type()?, scaffold.join(entry.file_name()));
        if inside.starts_with(entry.file_name()) {
            continue;
        } else if kind.is_symlink() {
            symlink(fs::read_link(entry.path())?, copy)?;
            continue;
        }
        if kind.is_dir() { fs::create_dir(&copy) } else { File::create(&copy).map(drop) }?;
        match mount(Some(&entry.path()), &copy, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE) {
            // In a busy folder such as /tmp, the entry may be gone by now.
            Err(nix::errno::Errno::ENOENT) => {}
            bound => bound?,
        }
    }
    let link = scaffold.join(inside);
    link.parent().map_or(Ok(()), fs::create_dir_all)?;
    symlink(folder, link)?;
    mount(NONE, scaffold, NONE, MsFlags::MS_PRIVATE, NONE)?;
    let namespace = File::open("/proc/self/ns/mnt")?;
    mount(Some(scaffold), &above, NONE, MsFlags::MS_MOVE, NONE)?;
    // If the root itself was covered, only entering the namespace anew shows the copy.
    Ok(setns(namespace, CloneFlags::CLONE_NEWNS)?)
}
