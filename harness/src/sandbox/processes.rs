//! The processes of a cell, as `/proc` shows them: finding, killing, and telling if they sleep.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use nix::dir::Dir;
use nix::fcntl::{OFlag, openat};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::Pid;

use super::stopwatch::Stopwatch;
use crate::error::{Error, Result};
use crate::sys;

pub struct Processes {
    proc: OwnedFd,
    init: i32,
    /// Whether `proc` is of the cell's own PID namespace, and so shows nothing else.
    private: bool,
    /// Processes that are no part of any run: a warm worker, or the rest of the host.
    bystanders: HashSet<i32>,
    /// The bystanders whose children do belong to a run.
    spawners: HashSet<i32>,
}

pub struct Process {
    pub pid: i32,
    /// Its process group, and those of its ancestors. Each process that a run starts leads a group.
    pub groups: Vec<i32>,
}

/// A thread's state letter, and how often it has left a processor.
pub type Pulse = (u8, u64);

/// Reads a thread's pulse. `read` returns a file from the thread's folder in `/proc`.
pub fn pulse(read: impl Fn(&str) -> Option<String>) -> Option<Pulse> {
    let status = read("status")?;
    let mut state =
        status.lines().find_map(|line| line.strip_prefix("State:")?.trim().bytes().next())?;
    // A thread that was preempted on its way into a wait shows as asleep, though it may go straight
    // on. Reading `syscall` waits until it has really left the run queue, or says that it runs.
    if state != b'R' && read("syscall").is_some_and(|call| call.starts_with("running")) {
        state = b'R';
    }
    let switches = status
        .lines()
        .filter_map(|line| line.split_once("ctxt_switches:")?.1.trim().parse::<u64>().ok());
    Some((state, switches.sum()))
}

impl Processes {
    pub fn new(proc: OwnedFd, init: i32, private: bool) -> Self {
        Self {
            proc,
            init,
            private,
            bystanders: HashSet::from([init]),
            spawners: HashSet::from([init]),
        }
    }

    /// Spares all that runs now from later kills.
    pub fn settle(&mut self) {
        for process in self.list() {
            self.bystanders.insert(process.pid);
            self.spawners.insert(process.pid);
        }
    }

    /// Undoes `settle`.
    pub fn evict(&mut self) {
        (self.bystanders, self.spawners) = (HashSet::from([self.init]), HashSet::from([self.init]));
    }

    fn numbers(&self, folder: &str) -> Vec<i32> {
        let Ok(mut folder) =
            Dir::openat(&self.proc, folder, OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())
        else {
            return Vec::new();
        };
        folder
            .iter()
            .filter_map(|entry| entry.ok()?.file_name().to_str().ok()?.parse().ok())
            .collect()
    }

    fn read(&self, path: &str) -> Option<String> {
        let mut bytes = [0; 4096];
        let len = File::from(openat(&self.proc, path, OFlag::O_CLOEXEC, Mode::empty()).ok()?)
            .read(&mut bytes)
            .ok()?;
        Some(String::from_utf8_lossy(&bytes[..len]).into())
    }

    fn parent_and_group(&self, pid: i32) -> Option<(i32, i32)> {
        let stat = self.read(&format!("{pid}/stat"))?;
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        Some((fields.nth(1)?.parse().ok()?, fields.next()?.parse().ok()?))
    }

    pub fn list(&mut self) -> Vec<Process> {
        let pids: HashSet<_> = self.numbers(".").into_iter().collect();
        self.bystanders.retain(|pid| pids.contains(pid));
        let known: HashMap<_, _> = pids
            .difference(&self.bystanders)
            .filter_map(|&pid| Some((pid, self.parent_and_group(pid)?)))
            .collect();
        let (mut found, mut strangers) = (Vec::new(), Vec::new());
        for (&pid, own) in &known {
            let line: Vec<_> = std::iter::successors(Some(own), |(parent, _)| known.get(parent))
                .take(known.len())
                .collect();
            let origin = line[line.len() - 1].0;
            if self.private || self.spawners.contains(&origin) {
                found.push(Process { pid, groups: line.iter().map(|(_, group)| *group).collect() });
            } else if origin == 0 || self.bystanders.contains(&origin) {
                strangers.push(pid);
            }
        }
        self.bystanders.extend(strangers);
        found.sort_by_key(|process| process.pid);
        found
    }

    /// Kills every process of a run, and waits until they are gone.
    pub fn sweep(&mut self) -> Result<()> {
        let mut stopwatch = Stopwatch::start();
        while self.kill_all() > 0 {
            if stopwatch.total() > Duration::from_secs(60) {
                return Err(Error::Host("a process of the workload cannot be killed".into()));
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(())
    }

    pub fn kill(&self, pid: i32) {
        self.signal(pid, Signal::SIGKILL);
    }

    pub fn signal(&self, pid: i32, signal: Signal) {
        // Either way of signalling fails only if the process is already gone.
        if !self.private {
            let _ = kill(Pid::from_raw(pid), signal);
        } else if let Ok(handle) = openat(
            &self.proc,
            &*pid.to_string(),
            OFlag::O_DIRECTORY | OFlag::O_CLOEXEC,
            Mode::empty(),
        ) {
            let _ = sys::signal_by_handle(handle.as_fd(), signal as i32);
        }
    }

    /// Kills the run's processes, and returns how many there were.
    pub fn kill_all(&mut self) -> usize {
        self.list().iter().map(|process| self.kill(process.pid)).count()
    }

    pub fn pulses(&self, pid: i32) -> impl Iterator<Item = Pulse> {
        let threads = self.numbers(&format!("{pid}/task")).into_iter();
        threads.filter_map(move |thread| {
            pulse(|file| self.read(&format!("{pid}/task/{thread}/{file}")))
        })
    }

    /// Whether waiting longer would change nothing: all threads but one wait without a timeout for
    /// a child, a pipe or a lock, and no process handles an alarm.
    pub fn wait_for_one_thread(&mut self) -> bool {
        let mut others = 0;
        for Process { pid, .. } in self.list() {
            let status = self.read(&format!("{pid}/status")).unwrap_or_default();
            let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:"));
            let caught = caught.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
            if caught.is_none_or(|mask| mask >> (libc::SIGALRM - 1) & 1 == 1) {
                return false;
            }
            for thread in self
                .numbers(&format!("{pid}/task"))
                .into_iter()
                .filter(|_| !status.contains("(zombie)"))
            {
                let read = |file: &str| {
                    self.read(&format!("{pid}/task/{thread}/{file}")).unwrap_or_default()
                };
                let call = read("syscall");
                let words: Vec<_> = call.split(' ').collect();
                let waits = match words[0].parse() {
                    Ok(libc::SYS_wait4 | libc::SYS_waitid | libc::SYS_rt_sigsuspend) => true,
                    Ok(libc::SYS_futex) => words.get(4) == Some(&"0x0"),
                    Ok(_) => read("wchan").contains("pipe_"),
                    Err(_) => return false,
                };
                others += usize::from(!waits);
            }
        }
        others <= 1
    }

    /// Whether it has asked to sleep for a while, rather than to wait for something.
    pub fn is_napping(&self, pid: i32) -> bool {
        self.read(&format!("{pid}/wchan")).is_some_and(|place| place.contains("nanosleep"))
    }
}
