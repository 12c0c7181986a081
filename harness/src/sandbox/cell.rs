//! A cell: one init, its mounts and perhaps a warm worker, reused for run after run.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};

use super::capture::{Capture, Output};
use super::channel::{Channel, Order, Setup, Slot, Spawn};
use super::helper::{Janitor, start_init};
use super::processes::Processes;
use super::supervise::Supervisor;
use super::{Layout, Mode, empty_folder};
use crate::backend::Backend;
use crate::backend::fuse::{Crew, Mount, watch_bypass};
use crate::backend::ptrace::Tracers;
use crate::crash::Model;
use crate::disk::{Disk, ROOT};
use crate::error::{Error, OnHost, Result};
use crate::fault::{Aim, Injection, Injector, Schedule, Span};
use crate::live::{Gate, Live, LockScope, Observer, State};

/// Some processes to run on a disk.
pub struct Run {
    pub disk: Disk,
    pub launches: Vec<Launch>,
    pub folder: PathBuf,
    pub model: Model,
    pub locks: LockScope,
    pub aim: Option<Aim>,
    /// Whether to note what the processes look at.
    pub observe: bool,
    /// Process ids follow this one, where they can be chosen.
    pub last_pid: u32,
    pub timeout: Duration,
}

#[derive(Clone)]
pub struct Launch {
    pub starter: Starter,
    pub env: Vec<(String, String)>,
    /// The descriptor on which it gives its answer. Its other output is its log.
    pub answer_fd: i32,
    /// Whether it gets descriptor 4, on which to keep its current source line.
    pub tells_source: bool,
    /// The ranks of one save share this.
    pub team: usize,
    /// Starts only once another process has succeeded.
    pub after_first_success: bool,
}

#[derive(Clone)]
pub enum Starter {
    Exec(Vec<OsString>),
    /// A fork of the cell's warm worker.
    Fork,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Code(i32),
    Signal(i32),
    /// By a fault, or because another rank had failed.
    Killed,
    Hung,
    NeverStarted,
}

#[derive(Clone, Debug)]
pub struct Exit {
    pub status: Status,
    pub answer: Output,
    pub log: Output,
}

pub struct Ran {
    pub state: State,
    pub exits: Vec<Exit>,
    /// Whether processes were still running when those that the run started had ended.
    pub left_processes: bool,
}

pub(super) enum Port {
    /// A mount for each process, and the namespace that it is in.
    Mounts(Vec<(Mount, OwnedFd)>),
    /// One mount for all, where there are no namespaces.
    Shared(Mount, #[expect(dead_code, reason = "it unmounts when dropped")] Janitor),
    Traced(Tracers),
}

/// Waits for init when dropped, so it must come after the channel that keeps init alive.
struct Init(Child);

impl Drop for Init {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

pub struct Cell {
    pub(super) init: Channel,
    pub(super) worker: Option<Channel>,
    _init: Init,
    pub(super) port: Port,
    pub(super) live: Arc<Live>,
    pub(super) processes: Processes,
    pub(super) next_id: u64,
    /// Whether a process has been seen to wait by spinning, out of the scheduler's sight.
    pub(super) has_spun: bool,
    pub mode: Mode,
    pub sees_bypass: bool,
    bypass: Crew,
    own: Layout,
    seen: Layout,
}

impl Cell {
    pub(super) fn start(
        mode: Mode,
        own: Layout,
        seen: Layout,
        private_network: bool,
    ) -> Result<Self> {
        for folder in [own.disk(), own.tmp(), own.lasting(), seen.0.clone()] {
            fs::create_dir_all(folder).on_host("make a scratch folder")?;
        }
        let live = Live::new().on_host("make an event descriptor")?;
        let port = match mode {
            Mode { backend: Backend::Ptrace, .. } => {
                Port::Traced(Tracers::new(live.clone(), own.disk(), seen.disk())?)
            }
            Mode { namespaces: true, .. } => Port::Mounts(Vec::new()),
            Mode { namespaces: false, .. } => {
                let janitor = Janitor::unmounting(&own.disk()).on_host("start a helper process")?;
                Port::Shared(
                    Mount::at(&own.disk(), live.clone(), || ())
                        .on_host("mount FUSE, directly or through fusermount3")?,
                    janitor,
                )
            }
        };
        let (init, theirs) = Channel::pair().on_host("make a socket")?;
        let process = Init(start_init(theirs).on_host("start a helper process")?);
        // Declared after `process`, so that an early return closes it first.
        let mut init = init;
        let bind = mode.namespaces.then(|| (own.0.clone(), seen.0.clone()));
        let setup = Setup { bind, private_network, watch_bypass: mode.backend == Backend::Fuse };
        let (pid, fds) = init
            .send(&Order::Setup(setup), &[])
            .and_then(|()| init.ready())
            .on_host("set up the sandbox")?;
        let mut fds = fds.into_iter();
        let processes = Processes::new(
            fds.next().ok_or("no answer").on_host("set up the sandbox")?,
            pid,
            mode.namespaces,
        );
        let bypass = fds
            .next()
            .map(|listener| watch_bypass(listener, live.clone(), seen.disk()))
            .transpose()
            .on_host("start a thread")?;
        let sees_bypass = bypass.is_some() || mode.backend == Backend::Ptrace;
        Ok(Self {
            init,
            worker: None,
            _init: process,
            port,
            live,
            processes,
            next_id: 0,
            has_spun: false,
            mode,
            sees_bypass,
            bypass: bypass.unwrap_or_default(),
            own,
            seen,
        })
    }

