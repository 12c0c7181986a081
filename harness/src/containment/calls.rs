//! The calls that the guard must see.

use libc::*;
use serde::{Deserialize, Serialize};

use crate::syscall::{Alteration, Filter, Look, Syscall, When, decode};

const WRITING: u32 = (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC) as u32;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Watch {
    pub files: bool,
    pub network: bool,
    /// Whether nothing but the guard stands between a call and a real file.
    pub enforces_files: bool,
    pub enforces_network: bool,
}

impl Watch {
    pub fn is_needed(self) -> bool {
        self.files || self.network
    }

    pub fn enforces(self) -> bool {
        self.enforces_files || self.enforces_network
    }

    /// The options that would leave the guard nothing to enforce, if it has anything.
    pub fn waivers(self) -> Option<&'static str> {
        match (self.enforces_files, self.enforces_network) {
            (true, true) => Some("--allow-write / --network"),
            (true, false) => Some("--allow-write /"),
            (false, true) => Some("--network"),
            (false, false) => None,
        }
    }

    /// Gives those calls `action`.
    pub fn add_to(self, filter: &mut Filter, action: u32) {
        if self.enforces() {
            // Nobody sees what goes through a ring. Programs fall back when told that there is none.
            filter.rule(SYS_io_uring_setup, When::Always, SECCOMP_RET_ERRNO | ENOSYS as u32);
        }
        if self.files {
            add_file_calls(filter, action);
        }
        if self.is_needed() {
            filter.rule(SYS_bind, When::Always, action);
        }
        if self.network {
            filter.rule(SYS_connect, When::Always, action);
            filter.rule_with_pointer(SYS_sendto, 4, action);
        }
        if self.enforces_network {
            for call in [SYS_listen, SYS_sendmsg, SYS_sendmmsg] {
                filter.rule(call, When::Always, action);
            }
        }
    }
}

fn add_file_calls(filter: &mut Filter, action: u32) {
    // The calls on extended attributes from Linux 6.13, which programs must be able to do without.
    for call in 463..467 {
        filter.rule(call, When::Always, SECCOMP_RET_ERRNO | ENOSYS as u32);
    }
    filter.rule(SYS_openat, When::ArgumentHas(2, WRITING), action);
    #[cfg(target_arch = "x86_64")]
    filter.rule(SYS_open, When::ArgumentHas(1, WRITING), action);
    #[cfg(target_arch = "x86_64")]
    filter.rule(SYS_access, When::ArgumentHas(1, W_OK as u32), action);
    for call in [SYS_faccessat, SYS_faccessat2] {
        filter.rule(call, When::ArgumentHas(2, W_OK as u32), action);
    }
    filter.rule(SYS_ioctl, When::ArgumentIs(1, FS_IOC_SETFLAGS as u32), action);
    let changes = |call: &c_long| decode(*call, [1 << 32; 6]).is_some_and(|it| changes_a_file(&it));
    for call in (0..512).filter(changes).chain([SYS_openat2, SYS_io_uring_setup]) {
        filter.rule(call, When::Always, action);
    }
}

pub fn changes_a_file(call: &Syscall) -> bool {
    match call {
        Syscall::Open { flags, .. } => *flags as u32 & WRITING != 0 && flags & O_PATH == 0,
        // These need a descriptor that is open for writing, which the guard has seen being opened.
        Syscall::Alter(place, Alteration::Resize(_) | Alteration::Allocate { .. }) => {
            place.path.is_some()
        }
        Syscall::Make { .. }
        | Syscall::Symlink { .. }
        | Syscall::Link { .. }
        | Syscall::Unlink { .. }
        | Syscall::Rename { .. }
        | Syscall::Alter(..) => true,
        _ => false,
    }
}

pub fn asks_to_write(call: &Syscall) -> bool {
    matches!(call, Syscall::Look(_, Look::Access(mode)) if mode & W_OK != 0)
}
