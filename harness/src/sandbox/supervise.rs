//! Sees one run through: starts its processes, collects their output, and ends them.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::capture::{Capture, Output};
use super::channel::{Channel, Notice, Order, Packet, Slot, Spawn};
use super::mounter::Init;
use super::processes::Processes;
use super::run::{
    ACKS_FD, Exit, FIRST_MOUNT_FD, Listening, Run, Shared, Starter, Termination, Worker,
};
use super::stopwatch::{LONGEST_LAP, Stopwatch};
use super::upsets::Upsets;
use crate::backend::{Driver, Entrance};
use crate::containment::Guard;
use crate::error::{Error, OnHost, Result};
use crate::interruption;
use crate::live::Live;
use crate::scheduler::{Handover, Move, Steering};

const SOURCE_FD: i32 = 4;

/// The parts of a cell that a run is driven through.
pub(super) struct Controls<'a> {
    pub init: &'a mut Init,
    pub guard: &'a Guard,
    pub workers: &'a mut BTreeMap<Worker, Channel>,
    pub shared: &'a mut Shared,
    pub driver: &'a mut dyn Driver,
    pub live: &'a Live,
    pub processes: &'a mut Processes,
    pub next_id: &'a mut u64,
    pub steering: &'a mut Steering,
    pub has_namespaces: bool,
}

pub(super) struct Supervisor<'a> {
    pub cell: Controls<'a>,
    upsets: Upsets,
    run: &'a Run,
    /// The pipe on which optimizers report.
    steps: Option<Arc<File>>,
    /// The process of each actor, or `None` until it is started.
    children: Vec<Option<Child>>,
}

struct Child {
    id: u64,
    /// Its id in the cell, which is also its process group's.
    pid: Option<i32>,
    status: Option<Termination>,
    /// The status to report for this process, once savecheck has killed it.
    sentence: Option<Termination>,
    /// Time that counts toward its timeout.
    spent: Duration,
    answer: Capture,
    log: Capture,
}

/// Adds the descriptors that a process needs to take `entrance`. Returns the filter for it.
pub(super) fn enter<'a>(
    entrance: &'a Entrance,
    init: &'a Init,
    fds: &mut Vec<(Slot, BorrowedFd<'a>)>,
) -> Vec<u64> {
    let namespace = match entrance {
        Entrance::Namespace(own) => Some(*own),
        _ => init.namespace.as_ref().map(AsFd::as_fd),
    };
    fds.extend(namespace.map(|namespace| (Slot::Namespace, namespace)));
    let Entrance::Traced { go, filter } = entrance else { return Vec::new() };
    fds.push((Slot::Go, go.as_fd()));
    filter.clone()
}

impl<'a> Supervisor<'a> {
    pub fn new(cell: Controls<'a>, run: &'a Run, steps: Option<Arc<File>>) -> Self {
        Self {
            cell,
            upsets: Upsets::default(),
            run,
            steps,
            children: run.launches.iter().map(|_| None).collect(),
        }
    }

    /// The exits, and whether other processes were left running.
    pub fn run(mut self) -> Result<(Vec<Exit>, bool)> {
        let watched = self.watch();
        (0..self.children.len()).for_each(|actor| self.cell.live.fence(actor));
        let left = self.cell.processes.kill_all();
        self.cell.live.end_upset();
        (0..self.children.len()).for_each(|actor| self.cell.live.bury(actor));
        if left > 0 {
            self.cell.processes.sweep()?;
        }
        watched?;
        for child in self.children.iter_mut().flatten() {
            child.answer.take_from(self.cell.live);
            child.log.take_from(self.cell.live);
        }
        let exit = |child: Option<Child>| match child {
            Some(child) => Exit {
                status: child.status.unwrap_or(Termination::Killed),
                answer: child.answer.finish(),
                log: child.log.finish(),
            },
            None => Exit {
                status: Termination::NeverStarted,
                answer: Output::default(),
                log: Output::default(),
            },
        };
        Ok((self.children.into_iter().map(exit).collect(), left > 0))
    }

