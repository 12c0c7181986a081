//! The disk: a whole filesystem as a value. A clone is a snapshot, and costs almost nothing.

mod change;
mod chunk;
mod content;
mod folder;
mod graft;
mod join;
pub mod keys;
mod numbering;
mod order;
mod refusal;
mod rules;
mod status;
mod trace;
mod tree;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use imbl::OrdMap;
use nix::errno::Errno;

pub use change::{Attributes, Change, Entry, Fallocate, Seed, Write};
pub use chunk::{Chunk, PIECE, scratch_folder};
pub use content::{Backing, Content};
pub use folder::empty_folder;
pub use order::{Listed, ListingOrder};
pub use refusal::{Refusal, Unsupported};
pub use rules::RenameMode;
pub use status::Statuses;
pub use trace::{Event, Inquiry, InquiryKind, Op, Paths, Source, Space, SyncScope, Trace};
pub use tree::Hasher;

pub type Ino = u64;
pub type Name = Arc<OsStr>;
pub type Digest = u128;
/// Nanoseconds since the Unix epoch.
pub type Time = i64;

pub const ROOT: Ino = 1;
/// The unit that storage writes whole or not at all.
pub const SECTOR: u64 = 512;
/// The unit in which the kernel copies, allocates and writes back.
pub const PAGE: u64 = 4096;

#[derive(Clone, Debug)]
pub struct Disk {
    inodes: OrdMap<Ino, Arc<Inode>>,
    next_ino: Ino,
    latest: Time,
    /// When the run that left this disk went on, if it is the disk at the end of one.
    last_run: Range<Time>,
    /// Whether a later mount finds only the folders that have a file below them.
    pub forgets_empty_folders: bool,
}

#[derive(Clone, Debug)]
pub struct Inode {
    pub node: Node,
    /// As in `st_mode`: the type and the permissions.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub atime: Time,
    pub mtime: Time,
    pub ctime: Time,
    /// How many entries name it.
    pub links: u32,
    pub xattrs: BTreeMap<Name, Arc<[u8]>>,
}

#[derive(Clone, Debug)]
pub enum Node {
    File(Content),
    Folder(Folder),
    Symlink(Name),
    /// A pipe or a socket: the kernel holds all that there is to it.
    Special,
}

#[derive(Clone, Debug, Default)]
pub struct Folder {
    pub entries: OrdMap<Name, Ino>,
    pub parent: Ino,
    subfolders: u32,
}

impl Inode {
    pub fn is_folder(&self) -> bool {
        matches!(self.node, Node::Folder(_))
    }

    pub fn content(&self) -> Option<&Content> {
        match &self.node {
            Node::File(content) => Some(content),
            _ => None,
        }
    }

    pub fn size(&self) -> u64 {
        match &self.node {
            Node::File(content) => content.len(),
            Node::Folder(_) => PAGE,
            Node::Symlink(target) => target.len() as u64,
            Node::Special => 0,
        }
    }

    pub fn allocated(&self) -> u64 {
        self.content().map_or(0, Content::allocated)
    }

    /// As in `st_nlink`.
    pub fn link_count(&self) -> u32 {
        match &self.node {
            Node::Folder(folder) if self.links > 0 => 2 + folder.subfolders,
            _ => self.links,
        }
    }
}

impl Default for Disk {
    /// An empty disk that belongs to the user.
    fn default() -> Self {
        let mut disk = Self {
            inodes: OrdMap::new(),
            next_ino: ROOT,
            latest: 0,
            last_run: 0..0,
            forgets_empty_folders: false,
        };
        let seed = Seed::new(libc::S_IFDIR | 0o755);
        disk.apply(&Change::Create { ino: ROOT, entry: None, seed }, disk.now());
        disk.inode_mut(ROOT).links = 1;
        disk
    }
}

impl Disk {
    /// The clock, but always after every earlier change, by enough to show in a float.
    pub fn now(&self) -> Time {
        let clock = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        (clock.as_nanos() as Time).max(self.latest + 1000)
    }

    /// Numbers follow the order of creation, which identifies files with random names.
    pub fn next_ino(&self) -> Ino {
        self.next_ino
    }

    pub fn get(&self, ino: Ino) -> Result<&Inode, Errno> {
        self.inodes.get(&ino).map(Arc::as_ref).ok_or(Errno::ESTALE)
    }

    pub fn folder(&self, ino: Ino) -> Result<&Folder, Errno> {
        match &self.get(ino)?.node {
            Node::Folder(folder) => Ok(folder),
            _ => Err(Errno::ENOTDIR),
        }
    }

    pub fn content(&self, ino: Ino) -> Result<&Content, Errno> {
        match &self.get(ino)?.node {
            Node::File(content) => Ok(content),
            Node::Folder(_) => Err(Errno::EISDIR),
            _ => Err(Errno::EINVAL),
        }
    }

    pub fn lookup(&self, folder: Ino, name: &OsStr) -> Result<Ino, Errno> {
        let entries = &self.folder(folder)?.entries;
        if name.len() > rules::LONGEST_NAME {
            return Err(Errno::ENAMETOOLONG);
        }
        entries.get(name).copied().ok_or(Errno::ENOENT)
    }

    /// Changes a file's bytes behind the filesystem's back, leaving its times alone.
    pub fn edit(&mut self, ino: Ino, edit: impl FnOnce(&mut Content)) {
        if let Node::File(content) = &mut self.inode_mut(ino).node {
            edit(content);
        }
    }

    /// Stamps a file as written at `time`.
    pub fn touch(&mut self, ino: Ino, time: Time) {
        let inode = self.inode_mut(ino);
        (inode.mtime, inode.ctime) = (time, time);
        self.latest = self.latest.max(time);
    }

    fn inode_mut(&mut self, ino: Ino) -> &mut Inode {
        Arc::make_mut(self.inodes.get_mut(&ino).expect("a change names an inode of its disk"))
    }
}
