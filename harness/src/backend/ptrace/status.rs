//! Makes `stat` show the live disk's numbers and times, and not the scratch folder's.

use std::mem::offset_of;

use libc::{stat, statx};
use nix::errno::Errno;

use crate::disk::{Ino, Inode, PAGE, Time};
use crate::syscall::StatLayout;
use crate::syscall::Tracee;

/// The disk's own device number. It is the highest, since Linux hands them out from the lowest.
const DEVICE_MINOR: u32 = (1 << 20) - 1;
const NANOS: Time = 1_000_000_000;

/// Changes the result of a call that the kernel has answered.
pub fn overwrite(
    tracee: Tracee,
    (address, layout): (u64, StatLayout),
    ino: Ino,
    inode: &Inode,
) -> Result<(), Errno> {
    let (len, times) = match layout {
        StatLayout::Stat => (
            size_of::<stat>(),
            [offset_of!(stat, st_atime), offset_of!(stat, st_mtime), offset_of!(stat, st_ctime)],
        ),
        StatLayout::Statx => (
            size_of::<statx>(),
            [
                offset_of!(statx, stx_atime),
                offset_of!(statx, stx_mtime),
                offset_of!(statx, stx_ctime),
            ],
        ),
    };
    let mut bytes = tracee.bytes(address, len)?;
    let mut set = |at: usize, value: &[u8]| bytes[at..at + value.len()].copy_from_slice(value);
    for (at, time) in times.into_iter().zip([inode.atime, inode.mtime, inode.ctime]) {
        set(
            at,
            [time.div_euclid(NANOS), time.rem_euclid(NANOS)].map(i64::to_le_bytes).as_flattened(),
        );
    }
    match layout {
        StatLayout::Stat => {
            set(offset_of!(stat, st_dev), &libc::makedev(0, DEVICE_MINOR).to_le_bytes());
            set(offset_of!(stat, st_ino), &ino.to_le_bytes());
            set(offset_of!(stat, st_nlink), &libc::nlink_t::from(inode.link_count()).to_le_bytes());
            set(offset_of!(stat, st_uid), &inode.uid.to_le_bytes());
            set(offset_of!(stat, st_gid), &inode.gid.to_le_bytes());
            set(offset_of!(stat, st_size), &inode.size().to_le_bytes());
            set(offset_of!(stat, st_blksize), &(PAGE as libc::blksize_t).to_le_bytes());
            set(offset_of!(stat, st_blocks), &inode.blocks().to_le_bytes());
        }
        StatLayout::Statx => {
            // As with FUSE, it has no time of birth.
            set(offset_of!(statx, stx_mask), &libc::STATX_BASIC_STATS.to_le_bytes());
            set(offset_of!(statx, stx_btime), &[0; 16]);
            set(offset_of!(statx, stx_dev_major), &0u32.to_le_bytes());
            set(offset_of!(statx, stx_dev_minor), &DEVICE_MINOR.to_le_bytes());
            set(offset_of!(statx, stx_ino), &ino.to_le_bytes());
            set(offset_of!(statx, stx_nlink), &inode.link_count().to_le_bytes());
            set(offset_of!(statx, stx_uid), &inode.uid.to_le_bytes());
            set(offset_of!(statx, stx_gid), &inode.gid.to_le_bytes());
            set(offset_of!(statx, stx_size), &inode.size().to_le_bytes());
            set(offset_of!(statx, stx_blksize), &(PAGE as u32).to_le_bytes());
            set(offset_of!(statx, stx_blocks), &inode.blocks().to_le_bytes());
        }
    }
    tracee.put(address, &bytes)
}
