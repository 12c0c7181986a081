//! The changes that a disk can undergo.
//!
//! A change names inodes, not paths, and applying it never fails. That lets a crash state apply
//! any subset of a trace. Whether a program may make the change is decided in `rules`.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use nix::unistd::{getegid, geteuid};

use super::{Chunk, Content, Disk, Folder, Ino, Inode, Name, Node, Time};

/// A name in a folder.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub folder: Ino,
    pub name: Name,
}

impl Entry {
    pub fn new(folder: Ino, name: impl AsRef<std::ffi::OsStr>) -> Self {
        Self { folder, name: name.as_ref().into() }
    }
}

/// What a new inode starts as.
#[derive(Clone, Debug)]
pub struct Seed {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub target: Option<Name>,
}

impl Seed {
    /// Belongs to the user. `mode` holds the type too.
    pub fn new(mode: u32) -> Self {
        static USER: LazyLock<(u32, u32)> =
            LazyLock::new(|| (geteuid().as_raw(), getegid().as_raw()));
        Self { mode, uid: USER.0, gid: USER.1, target: None }
    }

    pub fn symlink(target: impl AsRef<std::ffi::OsStr>) -> Self {
        Self { target: Some(target.as_ref().into()), ..Self::new(libc::S_IFLNK | 0o777) }
    }

    pub fn is_file(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFREG
    }
}

#[derive(Clone, Debug)]
pub struct Write {
    pub ino: Ino,
    pub offset: u64,
    pub data: Arc<Chunk>,
    /// The writeback of a shared mapping, which the program made some time before.
    pub mapped: bool,
    /// A later piece of the same `write()` call.
    pub continues: bool,
    /// If several calls have been joined into it: how far into it each but the first begins.
    pub seams: Arc<[u32]>,
}

impl Write {
    /// One whole call.
    pub fn new(ino: Ino, offset: u64, data: Arc<Chunk>) -> Self {
        Self { ino, offset, data, mapped: false, continues: false, seams: Arc::default() }
    }

    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset + self.data.size()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Attributes {
    pub permissions: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub atime: Option<Time>,
    pub mtime: Option<Time>,
}

#[derive(Clone, Debug)]
pub struct Fallocate {
    pub range: Range<u64>,
    pub zero: bool,
    pub reserve: bool,
    pub keep_size: bool,
}

#[derive(Clone, Debug)]
pub enum Change {
    /// Without an entry, this is `O_TMPFILE`.
    Create {
        ino: Ino,
        entry: Option<Entry>,
        seed: Seed,
    },
    Link {
        ino: Ino,
        entry: Entry,
    },
    Unlink {
        ino: Ino,
        entry: Entry,
    },
    /// `replaced` had the name `to`. In an exchange it gets the name `from`.
    Rename {
        ino: Ino,
        from: Entry,
        to: Entry,
        replaced: Option<Ino>,
        exchange: bool,
    },
    Write(Write),
    Resize {
        ino: Ino,
        len: u64,
    },
    Allocate {
        ino: Ino,
        how: Fallocate,
    },
    SetAttributes {
        ino: Ino,
        attributes: Attributes,
    },
    SetXattr {
        ino: Ino,
        name: Name,
        value: Option<Arc<[u8]>>,
    },
}

impl Change {
    pub fn ino(&self) -> Ino {
        match self {
            Self::Write(write) => write.ino,
            Self::Create { ino, .. }
            | Self::Link { ino, .. }
            | Self::Unlink { ino, .. }
            | Self::Rename { ino, .. }
            | Self::Resize { ino, .. }
            | Self::Allocate { ino, .. }
            | Self::SetAttributes { ino, .. }
            | Self::SetXattr { ino, .. } => *ino,
        }
    }

    /// The names that it adds, removes or redirects.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        let entries = match self {
            Self::Create { entry, .. } => [entry.as_ref(), None],
            Self::Link { entry, .. } | Self::Unlink { entry, .. } => [Some(entry), None],
            Self::Rename { from, to, .. } => [Some(from), Some(to)],
            _ => [None, None],
        };
        entries.into_iter().flatten()
    }

    /// The inode that loses a name for good.
    pub fn removed(&self) -> Option<Ino> {
        match self {
            Self::Unlink { ino, .. } => Some(*ino),
            Self::Rename { replaced, exchange: false, .. } => *replaced,
            _ => None,
        }
    }

    pub fn alters_content(&self) -> bool {
        matches!(self, Self::Write(_) | Self::Resize { .. } | Self::Allocate { .. })
    }
}

