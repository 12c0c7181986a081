//! Inodes and times in FUSE's terms.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fuser::{FileAttr, FileType, INodeNo, TimeOrNow};

use crate::disk::{Ino, Inode, PAGE, Time};

pub fn file_attr(ino: Ino, inode: &Inode) -> FileAttr {
    FileAttr {
        ino: INodeNo(ino),
        size: inode.size(),
        blocks: inode.blocks(),
        atime: system_time(inode.atime),
        mtime: system_time(inode.mtime),
        ctime: system_time(inode.ctime),
        crtime: UNIX_EPOCH,
        kind: file_type(inode.mode),
        perm: (inode.mode & 0o7777) as u16,
        nlink: inode.link_count(),
        uid: inode.uid,
        gid: inode.gid,
        rdev: 0,
        // libc and Python size their buffers by this, so it must be what real filesystems say.
        blksize: PAGE as u32,
        flags: 0,
    }
}

pub fn file_type(mode: u32) -> FileType {
    match mode & libc::S_IFMT {
        libc::S_IFDIR => FileType::Directory,
        libc::S_IFLNK => FileType::Symlink,
        libc::S_IFIFO => FileType::NamedPipe,
        libc::S_IFSOCK => FileType::Socket,
        _ => FileType::RegularFile,
    }
}

fn system_time(time: Time) -> SystemTime {
    let distance = Duration::from_nanos(time.unsigned_abs());
    if time < 0 { UNIX_EPOCH - distance } else { UNIX_EPOCH + distance }
}

pub fn disk_time(time: TimeOrNow, now: Time) -> Time {
    let nanos = |distance: Duration| Time::try_from(distance.as_nanos()).unwrap_or(Time::MAX);
    match time {
        TimeOrNow::Now => now,
        TimeOrNow::SpecificTime(time) => {
            time.duration_since(UNIX_EPOCH).map_or_else(|before| -nanos(before.duration()), nanos)
        }
    }
}
