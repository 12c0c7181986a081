//! `flock` on a folder, which the kernel never sends to a FUSE filesystem. It keeps the lock within
//! one mount, where it would stop no rival, so the seccomp filter reports the call.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use nix::errno::Errno;

use super::crew::Crew;
use crate::live::{Live, Lock, LockKind};
use crate::scheduler::Pace;

/// Calls `answer` once the call may go on to the kernel, or has failed.
pub fn lock_folder(
    call: &libc::seccomp_notif,
    live: &Arc<Live>,
    mount: &Path,
    crew: &Crew,
    answer: impl FnOnce(Result<(), Errno>) + Send + 'static,
) {
    let Some(lock) = wanted(call, live, mount) else { return answer(Ok(())) };
    let (live, id, waits) = (live.clone(), call.id, call.data.args[1] as i32 & libc::LOCK_NB == 0);
    // It waits for its turn, and meanwhile the listener must answer the process that has it.
    let take = move || match live.enter(lock.actor, Pace::Step) {
        Ok(mut call) => call.set_lock(lock, waits, id, answer),
        Err(errno) => answer(Err(errno)),
    };
    crew.spawn("folder-lock", take).expect("a thread can be started");
}

/// `None` unless the call is on a folder of one of several mounts.
fn wanted(call: &libc::seccomp_notif, live: &Live, mount: &Path) -> Option<Lock> {
    let (fd, operation) = (call.data.args[0] as i32, call.data.args[1] as i32);
    let kind = match operation & !libc::LOCK_NB {
        libc::LOCK_SH => LockKind::Shared,
        libc::LOCK_EX => LockKind::Exclusive,
        libc::LOCK_UN => LockKind::Unlock,
        _ => return None,
    };
    let process = Path::new("/proc").join(call.pid.to_string());
    let path = fs::read_link(process.join("fd").join(fd.to_string())).ok()?;
    let path = path.strip_prefix(mount).ok()?;
    let namespace = fs::metadata(process.join("ns/mnt")).ok()?.ino();
    let actor = live.actor_in(namespace)?;
    let ino = live.disk().find(path)?;
    // Which open a descriptor came from is not told. It is taken to be the latest.
    let handle = *live.folder_handles(actor, ino).last()?;
    Some(Lock { ino, actor, owner: fd as u64, handle, range: None, kind, pid: call.pid })
}
