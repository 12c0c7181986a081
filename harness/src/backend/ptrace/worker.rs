//! Follows a warm worker, whose imports run the user's code and so need the guard.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::sys::ptrace;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::processor::Registers;
use super::tracer::{answer, pass_on};
use crate::containment::Guard;
use crate::sys;
use crate::syscall::Tracee;

/// Handles stops until no tracee is left.
pub fn follow(guard: &Guard, is_warm: &AtomicBool) {
    let mut known = HashSet::new();
    while let Some((thread, status)) = sys::wait_for_tracee() {
        if !libc::WIFSTOPPED(status) {
            known.remove(&thread);
        } else if status >> 16 == libc::PTRACE_EVENT_SECCOMP {
            // It fails only if the thread was killed meanwhile.
            let _ = check(guard, thread);
        } else if is_new_process(thread, status)
            && is_warm.load(Relaxed)
            && !known.contains(&thread)
        {
            // A fork waits for its run's own tracer. Without one, each guarded call would fail.
            let _ = ptrace::detach(thread, None);
        } else {
            known.insert(thread);
            pass_on(thread, status);
        }
    }
}

fn is_new_process(thread: Pid, status: i32) -> bool {
    status >> 16 == libc::PTRACE_EVENT_STOP && Tracee(thread).leader() == Some(thread)
}

fn check(guard: &Guard, thread: Pid) -> nix::Result<()> {
    let Some(mut registers) = Registers::at_entry(thread)? else {
        // The call of a 32-bit program cannot be read.
        return kill(thread, Signal::SIGKILL);
    };
    let arguments = registers.arguments().map(|argument| *argument);
    match guard.check(Tracee(thread), registers.number(), arguments) {
        Ok(true) => {}
        Ok(false) => answer(thread, registers, 0)?,
        Err(errno) => answer(thread, registers, -(errno as i64))?,
    }
    ptrace::cont(thread, None)
}
