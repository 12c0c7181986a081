//! What a load looked at. Another disk that answers the same questions alike gives the same load.
//!
//! Questions are about the disk as the load found it. What the load then changes follows from the
//! answers, so a load that repairs files is covered too.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;

use crate::disk::{Digest, Disk, Hasher, Ino, Name, ROOT, Statuses};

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
    /// The part of a file's status that emptying the file does not change.
    Ownership,
    /// All its bytes, since a mapping or a seek to the end shows more than the reads that arrive.
    Body,
    /// No content: the program opened the file only to append to it.
    End,
    /// What an object's ETag and headers tell, without a read of it.
    #[cfg(feature = "s3")]
    Tag,
    Listing,
    Xattrs,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Questions(Vec<Question>);

pub struct Observer {
    found: Disk,
    slots: HashMap<Ino, usize>,
    lookups: usize,
    wiped: HashSet<Ino>,
    asked: HashSet<Question>,
    questions: Questions,
}

impl Observer {
    pub fn new(found: Disk) -> Self {
        Self {
            found,
            slots: HashMap::from([(ROOT, 0)]),
            lookups: 0,
            wiped: HashSet::new(),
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

    /// Notes a query. An inode without a slot is skipped, since the load made it itself.
    pub(super) fn see(&mut self, ino: Ino, aspect: Aspect) {
        let aspect = match aspect {
            Aspect::Body if self.wiped.contains(&ino) => return,
            Aspect::Status if self.wiped.contains(&ino) => Aspect::Ownership,
            _ => aspect,
        };
        if let Some(&slot) = self.slots.get(&ino) {
            self.ask(Question::About(slot, aspect));
        }
    }

    /// The program has emptied the file, so what the file held can no longer show.
    pub(super) fn wipe(&mut self, ino: Ino) {
        self.wiped.insert(ino);
    }

    pub(super) fn appends_to(&self, ino: Ino) -> bool {
        let slot = self.slots.get(&ino);
        slot.is_some_and(|slot| self.asked.contains(&Question::About(*slot, Aspect::End)))
    }

    pub(super) fn free_space(&mut self) {
        self.ask(Question::FreeSpace);
    }
}

impl Questions {
    /// The inode in each slot on `disk`.
    pub fn inodes(&self, disk: &Disk) -> Vec<Option<Ino>> {
        let mut slots = vec![Some(ROOT)];
        for question in &self.0 {
            if let Question::Lookup(slot, name) = question {
                slots.push(slots[*slot].and_then(|folder| disk.lookup(folder, name).ok()));
            }
        }
        slots
    }

    /// Whether they are about more than the folder `top` itself.
    pub fn look_inside(&self, top: &str) -> bool {
        self.0.iter().any(|question| match question {
            Question::Lookup(slot, name) => *slot != 0 || **name != *top,
            Question::About(_, aspect) => *aspect == Aspect::Listing,
            Question::FreeSpace => true,
        })
    }

    /// The files and links on `disk` that these questions read.
    pub fn bodies(&self, disk: &Disk) -> Vec<Ino> {
        self.about(Aspect::Body, disk)
    }

    /// The files on `disk` that the program appends to.
    pub fn logs(&self, disk: &Disk) -> Vec<Ino> {
        self.about(Aspect::End, disk)
    }

    fn about(&self, wanted: Aspect, disk: &Disk) -> Vec<Ino> {
        let slots = self.inodes(disk);
        let subject = |question: &Question| match question {
            Question::About(slot, aspect) if *aspect == wanted => slots[*slot],
            _ => None,
        };
        self.0.iter().filter_map(subject).collect()
    }

    /// Drops the queries for the size and times of files that the program appends to and never
    /// reads. Most libraries ask for those when they open a log, and do nothing with them.
    pub fn without_logs(mut self) -> Self {
        let asked: HashSet<_> = self.0.iter().cloned().collect();
        let has = |slot, aspect| asked.contains(&Question::About(slot, aspect));
        self.0.retain(|question| {
            !matches!(*question, Question::About(slot, Aspect::Status)
                if has(slot, Aspect::End) && !has(slot, Aspect::Body))
        });
        self
    }

    /// Whether they list a folder of `disk` whose names can come in more than one order.
    pub fn see_an_order(&self, disk: &Disk) -> bool {
        let slots = self.inodes(disk);
        self.0.iter().any(|question| match question {
            Question::About(slot, Aspect::Listing) => slots[*slot]
                .and_then(|ino| disk.folder(ino).ok())
                .is_some_and(|folder| folder.entries.len() > 1),
            _ => false,
        })
    }

    /// A digest of how `disk` answers.
    pub fn answers(&self, disk: &Disk) -> Digest {
        let mut hasher = Hasher::default();
        let mut slots = vec![Some(ROOT)];
        let mut first_slots = HashMap::new();
        let mut statuses = Statuses::on(disk);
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
                        Aspect::Status => statuses.add(ino, inode),
                        Aspect::Ownership => {
                            hasher.add((ino, inode.link_count(), inode.uid, inode.gid))
                        }
                        Aspect::Body => hasher.add(inode.body_digest()),
                        #[cfg(feature = "s3")]
                        Aspect::Tag => hasher.add((inode.body_digest(), &inode.xattrs)),
                        Aspect::End => {}
                        Aspect::Xattrs => hasher.add(&inode.xattrs),
                        Aspect::Listing => {
                            let entries =
                                disk.folder(ino).into_iter().flat_map(|folder| &folder.entries);
                            let kind =
                                |ino| disk.get(ino).map_or(0, |inode| inode.mode & libc::S_IFMT);
                            hasher.add(
                                entries
                                    .map(|(name, &ino)| (name, ino, kind(ino)))
                                    .collect::<Vec<_>>(),
                            );
                        }
                    }
                }
                Question::FreeSpace => hasher.add(disk.used()),
            }
        }
        hasher.add(statuses.digest());
        hasher.digest()
    }
}
