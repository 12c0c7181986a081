//! How a process's calls reach the live disk: through FUSE, or through ptrace where there is none.

#[cfg_attr(not(feature = "s3"), path = "bucket/unsupported.rs")]
pub mod bucket;
mod crew;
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

    /// What every process must have in its environment.
    fn variables(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// What the process `actor` must do before it runs, so that its calls reach the disk.
    fn entrance(&mut self, actor: usize) -> io::Result<Entrance<'_>>;

    /// That process has started, and has the id `process` outside the cell.
    fn started(&mut self, _actor: usize, _process: Pid) -> Result<()> {
        Ok(())
    }

    /// What a warm worker must do before it runs, so that the guard sees its calls.
    fn worker_entrance(&mut self) -> io::Result<Entrance<'_>> {
        Ok(Entrance::Open)
    }

    /// That worker has started, and has the id `process` outside the cell.
    fn worker_started(&mut self, _process: Pid) -> Result<()> {
        Ok(())
    }

    /// It has done its imports. What it forks from now on belongs to a run.
    fn worker_ready(&mut self) {}

    /// Whether a signal has interrupted a call as it waited for the guard, since this was last asked.
    /// The program may then have seen an `EINTR` that no real disk gives.
    fn has_dropped_a_call(&mut self, _mounter: &mut dyn Mounter) -> bool {
        false
    }

    /// The ids of savecheck's own threads that serve the processes' calls, once all have started.
    fn servers(&self) -> Option<Vec<i32>>;

    /// Every process is gone. The run was `undisturbed` if each of them ended by itself.
    fn finish(&mut self, undisturbed: bool) -> Result<()>;

    /// Whether it sees `sync`, `syncfs`, locks on folders, and the calls that the guard is to see.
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
    /// Changes whenever the cell has another view of the host's files.
    fn view(&self) -> u64;

    /// Mounts FUSE at `path` in a copy of that view. Returns the device and the copy's namespace.
    fn mount(&mut self, path: &Path) -> io::Result<[OwnedFd; 2]>;

    /// Returns a copy of the view with the mount that an `earlier` one has at `path`.
    fn carry(&mut self, path: &Path, earlier: BorrowedFd) -> io::Result<OwnedFd>;

    /// Makes a call that the cell's seccomp filter reports.
    fn knock(&mut self) -> io::Result<()>;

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
