//! A cell: one init, its mounts and perhaps a warm worker, reused for run after run.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::stat;
use nix::unistd::mkfifo;

use super::capture::{Capture, Output};
use super::channel::{Channel, Notice, Order, Setup, Slot, Spawn};
use super::helper::{Janitor, start_init};
use super::mounter::Init;
use super::processes::Processes;
use super::run::{
    Exit, Launch, Listening, Ran, Run, Shared, Starter, Termination, Worker, worst_of,
};
use super::stopwatch::{LONGEST_LAP, Stopwatch};
use super::supervise::{Controls, Supervisor, enter};
use super::{Layout, Mode};
use crate::backend::fuse::{self, HandleFinder, Mount, Premises};
use crate::backend::{Backend, Driver, bucket, ptrace};
use crate::containment::{self, Containment, Ending, Guard};
use crate::disk::keys::Address;
use crate::disk::{Disk, ListingOrder, empty_folder};
use crate::error::{Error, OnHost, Result};
use crate::fault::{Injection, Injector, Span};
use crate::live::{Conditions, Expiry, Live, Signs, Storage};
use crate::scheduler::{Gate, Schedule, Steering};
use crate::training::take_processes;

/// The id of an order to start a worker, which no process of a run has.
const WORKER: u64 = u64::MAX;
/// How often a run is repeated because a signal interrupted a call that waited for the guard. A
/// program that gets signals all the time would otherwise never be done.
const MOST_REPEATS: usize = 2;

/// The same in every cell that has a network of its own, so that equal runs say the same.
const BUCKET_PORT: u16 = 19_000;

/// Waits for init when dropped, so it must come after the channel that keeps init alive.
struct Helper(Child);

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

