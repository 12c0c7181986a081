//! The registers of aarch64.

use libc::{c_long, user_regs_struct};
use nix::sys::ptrace;
use nix::unistd::Pid;

use crate::sys;

const INSTRUCTION_LENGTH: u64 = 4;
const CALL_REGISTER: usize = 8;

/// The registers of a thread that is stopped at a call.
#[derive(Clone, Copy)]
pub struct Registers(user_regs_struct);

impl Registers {
    pub fn read(thread: Pid) -> nix::Result<Self> {
        ptrace::getregs(thread).map(Self)
    }

    /// `None` for a 32-bit program, whose calls the filter marks.
    pub fn at_entry(thread: Pid) -> nix::Result<Option<Self>> {
        (ptrace::getevent(thread)? == 0).then(|| Self::read(thread)).transpose()
    }

    pub fn write(self, thread: Pid) -> nix::Result<()> {
        ptrace::setregs(thread, self.0)
    }

    /// Also has the thread make the call `number` in place of its own, or none for -1.
    pub fn write_with_call(self, thread: Pid, number: c_long) -> nix::Result<()> {
        self.write(thread)?;
        sys::set_call_number(thread, number as i32)
    }

    pub fn number(&self) -> c_long {
        (self.0.regs[CALL_REGISTER] as i32).into()
    }

    pub fn arguments(&mut self) -> [&mut u64; 6] {
        let [x0, x1, x2, x3, x4, x5, ..] = &mut self.0.regs;
        [x0, x1, x2, x3, x4, x5]
    }

    /// The call's result, which shares its register with the first argument.
    pub fn result(&mut self) -> &mut u64 {
        &mut self.0.regs[0]
    }

    /// Goes back to before the call, so that the thread makes it again.
    pub fn rewind(&mut self) {
        self.0.pc -= INSTRUCTION_LENGTH;
    }
}
