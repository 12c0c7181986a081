//! The registers of x86_64.

use libc::{c_long, user_regs_struct};
use nix::sys::ptrace;
use nix::unistd::Pid;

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
