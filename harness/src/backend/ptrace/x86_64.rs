//! The registers of x86_64, and the older calls that only it has.

use libc::*;
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::decode::{self, Alteration, EntryLayout, Place, Syscall, TimeUnit};

const NATIVE_CODE_SEGMENT: u64 = 0x33;
const INSTRUCTION_LENGTH: u64 = 2;

/// The registers of a thread that is stopped at a call.
#[derive(Clone, Copy)]
pub struct Registers(user_regs_struct);

impl Registers {
    pub fn read(thread: Pid) -> nix::Result<Self> {
        ptrace::getregs(thread).map(Self)
    }

    /// `None` for a 32-bit program.
    pub fn at_entry(thread: Pid) -> nix::Result<Option<Self>> {
        Ok(Some(Self::read(thread)?).filter(|registers| registers.0.cs == NATIVE_CODE_SEGMENT))
    }

    pub fn write(self, thread: Pid) -> nix::Result<()> {
        ptrace::setregs(thread, self.0)
    }

    /// Also has the thread make the call `number` in place of its own, or none for -1.
    pub fn write_with_call(self, thread: Pid, number: c_long) -> nix::Result<()> {
        ptrace::setregs(thread, user_regs_struct { orig_rax: number as u64, ..self.0 })
    }

    pub fn number(&self) -> c_long {
        self.0.orig_rax as c_long
    }

    pub fn arguments(&mut self) -> [&mut u64; 6] {
        let user_regs_struct { rdi, rsi, rdx, r10, r8, r9, .. } = &mut self.0;
        [rdi, rsi, rdx, r10, r8, r9]
    }

    pub fn result(&mut self) -> &mut u64 {
        &mut self.0.rax
    }

    /// Goes back to before the call, so that the thread makes it again.
    pub fn rewind(&mut self) {
        (self.0.rip, self.0.rax) = (self.0.rip - INSTRUCTION_LENGTH, self.0.orig_rax);
    }
}

/// Most older calls mean the same as a newer one on the working folder.
#[allow(non_upper_case_globals)]
pub fn decode(number: c_long, args: [u64; 6]) -> Option<Syscall> {
    let [a, b, c, ..] = args;
    let (here, no_follow) = (AT_FDCWD as u64, AT_SYMLINK_NOFOLLOW as u64);
    let like = |number, [a, b, c, d, e]: [u64; 5]| decode::decode(number, [a, b, c, d, e, 0]);
    let times = |from: u64, path: u64, address, unit| {
        let place = Place { from: from as i32, path: (path != 0).then_some(path), follow: true };
        Some(Syscall::Alter(place, Alteration::Times(address, unit)))
    };
    match number {
        SYS_open => like(SYS_openat, [here, a, b, c, 0]),
        SYS_creat => like(SYS_openat, [here, a, (O_CREAT | O_WRONLY | O_TRUNC) as u64, b, 0]),
        SYS_mkdir => like(SYS_mkdirat, [here, a, b, 0, 0]),
        SYS_mknod => like(SYS_mknodat, [here, a, b, c, 0]),
        SYS_symlink => like(SYS_symlinkat, [a, here, b, 0, 0]),
        SYS_link => like(SYS_linkat, [here, a, here, b, 0]),
        SYS_unlink => like(SYS_unlinkat, [here, a, 0, 0, 0]),
        SYS_rmdir => like(SYS_unlinkat, [here, a, AT_REMOVEDIR as u64, 0, 0]),
        SYS_rename => like(SYS_renameat2, [here, a, here, b, 0]),
        SYS_chmod => like(SYS_fchmodat, [here, a, b, 0, 0]),
        SYS_chown => like(SYS_fchownat, [here, a, b, c, 0]),
        SYS_lchown => like(SYS_fchownat, [here, a, b, c, no_follow]),
        SYS_stat => like(SYS_newfstatat, [here, a, b, 0, 0]),
        SYS_lstat => like(SYS_newfstatat, [here, a, b, no_follow, 0]),
        SYS_access => like(SYS_faccessat, [here, a, b, 0, 0]),
        SYS_readlink => like(SYS_readlinkat, [here, a, b, c, 0]),
        SYS_dup2 => like(SYS_dup3, [a, b, 0, 0, 0]),
        SYS_utime => times(here, a, b, TimeUnit::Seconds),
        SYS_utimes => times(here, a, b, TimeUnit::Micros),
        SYS_futimesat => times(a, b, c, TimeUnit::Micros),
        SYS_getdents => {
            let layout = EntryLayout::TypeLast;
            Some(Syscall::List { fd: a as i32, address: b, room: c as u32, layout })
        }
        _ => decode::decode(number, args),
    }
}
