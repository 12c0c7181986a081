//! Where workloads run: cells, each with namespaces of its own, in which the disk under test is
//! at the same path and from which no process escapes.
//!
//! savecheck chooses the process ids, so that a recovering save never has that of the one that died.
//! A process is killed before its paused call is answered, or it could make one more call.

mod capture;
mod cell;
mod channel;
mod environment;
mod helper;
mod init;
mod mounter;
mod processes;
mod rest;
mod run;
mod stopwatch;
mod supervise;
mod upsets;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use capture::Output;
pub use cell::Cell;
pub use environment::{is_withheld, leads_to_a_bucket};
pub use helper::Janitor;
pub use run::{
    ACKS_FD, Exit, FIRST_MOUNT_FD, Launch, Listening, Ran, Run, Shared, Starter, Termination,
    Worker, worst_of,
};
pub use upsets::Durations;

use crate::backend::Backend;
use crate::containment::{Containment, Permits, Relocation};
use crate::disk::keys::Address;
use crate::disk::scratch_folder;
use crate::error::{Error, OnHost, Result};
use crate::live::{Locking, Storage};

/// One of the ways to run a workload that a host may allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    pub backend: Backend,
    pub namespaces: bool,
}

impl Mode {
    /// Every mode, the best first. The last is faster than ptrace, but cannot run every plan.
    pub const ALL: [Self; 4] = [
        Self { backend: Backend::Fuse, namespaces: true },
        Self { backend: Backend::Ptrace, namespaces: true },
        Self { backend: Backend::Ptrace, namespaces: false },
        Self { backend: Backend::Fuse, namespaces: false },
    ];

    /// Whether processes can be told apart and held one by one. A single mount allows neither.
    pub fn can_schedule(self) -> bool {
        self.namespaces || self.backend == Backend::Ptrace
    }

    fn check(self, storage: Storage) -> Result<()> {
        let lack = if storage.needs_fuse() && self.backend == Backend::Ptrace {
            "ptrace works on a real folder, which cannot stand in for a bucket or for several nodes"
        } else if !self.can_schedule()
            && (storage.nodes > 1 || storage.locks == Locking::Unsupported)
        {
            "without namespaces, FUSE cannot tell nodes apart or refuse a lock on a folder"
        } else {
            return Ok(());
        };
        Err(Error::Host(lack.into()))
    }
}

/// How cells differ from the host.
#[derive(Clone)]
pub struct Walls {
    pub permits: Permits,
    /// The working folder of the cells' processes.
    pub folder: PathBuf,
    /// An absolute path that leads to this folder of the disk.
    pub at: Option<(PathBuf, PathBuf)>,
    /// The disk is served as this bucket.
    pub bucket: Option<Address>,
}

pub struct Sandbox {
    pub mode: Mode,
    pub walls: Walls,
    pub containment: Arc<Containment>,
    scratch: PathBuf,
    cells: AtomicUsize,
    _janitor: Janitor,
}

impl Sandbox {
    /// The best sandbox with `backend` that this host allows, and its first cell.
    pub fn open(backend: Backend, storage: Storage, walls: &Walls) -> Result<(Self, Cell)> {
        let mut causes = Vec::new();
        for mode in
            Mode::ALL.into_iter().filter(|mode| backend == Backend::Auto || backend == mode.backend)
        {
            let opened = mode.check(storage).and_then(|()| Self::walled(mode, walls, None));
            match opened {
                Ok(opened) => return Ok(opened),
                Err(cause) if !causes.contains(&cause.to_string()) => {
                    causes.push(cause.to_string())
                }
                Err(_) => {}
            }
        }
        Err(Error::Host(format!(
            "this host cannot run savecheck with the backend `{backend}`; `savecheck doctor` says what it lacks:\n  {}",
            causes.join("\n  ")
        )))
    }

    /// Another like this one, whose cells have other paths. What they reach counts as this one's.
    pub fn beside(&self) -> Result<(Self, Cell)> {
        Self::walled(self.mode, &self.walls, Some(&self.containment))
    }

    pub fn in_mode(mode: Mode, permits: Permits) -> Result<(Self, Cell)> {
        Self::walled(mode, &Walls { permits, folder: "/".into(), at: None, bucket: None }, None)
    }

    fn walled(mode: Mode, walls: &Walls, other: Option<&Containment>) -> Result<(Self, Cell)> {
        if walls.at.is_some() && !mode.namespaces {
            return Err(Error::Host(
                "without namespaces, the folder cannot be put at another path".into(),
            ));
        }
        let parent = scratch_folder();
        let doing = format!(
            "make a scratch folder in {} (SAVECHECK_SCRATCH chooses another)",
            parent.display()
        );
        let (scratch, janitor) = Janitor::with_sandbox(&parent).on_host(&doing)?;
        scratch.to_str().ok_or("its path is not UTF-8").on_host(&doing)?;
        let relocation = walls.at.clone().map(|(at, inside)| Relocation {
            at,
            folder: Layout::within(&scratch).disk().join(inside),
        });
        let containment = Containment::new(
            walls.permits.clone(),
            mode.namespaces,
            &scratch,
            &walls.folder,
            relocation,
        );
        let sandbox = Self {
            mode,
            walls: walls.clone(),
            containment: containment.reporting_with(other).into(),
            scratch,
            cells: AtomicUsize::new(0),
            _janitor: janitor,
        };
        let mut cell = sandbox.cell()?;
        cell.prove()?;
        Ok((sandbox, cell))
    }

    /// Starts a cell. Without namespaces all cells would have one path, so there can be only one.
    pub fn cell(&self) -> Result<Cell> {
        let own = if self.mode.namespaces {
            self.scratch.join(self.cells.fetch_add(1, Relaxed).to_string())
        } else {
            self.layout().0
        };
        Cell::start(
            self.mode,
            Layout(own),
            self.layout(),
            self.containment.clone(),
            self.walls.bucket.as_ref(),
        )
    }

    /// A real folder that every cell sees at this path, and that goes with the sandbox.
    pub fn common(&self) -> PathBuf {
        self.scratch.join("common")
    }

    /// The paths as workloads see them.
    pub fn layout(&self) -> Layout {
        Layout::within(&self.scratch)
    }
}

/// The folders of a cell.
#[derive(Clone)]
pub struct Layout(pub PathBuf);

impl Layout {
    fn within(scratch: &Path) -> Self {
        Self(scratch.join("cell"))
    }

    /// The root of the disk under test.
    pub fn disk(&self) -> PathBuf {
        self.0.join("disk")
    }

    /// A real folder that is emptied after each run.
    pub fn tmp(&self) -> PathBuf {
        self.0.join("tmp")
    }

    /// A pipe on which optimizers report their steps. It has a name since launchers close descriptors.
    pub fn steps(&self) -> PathBuf {
        self.0.join("steps")
    }

    /// A real folder in which a job's processes tell of their state, for as long as one run lasts.
    pub fn states(&self) -> PathBuf {
        self.0.join("states")
    }

    /// A real folder that lasts as long as the cell.
    pub fn lasting(&self) -> PathBuf {
        self.0.join("lasting")
    }
}