    fn watch(&mut self) -> Result<()> {
        let (mut stopwatch, began) = (Stopwatch::start(), Instant::now());
        self.cell.steering.note_progress();
        loop {
            let succeeded = self
                .children
                .iter()
                .flatten()
                .any(|child| child.status == Some(Termination::Code(0)));
            for actor in 0..self.children.len() {
                if self.children[actor].is_none()
                    && !self.is_thread(actor)
                    && (succeeded || !self.run.launches[actor].after_first_success)
                {
                    self.start(actor).on_host("start the workload")?;
                }
            }
            if interruption::ends(began) {
                return Err(Error::Interrupted);
            }
            interruption::check_time(self.run.cutoff)?;
            let is_over =
                self.running().is_empty() && !self.upsets.spares_the_rest(self.cell.processes);
            if is_over || self.cell.live.is_in_trouble() || self.cell.guard.is_in_vain() {
                return Ok(());
            }
            let (elapsed, Controls { live, processes, .. }) = (stopwatch.lap(), &mut self.cell);
            if self.upsets.attend(elapsed, self.run.durations, live, processes) {
                (0..self.children.len()).for_each(|actor| live.fence(actor));
            }
            self.charge(elapsed);
            self.kill_fenced();
            let longest = self
                .children
                .iter()
                .flatten()
                .filter(|child| child.status.is_none())
                .map(|child| child.spent)
                .max()
                .unwrap_or_default();
            let pause = if self.children.len() > 1 {
                self.steer()
            } else {
                self.run.timeout.saturating_sub(longest) + Duration::from_millis(1)
            };
            self.listen(pause.min(LONGEST_LAP).min(self.upsets.longest_pause(self.cell.live)))?;
        }
    }

    /// Moves the turn on if it is time to, and says how soon to look again.
    fn steer(&mut self) -> Duration {
        let (gate, mut steering) =
            (self.cell.live.with_gate(|gate| gate.glance()), *self.cell.steering);
        let next = steering.next_move(&gate, self, self.run.timeout);
        *self.cell.steering = steering;
        match next {
            Move::Wait(pause) => pause,
            Move::HandOver(pause) => {
                if self.cell.live.hand_over(&gate) == Handover::Nobody {
                    self.stranded().into_iter().for_each(|actor| self.cell.live.fence(actor));
                }
                pause
            }
        }
    }

    /// Ranks of a save of which another rank has failed. They run until they block.
    pub fn stranded(&self) -> Vec<usize> {
        let team = |actor: usize| self.run.launches[actor].team;
        let failed = |actor: usize| {
            self.children[actor].as_ref().is_some_and(|child| {
                child.status.is_some_and(|status| status != Termination::Code(0))
            })
        };
        let unsentenced = |actor: usize| {
            self.children[actor].as_ref().is_some_and(|child| child.sentence.is_none())
        };
        let mut running = self.running();
        running.retain(|&actor| {
            unsentenced(actor)
                && (0..self.children.len()).any(|other| team(other) == team(actor) && failed(other))
        });
        running
    }

    fn is_thread(&self, actor: usize) -> bool {
        matches!(self.run.launches[actor].starter, Starter::Thread)
    }

    fn threads(&self) -> Vec<usize> {
        (0..self.children.len()).filter(|actor| self.is_thread(*actor)).collect()
    }

    /// The actor whose process runs `actor`: itself, unless it is a thread.
    pub fn host(&self, actor: usize) -> usize {
        if self.is_thread(actor) { 0 } else { actor }
    }

    pub fn leader(&self, actor: usize) -> Option<i32> {
        self.children[self.host(actor)].as_ref()?.pid
    }

    pub fn running(&self) -> Vec<usize> {
        (0..self.children.len())
            .filter(|&actor| {
                self.children[actor].as_ref().is_some_and(|child| child.status.is_none())
            })
            .collect()
    }

