//! The calls that never reach a FUSE filesystem: `sync`, `syncfs`, and `flock` on a folder. A seccomp
//! filter reports them instead.

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::folder_locks::{FolderLocks, is_really_open};
use crate::live::Live;
use crate::scheduler::Pace;
use crate::sys;

/// Answers `listener` until the last process under its filter is gone.
pub fn watch_bypass(listener: OwnedFd, locks: FolderLocks) -> io::Result<()> {
    let (listener, crew, locks) = (Arc::new(listener), locks.crew.clone(), Arc::new(locks));
    let watch = move || {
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
                let listener = listener.clone();
                let answer = move |proceed| {
                    let _ = sys::answer_notification(listener.as_fd(), call.id, proceed);
                };
                if i64::from(call.data.nr) == libc::SYS_flock {
                    let answer = move |taken: Result<(), _>| answer(taken.map(|()| true));
                    locks.lock(call, answer);
                } else {
                    answer(note_sync(&call, &locks.live, &locks.mount));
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
