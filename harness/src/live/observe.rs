//! What a load looked at. Another disk that answers the same questions alike gives the same load.
//!
//! Questions are about the disk as the load found it. What the load then changes follows from the
//! answers, so a load that repairs files is covered too.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;

use crate::disk::{Digest, Disk, Hasher, Ino, Name, ROOT, time_order};

/// Questions name inodes by slot: the root is 0, and each `Lookup` adds one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Question {
    Lookup(usize, Name),
    About(usize, Aspect),
    FreeSpace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Aspect {
    Status,
    /// All its bytes, since a mapping or a seek to the end shows more than the reads that arrive.
    Body,
    Listing,
    Xattrs,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Questions(Vec<Question>);

pub struct Observer {
    found: Disk,
    slots: HashMap<Ino, usize>,
    lookups: usize,
    asked: HashSet<Question>,
    questions: Questions,
}

impl Observer {
    pub fn new(found: Disk) -> Self {
        Self {
            found,
            slots: HashMap::from([(ROOT, 0)]),
            lookups: 0,
            asked: HashSet::new(),
            questions: Questions::default(),
        }
    }

    pub fn into_questions(self) -> Questions {
        self.questions
    }

    fn ask(&mut self, question: Question) -> bool {
        let new = self.asked.insert(question.clone());
        self.questions.0.extend(new.then_some(question));
        new
    }

    pub(super) fn lookup(&mut self, folder: Ino, name: &OsStr) {
        if self
            .slots
            .get(&folder)
            .copied()
            .is_some_and(|slot| self.ask(Question::Lookup(slot, name.into())))
        {
            self.lookups += 1;
            if let Ok(ino) = self.found.lookup(folder, name) {
                self.slots.entry(ino).or_insert(self.lookups);
            }
        }
    }

    /// An inode without a slot is one that the load made itself.
    pub(super) fn see(&mut self, ino: Ino, aspect: Aspect) {
        if let Some(&slot) = self.slots.get(&ino) {
            self.ask(Question::About(slot, aspect));
        }
    }

    pub(super) fn free_space(&mut self) {
        self.ask(Question::FreeSpace);
    }
}

impl Questions {
    /// The files and links on `disk` that these questions read.
    pub fn bodies(&self, disk: &Disk) -> Vec<Ino> {
        let (mut slots, mut bodies) = (vec![Some(ROOT)], Vec::new());
        for question in &self.0 {
            match question {
                Question::Lookup(slot, name) => {
                    slots.push(slots[*slot].and_then(|folder| disk.lookup(folder, name).ok()))
                }
                Question::About(slot, Aspect::Body) => bodies.extend(slots[*slot]),
                _ => {}
            }
        }
        bodies
    }

    /// A digest of how `disk` answers.
    pub fn answers(&self, disk: &Disk) -> Digest {
        let mut hasher = Hasher::default();
        let mut slots = vec![Some(ROOT)];
        let mut first_slots = HashMap::new();
        let mut times = Vec::new();
        for question in &self.0 {
            match question {
                Question::Lookup(slot, name) => {
                    let ino = slots[*slot].and_then(|folder| disk.lookup(folder, name).ok());
                    let first_slot = ino.map(|ino| *first_slots.entry(ino).or_insert(slots.len()));
                    hasher.add((
                        first_slot,
                        ino.and_then(|ino| disk.get(ino).ok()).map(|inode| inode.mode),
                    ));
                    slots.push(ino);
                }
                Question::About(slot, aspect) => {
                    let Some((ino, inode)) =
                        slots[*slot].and_then(|ino| Some((ino, disk.get(ino).ok()?)))
                    else {
                        continue;
                    };
                    match aspect {
                        Aspect::Status => {
                            hasher.add((inode.size(), inode.link_count(), inode.uid, inode.gid));
                            times.push(inode.mtime);
                        }
                        Aspect::Body => hasher.add(inode.body_digest()),
                        Aspect::Xattrs => hasher.add(&inode.xattrs),
                        Aspect::Listing => {
                            let entries =
                                disk.folder(ino).into_iter().flat_map(|folder| &folder.entries);
                            let kind =
                                |ino| disk.get(ino).map_or(0, |inode| inode.mode & libc::S_IFMT);
                            hasher.add(
                                entries.map(|(name, &ino)| (name, kind(ino))).collect::<Vec<_>>(),
                            );
                        }
                    }
                }
                Question::FreeSpace => hasher.add(disk.used()),
            }
        }
        hasher.add(time_order(&times));
        hasher.digest()
    }
}
