//! `flock` on a folder, which the kernel never sends to a FUSE filesystem. It keeps the lock within
//! one mount, where it would stop no rival, so the seccomp filter reports the call.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;

use super::handles::HandleFinder;
use crate::backend::crew::Crew;
use crate::disk::Ino;
use crate::error::Error;
use crate::live::{Live, Lock, LockKind};
use crate::scheduler::Pace;

/// The kernel tells of a closed folder a moment after the close. This many looks wait for that.
const MOST_LOOKS: usize = 200;

pub struct FolderLocks {
    pub live: Arc<Live>,
    pub mount: PathBuf,
    pub crew: Crew,
    pub handles: Option<HandleFinder>,
}

impl FolderLocks {
    /// Calls `answer` once the call may go on to the kernel, or has failed.
    pub fn lock(
        self: &Arc<Self>,
        call: libc::seccomp_notif,
        answer: impl FnOnce(Result<(), Errno>) + Send + 'static,
    ) {
        let (fd, operation) = (call.data.args[0] as i32, call.data.args[1] as i32);
        let kind = match operation & !libc::LOCK_NB {
            libc::LOCK_SH => LockKind::Shared,
            libc::LOCK_EX => LockKind::Exclusive,
            libc::LOCK_UN => LockKind::Unlock,
            _ => return answer(Ok(())),
        };
        let Some((actor, ino)) = self.folder(call.pid, fd) else { return answer(Ok(())) };
        let locks = self.clone();
        // Taking the lock waits for the caller's turn, while the listener must go on serving
        // others.
        let take = move || {
            let handle = locks.handle(actor, ino, call.pid, fd);
            match (locks.live.enter(actor, Pace::Step), handle) {
                (Ok(mut turn), Some(handle)) => {
                    let lock =
                        Lock { ino, actor, owner: handle, handle, range: None, kind, pid: call.pid, reach: Default::default() };
                    turn.set_lock(lock, operation & libc::LOCK_NB == 0, call.id, answer);
                }
                (Ok(mut turn), None) => answer(Err(turn.give_up(Error::Host(
                    "the workload locks a folder that it has open twice, and this host does not let FUSE see which descriptor holds the lock. Try --backend ptrace".into(),
                )))),
                (Err(errno), _) => answer(Err(errno)),
            }
        };
        self.crew.spawn("folder-lock", take).expect("a thread can be started");
    }

    /// `None` unless `fd` is open on a folder of one of several mounts.
    fn folder(&self, thread: u32, fd: i32) -> Option<(usize, Ino)> {
        let process = Path::new("/proc").join(thread.to_string());
        let path = fs::read_link(process.join(format!("fd/{fd}"))).ok()?;
        let path = path.strip_prefix(&self.mount).ok()?;
        let actor = self.live.actor_in(fs::metadata(process.join("ns/mnt")).ok()?.ino())?;
        is_really_open(&process, fd).then_some(())?;
        // The path is as this process last saw it. Linux has told the inode since 5.14.
        let disk = self.live.disk();
        let ino = fd_info(&process, fd, "ino:")
            .map_or_else(|| disk.find(path), |ino| ino.parse().ok())?;
        disk.folder(ino).ok().map(|_| (actor, ino))
    }

    fn handle(&self, actor: usize, ino: Ino, thread: u32, fd: i32) -> Option<u64> {
        let only =
            || <[_; 1]>::try_from(self.live.folder_handles(actor, ino)).ok().map(|[only]| only);
        only().or_else(|| self.handles.as_ref()?.find(thread, fd)).or_else(|| {
            (0..MOST_LOOKS).find_map(|_| {
                std::thread::sleep(Duration::from_millis(1));
                only()
            })
        })
    }
}

fn fd_info(process: &Path, fd: i32, field: &str) -> Option<String> {
    let info = fs::read_to_string(process.join(format!("fdinfo/{fd}"))).ok()?;
    info.lines().find_map(|line| Some(line.strip_prefix(field)?.trim().into()))
}

/// The kernel refuses to lock or sync a descriptor that only names its file.
pub fn is_really_open(process: &Path, fd: i32) -> bool {
    let flags =
        fd_info(process, fd, "flags:").and_then(|flags| i32::from_str_radix(&flags, 8).ok());
    flags.is_some_and(|flags| flags & libc::O_PATH == 0)
}
