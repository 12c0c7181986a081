//! The seccomp filter that stops a program at each call that touches files.

use std::ops::Range;

use libc::*;

use crate::containment::Watch;
use crate::syscall::{Filter, When, decode};

/// The calls to trace are those that `decode` knows, so the two cannot drift apart.
pub fn filter(watch: Watch) -> Vec<u64> {
    let refuse = |errno: i32| SECCOMP_RET_ERRNO | errno as u32;
    let mut filter = Filter::new(SECCOMP_RET_TRACE | 1);
    // These would change files unseen. Programs fall back when told that they do not exist.
    const XATTR_AT_CALLS: Range<c_long> = 463..467;
    for call in [SYS_io_uring_setup, SYS_io_setup, SYS_openat2].into_iter().chain(XATTR_AT_CALLS) {
        filter.rule(call, When::Always, refuse(ENOSYS));
    }
    for request in [FICLONE, FICLONERANGE] {
        filter.rule(SYS_ioctl, When::ArgumentIs(1, request as u32), refuse(EOPNOTSUPP));
    }
    filter.rule(SYS_mmap, When::ArgumentHas(3, MAP_ANONYMOUS as u32), SECCOMP_RET_ALLOW);
    for command in [F_SETLK, F_SETLKW, F_OFD_SETLK, F_OFD_SETLKW] {
        filter.rule(SYS_fcntl, When::ArgumentIs(1, command as u32), SECCOMP_RET_TRACE);
    }
    for call in (0..512).filter(|call| *call != SYS_fcntl && decode(*call, [0; 6]).is_some()) {
        filter.rule(call, When::Always, SECCOMP_RET_TRACE);
    }
    watch.add_to(&mut filter, SECCOMP_RET_TRACE);
    filter.finish()
}

/// A warm worker does not use the disk, so only the guard needs to see its calls.
pub fn worker_filter(watch: Watch) -> Vec<u64> {
    let mut filter = Filter::new(SECCOMP_RET_TRACE | 1);
    watch.add_to(&mut filter, SECCOMP_RET_TRACE);
    filter.finish()
}
