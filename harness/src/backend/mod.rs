//! How a process's calls reach the live disk: through FUSE, or through ptrace where there is none.

pub mod filter;
pub mod fuse;
mod maps;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub mod ptrace;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
#[path = "ptrace/unsupported.rs"]
pub mod ptrace;

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use nix::unistd::Pid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::disk::Disk;
use crate::error::Result;

/// A backend at work in one cell. Its methods are called in this order for each run.
pub trait Driver: Send {
    /// Gets ready to show `disk` to this many processes.
    fn prepare(&mut self, disk: &Disk, actors: usize, mounter: &mut dyn Mounter) -> Result<()>;

    /// What the process `actor` must do before it runs, so that its calls reach the disk.
    fn entrance(&mut self, actor: usize) -> io::Result<Entrance<'_>>;

    /// That process has started, and has the id `process` outside the cell.
    fn started(&mut self, _actor: usize, _process: Pid) -> Result<()> {
        Ok(())
    }

    /// The ids of savecheck's own threads that serve the processes' calls, once all have started.
    fn servers(&self) -> Option<Vec<i32>>;

    /// Every process is gone. The run was `undisturbed` if each of them ended by itself.
    fn finish(&mut self, undisturbed: bool) -> Result<()>;

    /// Whether it sees `sync`, `syncfs` and locks on folders.
    fn sees_bypass(&self) -> bool;
}

pub enum Entrance<'a> {
    /// The disk is already where the process will look for it.
    Open,
    /// Enter this mount namespace.
    Namespace(BorrowedFd<'a>),
    /// Wait until `go` is readable, then install this seccomp filter.
    Traced { go: OwnedFd, filter: Vec<u64> },
}

/// Makes mounts inside a cell, where only the cell's own processes can.
pub trait Mounter {
    /// Mounts FUSE at `path` in a new mount namespace. Returns the device and the namespace.
    fn mount(&mut self, path: &Path) -> io::Result<[OwnedFd; 2]>;

    /// Makes a first call on that mount.
    fn greet(&mut self, path: &Path, namespace: BorrowedFd) -> io::Result<()>;
}

/// How savecheck gets between a program and its files.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Backend {
    /// FUSE where it works, else ptrace.
    #[default]
    Auto,
    /// A filesystem of savecheck's own.
    Fuse,
    /// A real scratch folder, with every call on it traced.
    Ptrace,
}
