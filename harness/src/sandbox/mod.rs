//! Where workloads run: cells, each with namespaces of its own, in which the disk under test is
//! at the same path and from which no process escapes.

mod capture;
mod cell;
mod channel;
mod helper;
mod init;
mod processes;
mod steer;
mod supervise;

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use capture::Output;
pub use cell::{Cell, Exit, Launch, Ran, Run, Starter, Status};
pub use helper::{Janitor, run_if_helper};

use crate::backend::Backend;
use crate::disk::scratch_folder;
use crate::error::{Error, OnHost, Result};

/// One of the ways to run a workload that a host may allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    pub backend: Backend,
    pub namespaces: bool,
}

impl Mode {
    /// From the best to the most widely allowed.
    pub const ALL: [Self; 4] = [
        Self { backend: Backend::Fuse, namespaces: true },
        Self { backend: Backend::Fuse, namespaces: false },
        Self { backend: Backend::Ptrace, namespaces: true },
        Self { backend: Backend::Ptrace, namespaces: false },
    ];

    /// Whether processes can be told apart and held one by one. A single mount allows neither.
    pub fn can_schedule(self) -> bool {
        self.namespaces || self.backend == Backend::Ptrace
    }
}

pub struct Sandbox {
    pub mode: Mode,
    /// With ranks, each cell has a loopback of its own for their rendezvous.
    private_network: bool,
    scratch: PathBuf,
    cells: AtomicUsize,
    _janitor: Janitor,
}

impl Sandbox {
    /// The best sandbox with `backend` that this host allows, and its first cell.
    pub fn open(backend: Backend, private_network: bool) -> Result<(Self, Cell)> {
        let mut causes = Vec::new();
        for mode in
            Mode::ALL.into_iter().filter(|mode| backend == Backend::Auto || backend == mode.backend)
        {
            match Self::in_mode(mode, private_network) {
                Ok(opened) => return Ok(opened),
                Err(cause) if !causes.contains(&cause.to_string()) => {
                    causes.push(cause.to_string())
                }
                Err(_) => {}
            }
        }
        Err(Error::Host(format!(
            "this host cannot run savecheck with --backend {backend}; `savecheck doctor` says what it lacks:\n  {}",
            causes.join("\n  ")
        )))
    }

    pub fn in_mode(mode: Mode, private_network: bool) -> Result<(Self, Cell)> {
        let parent = scratch_folder();
        let doing = format!(
            "make a scratch folder in {} (SAVECHECK_SCRATCH chooses another)",
            parent.display()
        );
        let scratch = parent
            .canonicalize()
            .and_then(|parent| tempfile::Builder::new().prefix("savecheck-").tempdir_in(parent))
            .on_host(&doing)?;
        scratch.path().to_str().ok_or("its path is not UTF-8").on_host(&doing)?;
        let janitor = Janitor::removing(scratch.path()).on_host("start a helper process")?;
        let sandbox = Self {
            mode,
            private_network,
            scratch: scratch.keep(),
            cells: AtomicUsize::new(0),
            _janitor: janitor,
        };
        let mut cell = sandbox.cell()?;
        cell.prove()?;
        Ok((sandbox, cell))
    }

    /// Without namespaces there is only one path, and so only one cell.
    pub fn cell(&self) -> Result<Cell> {
        let own = if self.mode.namespaces {
            self.scratch.join(self.cells.fetch_add(1, Relaxed).to_string())
        } else {
            self.layout().0
        };
        Cell::start(self.mode, Layout(own), self.layout(), self.private_network)
    }

    /// A real folder that every cell sees at this path, and that goes with the sandbox.
    pub fn common(&self) -> PathBuf {
        self.scratch.join("common")
    }

    /// The paths as workloads see them.
    pub fn layout(&self) -> Layout {
        Layout(self.scratch.join("cell"))
    }
}

/// The folders of a cell.
#[derive(Clone)]
pub struct Layout(pub PathBuf);

impl Layout {
    /// The root of the disk under test.
    pub fn disk(&self) -> PathBuf {
        self.0.join("disk")
    }

    /// A real folder that is emptied after each run.
    pub fn tmp(&self) -> PathBuf {
        self.0.join("tmp")
    }

    /// A real folder that lasts as long as the cell.
    pub fn lasting(&self) -> PathBuf {
        self.0.join("lasting")
    }
}

/// Removes all that `folder` holds, whatever modes a workload gave it.
pub fn empty_folder(folder: &Path) -> io::Result<()> {
    let remove_all = || {
        fs::read_dir(folder)?.try_for_each(|item| {
            let item = item?;
            if item.file_type()?.is_dir() {
                empty_folder(&item.path()).and_then(|()| fs::remove_dir(item.path()))
            } else {
                fs::remove_file(item.path())
            }
        })
    };
    remove_all().or_else(|cause| match cause.kind() {
        ErrorKind::PermissionDenied => {
            fs::set_permissions(folder, Permissions::from_mode(0o700)).and_then(|()| remove_all())
        }
        _ => Err(cause),
    })
}
