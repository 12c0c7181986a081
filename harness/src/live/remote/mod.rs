//! Storage that nodes reach as its clients: NFS, and buckets behind a mount.
//!
//! The live disk has every call in the order in which it was made, as under a local model. So the
//! trace, the faults and the kills are the same. What a node sees is laid over that disk: the
//! answers that it has cached, and not the bytes that another node has yet to send.

mod cache;
mod expiry;
mod gcsfuse;
mod mountpoint;
mod nfs;
mod node_local;
mod objects;
#[cfg(feature = "s3")]
pub mod s3;

use std::collections::HashSet;

use nix::errno::Errno;

pub use expiry::{Expiry, Item};
pub use node_local::disk_of;

use super::filesystem::{Filesystem, Local};
use super::{Call, WriteMode};
use crate::crash::Model;
use crate::disk::{Change, Content, Ino, Op, PIECE, Refusal, Unsupported};

/// A program that is refused in a loop adds nothing after this many times.
const MOST_REFUSALS: usize = 256;

/// What the clients of a run hold.
#[derive(Default)]
pub(super) struct Clients {
    pub expiry: Expiry,
    caches: cache::Caches,
    nfs: nfs::Clients,
    bucket: objects::Bucket,
    /// The folders that only one node knows of, under Mountpoint.
    local_folders: HashSet<(usize, Ino)>,
}

impl Clients {
    pub fn new(mut expiry: Expiry, model: Model) -> Self {
        expiry.is_for_good = model.capabilities().caches_for_good;
        Self { expiry, ..Self::default() }
    }
}

pub(super) fn filesystem(model: Model) -> &'static dyn Filesystem {
    match model {
        Model::Nfs => &nfs::Nfs,
        Model::MountpointS3 => &mountpoint::Mountpoint,
        Model::Gcsfuse => &gcsfuse::Gcsfuse,
        Model::NodeLocal => &node_local::NodeLocal,
        Model::Posix | Model::Ext4 | Model::Xfs | Model::Btrfs | Model::S3 => &Local,
    }
}

impl Call<'_> {
    pub(super) fn node(&self) -> usize {
        self.state.actors[self.actor].node
    }

    fn has_peers(&self) -> bool {
        self.state.storage.nodes > 1
    }

    /// Fails a call that would have worked on a local disk. It concerns the file or folder `ino`.
    pub(super) fn refuse(&mut self, what: Unsupported, ino: Ino, errno: Errno) -> Errno {
        let trace = &mut self.state.trace;
        if trace.refusals.len() < MOST_REFUSALS {
            trace.refusals.push(Refusal { what, ino, errno, after: trace.events.len() });
        }
        self.was_refused = true;
        errno
    }

    /// Makes the disk hold what the server does, where two nodes' writes reached the server in
    /// another order than they were made. No fault strikes this, since no program is making a call.
    fn rewrite(&mut self, ino: Ino, content: &Content) {
        if self.disk().content(ino).is_ok_and(|live| live.digest() == content.digest()) {
            return;
        }
        self.record(Op::Change(Change::Resize { ino, len: 0 }), 0);
        for start in (0..content.len()).step_by(PIECE) {
            let bytes = content.read(start..start + PIECE as u64);
            if let Ok(write) = self.write_op(ino, (start, &bytes), WriteMode::default()) {
                self.record(write, 0);
            }
        }
    }

    /// This process's node loses power, and with it all that it has not stored.
    pub(super) fn lose_node(&mut self) {
        let (node, state) = (self.node(), &mut *self.state);
        for event in state.writeback.dirty.values().flatten() {
            let event = &mut state.trace.events[*event];
            event.doomed |= state.actors[event.actor].node == node;
        }
        self.state.clients.nfs.forget(node);
        for ino in self.state.clients.bucket.uploads_of(node) {
            objects::abandon(self, ino);
        }
    }

    /// Makes it a choice whether this node has by now sent what it wrote to `ino`.
    pub fn may_write_back(&mut self, ino: Ino) {
        nfs::may_send(self, self.node(), ino);
    }

    /// From here on, each cached answer is a new choice.
    pub fn reconsider(&mut self) {
        self.state.clients.expiry.reconsider();
    }
}
