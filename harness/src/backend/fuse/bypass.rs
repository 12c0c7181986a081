//! The calls that never reach a FUSE filesystem: `sync`, `syncfs`, `flock` on a folder, and those
//! that the guard must see. A seccomp filter reports them instead.

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::MsgFlags;
use nix::unistd::Pid;

use super::folder_locks::{FolderLocks, is_really_open};
use crate::containment::{Guard, Watch};
use crate::live::Live;
use crate::scheduler::Pace;
use crate::sys;
use crate::syscall::{ARCHITECTURE, Filter, Tracee, When};

/// The flags of a `sendmsg` that is never reported. Init could not hand over the listener otherwise.
pub const UNWATCHED: MsgFlags =
    MsgFlags::MSG_NOSIGNAL.union(MsgFlags::MSG_EOR).union(MsgFlags::MSG_CMSG_CLOEXEC);

pub fn filter(watch: Watch) -> Vec<u64> {
    // The guard cannot read the calls of a 32-bit program.
    let refusal = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
    let is_strict = watch.enforces() && ARCHITECTURE != 0;
    let mut filter = Filter::new(if is_strict { refusal } else { libc::SECCOMP_RET_ALLOW });
    for call in [libc::SYS_sync, libc::SYS_syncfs, libc::SYS_flock] {
        filter.rule(call, When::Always, libc::SECCOMP_RET_USER_NOTIF);
    }
    let unwatched = When::ArgumentIs(2, UNWATCHED.bits() as u32);
    filter.rule(libc::SYS_sendmsg, unwatched, libc::SECCOMP_RET_ALLOW);
    watch.add_to(&mut filter, libc::SECCOMP_RET_USER_NOTIF);
    filter.finish()
}

/// The kernel numbers the calls that it reports, so a gap shows that one was withdrawn.
#[derive(Default)]
pub struct Count {
    has_gap: AtomicBool,
}

impl Count {
    pub fn take_gap(&self) -> bool {
        self.has_gap.swap(false, Relaxed)
    }
}

/// Answers `listener` until the last process under its filter is gone.
pub fn watch_bypass(
    listener: OwnedFd,
    locks: FolderLocks,
    guard: Arc<Guard>,
    init: Pid,
    count: Arc<Count>,
) -> io::Result<()> {
    let (listener, crew, locks) = (Arc::new(listener), locks.crew.clone(), Arc::new(locks));
    let watch = move || {
        let mut expected = None;
        loop {
            let mut ready = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
            if poll(&mut ready, PollTimeout::NONE).is_err() {
                continue;
            }
            if !ready[0].revents().is_some_and(|events| events.contains(PollFlags::POLLIN)) {
                return;
            }
            // Receiving or answering fails if the caller has been killed meanwhile.
            if let Ok(call) = sys::receive_notification(listener.as_fd()) {
                let is_next =
                    expected.replace(call.id.wrapping_add(1)).is_none_or(|it| it == call.id);
                count.has_gap.fetch_or(!is_next, Relaxed);
                let (listener, count) = (listener.clone(), count.clone());
                let (caller, number) = (Pid::from_raw(call.pid as i32), i64::from(call.data.nr));
                let answer = move |proceed| {
                    let answered = sys::answer_notification(listener.as_fd(), call.id, proceed);
                    let is_guards =
                        ![libc::SYS_flock, libc::SYS_sync, libc::SYS_syncfs].contains(&number);
                    count.has_gap.fetch_or(answered.is_err() && is_guards, Relaxed);
                };
                match number {
                    libc::SYS_flock => locks.lock(call, move |taken| answer(taken.map(|()| true))),
                    libc::SYS_sync | libc::SYS_syncfs => {
                        answer(note_sync(&call, &locks.live, &locks.mount))
                    }
                    _ if caller == init => answer(Ok(true)),
                    _ => answer(guard.check(Tracee(caller), number, call.data.args)),
                }
            }
        }
    };
    crew.spawn("bypass", watch)
}

/// Records the call if it covers the mount, and says whether the kernel should still make it.
fn note_sync(call: &libc::seccomp_notif, live: &Live, mount: &Path) -> Result<bool, Errno> {
    let process = Path::new("/proc").join(call.pid.to_string());
    let everything = i64::from(call.data.nr) == libc::SYS_sync;
    let fd = call.data.args[0] as i32;
    let is_on_mount = || {
        fs::read_link(process.join(format!("fd/{fd}"))).is_ok_and(|file| file.starts_with(mount))
    };
    if everything || is_on_mount() && is_really_open(&process, fd) {
        let actor = live.with_gate(|gate| gate.current());
        match live.enter(actor, Pace::Free) {
            Ok(mut call) if everything => call.sync_all(),
            Ok(mut call) => call.syncfs()?,
            Err(_) => {}
        }
    }
    // Flushing all the host's disks is slow, and needed only to write back a mapping of the mount.
    let maps_mount = || {
        fs::read(process.join("maps"))
            .is_ok_and(|maps| String::from_utf8_lossy(&maps).contains(&*mount.to_string_lossy()))
    };
    Ok(!everything || maps_mount())
}