    fn start(&mut self, actor: usize) -> std::io::Result<()> {
        let threads = if actor == 0 { self.threads() } else { Vec::new() };
        let (launch, cell, mut mounts) = (&self.run.launches[actor], &mut self.cell, Vec::new());
        for thread in threads {
            if let Entrance::Namespace(mount) = cell.driver.entrance(thread)? {
                mounts.push(mount.try_clone_to_owned()?);
            }
        }
        let ((mut answer, answer_end), (mut log, log_end)) = (Capture::new()?, Capture::new()?);
        if !matches!(self.run.listening, Listening::No) {
            answer.pass_through(cell.live, actor);
            log.pass_through(cell.live, actor);
        }
        let mut fds = vec![(Slot::Fd(2), log_end.as_fd()), (Slot::Fd(1), log_end.as_fd())];
        fds.retain(|(slot, _)| *slot != Slot::Fd(launch.answer_fd));
        fds.push((Slot::Fd(launch.answer_fd), answer_end.as_fd()));
        let source = launch
            .tells_source
            .then(|| memfd_create("source", MFdFlags::MFD_CLOEXEC))
            .transpose()?
            .map(|fd| Arc::new(File::from(fd)));
        fds.extend(source.as_ref().map(|source| (Slot::Fd(SOURCE_FD), source.as_fd())));
        cell.live.set_source(actor, source.clone());
        let acks = launch.acknowledges.then(|| memfd_create("acks", MFdFlags::MFD_CLOEXEC));
        let acks = acks.transpose()?.map(|fd| Arc::new(File::from(fd)));
        if let Some(acks) = &acks {
            fcntl(acks, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
            fds.push((Slot::Fd(ACKS_FD), acks.as_fd()));
            cell.live.set_acks(actor, acks.clone());
        }
        fds.extend(
            mounts.iter().zip(FIRST_MOUNT_FD..).map(|(mount, fd)| (Slot::Fd(fd), mount.as_fd())),
        );
        let of_the_backend = cell.driver.variables();
        let entrance = cell.driver.entrance(actor)?;
        let filter = enter(&entrance, cell.init, &mut fds);
        let (channel, argv) = match &launch.starter {
            Starter::Exec(argv) => (&cell.init.channel, argv.clone()),
            Starter::Thread => unreachable!("a thread is started by its process"),
            Starter::Fork(worker) => (&cell.workers[worker], Vec::new()),
        };
        let (slots, fds): (Vec<_>, Vec<_>) = fds.into_iter().unzip();
        let (id, last_pid) =
            (*cell.next_id, (actor == 0 && cell.has_namespaces).then_some(self.run.last_pid));
        let spawn = Spawn {
            id,
            argv,
            env: [cell.guard.variables(), of_the_backend, launch.env.clone()].concat(),
            folder: self.run.folder.clone(),
            starts_on_the_disk: self.run.starts_on_the_disk,
            slots,
            last_pid,
            privileged: !mounts.is_empty(),
            filter,
        };
        channel.send(&Order::Spawn(spawn), &fds)?;
        *cell.next_id += 1;
        self.children[actor] = Some(Child {
            id,
            pid: None,
            status: None,
            sentence: None,
            spent: Duration::ZERO,
            answer,
            log,
        });
        Ok(())
    }

    fn pipes(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.children
            .iter()
            .flatten()
            .flat_map(|child| [child.answer.pipe(), child.log.pipe()])
            .flatten()
    }

    /// Whether output is waiting. A process asleep on a full pipe is not blocked by another
    /// process.
    pub fn has_unread_output(&self) -> bool {
        let mut fds: Vec<_> = self.pipes().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        ppoll(&mut fds, Some(Duration::ZERO.into()), None) != Ok(0)
    }

    /// Waits up to `pause` for output or news, and takes it in.
    fn listen(&mut self, pause: Duration) -> Result<()> {
        let cell = &self.cell;
        let channels = [cell.live.bell(), cell.init.channel.as_fd()]
            .into_iter()
            .chain(cell.workers.values().map(AsFd::as_fd));
        let mut fds: Vec<_> = channels
            .chain(self.pipes())
            .chain(self.steps.as_ref().map(AsFd::as_fd))
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        let _ = ppoll(&mut fds, Some(pause.into()), None);
        let mut ready = fds.iter().map(|fd| fd.any() == Some(true)).collect::<Vec<_>>().into_iter();
        let mut next_is_ready = || ready.next() == Some(true);
        if next_is_ready() {
            self.cell.live.silence_bell();
        }
        let from_init = next_is_ready().then(|| self.cell.init.channel.receive());
        let workers = self.cell.workers.values_mut().filter(|_| next_is_ready());
        let from_workers: Vec<_> = workers.map(|worker| worker.receive()).collect();
        for capture in
            self.children.iter_mut().flatten().flat_map(|child| [&mut child.answer, &mut child.log])
        {
            let is_ready = capture.pipe().is_some() && next_is_ready();
            if !capture.take_from(self.cell.live) && is_ready {
                capture.drain();
            }
        }
        let lost = |cause| {
            Error::Host(format!(
                "the process that starts the workload has died, perhaps killed by it or for lack of memory: {cause}"
            ))
        };
        from_init
            .into_iter()
            .chain(from_workers)
            .try_for_each(|packet| self.take_in(packet.map_err(lost)?))
    }

    fn take_in(&mut self, packet: Packet<Notice>) -> Result<()> {
        let id = match packet.message {
            Notice::Started { id, .. } | Notice::Exited { id, .. } => id,
            Notice::Failed(cause) => return Err(cause).on_host("start the workload"),
            Notice::Shares(shared) => {
                *self.cell.shared = shared.max(*self.cell.shared);
                return Ok(());
            }
            Notice::Ready(_) => return Ok(()),
        };
        let found = self.children.iter_mut().enumerate().find_map(|(actor, child)| {
            Some((actor, child.as_mut().filter(|child| child.id == id)?))
        });
        let Some((actor, child)) = found else { return Ok(()) };
        self.cell.steering.note_progress();
        if let Notice::Exited { status, .. } = packet.message {
            let own = if libc::WIFEXITED(status) {
                Termination::Code(libc::WEXITSTATUS(status))
            } else {
                Termination::Signal(libc::WTERMSIG(status))
            };
            child.status = Some(child.sentence.unwrap_or(own));
        } else if let Notice::Started { pid, .. } = packet.message {
            child.pid = Some(pid);
            self.cell.live.set_leader(actor, pid);
            packet.sender.map_or(Ok(()), |process| self.cell.driver.started(actor, process))?;
        }
        Ok(())
    }

    fn charge(&mut self, elapsed: Duration) {
        self.cell.steering.pass_time(elapsed);
        let gate = self.cell.live.with_gate(|gate| gate.glance());
        for (actor, child) in self.children.iter_mut().enumerate() {
            let Some(child) =
                child.as_mut().filter(|child| child.status.is_none() && child.sentence.is_none())
            else {
                continue;
            };
            if gate.charges(actor) && !self.upsets.stops_the_timeout() {
                child.spent += elapsed;
            }
            if child.spent >= self.run.timeout {
                child.sentence = Some(Termination::Hung);
                self.cell.live.fence(actor);
            }
        }
    }

    fn kill_fenced(&mut self) {
        let mut fenced = self.running();
        fenced.retain(|&actor| self.cell.live.is_fenced(actor));
        for actor in fenced {
            let Some(child) = &mut self.children[actor] else { continue };
            child.sentence.get_or_insert(Termination::Killed);
            let Some(leader) = child.pid else { continue };
            let processes = &mut self.cell.processes;
            // The leader goes first, or it could see its child die and carry on.
            processes.kill(leader);
            for process in
                processes.list().iter().filter(|process| process.groups.contains(&leader))
            {
                processes.kill(process.pid);
            }
            self.threads().into_iter().chain([actor]).for_each(|actor| self.cell.live.bury(actor));
        }
    }
}
