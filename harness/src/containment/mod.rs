//! Keeps a workload from real files and from the network. It guards against accidents, and is no
//! defence against hostile code.
//!
//! A [`Guard`] sees each call that could change a file or reach a socket, before the kernel does.
//!
//! - **With namespaces** the kernel enforces both rules. A run has a loopback of its own, and a
//!   [`View`] in which every real file is read-only. The guard only notes where the run writes. If
//!   that is a new place, the view gets a throwaway overlay there and the run starts again. Covering
//!   the whole tree at the start would be refused in a user namespace, and would wake every
//!   automounted share.
//! - **Without** the guard refuses such calls itself, and the usual caches are moved to scratch
//!   space.
//!
//! Under FUSE, a signal can interrupt a call that waits for the guard, which gives the program an
//! `EINTR` that no real disk would. Such a run is repeated, at most twice.

mod attempts;
mod caches;
mod calls;
mod copy;
mod effect;
mod guard;
mod locate;
mod needs;
mod outside;
mod view;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

pub use attempts::Ending;
pub use calls::Watch;
pub use guard::{Guard, Premises, remove_shared_memory};
pub use outside::Outside;
pub use view::{Relocation, View};

use crate::error::{Error, Result};
use needs::Needs;

/// What a workload may reach.
#[derive(Clone, Debug, Default)]
pub struct Permits {
    /// Absolute, and free of symbolic links.
    writable: Vec<PathBuf>,
    pub network: bool,
}

impl Permits {
    /// `writable` are as the user gave them, for a workload that runs in `folder`.
    pub fn new(writable: &[String], network: bool, folder: &Path) -> Result<Self> {
        let real = |path: &String| {
            let home = std::env::home_dir().zip(Path::new(path).strip_prefix("~").ok());
            let whole = home.map_or_else(|| folder.join(path), |(home, rest)| home.join(rest));
            locate::real_path(&whole).filter(|_| !path.is_empty()).ok_or_else(|| {
                Error::Workload(format!("`allow-write` cannot be `{path}`: it must be a path"))
            })
        };
        Ok(Self { writable: writable.iter().map(real).collect::<Result<_>>()?, network })
    }

    pub fn allows(&self, path: &Path) -> bool {
        self.writable.iter().any(|allowed| path.starts_with(allowed))
    }

    pub fn allows_all_files(&self) -> bool {
        self.allows(Path::new("/"))
    }
}

/// How writes outside the folder under test are kept off the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writes {
    /// The user has allowed them all.
    Real,
    Discarded,
    Refused,
}

/// What the cells of one sandbox share.
pub struct Containment {
    pub permits: Permits,
    pub writes: Writes,
    /// Whether the kernel gives each cell a loopback of its own.
    pub has_own_network: bool,
    scratch: PathBuf,
    relocation: Option<Relocation>,
    needs: Mutex<Needs>,
    /// Whether Python keeps its bytecode in the scratch folder.
    moves_bytecode: AtomicBool,
    outside: Arc<Mutex<Outside>>,
}

impl Containment {
    /// For workloads that run in `folder`, in a sandbox that lies in `scratch`.
    pub fn new(
        permits: Permits,
        has_namespaces: bool,
        scratch: &Path,
        folder: &Path,
        relocation: Option<Relocation>,
    ) -> Self {
        let writes = if permits.allows_all_files() {
            Writes::Real
        } else if has_namespaces && crate::sys::can_make_trees_read_only() {
            Writes::Discarded
        } else {
            Writes::Refused
        };
        Self {
            has_own_network: has_namespaces && !permits.network,
            needs: Needs::usual(folder).into(),
            moves_bytecode: false.into(),
            outside: Arc::default(),
            scratch: scratch.into(),
            permits,
            writes,
            relocation,
        }
    }

    pub fn reporting_with(self, other: Option<&Self>) -> Self {
        Self { outside: other.map_or(self.outside, |other| other.outside.clone()), ..self }
    }

    /// The calls that the guard must see.
    pub fn watch(&self) -> Watch {
        Watch {
            files: self.writes != Writes::Real,
            network: !self.permits.network,
            enforces_files: self.writes == Writes::Refused,
            enforces_network: !self.permits.network && !self.has_own_network,
        }
    }

    /// What the runs so far have tried to reach.
    pub fn outside(&self) -> Outside {
        self.outside.lock().clone()
    }
}
