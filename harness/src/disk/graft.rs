//! Makes one path of a disk as it is on another, to find out which difference matters.

use std::path::Path;

use super::{Change, Disk, Entry, Ino, Node, ROOT, Seed};

impl Disk {
    /// What `source` has at `path`, with all that is below it, or nothing if it has nothing there.
    pub fn graft(&mut self, path: &Path, source: &Self) {
        let Some(name) = path.file_name() else { return };
        let (theirs, mut folder) = (source.find(path), ROOT);
        for part in path.parent().into_iter().flatten() {
            folder = match self.lookup(folder, part) {
                Ok(ino) if self.folder(ino).is_ok() => ino,
                Err(_) if theirs.is_some() => {
                    self.add(Entry::new(folder, part), Seed::new(libc::S_IFDIR | 0o755))
                }
                _ => return,
            };
        }
        let entry = Entry::new(folder, name);
        if let Ok(ino) = self.lookup(folder, name) {
            self.apply(&Change::Unlink { ino, entry: entry.clone() }, self.now());
        }
        theirs.into_iter().for_each(|ino| self.copy(entry.clone(), source, ino));
    }

    fn add(&mut self, entry: Entry, seed: Seed) -> Ino {
        let ino = self.next_ino();
        self.apply(&Change::Create { ino, entry: Some(entry), seed }, self.now());
        ino
    }

    fn copy(&mut self, entry: Entry, source: &Self, theirs: Ino) {
        let Ok(inode) = source.get(theirs) else { return };
        let target =
            if let Node::Symlink(target) = &inode.node { Some(target.clone()) } else { None };
        let ino =
            self.add(entry, Seed { mode: inode.mode, uid: inode.uid, gid: inode.gid, target });
        match &inode.node {
            Node::File(content) => self.edit(ino, |own| own.clone_from(content)),
            Node::Folder(folder) => {
                for (name, child) in &folder.entries {
                    self.copy(Entry { folder: ino, name: name.clone() }, source, *child);
                }
            }
            _ => {}
        }
        self.inode_mut(ino).xattrs.clone_from(&inode.xattrs);
        self.touch(ino, inode.mtime);
    }
}
