//! A view: the host's tree in a mount namespace, read-only but for a few covers whose changes are
//! thrown away. A cell's init makes it, and makes it anew after a run that has written to it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, open};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::stat::Mode;
use rustix::fs::CWD;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, fsconfig_create,
    fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen, move_mount, open_tree,
};
use serde::{Deserialize, Serialize};

use super::copy::{copy, imitate};
use super::locate::{SHARED_MEMORY, below, is_privileged, nearest_folder};
use crate::sys;
use crate::text::{path, paths};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct View {
    /// Whether real files are read-only.
    pub protects: bool,
    /// What stays really writable.
    #[serde(with = "paths")]
    pub writable: Vec<PathBuf>,
    /// The real folders to cover.
    #[serde(with = "paths")]
    pub folders: Vec<PathBuf>,
    /// The real files and folders that a cover has copies of.
    #[serde(with = "paths")]
    pub copies: Vec<PathBuf>,
    /// Trees that stand for `/`, whose files the covers show over the real ones. The first is on top.
    pub layers: Vec<PathBuf>,
    pub relocation: Option<Relocation>,
    /// A new folder, for what is written to the covers.
    pub changes: PathBuf,
}

/// Makes the path `at` a link to `folder`. What is really at that path is never opened.
#[derive(Clone, Serialize, Deserialize)]
pub struct Relocation {
    #[serde(with = "path")]
    pub at: PathBuf,
    pub folder: PathBuf,
}

fn handle(path: &Path) -> io::Result<OwnedFd> {
    Ok(open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?)
}

/// A detached copy of the mounts at and below `path`.
fn clone_tree(from: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    use OpenTreeFlags as Flag;
    let flags = Flag::OPEN_TREE_CLONE | Flag::OPEN_TREE_CLOEXEC | Flag::AT_RECURSIVE;
    Ok(open_tree(from, path, flags | Flag::AT_NO_AUTOMOUNT)?)
}

