//! The ptrace backend: programs work on a real scratch folder, and each of their calls on it is
//! first made on the live disk, which may fail it, shorten it or hold it.
//!
//! Afterwards the folder must equal the disk. If it does not, something went unseen, and the run
//! ends in an error instead of a verdict.

mod decode;
mod mirror;
mod resolve;
mod tracee;
mod tracer;
mod transfer;
mod translate;

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use nix::unistd::{Pid, gettid};

use crate::disk::Disk;
use crate::error::{Error, OnHost, Result};
use crate::live::{Live, Pace};
use mirror::Mirror;
use tracer::Tracer;

/// A tracing thread for each process of a run, so that holding one holds no other.
pub struct Tracers {
    live: Arc<Live>,
    mirror: Arc<Mirror>,
    threads: Vec<(Pid, JoinHandle<()>)>,
}

impl Tracers {
    /// The scratch folder is at `real` for savecheck, and at `seen_as` for the workload.
    pub fn new(live: Arc<Live>, real: PathBuf, seen_as: PathBuf) -> Result<Self> {
        Ok(Self { live, mirror: Arc::new(Mirror::new(real, seen_as)), threads: Vec::new() })
    }

    /// What a process installs once it is traced.
    pub fn filter(&self) -> Vec<u64> {
        decode::filter()
    }

    pub fn prepare(&mut self, disk: &Disk) -> Result<()> {
        self.mirror.reset(disk).on_host(
            "write the checkpoint into the scratch folder (SAVECHECK_SCRATCH chooses another)",
        )
    }

    /// Traces `process` and all that it starts, then lets it go on by writing to `go`.
    pub fn attach(&mut self, actor: usize, process: Pid, go: OwnedFd) -> Result<()> {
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

    pub fn threads(&self) -> Vec<i32> {
        self.threads.iter().map(|(id, _)| id.as_raw()).collect()
    }

    /// Once every process is gone. A kill can come between a call and its real counterpart, so
    /// only a run that was `undisturbed` must leave the folder and the disk alike.
    pub fn finish(&mut self, undisturbed: bool) -> Result<()> {
        for (_, thread) in self.threads.drain(..) {
            thread.join().map_err(|_| Error::Host("the ptrace backend failed".into()))?;
        }
        for (actor, ino) in self.mirror.mapped() {
            self.mirror.take_stores(&self.live, actor, ino, Pace::Free);
        }
        let disk = self.live.lock().disk.clone();
        match self.mirror.difference(&disk).filter(|_| undisturbed) {
            Some(difference) => Err(Error::Host(format!(
                "the ptrace backend missed something that the workload did: {difference}. It cannot see writes by processes that the workload did not start, or sockets made in the folder. Try --backend fuse"
            ))),
            None => Ok(()),
        }
    }
}
