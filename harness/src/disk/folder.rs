//! Copies between a disk and a real folder.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{Mode, SFlag, UtimensatFlags, mknod, utimensat};
use nix::sys::time::TimeSpec;

use super::{Attributes, Change, Content, Disk, Entry, Ino, Node, PIECE, ROOT, Seed, Time};

const NANOS: Time = 1_000_000_000;

impl Disk {
    /// Writes what is below `top` into `target`, an empty folder.
    pub fn export(&self, top: Ino, target: &Path) -> io::Result<()> {
        let tree = self.walk(top);
        let mut first_names: HashMap<Ino, PathBuf> = HashMap::new();
        for (path, ino, inode) in &tree {
            let path = target.join(path);
            if let Some(first) = first_names.get(ino) {
                fs::hard_link(first, &path)?;
                continue;
            }
            match &inode.node {
                Node::Folder(_) => fs::create_dir(&path)?,
                Node::Symlink(target) => symlink(&**target, &path)?,
                Node::File(content) => content.export(&File::create_new(&path)?)?,
                Node::Special => {
                    mknod(&path, SFlag::from_bits_truncate(inode.mode), Mode::S_IRWXU, 0)?
                }
            }
            for (name, value) in &inode.xattrs {
                xattr::set(&path, &**name, value)?;
            }
            first_names.insert(*ino, path);
        }
        // Last and from the inside out, since a folder's mode may forbid the rest.
        for (path, _, inode) in tree.iter().rev() {
            let path = target.join(path);
            let [atime, mtime] = [inode.atime, inode.mtime]
                .map(|time| TimeSpec::new(time.div_euclid(NANOS), time.rem_euclid(NANOS)));
            utimensat(AT_FDCWD, &path, &atime, &mtime, UtimensatFlags::NoFollowSymlink)?;
            if !matches!(inode.node, Node::Symlink(_)) {
                fs::set_permissions(&path, Permissions::from_mode(inode.mode & 0o7777))?;
            }
        }
        Ok(())
    }

    /// A disk with the names, bytes, modes and modification times found in `source`.
    pub fn import(source: &Path) -> io::Result<Self> {
        let mut disk = Self::default();
        disk.import_into(ROOT, source, &mut HashMap::new())?;
        Ok(disk)
    }

    fn import_into(
        &mut self,
        folder: Ino,
        source: &Path,
        known: &mut HashMap<u64, Ino>,
    ) -> io::Result<()> {
        for item in fs::read_dir(source)? {
            let item = item?;
            self.import_one(folder, &item.file_name(), &item.path(), known)?;
        }
        Ok(())
    }

    fn import_one(
        &mut self,
        folder: Ino,
        name: &OsStr,
        path: &Path,
        known: &mut HashMap<u64, Ino>,
    ) -> io::Result<()> {
        let (entry, found, time) =
            (Entry::new(folder, name), fs::symlink_metadata(path)?, self.now());
        if let Some(&ino) = known.get(&found.ino()) {
            self.apply(&Change::Link { ino, entry }, time);
            return Ok(());
        }
        let ino = self.next_ino;
        known.insert(found.ino(), ino);
        let seed = if found.is_symlink() {
            Seed::symlink(fs::read_link(path)?)
        } else {
            Seed::new(found.mode())
        };
        self.apply(&Change::Create { ino, entry: Some(entry), seed }, time);
        if found.is_dir() {
            self.import_into(ino, path, known)?;
        } else if found.is_file() {
            let imported = Content::import(File::open(path)?)?;
            self.edit(ino, |content| *content = imported);
        }
        let attributes = Attributes {
            mtime: Some(found.mtime() * NANOS + found.mtime_nsec()),
            ..Attributes::default()
        };
        self.apply(&Change::SetAttributes { ino, attributes }, time);
        Ok(())
    }
}

impl Content {
    fn export(&self, file: &File) -> io::Result<()> {
        file.set_len(self.len())?;
        self.windows()
            .try_for_each(|window| file.write_all_at(&self.read(window.clone()), window.start))
    }

    pub fn import(mut source: impl Read) -> io::Result<Self> {
        let mut content = Self::default();
        let mut piece = Vec::with_capacity(PIECE);
        while source.by_ref().take(PIECE as u64).read_to_end(&mut piece)? > 0 {
            content.write_bytes(content.len(), &piece)?;
            piece.clear();
        }
        Ok(content)
    }
}

/// Removes all that `folder` holds, whatever modes a workload gave it.
pub fn empty_folder(folder: &Path) -> io::Result<()> {
    let remove_all = || {
        fs::read_dir(folder)?.try_for_each(|item| {
            let item = item?;
            if item.file_type()?.is_dir() {
                empty_folder(&item.path()).and_then(|()| fs::remove_dir(item.path()))
            } else {
                fs::remove_file(item.path())
            }
        })
    };
    remove_all().or_else(|cause| match cause.kind() {
        ErrorKind::PermissionDenied => {
            fs::set_permissions(folder, Permissions::from_mode(0o700)).and_then(|()| remove_all())
        }
        _ => Err(cause),
    })
}
