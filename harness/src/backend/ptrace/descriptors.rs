//! What a descriptor may be used for, and every way in which it is closed.

use nix::errno::Errno;

use super::resolve::Visit;
use crate::disk::{Entry, Ino};
use crate::scheduler::Pace;
use crate::syscall::Tracee;

#[derive(Clone, Copy)]
pub enum Need {
    Nothing,
    Reading,
    Writing,
}

impl Visit<'_> {
    /// The inode behind `fd`, unless it is elsewhere, or the kernel will refuse the descriptor.
    /// Such a call must not reach the disk, where a fault could strike it.
    pub(super) fn open_file(&self, fd: i32, need: Need) -> Option<Ino> {
        let ino = self.file(fd).filter(|_| fd >= 0)?;
        let flags = self.tracee.flags(fd);
        let allowed = match need {
            Need::Nothing => true,
            Need::Reading => [libc::O_RDONLY, libc::O_RDWR].contains(&(flags & libc::O_ACCMODE)),
            Need::Writing => [libc::O_WRONLY, libc::O_RDWR].contains(&(flags & libc::O_ACCMODE)),
        };
        (allowed && flags & libc::O_PATH == 0).then_some(ino)
    }

    /// Closes `fds` on the live disk, before the kernel does. Returns the result of the last close.
    pub(super) fn close(&mut self, fds: &[i32]) -> Result<(), Errno> {
        self.call = None;
        let mut result = Ok(());
        for ino in fds.iter().filter_map(|fd| self.open_file(*fd, Need::Nothing)) {
            result = self.enter(Pace::Free)?.close(ino, 0);
            let is_kept = self.mirror.open_files.lock().kept.contains_key(&ino);
            if is_kept && !self.is_open(ino, fds) {
                let handle = self.mirror.open_files.lock().kept.remove(&ino);
                handle.map_or(Ok(()), |handle| {
                    self.enter(Pace::Free).map(|mut call| call.release(handle))
                })?;
            }
        }
        result
    }

    /// Closes descriptors for a call that does so as a side effect, and ignores any error.
    pub(super) fn close_where(&mut self, closes: impl Fn(Tracee, i32) -> bool) {
        self.call = None;
        let keeps = !self.mirror.open_files.lock().kept.is_empty();
        if keeps || self.enter(Pace::Free).is_ok_and(|call| call.has_unclosed()) {
            let mut fds = self.tracee.descriptors();
            fds.retain(|fd| closes(self.tracee, *fd));
            let _ = self.close(&fds);
        }
    }

    /// Whether any process has the file open, besides this one with the descriptors `closing`.
    fn is_open(&self, ino: Ino, closing: &[i32]) -> bool {
        let (processes, own) =
            (self.mirror.open_files.lock().processes.clone(), self.tracee.leader());
        processes.into_iter().any(|process| {
            let others = Tracee(process).descriptors().into_iter();
            others
                .filter(|fd| Some(process) != own || !closing.contains(fd))
                .any(|fd| self.file_of(Tracee(process), fd) == Some(ino))
        })
    }

    /// Keeps the file's space if it is still open. Call this before `entry` is removed or replaced.
    pub(super) fn keep_if_open(&mut self, entry: &Entry) -> Result<(), Errno> {
        let Ok(ino) = self.call()?.disk().lookup(entry.folder, &entry.name) else { return Ok(()) };
        let was_opened = self.mirror.open_files.lock().ever_opened.contains(&ino);
        if was_opened && self.is_open(ino, &[]) { self.keep(ino) } else { Ok(()) }
    }

    pub(super) fn keep(&mut self, ino: Ino) -> Result<(), Errno> {
        let mirror = self.mirror;
        let call = self.call()?;
        mirror
            .open_files
            .lock()
            .kept
            .entry(ino)
            .or_insert_with(|| call.new_handle(ino, libc::O_RDWR));
        Ok(())
    }
}
