//! The open files of a run.

use std::sync::atomic::Ordering::Relaxed;

use nix::errno::Errno;

use super::{Call, Live};
use crate::disk::{Content, Ino};
use crate::scheduler::Pace;

#[derive(Clone)]
pub(super) struct OpenFile {
    pub ino: Ino,
    pub flags: i32,
    pub actor: usize,
    pub node: usize,
    /// The process that opened it, where the model needs to know.
    pub opener: Option<u32>,
    pub role: Role,
    /// Whether a descriptor of it has been closed since it was last read or written.
    pub was_closed: bool,
    /// What its object held when another node replaced or removed that.
    pub replaced: Option<Content>,
}

/// What an open file is good for, on a mount where it either reads or uploads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Reads,
    Uploads,
    HasUploaded,
    HasFailed(Errno),
    /// The file has given way to a later open of the same file.
    GaveWay,
}

impl OpenFile {
    pub fn is_folder(&self) -> bool {
        self.flags & libc::O_DIRECTORY != 0
    }
}

impl Live {
    /// Closes the files of processes that are gone. FUSE reports those closes too late for the
    /// trace.
    pub(super) fn release_all(&self) {
        let open = |state: &super::State| {
            Vec::from_iter(state.handles.iter().map(|(handle, open)| (*handle, open.actor)))
        };
        let mut handles = open(&self.state.lock());
        handles.sort_unstable();
        for (handle, actor) in handles {
            let _ = self.enter(actor, Pace::Free).map(|mut call| call.release(handle));
        }
    }
}

impl Call<'_> {
    /// Says which open file the call is made through.
    pub fn through(&mut self, handle: u64) -> &mut Self {
        self.handle = Some(handle);
        self
    }

    /// Says which process makes the call, if the model needs to know.
    pub fn by(&mut self, process: impl FnOnce() -> Option<u32>) -> &mut Self {
        self.process = self.state.storage.model.capabilities().is_bucket.then(process).flatten();
        self
    }

    pub(super) fn open_file(&self) -> Option<&OpenFile> {
        self.state.handles.get(&self.handle?)
    }

    pub(super) fn mark_used(&mut self) {
        if let Some(open) = self.handle.and_then(|handle| self.state.handles.get_mut(&handle)) {
            open.was_closed = false;
        }
    }

    /// The handles that this node has on `ino`.
    pub(super) fn open_on_node(&self, ino: Ino) -> impl Iterator<Item = (u64, &OpenFile)> {
        let (node, all) = (self.node(), self.state.handles.iter());
        all.filter(move |(_, open)| (open.ino, open.node) == (ino, node))
            .map(|(at, open)| (*at, open))
    }

    /// A number that no other open file has had.
    pub fn new_handle(&mut self, ino: Ino, flags: i32) -> u64 {
        let handle = self.live.serial.fetch_add(1, Relaxed);
        let open = OpenFile {
            ino,
            flags,
            actor: self.actor,
            node: self.node(),
            opener: self.process,
            role: Role::Reads,
            was_closed: false,
            replaced: None,
        };
        self.state.handles.insert(handle, open);
        handle
    }

    pub fn open_folder(&mut self, ino: Ino) -> u64 {
        self.new_handle(ino, libc::O_DIRECTORY)
    }

    /// The last descriptor of an open file is gone.
    pub fn release(&mut self, handle: u64) {
        self.state.locks.drop_where(|lock| lock.handle == handle);
        if let Some(open) = self.state.handles.remove(&handle) {
            self.filesystem().release(self, &open);
            self.state.reclaim(open.ino);
        }
    }
}
