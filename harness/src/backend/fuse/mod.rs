//! The FUSE backend: a mount for each process of a run, all over one live disk.
//!
//! On a shared mount, pausing a writer would block the others inside the kernel. So each process has
//! its own, at the same path in its own namespace, and savecheck implements locks and appends itself.

mod attributes;
mod bypass;
mod callers;
mod folder_locks;
mod handles;
mod linger;
mod mount;
mod server;

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use nix::unistd::Pid;

pub use bypass::{UNWATCHED, filter};
pub use handles::{HandleFinder, find_handles};
pub use mount::Mount;

use super::crew::Crew;
use super::{Driver, Entrance, Mounter};
use crate::containment::Guard;
use crate::disk::{Disk, Name, ROOT};
use crate::error::{OnHost, Result};
use crate::live::Live;
use bypass::{Count, watch_bypass};
use callers::Callers;
use folder_locks::FolderLocks;

/// What the backend gets from a cell that has been set up.
pub struct Premises {
    /// Where the cell's processes find the disk.
    pub path: PathBuf,
    /// The cell's `/proc`.
    pub proc: OwnedFd,
    pub handles: Option<HandleFinder>,
    /// Reports the calls that bypass FUSE, where the host allows that.
    pub listener: Option<OwnedFd>,
    pub guard: Arc<Guard>,
    /// The cell's init, which needs no guard.
    pub init: Pid,
    /// The one mount for all processes, where there are no namespaces.
    pub shared: Option<Mount>,
}

struct Mounts {
    live: Arc<Live>,
    path: PathBuf,
    callers: Arc<Callers>,
    shared: Option<Mount>,
    /// A mount for each process.
    own: Vec<Placed>,
    sees_bypass: bool,
    /// Of the calls that the guard was to see.
    guarded: Option<Arc<Count>>,
    /// The threads that serve what bypasses FUSE, and the helper that they may wait for.
    crew: Crew,
    helper: Option<i32>,
    /// How many processes the run has, and the names in the root when it began.
    actors: usize,
    names: HashSet<Name>,
}

struct Placed {
    mount: Mount,
    namespace: OwnedFd,
    /// The view that the namespace is a copy of.
    view: u64,
}

pub fn driver(live: Arc<Live>, premises: Premises) -> Result<Box<dyn Driver>> {
    let Premises { path, proc, handles, listener, shared, guard, init } = premises;
    let count = Arc::new(Count::default());
    let guarded = (guard.watch.files && listener.is_some()).then(|| count.clone());
    let (crew, sees_bypass) = (Crew::default(), listener.is_some());
    let helper = handles.as_ref().map(|handles| handles.helper);
    if let Some(listener) = listener {
        let (live, mount, crew) = (live.clone(), path.clone(), crew.clone());
        watch_bypass(listener, FolderLocks { live, mount, crew, handles }, guard, init, count)
            .on_host("start a thread")?;
    }
    let callers = Arc::new(Callers { proc, mount: path.clone() });
    let (own, names, actors) = Default::default();
    Ok(Box::new(Mounts {
        live,
        path,
        callers,
        shared,
        own,
        sees_bypass,
        guarded,
        crew,
        helper,
        actors,
        names,
    }))
}

fn names_in_root(disk: &Disk) -> impl Iterator<Item = Name> {
    disk.folder(ROOT).into_iter().flat_map(|root| root.entries.keys().cloned())
}

impl Mounts {
    fn all(&self) -> impl Iterator<Item = &Mount> {
        self.shared.iter().chain(self.own.iter().map(|placed| &placed.mount))
    }
}

impl Driver for Mounts {
    fn prepare(&mut self, disk: &Disk, actors: usize, mounter: &mut dyn Mounter) -> Result<()> {
        (self.actors, self.names) = (actors, names_in_root(disk).collect());
        let view = mounter.view();
        while self.shared.is_none() && self.own.len() < actors {
            let [device, namespace] =
                mounter.mount(&self.path).on_host("mount FUSE in a namespace")?;
            let mount =
                Mount::serve(device, self.live.clone(), self.own.len(), self.callers.clone())
                    .on_host("serve a FUSE mount")?;
            // The scheduler must know the mount's thread, which only a call reveals.
            mounter.greet(&self.path, namespace.as_fd()).on_host("reach a FUSE mount")?;
            self.own.push(Placed { mount, namespace, view });
        }
        for placed in self.own.iter_mut().take(actors).filter(|placed| placed.view != view) {
            let carried = mounter.carry(&self.path, placed.namespace.as_fd());
            (placed.namespace, placed.view) = (carried.on_host("move a FUSE mount")?, view);
        }
        Ok(())
    }

    fn entrance(&mut self, actor: usize) -> io::Result<Entrance<'_>> {
        let Some(Placed { namespace, .. }) = self.own.get(actor) else { return Ok(Entrance::Open) };
        self.live.set_namespace(actor, nix::sys::stat::fstat(namespace)?.st_ino);
        Ok(Entrance::Namespace(namespace.as_fd()))
    }

    fn has_dropped_a_call(&mut self, mounter: &mut dyn Mounter) -> bool {
        // A call that was dropped shows only in the number of the next.
        self.guarded.as_ref().is_some_and(|count| mounter.knock().is_ok() && count.take_gap())
    }

    fn servers(&self) -> Option<Vec<i32>> {
        Some(self.all().map(Mount::thread).chain(self.crew.threads()?).chain(self.helper).collect())
    }

    fn finish(&mut self, _: bool) -> Result<()> {
        self.names.extend(names_in_root(&self.live.disk()));
        for mount in self.all().take(self.actors) {
            self.names.iter().for_each(|name| mount.forget(name));
        }
        Ok(())
    }

    fn sees_bypass(&self) -> bool {
        self.sees_bypass
    }
}
