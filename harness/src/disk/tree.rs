//! The disk as a tree of paths: walking it, and telling states apart.

use std::collections::{HashMap, HashSet};
use std::hash::{Hash, Hasher as _};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::Xxh3Default;

use super::status::ranks;
use super::{Change, Digest, Disk, Entry, Ino, Inode, Node, ROOT};

/// Hashes anything to a `Digest`, alike in every process.
#[derive(Clone, Default)]
pub struct Hasher(Xxh3Default);

impl Hasher {
    pub fn of(value: impl Hash) -> Digest {
        let mut hasher = Self::default();
        hasher.add(value);
        hasher.digest()
    }

    pub fn add(&mut self, value: impl Hash) {
        value.hash(&mut self.0);
    }

    pub fn add_bytes(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    pub fn digest(&self) -> Digest {
        self.0.digest128()
    }
}

impl Inode {
    /// Of what reading it gives: the bytes of a file, or the target of a link.
    pub fn body_digest(&self) -> Digest {
        match &self.node {
            Node::File(content) => content.digest(),
            Node::Symlink(target) => Hasher::of(target),
            Node::Folder(_) | Node::Special => 0,
        }
    }
}

impl Disk {
    /// Follows `path` from the root, but no symbolic link.
    pub fn find(&self, path: impl AsRef<Path>) -> Option<Ino> {
        path.as_ref().iter().try_fold(ROOT, |folder, name| self.lookup(folder, name).ok())
    }

    pub fn body_at(&self, path: &Path) -> Option<Digest> {
        self.get(self.find(path)?).ok().map(Inode::body_digest)
    }

    /// Everything below `top`, by relative path, each folder before what it holds.
    pub fn walk(&self, top: Ino) -> Vec<(PathBuf, Ino, &Inode)> {
        let mut found = Vec::new();
        let mut entered = HashSet::from([top]);
        let mut folders = vec![(PathBuf::new(), top)];
        while let Some((path, folder)) = folders.pop() {
            for (name, &ino) in self.folder(folder).into_iter().flat_map(|folder| &folder.entries) {
                let Ok(inode) = self.get(ino) else { continue };
                let path = path.join(&**name);
                if inode.is_folder() && entered.insert(ino) {
                    folders.push((path.clone(), ino));
                }
                found.push((path, ino, inode));
            }
        }
        found
    }

    /// For counting states: of names, bytes and modes. A program can tell more disks apart, by
    /// their inode numbers and times, so this must not decide whether one is run.
    pub fn digest(&self) -> Digest {
        let (mut hasher, mut first_names) = (Hasher::default(), HashMap::new());
        let mut times = Vec::new();
        for (path, ino, inode) in self.walk(ROOT) {
            let first_name = *first_names.entry(ino).or_insert(times.len());
            hasher.add((path.as_os_str(), first_name, inode.mode, inode.uid, inode.gid));
            hasher.add((&inode.xattrs, inode.body_digest()));
            times.push(inode.mtime);
        }
        hasher.add(ranks(&times));
        hasher.digest()
    }

    /// Removes each folder below `top` that has no file below it.
    pub fn drop_empty_folders(&mut self, top: Ino) {
        let entries = self.folder(top).map(|folder| folder.entries.clone()).unwrap_or_default();
        for (name, ino) in entries {
            self.drop_empty_folders(ino);
            if self.folder(ino).is_ok_and(|folder| folder.entries.is_empty()) {
                let entry = Entry { folder: top, name };
                self.apply(&Change::Unlink { ino, entry }, self.latest);
            }
        }
    }

    /// The space that named files take.
    pub fn used(&self) -> u64 {
        self.inodes.values().filter(|inode| inode.links > 0).map(|inode| inode.allocated()).sum()
    }

    /// Drops the inodes that no path reaches, and their data with them.
    #[must_use]
    pub fn compacted(&self) -> Self {
        let reached = self.walk(ROOT).into_iter().map(|(_, ino, _)| ino).chain([ROOT]);
        let inodes = reached.map(|ino| (ino, self.inodes[&ino].clone())).collect();
        Self { inodes, ..self.clone() }
    }
}
