//! The calls that a local disk takes and some other storage does not.

use nix::errno::Errno;

use super::Ino;

#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    pub what: Unsupported,
    /// The file or folder that it concerns, or the number that a new one would have had.
    pub ino: Ino,
    pub errno: Errno,
    /// How many events came before it.
    pub after: usize,
}

/// Those that programs seldom get past come first, and those that they often only try come last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unsupported {
    WriteOutOfOrder,
    WriteAfterSync,
    /// Of an object that the bucket has, in any way but by emptying it first.
    Modify,
    ReadAndWrite,
    OpenTwice,
    SyncFlags,
    Rename,
    RenameOpenFile,
    Symlink,
    LockMode,
    RemoveOpenFile,
    RemoveFolder,
    Lock,
    RenameFlags,
    HardLink,
    Attributes,
    SpecialFile,
    UnnamedFile,
    Allocate,
    Xattr,
    /// A name in this folder is looked up that only another node's disk has.
    OtherNode,
}
