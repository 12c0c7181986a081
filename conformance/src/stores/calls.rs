//! Sequences of calls from two clients of one store.

use serde::{Deserialize, Serialize};

/// Everything is written in whole pages, each of one letter.
pub const PAGE: usize = 4096;
/// An object that keeps the folder of a sequence in a bucket. Listings leave it out.
pub const KEEPER: &str = "keeper";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sequence {
    /// That of a litmus case, or the seed.
    pub name: String,
    pub is_litmus: bool,
    /// Each with its client, 0 or 1.
    pub calls: Vec<(usize, Call)>,
}

/// A sequence, and what each call gave on the real store.
#[derive(Serialize, Deserialize)]
pub struct Recording {
    pub sequence: Sequence,
    pub results: Vec<String>,
}

/// A client has numbered slots for its descriptors.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Call {
    Open(usize, String, i32),
    Close(usize),
    /// A page of this letter, at this page or else at the descriptor's position.
    Write(usize, Option<u64>, u8),
    /// All of the file.
    Read(usize),
    Fstat(usize),
    Fsync(usize),
    Truncate(usize, u64),
    /// Exclusive, and without waiting.
    Flock(usize),
    Stat(String),
    List(String),
    Mkdir(String),
    Rmdir(String),
    Unlink(String),
    Rename(String, String, u32),
    Link(String, String),
    Symlink(String, String),
    Readlink(String),
}

impl Call {
    /// That of the descriptor which it is made on.
    pub fn slot(&self) -> Option<usize> {
        use Call::*;
        match self {
            Close(slot)
            | Write(slot, ..)
            | Read(slot)
            | Fstat(slot)
            | Fsync(slot)
            | Truncate(slot, _)
            | Flock(slot) => Some(*slot),
            _ => None,
        }
    }
}

pub fn pages(bytes: &[u8]) -> String {
    bytes.chunks(PAGE).map(|page| if page[0] == 0 { '0' } else { page[0] as char }).collect()
}

pub fn size(is_folder: bool, bytes: u64) -> String {
    if is_folder { "folder".into() } else { format!("{} pages", bytes / PAGE as u64) }
}

pub fn names(names: impl Iterator<Item = String>) -> String {
    let shown = names.filter(|name| ![".", "..", KEEPER].contains(&&**name));
    let mut shown: Vec<_> =
        shown.map(|name| if name.starts_with(".nfs") { ".nfs".into() } else { name }).collect();
    shown.sort();
    shown.join(" ")
}

pub fn outcome(result: nix::Result<String>) -> String {
    result.unwrap_or_else(|errno| format!("{errno:?}"))
}