    /// Fails unless a program can really be run here.
    pub(super) fn prove(&mut self) -> Result<()> {
        let argv =
            ["/bin/sh".into(), "-c".into(), "test -d \"$0\"".into(), self.seen.disk().into()];
        let launch = Launch {
            starter: Starter::Exec(argv.into()),
            env: Vec::new(),
            answer_fd: 1,
            tells_source: false,
            team: 0,
            after_first_success: false,
        };
        let run = Run {
            disk: Disk::default(),
            launches: vec![launch],
            folder: "/".into(),
            model: Model::default(),
            locks: LockScope::default(),
            aim: None,
            observe: false,
            last_pid: 300,
            timeout: Duration::from_secs(60),
        };
        match &self.run(&run)?.exits[0] {
            Exit { status: Status::Code(0), .. } => Ok(()),
            exit => Err(Error::Host(format!(
                "cannot run a program in the sandbox: {}",
                String::from_utf8_lossy(&exit.log.tail).trim()
            ))),
        }
    }

    /// A real folder that workloads see as `Layout::lasting`.
    pub fn lasting(&self) -> PathBuf {
        self.own.lasting()
    }

    pub fn is_warm(&self) -> bool {
        self.worker.is_some()
    }

    /// Starts a worker, which gets its channel as descriptor 3. If it ends or is not ready in
    /// time, the inner error is what it printed.
    pub fn warm(
        &mut self,
        argv: Vec<OsString>,
        env: Vec<(String, String)>,
        folder: &Path,
        timeout: Duration,
    ) -> Result<Result<(), Output>> {
        let (mut worker, theirs) = Channel::pair().on_host("make a socket")?;
        let (mut log, log_end) = Capture::new().on_host("make a pipe")?;
        let slots = [1, 2, 3].map(Slot::Fd).into();
        let spawn = Spawn {
            id: u64::MAX,
            argv,
            env,
            folder: folder.into(),
            slots,
            privileged: self.mode.namespaces,
            last_pid: self.mode.namespaces.then_some(400),
            filter: Vec::new(),
        };
        self.init
            .send(&Order::Spawn(spawn), &[log_end.as_fd(), log_end.as_fd(), theirs.as_fd()])
            .on_host("start the worker")?;
        drop((log_end, theirs));
        let started = Instant::now();
        while started.elapsed() < timeout {
            let answered =
                wait_for_input(&[worker.as_fd()].into_iter().chain(log.pipe()).collect::<Vec<_>>());
            log.drain();
            if !answered {
                continue;
            }
            if worker.ready().is_err() {
                break;
            }
            self.processes.settle();
            self.worker = Some(worker);
            return Ok(Ok(()));
        }
        self.cool()?;
        Ok(Err(log.finish()))
    }

    /// Ends the worker, if there is one.
    pub fn cool(&mut self) -> Result<()> {
        self.worker = None;
        self.processes.evict();
        self.sweep()
    }

