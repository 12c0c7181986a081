//! The loop that follows one process of a run, with all its threads and children.

use std::collections::VecDeque;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;

use super::mirror::Mirror;
use super::processor::Registers;
use super::resolve::Visit;
use super::status;
use super::translate::{Action, Patch, Sequel};
use crate::containment::Guard;
use crate::disk::scratch_folder;
use crate::error::Error;
use crate::live::{Caller, Live, Mark};
use crate::scheduler::Pace;
use crate::sys;
use crate::syscall::{Tracee, decode};

const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;
const NO_CALL: libc::c_long = -1;
const PAUSE_BEFORE_REPEAT: Duration = Duration::from_micros(200);
const PAUSE_DURING_STALL: Duration = Duration::from_millis(2);

pub struct Tracer {
    live: Arc<Live>,
    mirror: Arc<Mirror>,
    guard: Arc<Guard>,
    actor: usize,
    /// Stops of other threads that came while one thread's real call was awaited.
    postponed: VecDeque<(Pid, i32)>,
    /// The thread that is kept stopped because its call is stalled.
    stalled: Option<Pid>,
}

/// Lets a thread go on from a stop as it would without a tracer.
pub(super) fn pass_on(thread: Pid, status: i32) {
    let signal = libc::WSTOPSIG(status);
    match status >> 16 {
        libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => {
            sys::resume_tracee(libc::PTRACE_LISTEN, thread, 0)
        }
        0 if signal != SYSCALL_STOP => sys::resume_tracee(libc::PTRACE_CONT, thread, signal),
        _ => sys::resume_tracee(libc::PTRACE_CONT, thread, 0),
    }
}

/// Has the call at which a thread is stopped return `result` without being made.
pub(super) fn answer(thread: Pid, mut registers: Registers, result: i64) -> nix::Result<()> {
    *registers.result() = result as u64;
    registers.write_with_call(thread, NO_CALL)
}

// A ptrace request fails only if the thread was killed meanwhile, which the next wait reports.
impl Tracer {
    pub fn new(live: Arc<Live>, mirror: Arc<Mirror>, guard: Arc<Guard>, actor: usize) -> Self {
        Self { live, mirror, guard, actor, postponed: VecDeque::new(), stalled: None }
    }

    pub fn seize(process: Pid) -> nix::Result<()> {
        let children = Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACEVFORK
            | Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEEXEC
            | Options::PTRACE_O_TRACEEXIT;
        ptrace::seize(
            process,
            children
                | Options::PTRACE_O_TRACESECCOMP
                | Options::PTRACE_O_TRACESYSGOOD
                | Options::PTRACE_O_EXITKILL,
        )
    }

    /// Handles stops until no tracee is left.
    pub fn run(mut self) {
        while let Some((thread, status)) = self.next_stop() {
            if !libc::WIFSTOPPED(status) {
                self.mirror.open_files.lock().part_with(thread);
                self.visit(thread).take_all_stores();
                continue;
            }
            self.mirror.open_files.lock().meet(Tracee(thread));
            match status >> 16 {
                libc::PTRACE_EVENT_SECCOMP => drop(self.intercept(thread)),
                libc::PTRACE_EVENT_EXIT => self.see_out(thread),
                _ => pass_on(thread, status),
            }
        }
        if let Ok(mut call) = self.live.enter(self.actor, Pace::Free) {
            call.close_all();
        }
    }

    fn next_stop(&mut self) -> Option<(Pid, i32)> {
        while let Some(stalled) = self.stalled.filter(|_| self.postponed.is_empty()) {
            if self.live.upset().is_none() {
                sys::resume_tracee(libc::PTRACE_CONT, stalled, 0);
                self.stalled = None;
            } else if let Some(stop) = sys::poll_tracees() {
                return Some(stop);
            } else {
                std::thread::sleep(PAUSE_DURING_STALL);
            }
        }
        self.postponed.pop_front().or_else(sys::wait_for_tracee)
    }

    /// Handles an exit. A process's mappings end and its files close, but a thread's exit does
    /// neither.
    fn see_out(&self, thread: Pid) {
        if Tracee(thread).leader() == Some(thread) {
            let mut visit = self.visit(thread);
            visit.take_all_stores();
            visit.close_where(|_, _| true);
        }
        sys::resume_tracee(libc::PTRACE_CONT, thread, 0);
    }

