//! A cell: one init, its mounts and perhaps a warm worker, reused for run after run.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};

use super::capture::{Capture, Output};
use super::channel::{Channel, Order, Relocation, Setup, Slot, Spawn};
use super::helper::{Janitor, start_init};
use super::processes::Processes;
use super::run::{Exit, Launch, Ran, Run, Shared, Starter, Termination, Worker};
use super::stopwatch::{LONGEST_LAP, Stopwatch};
use super::supervise::{Controls, Supervisor};
use super::{Layout, Mode, Walls};
use crate::backend::fuse::{self, HandleFinder, Mount, Premises};
use crate::backend::{Backend, Driver, Mounter, ptrace};
use crate::disk::{Disk, ListingOrder, empty_folder};
use crate::error::{Error, OnHost, Result};
use crate::fault::{Injection, Injector, Span};
use crate::live::{Conditions, Expiry, Live, Storage};
use crate::scheduler::{Gate, Schedule, Steering};

/// Waits for init when dropped, so it must come after the channel that keeps init alive.
struct Init(Child);

impl Drop for Init {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

pub struct Cell {
    init: Channel,
    workers: BTreeMap<Worker, Channel>,
    /// The highest level of sharing that any of the cell's workers has reported.
    pub shared: Shared,
    _init: Init,
    driver: Box<dyn Driver>,
    /// Undoes the mount of a cell without namespaces.
    _janitor: Option<Janitor>,
    live: Arc<Live>,
    processes: Processes,
    next_id: u64,
    steering: Steering,
    pub mode: Mode,
    pub sees_bypass: bool,
    own: Layout,
    seen: Layout,
}

impl Cell {
    pub(super) fn start(mode: Mode, own: Layout, seen: Layout, walls: &Walls) -> Result<Self> {
        for folder in [own.disk(), own.tmp(), own.lasting(), own.scaffold(), seen.0.clone()] {
            fs::create_dir_all(folder).on_host("make a scratch folder")?;
        }
        let live = Live::new().on_host("make an event descriptor")?;
        let (mut janitor, mut shared) = (None, None);
        if mode == (Mode { backend: Backend::Fuse, namespaces: false }) {
            janitor = Some(Janitor::unmounting(&own.disk()).on_host("start a helper process")?);
            let mount = Mount::at(&own.disk(), live.clone(), 1, || ());
            shared = Some(mount.on_host("mount FUSE, directly or through fusermount3")?);
        }
        let (init, theirs) = Channel::pair().on_host("make a socket")?;
        let process = Init(start_init(theirs).on_host("start a helper process")?);
        // Declared after `process`, so that an early return closes it first.
        let mut init = init;
        let bind = mode.namespaces.then(|| (own.0.clone(), seen.0.clone()));
        let relocation = walls.at.as_ref().map(|(at, inside)| Relocation {
            at: at.clone(),
            folder: seen.disk().join(inside),
            scaffold: seen.scaffold(),
        });
        let setup = Setup {
            bind,
            relocation,
            private_network: walls.private_network,
            watch_bypass: mode.backend == Backend::Fuse,
        };
        let sockets = (setup.watch_bypass && mode.namespaces).then(UnixStream::pair);
        let (handles, theirs) = sockets.transpose().on_host("make a socket")?.unzip();
        let (pid, fds) = init
            .send(&Order::Setup(setup), theirs.as_ref().map(AsFd::as_fd).as_slice())
            .and_then(|()| init.ready())
            .on_host("set up the sandbox")?;
        let mut fds = fds.into_iter();
        let proc = fds.next().ok_or("no answer").on_host("set up the sandbox")?;
        let processes =
            Processes::new(proc.try_clone().on_host("open /proc")?, pid, mode.namespaces);
        let driver = match mode.backend {
            Backend::Ptrace => ptrace::driver(live.clone(), own.disk(), seen.disk())?,
            _ => {
                let helper = process.0.id() as i32;
                let handles = handles.map(|socket| HandleFinder::new(socket.into(), helper));
                let premises =
                    Premises { path: seen.disk(), proc, handles, listener: fds.next(), shared };
                fuse::driver(live.clone(), premises)?
            }
        };
        Ok(Self {
            init,
            workers: BTreeMap::new(),
            shared: Shared::Nothing,
            _init: process,
            sees_bypass: driver.sees_bypass(),
            driver,
            _janitor: janitor,
            live,
            processes,
            next_id: 0,
            steering: Steering::default(),
            mode,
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
            acknowledges: false,
            team: 0,
            node: 0,
            after_first_success: false,
        };
        let run = Run {
            joins_writes: false,
            cutoff: None,
            disk: Disk::default(),
            launches: vec![launch],
            folder: "/".into(),
            storage: Storage::default(),
            order: ListingOrder::default(),
            aim: None,
            observe: false,
            last_pid: 300,
            durations: Default::default(),
            timeout: Duration::from_secs(60),
        };
        match &self.run(&run)?.exits[0] {
            Exit { status: Termination::Code(0), .. } => Ok(()),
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
        self.has(Worker::Common)
    }

    pub fn has(&self, worker: Worker) -> bool {
        self.workers.contains_key(&worker)
    }

    /// Starts a worker, which gets its channel as descriptor 3. If it ends or is not ready in
    /// time, the inner error is what it printed.
    pub fn warm(
        &mut self,
        name: Worker,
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
        let mut stopwatch = Stopwatch::start();
        while stopwatch.total() < timeout {
            let answered =
                wait_for_input(&[worker.as_fd()].into_iter().chain(log.pipe()).collect::<Vec<_>>());
            log.drain();
            if !answered {
                continue;
            }
            if worker.ready_after(|shared| self.shared = self.shared.max(shared)).is_err() {
                break;
            }
            self.processes.settle();
            self.workers.insert(name, worker);
            return Ok(Ok(()));
        }
        self.cool()?;
        Ok(Err(log.finish()))
    }

    /// Ends the workers, if there are any.
    pub fn cool(&mut self) -> Result<()> {
        self.workers.clear();
        self.processes.evict();
        self.processes.sweep()
    }

    pub fn run(&mut self, run: &Run) -> Result<Ran> {
        self.driver.prepare(&run.disk, run.launches.len(), &mut self.init)?;
        self.live.begin(self.conditions(run));
        let began = Instant::now();
        let (exits, left_processes) =
            Supervisor::new(self.controls(), run).run().inspect_err(|_| {
                let _ = self.driver.finish(false);
            })?;
        let undisturbed =
            !left_processes && exits.iter().all(|exit| matches!(exit.status, Termination::Code(_)));
        let checked = self.driver.finish(undisturbed);
        let record = self.live.end();
        empty_folder(&self.own.tmp())
            .or_else(|_| fs::create_dir(self.own.tmp()))
            .on_host("empty the workload's TMPDIR")?;
        record.and_then(|state| {
            checked.map(|()| Ran { state, exits, left_processes, took: began.elapsed() })
        })
    }

    fn controls(&mut self) -> Controls<'_> {
        let Self {
            init, workers, shared, driver, live, processes, next_id, steering, mode, ..
        } = self;
        let (driver, has_namespaces) = (&mut **driver, mode.namespaces);
        Controls {
            init,
            workers,
            shared,
            driver,
            live,
            processes,
            next_id,
            steering,
            has_namespaces,
        }
    }

    fn conditions(&self, run: &Run) -> Conditions {
        let actors = run.launches.len();
        let urgent = run.launches.iter().position(|launch| launch.after_first_success);
        let injection = run.aim.as_ref().map(|aim| &aim.injection);
        let gate = match injection {
            _ if actors == 1 || !self.mode.can_schedule() => Gate::open(),
            Some(Injection::Race { schedule, anchor: Some(_), .. }) => {
                Gate::new(&schedule.open_ended(), actors, urgent)
            }
            Some(Injection::Race { schedule, .. }) => Gate::new(schedule, actors, urgent),
            _ => Gate::new(&Schedule::default(), actors, urgent),
        };
        Conditions {
            disk: run.disk.clone(),
            nodes: run.launches.iter().map(|launch| launch.node).collect(),
            one_process: run
                .launches
                .iter()
                .any(|launch| matches!(launch.starter, Starter::Thread)),
            storage: run.storage,
            expiry: Expiry::new(match injection {
                Some(Injection::Race { schedule, .. }) => schedule.stale,
                _ => 0,
            }),
            order: run.order,
            injector: Injector::new(run.aim.clone(), &run.disk),
            gate,
            observe: run.observe,
            // The kernel must not remember a name after a rename that it believes to have failed,
            // nor where names come and go without a call.
            single_view: actors == 1
                && !run.storage.model.capabilities().has_clients
                && !matches!(injection, Some(Injection::Error { span: Span::DespiteSuccess, .. })),
            recording: true,
            // Between the calls of several processes, the turn can pass.
            joins_writes: run.joins_writes && actors == 1,
        }
    }
}

/// Mounts are made by the cell's init, at the other end of this channel.
impl Mounter for Channel {
    fn mount(&mut self, path: &Path) -> io::Result<[OwnedFd; 2]> {
        self.send(&Order::Mount(path.into()), &[])?;
        self.ready()?.1.try_into().map_err(|_| io::Error::other("too many files are open"))
    }

    fn greet(&mut self, path: &Path, namespace: BorrowedFd) -> io::Result<()> {
        self.send(&Order::Greet(path.into()), &[namespace])?;
        self.ready().map(drop)
    }
}

/// Waits a moment for any of `fds`, and says whether the first has input.
fn wait_for_input(fds: &[BorrowedFd]) -> bool {
    let mut ready: Vec<_> = fds.iter().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
    ppoll(&mut ready, Some(LONGEST_LAP.into()), None).is_ok() && ready[0].any() == Some(true)
}