pub struct Cell {
    init: Init,
    workers: BTreeMap<Worker, Channel>,
    /// The highest level of sharing that any of the cell's workers has reported.
    pub shared: Shared,
    _init: Helper,
    guard: Arc<Guard>,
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
    pub(super) fn start(
        mode: Mode,
        own: Layout,
        seen: Layout,
        containment: Arc<Containment>,
        bucket: Option<&Address>,
    ) -> Result<Self> {
        for folder in [own.disk(), own.tmp(), own.lasting(), seen.0.clone()] {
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
        let process =
            Helper(start_init(theirs, bucket.is_some()).on_host("start a helper process")?);
        // Declared after `process`, so that an early return closes it first.
        let mut init = init;
        let bind = mode.namespaces.then(|| (own.0.clone(), seen.0.clone()));
        let private_network = containment.has_own_network;
        let premises = containment::Premises {
            own: own.0.clone(),
            seen: seen.0.clone(),
            disk: seen.disk(),
            has_views: mode.namespaces,
        };
        let guard = Arc::new(
            Guard::new(containment, premises, live.clone()).on_host("make a scratch folder")?,
        );
        let is_fuse = mode.backend == Backend::Fuse;
        let filter = if is_fuse { fuse::filter(guard.watch) } else { Vec::new() };
        let setup = Setup { bind, private_network, filter };
        let sockets = (is_fuse && mode.namespaces).then(UnixStream::pair);
        let (handles, theirs) = sockets.transpose().on_host("make a socket")?.unzip();
        let (pid, fds, outer_pid) = init
            .send(&Order::Setup(setup), theirs.as_ref().map(AsFd::as_fd).as_slice())
            .and_then(|()| init.ready())
            .on_host("set up the sandbox")?;
        let mut fds = fds.into_iter();
        let proc = fds.next().ok_or("no answer").on_host("set up the sandbox")?;
        let processes =
            Processes::new(proc.try_clone().on_host("open /proc")?, pid, mode.namespaces);
        let bucket_proc = proc.try_clone().on_host("open /proc")?;
        let driver = match mode.backend {
            Backend::Ptrace => {
                ptrace::driver(live.clone(), guard.clone(), own.disk(), seen.disk())?
            }
            _ => {
                let helper = process.0.id() as i32;
                let handles = handles.map(|socket| HandleFinder::new(socket.into(), helper));
                let (path, listener, guard) = (seen.disk(), fds.next(), guard.clone());
                let init = outer_pid.ok_or("no answer").on_host("set up the sandbox")?;
                let premises = Premises { path, proc, handles, listener, shared, guard, init };
                fuse::driver(live.clone(), premises)?
            }
        };
        let driver = match bucket {
            Some(address) => {
                let port = if private_network { BUCKET_PORT } else { 0 };
                let listening = init.send(&Order::Listen(port), &[]).and_then(|()| init.ready());
                let listener = listening.on_host("listen for requests to the bucket")?.1.pop();
                let listener = TcpListener::from(listener.ok_or("no answer").on_host("listen")?);
                guard.open_port(listener.local_addr().on_host("listen")?.port());
                bucket::driver(driver, live.clone(), address.clone(), listener, bucket_proc)
                    .on_host("serve a bucket")?
            }
            None => driver,
        };
        let sees_calls = driver.sees_bypass() && crate::syscall::ARCHITECTURE != 0;
        if let Some(waivers) = guard.watch.waivers().filter(|_| !sees_calls) {
            return Err(Error::Host(format!(
                "without namespaces or a seccomp listener, nothing keeps the workload from real files and the network. To let it reach them, give {waivers}"
            )));
        }
        Ok(Self {
            init: Init::over(init),
            guard,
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
        let script = r#"test -d "$0" && : > "$1/proof""#;
        let argv = [
            "/bin/sh".into(),
            "-c".into(),
            script.into(),
            self.seen.disk().into(),
            self.seen.tmp().into(),
        ];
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
            listening: Listening::No,
            cutoff: None,
            disk: Disk::default(),
            launches: vec![launch],
            folder: "/".into(),
            starts_on_the_disk: false,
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
        !self.workers.is_empty()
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
        loop {
            self.begin(false)?;
            let started = self.start_worker(argv.clone(), env.clone(), folder, timeout)?;
            let is_in_vain = self.guard.is_in_vain();
            match started {
                Ok(worker) if !is_in_vain => {
                    self.driver.worker_ready();
                    self.processes.settle();
                    self.workers.insert(name, worker);
                    return self.guard.end_imports().map(Ok).on_host("keep what the imports wrote");
                }
                started => {
                    self.processes.sweep()?;
                    self.end(Ending::Failed, false)?;
                    if let (Err(log), false) = (started, is_in_vain) {
                        return self.cool().map(|()| Err(log.finish()));
                    }
                }
            }
        }
    }

    fn start_worker(
        &mut self,
        argv: Vec<OsString>,
        env: Vec<(String, String)>,
        folder: &Path,
        timeout: Duration,
    ) -> Result<Result<Channel, Capture>> {
        let (mut worker, theirs) = Channel::pair().on_host("make a socket")?;
        let (mut log, log_end) = Capture::new().on_host("make a pipe")?;
        let ends = [log_end.as_fd(), log_end.as_fd(), theirs.as_fd()];
        let mut fds = Vec::from_iter([1, 2, 3].map(Slot::Fd).into_iter().zip(ends));
        let env = [self.guard.variables(), self.driver.variables(), env].concat();
        let entrance = self.driver.worker_entrance().on_host("start the worker")?;
        let filter = enter(&entrance, &self.init, &mut fds);
        let (slots, fds): (_, Vec<_>) = fds.into_iter().unzip();
        let spawn = Spawn {
            id: WORKER,
            argv,
            env,
            folder: folder.into(),
            starts_on_the_disk: false,
            slots,
            privileged: self.mode.namespaces,
            last_pid: self.mode.namespaces.then_some(400),
            filter,
        };
        self.init.channel.send(&Order::Spawn(spawn), &fds).on_host("start the worker")?;
        drop((entrance, log_end, theirs));
        let process = loop {
            let packet = self.init.channel.receive().on_host("start the worker")?;
            match packet.message {
                Notice::Started { id: WORKER, .. } => break packet.sender,
                Notice::Failed(cause) => return Err(cause).on_host("start the worker"),
                _ => {}
            }
        };
        process.map_or(Ok(()), |process| self.driver.worker_started(process))?;
        let mut stopwatch = Stopwatch::start();
        while stopwatch.total() < timeout && !self.guard.is_in_vain() {
            let answered =
                wait_for_input(&[worker.as_fd()].into_iter().chain(log.pipe()).collect::<Vec<_>>());
            log.drain();
            if answered {
                let ready = worker.ready_after(|shared| self.shared = self.shared.max(shared));
                return Ok(ready.map(|_| worker).map_err(|_| log));
            }
        }
        Ok(Err(log))
    }

    /// Ends the workers, if there are any.
    pub fn cool(&mut self) -> Result<()> {
        self.workers.clear();
        self.processes.evict();
        self.processes.sweep()
    }

    pub fn run(&mut self, run: &Run) -> Result<Ran> {
        let forks = run.launches.iter().any(|it| matches!(it.starter, Starter::Fork(_)));
        let mut repeats = 0;
        loop {
            self.begin(forks)?;
            let (ran, is_in_vain) = (self.run_once(run), self.guard.is_in_vain());
            let exit = ran.as_ref().map(|ran| worst_of(&ran.exits).status);
            let ending = match exit {
                Ok(Termination::Code(0)) => Ending::Succeeded,
                Ok(Termination::Code(_) | Termination::Signal(_) | Termination::Hung) => {
                    Ending::Failed
                }
                _ => Ending::CutShort,
            };
            self.end(ending, run.aim.is_none())?;
            let is_disturbed = self.driver.has_dropped_a_call(&mut self.init);
            repeats += usize::from(is_disturbed);
            let is_over = matches!(ran, Err(Error::Interrupted | Error::OutOfTime));
            if is_over || !is_in_vain && (!is_disturbed || repeats > MOST_REPEATS) {
                return ran;
            }
        }
    }

    fn begin(&mut self, forks: bool) -> Result<()> {
        let began = self.guard.begin(forks, |view| self.init.change_view(view));
        began.on_host("keep the workload's writes off the real disk")
    }

    fn end(&self, ending: Ending, is_plain: bool) -> Result<()> {
        let ended = self.guard.end(ending, is_plain, self.sees_bypass);
        ended.on_host("discard what the workload wrote outside the folder")
    }

    fn run_once(&mut self, run: &Run) -> Result<Ran> {
        self.driver.prepare(&run.disk, run.launches.len(), &mut self.init)?;
        self.live.begin(self.conditions(run));
        let steps = matches!(run.listening, Listening::ToAll).then(|| self.open_steps());
        let steps = steps.transpose().on_host("make a pipe in the scratch folder")?;
        let is_heard = !matches!(run.listening, Listening::No);
        if is_heard {
            fs::create_dir_all(self.own.states()).on_host("make a scratch folder")?;
        }
        let began = Instant::now();
        let (exits, left_processes) =
            Supervisor::new(self.controls(), run, steps).run().inspect_err(|_| {
                let _ = self.driver.finish(false);
                let _ = fs::remove_dir_all(self.own.states());
            })?;
        let undisturbed =
            !left_processes && exits.iter().all(|exit| matches!(exit.status, Termination::Code(_)));
        let checked = self.driver.finish(undisturbed);
        let record = self.live.end();
        empty_folder(&self.own.tmp())
            .or_else(|_| fs::create_dir(self.own.tmp()))
            .on_host("empty the workload's TMPDIR")?;
        let (took, training) =
            (began.elapsed(), is_heard.then(|| take_processes(&self.own.states())));
        let training = training.transpose().on_host("read the job's state")?.unwrap_or_default();
        record.and_then(|state| {
            checked.map(|()| Ran { state, exits, left_processes, took, training })
        })
    }

    /// It is opened for writing too, so that it never ends.
    fn open_steps(&self) -> std::io::Result<Arc<File>> {
        let _ = mkfifo(&self.own.steps(), stat::Mode::S_IRWXU);
        let mut options = File::options();
        let pipe =
            options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open(self.own.steps());
        pipe.map(Arc::new).inspect(|pipe| _ = self.live.listen_to(None, pipe.clone()))
    }

    fn controls(&mut self) -> Controls<'_> {
        let Self {
            init,
            guard,
            workers,
            shared,
            driver,
            live,
            processes,
            next_id,
            steering,
            mode,
            ..
        } = self;
        let (driver, has_namespaces) = (&mut **driver, mode.namespaces);
        Controls {
            init,
            guard,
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
            signs: Signs::matching(match &run.listening {
                Listening::For(pattern) => Some(pattern.clone()),
                _ => None,
            }),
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

/// Waits a moment for any of `fds`, and says whether the first has input.
fn wait_for_input(fds: &[BorrowedFd]) -> bool {
    let mut ready: Vec<_> = fds.iter().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
    ppoll(&mut ready, Some(LONGEST_LAP.into()), None).is_ok() && ready[0].any() == Some(true)
}
