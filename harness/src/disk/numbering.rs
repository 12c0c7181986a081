//! The upkeep of inode numbers on a disk that stays mounted.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Disk, Ino, Inode, Node};

impl Disk {
    /// No later inode gets this number, unless it is asked for.
    pub fn reserve(&mut self, ino: Ino) {
        self.next_ino = self.next_ino.max(ino + 1);
    }

    /// Drops the inodes that have no name and that `is_unused`.
    pub fn drop_unnamed(&mut self, is_unused: impl Fn(Ino) -> bool) {
        let unnamed = self.inodes.iter().filter(|(_, inode)| inode.links == 0);
        let unused: Vec<_> = unnamed.map(|(ino, _)| *ino).filter(|ino| is_unused(*ino)).collect();
        for ino in unused {
            self.inodes.remove(&ino);
        }
    }

    /// The same tree, with new numbers from `first` on for the inodes that are `chosen`.
    #[must_use]
    pub fn renumbered(&self, first: Ino, chosen: impl Fn(Ino, &Inode) -> bool) -> Self {
        let chosen = self.inodes.iter().filter(|(ino, inode)| chosen(**ino, inode));
        let numbers: HashMap<Ino, Ino> = chosen.map(|(ino, _)| *ino).zip(first..).collect();
        let new = |ino: &Ino| *numbers.get(ino).unwrap_or(ino);
        let inodes = self.inodes.iter().map(|(ino, inode)| {
            let mut inode = Inode::clone(inode);
            if let Node::Folder(folder) = &mut inode.node {
                folder.parent = new(&folder.parent);
                folder.entries =
                    folder.entries.iter().map(|(name, ino)| (name.clone(), new(ino))).collect();
            }
            (new(ino), Arc::new(inode))
        });
        Self { inodes: inodes.collect(), next_ino: first + numbers.len() as Ino, ..self.clone() }
    }
}
