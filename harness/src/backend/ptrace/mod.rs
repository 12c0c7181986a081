//! The ptrace backend: programs work on a real scratch folder, and each of their calls on it is
//! first made on the live disk, which may fail it, shorten it or hold it.
//!
//! Afterwards the folder must equal the disk. If it does not, something went unseen, and the run
//! ends in an error instead of a verdict.

mod decode;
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
mod tracee;
mod tracer;
mod transfer;
mod translate;

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use nix::fcntl::OFlag;
use nix::unistd::{Pid, gettid, pipe2};

use super::{Driver, Entrance, Mounter};
use crate::disk::Disk;
use crate::error::{Error, OnHost, Result};
use crate::live::Live;
use crate::scheduler::Pace;
use mirror::Mirror;
use tracer::Tracer;

/// A tracing thread for each process of a run, so that holding one holds no other.
struct Tracers {
    live: Arc<Live>,
    mirror: Arc<Mirror>,
    /// The pipe on which each process waits until it is traced.
    waiting: HashMap<usize, OwnedFd>,
    threads: Vec<(Pid, JoinHandle<()>)>,
}

/// The scratch folder is at `real` for savecheck, and at `seen_as` for the workload.
pub fn driver(live: Arc<Live>, real: PathBuf, seen_as: PathBuf) -> Result<Box<dyn Driver>> {
    if let Some(field) = tracee::field_that_proc_lacks(Path::new("/proc/self")) {
        return Err(Error::Host(format!(
            "the ptrace backend needs `{field}` in /proc, which this kernel leaves out, as gVisor does. Try --backend fuse"
        )));
    }
    let mirror = Arc::new(Mirror::new(real, seen_as));
    Ok(Box::new(Tracers { live, mirror, waiting: HashMap::new(), threads: Vec::new() }))
}

impl Driver for Tracers {
    fn prepare(&mut self, disk: &Disk, _: usize, _: &mut dyn Mounter) -> Result<()> {
        self.mirror.reset(disk).on_host(
            "write the checkpoint into the scratch folder (SAVECHECK_SCRATCH chooses another)",
        )
    }

    fn entrance(&mut self, actor: usize) -> io::Result<Entrance<'_>> {
        let (go, ours) = pipe2(OFlag::O_CLOEXEC)?;
        self.waiting.insert(actor, ours);
        Ok(Entrance::Traced { go, filter: filter::filter() })
    }

    /// Traces `process` and all that it starts, then lets it go on.
    fn started(&mut self, actor: usize, process: Pid) -> Result<()> {
        let Some(go) = self.waiting.remove(&actor) else { return Ok(()) };
        let tracer = Tracer::new(self.live.clone(), self.mirror.clone(), actor);
        let (sender, seized) = mpsc::channel();
        let trace = move || {
            let _ = sender.send(Tracer::seize(process).map(|()| gettid()));
            tracer.run();
        };
        let thread = std::thread::Builder::new()
            .name("tracer".into())
            .spawn(trace)
            .on_host("start a thread")?;
        let id =
            seized.recv().on_host("start tracing")?.on_host("trace the workload with ptrace")?;
        self.threads.push((id, thread));
        nix::unistd::write(go, b"!").map(drop).on_host("start the workload")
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
