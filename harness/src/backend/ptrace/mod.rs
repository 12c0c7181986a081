//! The ptrace backend: programs work on a real scratch folder, and each of their calls on it is
//! first made on the live disk, which may fail it, shorten it or hold it.
//!
//! Afterwards the folder must equal the disk. If it does not, something went unseen, and the run
//! ends in an error instead of a verdict.

mod descriptors;
mod filter;
mod listing;
mod mirror;
mod open_files;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod processor;
mod resolve;
mod status;
mod tracer;
mod transfer;
mod translate;
mod worker;

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use nix::fcntl::OFlag;
use nix::unistd::{Pid, gettid, pipe2};

use super::{Driver, Entrance, Mounter};
use crate::containment::Guard;
use crate::disk::Disk;
use crate::error::{Error, OnHost, Result};
use crate::live::Live;
use crate::scheduler::Pace;
use crate::syscall::field_that_proc_lacks;
use mirror::Mirror;
use tracer::Tracer;

/// A tracing thread for each process of a run, so that holding one holds no other.
struct Tracers {
    live: Arc<Live>,
    mirror: Arc<Mirror>,
    guard: Arc<Guard>,
    /// The pipe on which each process waits until it is traced. A worker is no actor.
    waiting: HashMap<Option<usize>, OwnedFd>,
    /// Whether the latest worker has done its imports.
    is_warm: Arc<AtomicBool>,
    threads: Vec<(Pid, JoinHandle<()>)>,
}

/// The scratch folder is at `real` for savecheck, and at `seen_as` for the workload.
pub fn driver(
    live: Arc<Live>,
    guard: Arc<Guard>,
    real: PathBuf,
    seen_as: PathBuf,
) -> Result<Box<dyn Driver>> {
    if let Some(field) = field_that_proc_lacks(Path::new("/proc/self")) {
        return Err(Error::Host(format!(
            "the ptrace backend needs `{field}` in /proc, which this kernel leaves out, as gVisor does. Try --backend fuse"
        )));
    }
    let mirror = Arc::new(Mirror::new(real, seen_as));
    let (waiting, is_warm, threads) = Default::default();
    Ok(Box::new(Tracers { live, mirror, guard, waiting, is_warm, threads }))
}

impl Tracers {
    fn hold(&mut self, actor: Option<usize>, filter: Vec<u64>) -> io::Result<Entrance<'_>> {
        let (go, ours) = pipe2(OFlag::O_CLOEXEC)?;
        self.waiting.insert(actor, ours);
        Ok(Entrance::Traced { go, filter })
    }
}

/// Has a new thread `follow` `process` and all that it starts, then lets that go on.
fn trace(
    process: Pid,
    go: OwnedFd,
    follow: impl FnOnce() + Send + 'static,
) -> Result<(Pid, JoinHandle<()>)> {
    let (sender, seized) = mpsc::channel();
    let trace = move || {
        let _ = sender.send(Tracer::seize(process).map(|()| gettid()));
        follow();
    };
    let thread =
        std::thread::Builder::new().name("tracer".into()).spawn(trace).on_host("start a thread")?;
    let id = seized.recv().on_host("start tracing")?.on_host("trace the workload with ptrace")?;
    nix::unistd::write(go, b"!").on_host("start the workload")?;
    Ok((id, thread))
}

impl Driver for Tracers {
    fn prepare(&mut self, disk: &Disk, _: usize, _: &mut dyn Mounter) -> Result<()> {
        self.mirror.reset(disk).on_host(
            "write the checkpoint into the scratch folder (SAVECHECK_SCRATCH chooses another)",
        )
    }

    fn entrance(&mut self, actor: usize) -> io::Result<Entrance<'_>> {
        self.hold(Some(actor), filter::filter(self.guard.watch))
    }

    fn started(&mut self, actor: usize, process: Pid) -> Result<()> {
        let Some(go) = self.waiting.remove(&Some(actor)) else { return Ok(()) };
        let tracer = Tracer::new(self.live.clone(), self.mirror.clone(), self.guard.clone(), actor);
        self.threads.push(trace(process, go, move || tracer.run())?);
        Ok(())
    }

    fn worker_entrance(&mut self) -> io::Result<Entrance<'_>> {
        match self.guard.watch.is_needed() {
            true => self.hold(None, filter::worker_filter(self.guard.watch)),
            false => Ok(Entrance::Open),
        }
    }

    fn worker_started(&mut self, process: Pid) -> Result<()> {
        let Some(go) = self.waiting.remove(&None) else { return Ok(()) };
        self.is_warm = Arc::default();
        let (guard, is_warm) = (self.guard.clone(), self.is_warm.clone());
        trace(process, go, move || worker::follow(&guard, &is_warm)).map(drop)
    }

    fn worker_ready(&mut self) {
        self.is_warm.store(true, Relaxed);
    }

    fn servers(&self) -> Option<Vec<i32>> {
        Some(self.threads.iter().map(|(id, _)| id.as_raw()).collect())
    }

    fn sees_bypass(&self) -> bool {
        true
    }

    /// A kill can come between a call and its real counterpart, so only a run that was
    /// `undisturbed` must leave the folder and the disk alike.
    fn finish(&mut self, undisturbed: bool) -> Result<()> {
        self.waiting.clear();
        for (_, thread) in self.threads.drain(..) {
            thread.join().map_err(|_| Error::Host("the ptrace backend failed".into()))?;
        }
        for (actor, ino) in self.mirror.mapped() {
            self.mirror.take_stores(&self.live, actor, ino, Pace::Free);
        }
        let disk = self.live.disk();
        match self.mirror.difference(&disk).filter(|_| undisturbed) {
            Some(difference) => Err(Error::Host(format!(
                "the ptrace backend missed something that the workload did: {difference}. It cannot see writes by processes that the workload did not start, or sockets made in the folder. Try the backend `fuse`"
            ))),
            None => Ok(()),
        }
    }
}
