//! The calls that never reach a FUSE filesystem: `sync`, `syncfs`, and `flock` on a folder. A seccomp
//! filter reports them instead.

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::crew::Crew;
use super::folder_locks::lock_folder;
use crate::live::Live;
use crate::scheduler::Pace;
use crate::sys;

/// Answers `listener` until the last process under its filter is gone.
pub fn watch_bypass(listener: OwnedFd, live: Arc<Live>, mount: PathBuf) -> io::Result<Crew> {
    let (listener, crew) = (Arc::new(listener), Crew::default());
    let lockers = crew.clone();
    let watch = move || {
        loop {
            let mut ready = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
            if poll(&mut ready, PollTimeout::NONE).is_err() {
                continue;
            }
            if !ready[0].revents().is_some_and(|events| events.contains(PollFlags::POLLIN)) {
                return;
            }
            // Either fails if the caller has been killed meanwhile.
            if let Ok(call) = sys::receive_notification(listener.as_fd()) {
                let listener = listener.clone();
                let answer = move |proceed| {
                    let _ = sys::answer_notification(listener.as_fd(), call.id, proceed);
                };
                if i64::from(call.data.nr) == libc::SYS_flock {
                    let answer = move |taken: Result<(), _>| answer(taken.map(|()| true));
                    lock_folder(&call, &live, &mount, &lockers, answer);
                } else {
                    answer(Ok(note_sync(&call, &live, &mount)));
                }
            }
        }
    };
    crew.spawn("bypass", watch).map(|()| crew)
}

/// Records the call if it covers the mount, and says whether the kernel should still make it.
fn note_sync(call: &libc::seccomp_notif, live: &Live, mount: &Path) -> bool {
    let process = Path::new("/proc").join(call.pid.to_string());
    let everything = i64::from(call.data.nr) == libc::SYS_sync;
    if everything
        || fs::read_link(process.join("fd").join(call.data.args[0].to_string()))
            .is_ok_and(|file| file.starts_with(mount))
    {
        let actor = live.with_gate(|gate| gate.current());
        if let Ok(mut call) = live.enter(actor, Pace::Free) {
            call.sync_all();
        }
    }
    // Flushing all the host's disks is slow, and needed only to write back a mapping of the mount.
    let maps_mount = || {
        fs::read(process.join("maps"))
            .is_ok_and(|maps| String::from_utf8_lossy(&maps).contains(&*mount.to_string_lossy()))
    };
    !everything || maps_mount()
}
