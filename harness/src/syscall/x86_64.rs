//! The older calls that only x86_64 has.

use libc::*;

use super::decode::{self, Alteration, EntryLayout, Place, Syscall, TimeUnit};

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