    fn visit(&self, thread: Pid) -> Visit<'_> {
        Visit {
            live: &self.live,
            mirror: &self.mirror,
            actor: self.actor,
            tracee: Tracee(thread),
            call: None,
            before: Default::default(),
        }
    }

    fn intercept(&mut self, thread: Pid) -> nix::Result<()> {
        let Some(mut registers) = Registers::at_entry(thread)? else {
            self.visit(thread).blind();
            // Its call must not be made unseen, and the run is over anyway.
            return nix::sys::signal::kill(thread, nix::sys::signal::SIGKILL);
        };
        let (number, arguments) = (registers.number(), registers.arguments().map(|it| *it));
        self.live.set_caller(self.actor, Caller::Outside(thread.as_raw()));
        let mut visit = self.visit(thread);
        let action = self.guard.check(Tracee(thread), number, arguments).and_then(|goes_on| {
            if !goes_on {
                return Ok(Action::Answer(0));
            }
            // What is not about files stops only for the guard.
            decode(number, arguments).map_or(Ok(Action::Pass), |call| visit.translate(call))
        });
        let before = visit.before.take();
        drop(visit);
        match action.unwrap_or_else(|errno| Action::Answer(-(errno as i64))) {
            Action::Pass => {}
            Action::Answer(result) => answer(thread, registers, result)?,
            Action::Repeat => {
                std::thread::sleep(PAUSE_BEFORE_REPEAT);
                registers.rewind();
                registers.write_with_call(thread, NO_CALL)?
            }
            Action::Make(sequel) => self.make(Tracee(thread), registers, sequel, before)?,
        }
        if self.live.claim_stall(self.actor) {
            self.stalled = Some(thread);
            return Ok(());
        }
        ptrace::cont(thread, None)
    }

    /// Lets the real call run while other threads' calls wait, so the disk and the folder see one
    /// order.
    fn make(
        &mut self,
        tracee: Tracee,
        entry: Registers,
        sequel: Sequel,
        before: Option<Mark>,
    ) -> nix::Result<()> {
        let (thread, unpatched) = (tracee.0, Patch::default());
        let patch = if let Sequel::Moves(_, patch) = &sequel { patch } else { &unpatched };
        let mut original_word = None;
        if let Some((index, value)) = patch.argument {
            let mut patched = entry;
            *patched.arguments()[index] = value;
            patched.write(thread)?;
        }
        if let Sequel::SeeksInstead { position, .. } = sequel {
            let mut seek = entry;
            let [_, offset, whence, ..] = seek.arguments();
            (*offset, *whence) = (position, libc::SEEK_SET as u64);
            seek.write_with_call(thread, libc::SYS_lseek)?;
        }
        if let Some((address, word)) = patch.word {
            original_word = Some((address, tracee.words(address, 1)?[0]));
            tracee.poke(address, word);
        }
        ptrace::syscall(thread, None)?;
        loop {
            let (stopped, status) = sys::wait_for_tracee().ok_or(Errno::ESRCH)?;
            if stopped == thread
                && libc::WIFSTOPPED(status)
                && libc::WSTOPSIG(status) == SYSCALL_STOP
            {
                break;
            }
            self.postponed.push_back((stopped, status));
            if stopped == thread {
                return Err(Errno::ESRCH);
            }
        }
        let (mut exit, mut entry) = (Registers::read(thread)?, entry);
        let result = *exit.result() as i64;
        exit.arguments()
            .into_iter()
            .zip(entry.arguments())
            .for_each(|(now, before)| *now = *before);
        original_word.into_iter().for_each(|(address, word)| tracee.poke(address, word));
        *exit.result() = self.conclude(tracee, sequel, result, before) as u64;
        exit.write(thread)
    }

    /// Takes the real call's `result`, and returns the one that the program gets.
    fn conclude(&self, tracee: Tracee, sequel: Sequel, result: i64, before: Option<Mark>) -> i64 {
        let Ok(mut call) = self.live.enter(self.actor, Pace::Free) else { return result };
        let out_of_space = [libc::ENOSPC, libc::EDQUOT].contains(&(-result as i32));
        match sequel {
            Sequel::FailsAnyway(errno) => return -(errno as i64),
            Sequel::SeeksInstead { result: listed, .. } if result >= 0 => return listed,
            Sequel::Shows { .. } | Sequel::IsRefused if result < 0 => {}
            Sequel::Shows { ino, inode, result } => {
                let shown = status::overwrite(tracee, result, ino, &inode);
                return shown.map_or_else(|errno| -(errno as i64), |()| 0);
            }
            // If the real call changed anything, the folder will differ from the disk at the end.
            Sequel::IsRefused => call.see_unknown(),
            Sequel::TriesLock if [libc::EAGAIN, libc::EACCES].contains(&(-result as i32)) => {
                call.deny_lock()
            }
            // The kernel refused a call that the disk accepted, as with a closed descriptor.
            _ if result < 0 && !out_of_space => before.into_iter().for_each(|mark| call.undo(mark)),
            Sequel::Moves(len, _) if result as u64 == len => {}
            _ if result < 0 || matches!(sequel, Sequel::Moves(..)) => {
                let folder = scratch_folder();
                call.give_up(Error::Host(format!("the scratch folder {} did not take a write: it may be full. SAVECHECK_SCRATCH chooses another", folder.display())));
            }
            Sequel::Opened(ino) => fs::metadata(tracee.link(result as i32))
                .into_iter()
                .for_each(|file| self.mirror.learn(file.ino(), ino)),
            Sequel::Made(path, ino) => self.mirror.learn_path(&path, ino),
            Sequel::Space { result: address, size, free } => {
                let block = tracee.words(address, 2).map_or(1, |words| words[1].max(1));
                for (field, bytes) in [(2, size), (3, free), (4, free)] {
                    tracee.poke(address + field * 8, bytes / block);
                }
            }
            _ => {}
        }
        result
    }
}