    /// Kills every process of a run, and waits until they are gone.
    pub(super) fn sweep(&mut self) -> Result<()> {
        let started = Instant::now();
        while self.processes.kill_all() > 0 {
            if started.elapsed() > Duration::from_secs(60) {
                return Err(Error::Host("a process of the workload cannot be killed".into()));
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(())
    }

    pub fn run(&mut self, run: &Run) -> Result<Ran> {
        let actors = run.launches.len();
        self.prepare(run)?;
        let mut state = State::new(run.disk.clone(), actors);
        state.model = run.model;
        state.locks.scope = run.locks;
        state.injector = Injector::new(run.aim.clone(), &run.disk);
        let injection = run.aim.as_ref().map(|aim| &aim.injection);
        state.observer = run.observe.then(|| Observer::new(run.disk.clone()));
        // The kernel must not remember a name after a rename that it believes to have failed.
        state.single_view = actors == 1
            && !matches!(injection, Some(Injection::Error { span: Span::DespiteSuccess, .. }));
        if actors > 1 && self.mode.can_schedule() {
            let urgent = run.launches.iter().position(|launch| launch.after_first_success);
            state.gate = match injection {
                Some(Injection::Race { schedule, .. }) => Gate::new(schedule, actors, urgent),
                _ => Gate::new(&Schedule::default(), actors, urgent),
            };
        }
        self.live.replace(state);
        let (exits, left_processes) = Supervisor::new(self, run).run()?;
        let undisturbed =
            !left_processes && exits.iter().all(|exit| matches!(exit.status, Status::Code(_)));
        let checked = if let Port::Traced(tracers) = &mut self.port {
            tracers.finish(undisturbed)
        } else {
            Ok(())
        };
        let mut state = self.live.replace(State::new(Disk::default(), 0));
        let names: HashSet<_> = [&run.disk, &state.disk]
            .into_iter()
            .flat_map(|disk| disk.folder(ROOT))
            .flat_map(|root| root.entries.keys())
            .collect();
        self.mounts()
            .take(actors)
            .for_each(|mount| names.iter().for_each(|name| mount.forget(name)));
        empty_folder(&self.own.tmp())
            .or_else(|_| fs::create_dir(self.own.tmp()))
            .on_host("empty the workload's TMPDIR")?;
        state.trouble.take().map_or(checked, Err)?;
        Ok(Ran { state, exits, left_processes })
    }

    fn prepare(&mut self, run: &Run) -> Result<()> {
        match &mut self.port {
            Port::Mounts(mounts) => {
                for actor in mounts.len()..run.launches.len() {
                    let (_, fds) = self
                        .init
                        .send(&Order::Mount(self.seen.disk()), &[])
                        .and_then(|()| self.init.ready())
                        .on_host("mount FUSE in a namespace")?;
                    let [device, namespace] = fds
                        .try_into()
                        .map_err(|_| "too many files are open")
                        .on_host("mount FUSE")?;
                    let mount = Mount::serve(device, self.live.clone(), actor)
                        .on_host("serve a FUSE mount")?;
                    // The scheduler must know the mount's thread, which only a call reveals.
                    self.init
                        .send(&Order::Greet(self.seen.disk()), &[namespace.as_fd()])
                        .and_then(|()| self.init.ready())
                        .on_host("reach a FUSE mount")?;
                    mounts.push((mount, namespace));
                }
                Ok(())
            }
            Port::Shared(..) => Ok(()),
            Port::Traced(tracers) => tracers.prepare(&run.disk),
        }
    }

    fn mounts(&self) -> Box<dyn Iterator<Item = &Mount> + '_> {
        match &self.port {
            Port::Mounts(mounts) => Box::new(mounts.iter().map(|(mount, _)| mount)),
            Port::Shared(mount, _) => Box::new([mount].into_iter()),
            Port::Traced(_) => Box::new(std::iter::empty()),
        }
    }

    /// The ids of savecheck's own threads that serve the processes' calls, once all have started.
    pub(super) fn servers(&self) -> Option<Vec<i32>> {
        match &self.port {
            Port::Traced(tracers) => Some(tracers.threads()),
            _ => Some(self.mounts().map(Mount::thread).chain(self.bypass.threads()?).collect()),
        }
    }
}

/// Waits a moment for any of `fds`, and says whether the first has input.
fn wait_for_input(fds: &[BorrowedFd]) -> bool {
    let mut ready: Vec<_> = fds.iter().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
    poll(&mut ready, 100u8).is_ok() && ready[0].any() == Some(true)
}