fn attach(tree: &OwnedFd, from: impl AsFd, path: &Path) -> io::Result<()> {
    Ok(move_mount(tree, "", from, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// The topmost mount points strictly below `folder`, relative to it.
fn mounts_below(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let table = fs::read("/proc/self/mountinfo")?;
    let points = table.split(|byte| *byte == b'\n').filter_map(|line| {
        let point = unescaped(line.split(|byte| *byte == b' ').nth(4)?);
        Some(point.strip_prefix(folder).ok()?.to_owned()).filter(|_| point != folder)
    });
    let mut points: Vec<_> = points.collect();
    points.sort();
    points.dedup_by(|point, earlier| point.starts_with(earlier));
    Ok(points)
}

/// The kernel writes a space, a tab, a newline or a backslash as a backslash and three octal digits.
fn unescaped(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

impl View {
    /// Makes the view in a new mount namespace, and stays in it. Returns that and its root.
    pub fn enter(&self) -> io::Result<[OwnedFd; 2]> {
        unshare(CloneFlags::CLONE_NEWNS)?;
        let namespace = File::open("/proc/self/ns/mnt")?;
        if self.protects {
            let exists = self.writable.iter().filter(|path| path.exists());
            let trees = exists.map(|path| Ok((path, clone_tree(CWD, path)?)));
            let trees = trees.collect::<io::Result<Vec<_>>>()?;
            sys::make_tree_read_only(c"/")?;
            trees.iter().try_for_each(|(path, tree)| attach(tree, CWD, path))?;
        }
        let above = self.relocation.iter().filter_map(|it| it.at.parent().map(nearest_folder));
        let mut folders: Vec<_> = self.folders.iter().map(PathBuf::as_path).chain(above).collect();
        folders.sort();
        folders.dedup();
        let mut number = 0;
        while let Some(&folder) = folders.first() {
            let mounts = mounts_below(folder)?;
            let is_within = |it: &&Path| {
                it.strip_prefix(folder).is_ok_and(|it| !mounts.iter().any(|at| it.starts_with(at)))
            };
            let (within, others): (Vec<_>, Vec<_>) = folders.iter().copied().partition(is_within);
            number += 1;
            let own = self.changes.join(number.to_string());
            let is_real = self.writable.iter().any(|path| folder.starts_with(path));
            let overlay = (self.protects && !is_real).then(|| self.overlay(folder, &within, &own));
            if let Some(Ok(overlay)) = overlay {
                cover(folder, &overlay, &mounts)?;
                folders = others;
            } else {
                self.rebuild(folder, &own.join("rebuilt")).map_err(|cause| {
                    io::Error::other(format!("covering {}: {cause}", folder.display()))
                })?;
                folders.remove(0);
            }
            // If the root itself was covered, only entering the namespace anew shows that.
            setns(&namespace, CloneFlags::CLONE_NEWNS)?;
        }
        Ok([namespace.into(), handle(Path::new("/"))?])
    }

    /// An overlay for `folder`. `within` are the folders in it that must be writable.
    fn overlay(&self, folder: &Path, within: &[&Path], own: &Path) -> io::Result<OwnedFd> {
        // Shared memory must be memory, for GPUs to pin it. And not every filesystem can hold an
        // overlay's changes: another overlay cannot, as in a container.
        let on_disk = (folder != Path::new(SHARED_MEMORY)).then(|| own.join("on-disk"));
        let on_disk = on_disk.and_then(|store| self.overlay_in(&store, folder, within).ok());
        on_disk
            .map_or_else(|| self.overlay_in(&in_memory(own.join("in-memory"))?, folder, within), Ok)
    }

    fn overlay_in(&self, store: &Path, folder: &Path, within: &[&Path]) -> io::Result<OwnedFd> {
        let (upper, work) = (store.join("upper"), store.join("work"));
        let inside = |path: &Path| path.strip_prefix(folder).ok().map(|rest| upper.join(rest));
        fs::create_dir_all(&work)?;
        let mut lower = Vec::new();
        within.iter().filter_map(|it| inside(it)).try_for_each(fs::create_dir_all)?;
        for original in
            self.copies.iter().filter(|it| within.iter().any(|to| it.parent() == Some(to)))
        {
            let stand_in = inside(original).unwrap_or_default();
            copy(original, &stand_in)?;
            // This hides the real folder, so that the copy can be renamed.
            let _ = xattr::set(&stand_in, "user.overlay.opaque", b"y");
        }
        for layer in self.layers.iter().rev().map(|it| below(it, folder)).filter(|it| it.is_dir()) {
            // One layer of an overlay must not lie inside another.
            match layer.starts_with(folder) {
                true => copy(&layer, &upper)?,
                false => lower.insert(0, layer),
            }
        }
        self.relocate(folder, &upper, within)?;
        for real in within.iter().rev().flat_map(|it| it.ancestors()) {
            inside(real).map_or(Ok(()), |stand_in| imitate(&real.metadata()?, &stand_in))?;
        }
        lower.push(folder.into());
        mount_overlay(&lower, &upper, &work)
    }

    /// Covers `folder` with one in memory, into which each real entry is bound. New entries can be
    /// made there. This serves where no overlay can, as above a mount in a user namespace.
    fn rebuild(&self, folder: &Path, own: &Path) -> io::Result<()> {
        let (own, mut bound) = (in_memory(own.into())?, Vec::new());
        let hidden = self.relocation.as_ref().map(|it| &it.at);
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (real, kind, stand_in) =
                (entry.path(), entry.file_type()?, own.join(entry.file_name()));
            if hidden == Some(&real) {
                continue;
            } else if kind.is_symlink() || self.copies.contains(&real) {
                copy(&real, &stand_in)?;
                continue;
            }
            if kind.is_dir() {
                fs::create_dir(stand_in)
            } else {
                File::create(stand_in).map(drop)
            }?;
            bound.push(entry.file_name().into());
        }
        self.relocate(folder, &own, &[folder])?;
        imitate(&folder.metadata()?, &own)?;
        cover(folder, &clone_tree(CWD, &own)?, &bound)
    }

    /// Puts the relocation's link into `stand_in`, which is to cover `folder`, if it belongs in one
    /// of the folders `within` that.
    fn relocate(&self, folder: &Path, stand_in: &Path, within: &[&Path]) -> io::Result<()> {
        let Some(Relocation { at, folder: target }) = &self.relocation else { return Ok(()) };
        let above = at.parent().map(nearest_folder).filter(|above| within.contains(above));
        let Some(link) = above.and(at.strip_prefix(folder).ok()) else { return Ok(()) };
        let link = stand_in.join(link);
        link.parent().map_or(Ok(()), fs::create_dir_all)?;
        // The folder above may be a copy.
        let _ = fs::remove_dir_all(&link);
        symlink(target, link)
    }
}

fn in_memory(folder: PathBuf) -> io::Result<PathBuf> {
    fs::create_dir_all(&folder)?;
    mount(Some("savecheck"), &folder, Some("tmpfs"), MsFlags::empty(), None::<&str>)?;
    Ok(folder)
}

/// Mounts `tree` on `folder`, and brings back what was at each of the relative paths `kept`.
fn cover(folder: &Path, tree: &OwnedFd, kept: &[PathBuf]) -> io::Result<()> {
    let covered = handle(folder)?;
    attach(tree, CWD, folder)?;
    for path in kept {
        // In a busy folder such as /tmp, the entry may be gone by now. Or it is the relocated one.
        let _ = clone_tree(&covered, path).and_then(|kept| attach(&kept, tree, path));
    }
    Ok(())
}

fn mount_overlay(lower: &[PathBuf], upper: &Path, work: &Path) -> io::Result<OwnedFd> {
    // A layer is named by a descriptor, since its path may be too long or have a colon in it.
    let layers = [upper, work].into_iter().chain(lower.iter().map(PathBuf::as_path)).map(handle);
    let layers = layers.collect::<io::Result<Vec<_>>>()?;
    let names: Vec<_> =
        layers.iter().map(|it| format!("/proc/self/fd/{}", it.as_raw_fd())).collect();
    let overlay = fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_set_string(&overlay, "upperdir", &names[0])?;
    fsconfig_set_string(&overlay, "workdir", &names[1])?;
    fsconfig_set_string(&overlay, "lowerdir", names[2..].join(":"))?;
    // Nothing in it is worth a sync.
    fsconfig_set_flag(&overlay, "volatile")?;
    match is_privileged(Path::new("/proc/self")) {
        true => fsconfig_set_string(&overlay, "redirect_dir", "on")?,
        false => fsconfig_set_flag(&overlay, "userxattr")?,
    }
    fsconfig_create(&overlay)?;
    Ok(fsmount(&overlay, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_is_read_as_the_kernel_escapes_it() {
        assert_eq!(unescaped(br"/mnt/my\040disk\134\011x"), Path::new("/mnt/my disk\\\tx"));
    }
}
