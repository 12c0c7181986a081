//! Assembles seccomp filters. An instruction is a `sock_filter` read as one little-endian number.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long};

#[cfg(target_arch = "x86_64")]
pub const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
pub const ARCHITECTURE: u32 = 0xc000_00b7;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub const ARCHITECTURE: u32 = 0;

/// Offsets in `seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENTS: u32 = 16;

pub enum When {
    Always,
    ArgumentIs(u32, u32),
    ArgumentHas(u32, u32),
}

pub struct Filter(Vec<u64>);

fn instruction(code: u32, skip_if_true: u8, skip_if_false: u8, operand: u32) -> u64 {
    u64::from(code)
        | u64::from(skip_if_true) << 16
        | u64::from(skip_if_false) << 24
        | u64::from(operand) << 32
}

fn load(offset: u32) -> u64 {
    instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, offset)
}

fn skip_unless(test: u32, operand: u32, skip: u8) -> u64 {
    instruction(BPF_JMP | test | BPF_K, 0, skip, operand)
}

fn decide(action: u32) -> u64 {
    instruction(BPF_RET | BPF_K, 0, 0, action)
}

impl Filter {
    /// `foreign` is the action for calls made under another architecture's numbers.
    pub fn new(foreign: u32) -> Self {
        Self(vec![
            load(ARCH),
            instruction(BPF_JMP | BPF_JEQ | BPF_K, 1, 0, ARCHITECTURE),
            decide(foreign),
            load(NUMBER),
        ])
    }

    pub fn rule(&mut self, call: c_long, when: When, action: u32) {
        let (test, argument, operand) = match when {
            When::Always => {
                return self.0.extend([skip_unless(BPF_JEQ, call as u32, 1), decide(action)]);
            }
            When::ArgumentIs(argument, value) => (BPF_JEQ, argument, value),
            When::ArgumentHas(argument, bits) => (BPF_JSET, argument, bits),
        };
        self.0.extend([
            skip_unless(BPF_JEQ, call as u32, 4),
            load(ARGUMENTS + 8 * argument),
            skip_unless(test, operand, 1),
            decide(action),
            load(NUMBER),
        ]);
    }

    /// For a call whose `argument` is not 0.
    pub fn rule_with_pointer(&mut self, call: c_long, argument: u32, action: u32) {
        self.rule(call, When::ArgumentHas(argument, u32::MAX), action);
        self.0.extend([
            skip_unless(BPF_JEQ, call as u32, 4),
            load(ARGUMENTS + 8 * argument + 4),
            skip_unless(BPF_JSET, u32::MAX, 1),
            decide(action),
            load(NUMBER),
        ]);
    }

    /// Allows all else.
    pub fn finish(mut self) -> Vec<u64> {
        self.0.push(decide(libc::SECCOMP_RET_ALLOW));
        self.0
    }
}
