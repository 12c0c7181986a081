//! What bucket mounts have in common: a file is uploaded, and reaches the bucket whole or not at all.
//!
//! The live disk has the bytes of an upload as they are written. Other nodes are shown the object
//! that the bucket has, until the upload is complete. In the trace, a close or a sync of a file
//! stands for that moment, and no other close or sync is recorded.

use std::collections::{BTreeMap, HashMap};

use nix::errno::Errno;

use crate::disk::{Change, Content, Entry, Ino, Inode, Node, Op, Paths};
use crate::live::filesystem::{Filesystem, Local, Result};
use crate::live::{Call, WriteMode};

#[derive(Default)]
pub(super) struct Bucket {
    /// For each file that a node is uploading, the object that the bucket has, if any.
    stored: HashMap<Ino, Option<Inode>>,
    uploads: BTreeMap<(Ino, usize), Upload>,
}

#[derive(Default)]
pub(super) struct Upload {
    /// Another node may write the same file on the disk meanwhile.
    pub content: Content,
    /// Whether the bytes go out as they come, so that they must come in order.
    pub is_streamed: bool,
    /// Whether another node has replaced or removed the object since this one opened it.
    pub is_overtaken: bool,
    /// Why the last attempt to complete it failed.
    pub failure: Option<Errno>,
}

impl Bucket {
    pub fn uploads_of(&self, node: usize) -> Vec<Ino> {
        self.uploads.keys().filter(|(_, own)| *own == node).map(|(ino, _)| *ino).collect()
    }

    pub fn is_uploaded_to(&self, ino: Ino) -> bool {
        self.uploads.range((ino, 0)..(ino + 1, 0)).next().is_some()
    }

    /// Removes the object, but leaves the file to the nodes that are uploading it.
    pub fn hide(&mut self, ino: Ino) {
        self.stored.insert(ino, None);
    }

    /// Whether `node` is uploading it as a file that it has made.
    pub fn is_new_on(&self, node: usize, ino: Ino) -> bool {
        self.uploads.get(&(ino, node)).is_some_and(|upload| upload.is_streamed)
    }

    pub fn has_object(&self, ino: Ino) -> bool {
        !matches!(self.stored.get(&ino), Some(None))
    }
}

pub(super) fn upload<'a>(call: &'a mut Call, ino: Ino) -> Option<&'a mut Upload> {
    let node = call.node();
    call.state.clients.bucket.uploads.get_mut(&(ino, node))
}

/// The file as this node has it, or else as the bucket does.
pub(super) fn seen(call: &Call, ino: Ino) -> Option<Inode> {
    let (bucket, live) = (&call.state.clients.bucket, call.disk().get(ino).ok()?);
    match (bucket.uploads.get(&(ino, call.node())), bucket.stored.get(&ino)) {
        (Some(own), _) => Some(Inode { node: Node::File(own.content.clone()), ..live.clone() }),
        (None, Some(stored)) => stored.clone(),
        (None, None) => Some(live.clone()),
    }
}

/// The same, or as this node has cached it. `None` if the node finds that it is gone.
pub(super) fn status(call: &mut Call, ino: Ino) -> Option<Inode> {
    let unnamed = || call.disk().get(ino).ok().map(|live| Inode { links: 0, ..live.clone() });
    let inode = seen(call, ino).or_else(unnamed)?;
    if !call.has_peers() || inode.content().is_none() || upload(call, ino).is_some() {
        return Some(inode);
    }
    let inode = call.cached_status(ino, inode);
    (inode.links > 0 || call.open_on_node(ino).next().is_some()).then_some(inode)
}

/// As at an open, which asks the bucket.
pub(super) fn revalidate(call: &mut Call, ino: Ino) -> Result {
    let Some(inode) = seen(call, ino).filter(|inode| inode.links > 0) else {
        return Err(call.gone());
    };
    let node = call.node();
    call.state.clients.caches.statuses.refresh(node, ino, inode);
    Ok(())
}

