//! The system calls that touch files on every processor, and what each asks for.

use std::ops::{Range, RangeInclusive};

use libc::*;

use crate::disk::SyncScope;
use crate::live::LockKind;

/// A path in the tracee's memory, taken from the folder `from`. Without a path, `from` itself.
#[derive(Clone, Copy)]
pub struct Place {
    pub from: i32,
    pub path: Option<u64>,
    pub follow: bool,
}

#[derive(Clone, Copy)]
pub enum Look {
    /// With the bits of what it asks for, such as `W_OK`.
    Access(i32),
    Body,
    Xattrs,
    /// It shows the program something that is not modelled.
    Unknown,
}

#[derive(Clone, Copy)]
pub enum Buffers {
    One { address: u64, len: u64 },
    Vector { address: u64, count: u64 },
}

#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only old calls need some"))]
pub enum TimeUnit {
    Seconds,
    Micros,
    Nanos,
}

#[derive(Clone, Copy)]
pub enum StatLayout {
    Stat,
    Statx,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only old calls need some"))]
pub enum EntryLayout {
    TypeLast,
    TypeFirst,
}

pub enum Syscall {
    Open {
        place: Place,
        flags: i32,
        mode: u32,
    },
    Make {
        place: Place,
        mode: u32,
    },
    Symlink {
        target: u64,
        place: Place,
    },
    Link {
        from: Place,
        to: Place,
    },
    Unlink {
        place: Place,
        folder: bool,
    },
    Rename {
        from: Place,
        to: Place,
        flags: u32,
    },
    Alter(Place, Alteration),
    Look(Place, Look),
    Stat {
        place: Place,
        result: u64,
        layout: StatLayout,
    },
    List {
        fd: i32,
        address: u64,
        room: u32,
        layout: EntryLayout,
    },
    /// It closes the descriptors that are marked for that.
    Execute(Place),
    Statfs {
        place: Place,
        result: u64,
    },
    Read {
        fd: i32,
        buffers: Buffers,
        offset: Option<u64>,
    },
    Write {
        fd: i32,
        buffers: Buffers,
        offset: Option<u64>,
        flags: i32,
    },
    /// The offsets are addresses, or 0 for the file's position. `len` is the argument `len_index`.
    Copy {
        from: i32,
        from_offset: u64,
        to: i32,
        to_offset: u64,
        len: u64,
        len_index: usize,
        waits: bool,
    },
    Close(i32),
    CloseRange(RangeInclusive<u32>),
    Duplicate {
        from: i32,
        onto: i32,
    },
    Sync(i32, SyncScope),
    SyncAll(Option<i32>),
    Map {
        fd: i32,
        offset: u64,
        len: u64,
        shared: bool,
    },
    Unmap {
        addresses: Range<u64>,
        sync: bool,
    },
    Lock {
        fd: i32,
        waits: bool,
        /// Only for `flock`, since the kernel checks the others against their descriptor itself.
        kind: LockKind,
    },
}

pub enum Alteration {
    Resize(u64),
    Allocate { mode: i32, offset: u64, len: u64 },
    Permissions(u32),
    Owner { uid: u32, gid: u32 },
    Times(u64, TimeUnit),
    Xattr { name: u64, value: Option<(u64, u64)>, flags: i32 },
}

/// Calls from Linux 5.1 on have one number on every processor.
#[allow(non_upper_case_globals)]
const SYS_fchmodat2: c_long = 452;

#[allow(non_upper_case_globals)]
pub fn decode(number: c_long, args: [u64; 6]) -> Option<Syscall> {
    use Alteration::*;
    use Syscall::*;
    let [a, b, c, d, e, f] = args;
    let at = |from: u64, path: u64, follow| Place {
        from: from as i32,
        path: Some(path).filter(|path| *path != 0),
        follow,
    };
    let path = |path, follow| at(AT_FDCWD as u64, path, follow);
    let fd = |fd| at(fd, 0, true);
    let flagged = |flags: u64| at(a, b, flags as i32 & AT_SYMLINK_NOFOLLOW == 0);
    let open = |place: Place, flags: i32, mode: u64| {
        let follow = flags & O_NOFOLLOW == 0 && flags & (O_CREAT | O_EXCL) != O_CREAT | O_EXCL;
        Open { place: Place { follow, ..place }, flags, mode: mode as u32 }
    };
    let folder = |mode: u64| S_IFDIR | mode as u32 & 0o1777;
    let node =
        |mode: u64| if mode as u32 & S_IFMT == 0 { S_IFREG | mode as u32 } else { mode as u32 };
    let stat = |place, result| Stat { place, result, layout: StatLayout::Stat };
    let owner = |uid: u64, gid: u64| Owner { uid: uid as u32, gid: gid as u32 };
    // The calls on extended attributes come in threes: by path, by link, by descriptor.
    let one_of_three =
        |first: c_long| [path(a, true), path(a, false), fd(a)][(number - first) as usize];
    let (one, vector) =
        (Buffers::One { address: b, len: c }, Buffers::Vector { address: b, count: c });
    let offset = Some(d).filter(|offset| *offset != u64::MAX);
    Some(match number {
        SYS_openat => open(at(a, b, true), c as i32, d),
        SYS_mkdirat => Make { place: at(a, b, false), mode: folder(c) },
        SYS_mknodat => Make { place: at(a, b, false), mode: node(c) },
        SYS_symlinkat => Symlink { target: a, place: at(b, c, false) },
        SYS_linkat => {
            Link { from: at(a, b, e as i32 & AT_SYMLINK_FOLLOW != 0), to: at(c, d, false) }
        }
        SYS_unlinkat => Unlink { place: at(a, b, false), folder: c as i32 & AT_REMOVEDIR != 0 },
        #[cfg(not(any(target_arch = "riscv64", target_arch = "loongarch64")))]
        SYS_renameat => Rename { from: at(a, b, false), to: at(c, d, false), flags: 0 },
        SYS_renameat2 => Rename { from: at(a, b, false), to: at(c, d, false), flags: e as u32 },
        SYS_truncate => Alter(path(a, true), Resize(b)),
        SYS_ftruncate => Alter(fd(a), Resize(b)),
        SYS_fallocate => Alter(fd(a), Allocate { mode: b as i32, offset: c, len: d }),
        SYS_fchmod => Alter(fd(a), Permissions(b as u32)),
        SYS_fchmodat => Alter(at(a, b, true), Permissions(c as u32)),
        SYS_fchmodat2 => Alter(flagged(d), Permissions(c as u32)),
        SYS_fchown => Alter(fd(a), owner(b, c)),
        SYS_fchownat => Alter(flagged(e), owner(c, d)),
        SYS_utimensat => Alter(flagged(d), Times(c, TimeUnit::Nanos)),
        SYS_setxattr..=SYS_fsetxattr => Alter(
            one_of_three(SYS_setxattr),
            Xattr { name: b, value: Some((c, d)), flags: e as i32 },
        ),
        SYS_removexattr..=SYS_fremovexattr => {
            Alter(one_of_three(SYS_removexattr), Xattr { name: b, value: None, flags: 0 })
        }
        SYS_getxattr..=SYS_fgetxattr => Look(one_of_three(SYS_getxattr), self::Look::Xattrs),
        SYS_listxattr..=SYS_flistxattr => Look(one_of_three(SYS_listxattr), self::Look::Xattrs),
        SYS_fstat => stat(fd(a), b),
        SYS_newfstatat => stat(flagged(d), c),
        SYS_statx => Stat { place: flagged(c), result: e, layout: StatLayout::Statx },
        SYS_chdir => Look(path(a, true), self::Look::Access(X_OK)),
        SYS_faccessat => Look(at(a, b, true), self::Look::Access(c as i32)),
        SYS_faccessat2 => Look(flagged(d), self::Look::Access(c as i32)),
        SYS_readlinkat => Look(at(a, b, false), self::Look::Body),
        SYS_execve => Execute(path(a, true)),
        SYS_execveat => Execute(flagged(e)),
        SYS_getdents64 => {
            List { fd: a as i32, address: b, room: c as u32, layout: EntryLayout::TypeFirst }
        }
        SYS_inotify_add_watch => Look(path(b, true), self::Look::Unknown),
        SYS_name_to_handle_at => Look(at(a, b, true), self::Look::Unknown),
        SYS_statfs => Statfs { place: path(a, true), result: b },
        SYS_fstatfs => Statfs { place: fd(a), result: b },
        SYS_read => Read { fd: a as i32, buffers: one, offset: None },
        SYS_pread64 => Read { fd: a as i32, buffers: one, offset },
        SYS_readv => Read { fd: a as i32, buffers: vector, offset: None },
        SYS_preadv | SYS_preadv2 => Read { fd: a as i32, buffers: vector, offset },
        SYS_write => Write { fd: a as i32, buffers: one, offset: None, flags: 0 },
        SYS_pwrite64 => Write { fd: a as i32, buffers: one, offset, flags: 0 },
        SYS_writev => Write { fd: a as i32, buffers: vector, offset: None, flags: 0 },
        SYS_pwritev => Write { fd: a as i32, buffers: vector, offset, flags: 0 },
        SYS_pwritev2 => Write { fd: a as i32, buffers: vector, offset, flags: args[5] as i32 },
        SYS_sendfile => Copy {
            from: b as i32,
            from_offset: c,
            to: a as i32,
            to_offset: 0,
            len: d,
            len_index: 3,
            waits: true,
        },
        SYS_copy_file_range | SYS_splice => Copy {
            from: a as i32,
            from_offset: b,
            to: c as i32,
            to_offset: d,
            len: e,
            len_index: 4,
            waits: args[5] as u32 & SPLICE_F_NONBLOCK == 0,
        },
        SYS_close => Close(a as i32),
        SYS_dup3 => Duplicate { from: a as i32, onto: b as i32 },
        // With any other flag it closes nothing, or not yet.
        SYS_close_range if c as u32 & !CLOSE_RANGE_UNSHARE == 0 => CloseRange(a as u32..=b as u32),
        SYS_close_range => CloseRange(u32::MAX..=u32::MAX),
        SYS_fsync => Sync(a as i32, SyncScope::Whole),
        SYS_fdatasync => Sync(a as i32, SyncScope::Data),
        SYS_sync => SyncAll(None),
        SYS_syncfs => SyncAll(Some(a as i32)),
        SYS_mmap => Map { fd: e as i32, offset: f, len: b, shared: d as i32 & MAP_SHARED != 0 },
        SYS_munmap | SYS_msync => Unmap {
            addresses: a..a.saturating_add(b),
            sync: number == SYS_msync && c as i32 & MS_SYNC != 0,
        },
        SYS_flock => Lock {
            fd: a as i32,
            waits: b as i32 & (LOCK_NB | LOCK_UN) == 0,
            kind: match b as i32 & !LOCK_NB {
                LOCK_EX => LockKind::Exclusive,
                LOCK_SH => LockKind::Shared,
                _ => LockKind::Unlock,
            },
        },
        SYS_fcntl => Lock {
            fd: a as i32,
            waits: [F_SETLKW, F_OFD_SETLKW].contains(&(b as i32)),
            kind: LockKind::Unlock,
        },
        _ => return None,
    })
}