impl Disk {
    pub fn apply(&mut self, change: &Change, time: Time) {
        self.latest = self.latest.max(time);
        let ino = change.ino();
        match change {
            Change::Create { entry, seed, .. } => {
                self.create(ino, seed, time);
                if let Some(entry) = entry {
                    self.set_entry(entry, Some(ino), time);
                }
            }
            Change::Link { entry, .. } => self.set_entry(entry, Some(ino), time),
            Change::Unlink { entry, .. } => self.set_entry(entry, None, time),
            Change::Rename { from, to, replaced, exchange, .. } => {
                self.set_entry(from, replaced.filter(|_| *exchange), time);
                self.set_entry(to, Some(ino), time);
            }
            Change::Write(write) => self
                .edit(ino, |content| content.write(write.offset, &write.data, write.data.size())),
            Change::Resize { len, .. } => self.edit(ino, |content| content.resize(*len)),
            Change::Allocate { how, .. } => self.edit(ino, |content| allocate(content, how)),
            Change::SetAttributes { attributes, .. } => {
                set_attributes(self.inode_mut(ino), attributes, time)
            }
            Change::SetXattr { name, value, .. } => {
                let inode = self.inode_mut(ino);
                inode.ctime = time;
                match value {
                    Some(value) => inode.xattrs.insert(name.clone(), value.clone()),
                    None => inode.xattrs.remove(name),
                };
            }
        }
        if change.alters_content() {
            self.touch(ino, time);
        }
    }

    fn create(&mut self, ino: Ino, seed: &Seed, time: Time) {
        let node = match (seed.mode & libc::S_IFMT, &seed.target) {
            (_, Some(target)) => Node::Symlink(target.clone()),
            (libc::S_IFREG, _) => Node::File(Content::default()),
            (libc::S_IFDIR, _) => Node::Folder(Folder { parent: ino, ..Folder::default() }),
            _ => Node::Special,
        };
        let Seed { mode, uid, gid, .. } = *seed;
        let inode = Inode {
            node,
            mode,
            uid,
            gid,
            atime: time,
            mtime: time,
            ctime: time,
            links: 0,
            xattrs: Default::default(),
        };
        self.inodes.insert(ino, Arc::new(inode));
        self.next_ino = self.next_ino.max(ino + 1);
    }

    fn set_entry(&mut self, entry: &Entry, target: Option<Ino>, time: Time) {
        let mut subfolders = 0;
        let previous = self.lookup(entry.folder, &entry.name).ok();
        for (ino, step) in [(previous, -1), (target, 1)] {
            let Some(ino) = ino else { continue };
            let inode = self.inode_mut(ino);
            inode.links = inode.links.saturating_add_signed(step);
            inode.ctime = time;
            if let Node::Folder(folder) = &mut inode.node {
                subfolders += step;
                if step > 0 {
                    folder.parent = entry.folder;
                }
            }
        }
        let parent = self.inode_mut(entry.folder);
        (parent.mtime, parent.ctime) = (time, time);
        if let Node::Folder(folder) = &mut parent.node {
            folder.subfolders = folder.subfolders.saturating_add_signed(subfolders);
            match target {
                Some(ino) => folder.entries.insert(entry.name.clone(), ino),
                None => folder.entries.remove(&entry.name),
            };
        }
    }
}

fn allocate(content: &mut Content, how: &Fallocate) {
    if how.zero {
        content.punch(how.range.clone());
    }
    if how.reserve {
        content.reserve(how.range.clone());
    }
    if !how.keep_size && how.range.end > content.len() {
        content.resize(how.range.end);
    }
}

fn set_attributes(inode: &mut Inode, attributes: &Attributes, time: Time) {
    if let Some(permissions) = attributes.permissions {
        inode.mode = inode.mode & libc::S_IFMT | permissions & 0o7777;
    }
    inode.uid = attributes.uid.unwrap_or(inode.uid);
    inode.gid = attributes.gid.unwrap_or(inode.gid);
    inode.atime = attributes.atime.unwrap_or(inode.atime);
    inode.mtime = attributes.mtime.unwrap_or(inode.mtime);
    inode.ctime = time;
}