/// Before the first change to a file, or just after the making of a new one.
pub(super) fn begin<'a>(call: &'a mut Call, ino: Ino, is_new: bool) -> &'a mut Upload {
    let (node, object) = (call.node(), seen(call, ino).filter(|_| !is_new));
    let is_overtaken = call.open_file().is_some_and(|open| open.replaced.is_some());
    let content = object.as_ref().and_then(Inode::content).cloned().unwrap_or_default();
    let bucket = &mut call.state.clients.bucket;
    bucket.stored.entry(ino).or_insert(object);
    let upload = Upload { content, is_streamed: is_new, is_overtaken, failure: None };
    bucket.uploads.entry((ino, node)).or_insert(upload)
}

pub(super) fn resize(call: &mut Call, ino: Ino, len: u64) -> Result {
    Local.alter(call, Change::Resize { ino, len })?;
    upload(call, ino).into_iter().for_each(|own| own.content.resize(len));
    Ok(())
}

pub(super) fn write(
    call: &mut Call,
    ino: Ino,
    offset: u64,
    data: &[u8],
    mode: WriteMode,
) -> Result<usize> {
    let mode = WriteMode { append: false, sync: false, ..mode };
    let len = Local.write(call, ino, offset, data, mode)?;
    let (live, end) = (call.disk().content(ino)?.clone(), offset + len as u64);
    if let Some(own) = upload(call, ino) {
        own.content.resize(own.content.len().max(end));
        own.content.splice(&live, offset..end);
    }
    Ok(len)
}

/// Ends this node's upload, if it has one, by the close or the sync `op`. If that fails, it stays.
pub(super) fn complete(call: &mut Call, op: Op) -> Result {
    let (ino, node) = (op.ino(), call.node());
    let Some(content) = upload(call, ino).map(|own| own.content.clone()) else { return Ok(()) };
    call.rewrite(ino, &content);
    call.perform(op)?;
    call.touch_file(ino);
    overtake(call, ino);
    let (object, bucket) = (call.disk().get(ino).cloned().ok(), &mut call.state.clients.bucket);
    bucket.uploads.remove(&(ino, node));
    bucket.stored.insert(ino, object);
    if !bucket.is_uploaded_to(ino) {
        bucket.stored.remove(&ino);
    }
    announce(call, ino);
    revalidate(call, ino).ok();
    Ok(())
}

/// The object has changed, which the nodes that have its attributes may learn from now on.
pub(super) fn announce(call: &mut Call, ino: Ino) {
    if let Some(inode) = seen(call, ino) {
        call.state.clients.caches.statuses.announce(&ino, &inode);
    }
}

/// Tells those who have the object open that this node is replacing or removing it.
pub(super) fn overtake(call: &mut Call, ino: Ino) {
    let (node, state) = (call.node(), &mut *call.state);
    let bucket = &mut state.clients.bucket;
    let object = bucket.stored.get(&ino).map_or(state.disk.get(ino).ok(), Option::as_ref);
    let content = object.and_then(Inode::content).cloned().unwrap_or_default();
    for open in state.handles.values_mut().filter(|open| open.ino == ino && open.node != node) {
        open.replaced.get_or_insert(content.clone());
    }
    for ((_, other), upload) in bucket.uploads.range_mut((ino, 0)..(ino + 1, 0)) {
        upload.is_overtaken |= *other != node;
    }
}

/// Drops this node's upload. Once no node has one, the disk goes back to what the bucket has.
pub(super) fn abandon(call: &mut Call, ino: Ino) {
    let (node, bucket) = (call.node(), &mut call.state.clients.bucket);
    if bucket.uploads.remove(&(ino, node)).is_none() || bucket.is_uploaded_to(ino) {
        return;
    }
    match bucket.stored.remove(&ino).flatten() {
        Some(Inode { node: Node::File(content), .. }) => {
            call.rewrite(ino, &content);
            call.record(Op::Close { ino }, 0);
        }
        _ => {
            let entry = Paths::new(call.disk()).ancestry(ino).next().cloned();
            entry.into_iter().for_each(|entry| remove_unseen(call, entry));
        }
    }
}

/// Takes a name off the disk that the bucket does not have.
pub(super) fn remove_unseen(call: &mut Call, entry: Entry) {
    if let Ok(ino) = call.disk().lookup(entry.folder, &entry.name) {
        call.record(Op::Change(Change::Unlink { ino, entry }), 0);
    }
}
