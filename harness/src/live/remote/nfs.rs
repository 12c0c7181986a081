//! NFS 4.2 with Linux clients and default mount options.
//!
//! Measured on Linux 6.1 against the kernel's server, by `conformance/`, except where a rule says
//! otherwise.
//!
//! # Refused
//! - `O_TMPFILE`, and `renameat2` with any flag.
//! - An exclusive `flock` on a file that is not open for writing, or a shared one for reading.
//! - A file that loses its name while this node has it open stays as `.nfs…` until it is closed.
//!   Meanwhile that name cannot be removed, and nor can its folder.
//!
//! # Cached, on each node
//! - Names, also that one is missing, until the node lists their folder or changes it. A call that
//!   must make a new name asks the server. A name of something that is gone is looked up again on use.
//! - The attributes and bytes of a file, until the node opens or locks it. So an append can land
//!   on bytes that another node has appended, and a truncation to the cached length does nothing.
//! - Its writes, until it closes, syncs, locks, unlocks, truncates or stats the file.
//! - A lock on a folder binds only its own node.
//!
//! # Errors
//! A write that cannot be stored succeeds. Each `close` after a write then fails, until an `fsync`
//! has, through any descriptor. A rename can take effect and report failure (from rename(2)).
//!
//! # A crash
//! It is a client that loses power. This is from nfs(5) and the client's source, and not measured.
//! - Metadata is on the server when its call returns.
//! - Data is there only once it is synced, since with a write delegation `close` does not wait.
//! - Until then pages land in any order, and the file grows to the end of the last that has.
//!
//! # Left out
//! The model allows some things that no schedule tries. A node can open a file in the moment after
//! another has removed it, and a `.nfs…` name can outlast its close by a moment. A node that has a
//! file open for writing while another writes to it can keep its own version, even across an open.
//! A read can mix the pages that a node has cached with newer ones from the server.
//!
//! Not modelled: a server that crashes or is away, NFS 3, the `.nfs…` files that a crash leaves, stale attributes
//! of folders, and two nodes that write within one page, which can lose either's bytes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use nix::errno::Errno;

use super::expiry::Item;
use crate::disk::{
    Backing, Change, Content, Entry, Ino, Inode, Listed, Node, RenameMode, Seed, SyncScope, Time,
    Unsupported,
};
use crate::live::filesystem::{Filesystem, Local, Result, open_with, reads, writes};
use crate::live::{Call, Lock, LockKind, OpenFile, State, WriteMode};

pub(super) struct Nfs;

#[derive(Default)]
pub(super) struct Clients {
    /// Each file to which a node has unsent writes, as the server has it.
    on_server: HashMap<Ino, Inode>,
    unsent: BTreeMap<(Ino, usize), Unsent>,
    /// When each folder last changed, as far as each node knows.
    folders: HashMap<(usize, Ino), Time>,
    /// What a node may go on taking a file for, after it and another have both written to it.
    misled: HashMap<(usize, Ino), Vec<Content>>,
    /// The files that a node opened just after another had removed them.
    ghosts: HashSet<(usize, Ino)>,
    /// The `.nfs…` names, each with its file and the node that has that open.
    placeholders: Vec<(Entry, Ino, usize)>,
}

#[derive(Default)]
struct Unsent {
    bytes: Content,
    ranges: Vec<Range<u64>>,
}

impl Unsent {
    fn apply_to(&self, inode: &mut Inode) {
        let Node::File(content) = &mut inode.node else { return };
        content.resize(content.len().max(self.bytes.len()));
        self.ranges.iter().for_each(|range| content.splice(&self.bytes, range.clone()));
    }
}

impl Clients {
    pub fn forget(&mut self, node: usize) {
        self.unsent.retain(|(_, own), _| *own != node);
    }

    fn senders(&self, ino: Ino) -> Vec<usize> {
        self.unsent.range((ino, 0)..(ino + 1, 0)).map(|((_, node), _)| *node).collect()
    }
}

/// Puts a node's unsent writes on the server, over whatever has reached it since they were made.
fn send(call: &mut Call, node: usize, ino: Ino) {
    let Ok(live) = call.disk().get(ino).cloned() else { return };
    let nfs = &mut call.state.clients.nfs;
    let (Some(unsent), Some(stored)) =
        (nfs.unsent.remove(&(ino, node)), nfs.on_server.get_mut(&ino))
    else {
        return;
    };
    let mut own = stored.clone();
    unsent.apply_to(stored);
    stored.mtime = live.mtime;
    if nfs.senders(ino).is_empty()
        && let Some(Inode { node: Node::File(content), .. }) = nfs.on_server.remove(&ino)
    {
        call.rewrite(ino, &content);
    }
    let cached = call.state.clients.caches.bytes.oldest(node, &ino).cloned();
    let is_behind = cached.as_ref().map(Content::digest) != own.content().map(Content::digest);
    announce(call, node, ino);
    // The attributes that come back from its own write can hide that another node wrote before it.
    if let Some(cached) = cached.filter(|_| is_behind) {
        own.node = Node::File(cached);
        unsent.apply_to(&mut own);
        call.state
            .clients
            .nfs
            .misled
            .entry((node, ino))
            .or_default()
            .extend(own.content().cloned());
    }
}

pub(super) fn may_send(call: &mut Call, node: usize, ino: Ino) {
    let clients = &mut call.state.clients;
    if clients.nfs.unsent.contains_key(&(ino, node))
        && !clients.expiry.holds(node, Item::Unsent(ino))
    {
        send(call, node, ino);
    }
}

/// The file as the server has it.
fn on_server(call: &Call, ino: Ino) -> Result<Inode> {
    let (live, stored) = (call.disk().get(ino)?, call.state.clients.nfs.on_server.get(&ino));
    let (node, mtime) = stored.map_or((&live.node, live.mtime), |it| (&it.node, it.mtime));
    Ok(Inode { node: node.clone(), mtime, ..live.clone() })
}

/// The same once other nodes have had their chance to send what they wrote.
fn ask_server(call: &mut Call, ino: Ino) -> Result<Inode> {
    for other in call.state.clients.nfs.senders(ino) {
        if other != call.node() {
            may_send(call, other, ino);
        }
    }
    on_server(call, ino)
}

/// `node` has changed the file on the server, and got its attributes back.
fn announce(call: &mut Call, node: usize, ino: Ino) {
    let Some(inode) = on_server(call, ino).ok().filter(|_| call.has_peers()) else { return };
    let caches = &mut call.state.clients.caches;
    inode.content().into_iter().for_each(|content| caches.bytes.announce(&ino, content));
    caches.statuses.announce(&ino, &inode);
    inode
        .content()
        .into_iter()
        .for_each(|content| caches.bytes.refresh(node, ino, content.clone()));
    caches.statuses.refresh(node, ino, inode);
}

fn send_own(call: &mut Call, ino: Ino) {
    if call.state.clients.nfs.unsent.contains_key(&(ino, call.node())) {
        let _ = ask_server(call, ino);
        send(call, call.node(), ino);
    }
}

/// As at an open or a lock, which check with the server.
fn revalidate(call: &mut Call, ino: Ino) -> Result {
    if call.has_peers() {
        let (node, inode) = (call.node(), ask_server(call, ino)?);
        let is_writing = call.open_on_node(ino).any(|(_, open)| writes(open.flags));
        let super::Clients { caches, nfs, .. } = &mut call.state.clients;
        // A client takes any change to a file that it has open for writing to be its own.
        if let Some(cached) = caches.bytes.oldest(node, &ino).filter(|_| is_writing) {
            nfs.misled.entry((node, ino)).or_default().push(cached.clone());
        }
        match inode.content().filter(|now| caches.bytes.has(node, &ino, now)) {
            Some(unchanged) => caches.bytes.refresh(node, ino, unchanged.clone()),
            None => caches.bytes.forget(node, &ino),
        }
        caches.statuses.refresh(node, ino, inode);
    }
    Ok(())
}

/// The server keeps a file without a name only while some client has it open.
fn check_exists(call: &mut Call, ino: Ino) -> Result {
    let is_gone = call.has_peers()
        && call.disk().get(ino)?.links == 0
        && !call.state.handles.values().any(|open| open.ino == ino && !open.is_folder());
    let (node, is_file) = (call.node(), call.disk().content(ino).is_ok());
    // It closes a file a moment after the last client has.
    let is_gone =
        is_gone && !(is_file && call.state.clients.expiry.might(node, Item::Replaced(ino)));
    if is_gone { Err(call.gone()) } else { Ok(()) }
}

fn check_ghost(call: &mut Call, ino: Ino) -> Result {
    let (node, clients) = (call.node(), &mut call.state.clients);
    let is_gone =
        clients.nfs.ghosts.contains(&(node, ino)) && clients.expiry.might(node, Item::Gone(ino));
    if is_gone { Err(call.gone()) } else { Ok(()) }
}

/// The attributes that this node has for a file, with its own writes.
fn seen(call: &mut Call, ino: Ino) -> Result<Inode> {
    let truth = ask_server(call, ino)?;
    let mut inode = call.cached_status(ino, truth);
    let own = call.state.clients.nfs.unsent.get(&(ino, call.node()));
    own.into_iter().for_each(|unsent| unsent.apply_to(&mut inode));
    Ok(inode)
}

/// The node learns when the folder last changed. If that is news, it trusts no name in it.
fn revalidate_folder(call: &mut Call, folder: Ino) {
    let (node, state) = (call.node(), &mut *call.state);
    let (Ok(changed), clients) = (state.disk.get(folder).map(|it| it.mtime), &mut state.clients)
    else {
        return;
    };
    let is_news = clients.nfs.folders.insert((node, folder), changed) != Some(changed);
    let names = &mut clients.caches.names;
    let cached = Vec::from_iter(names.keys_of(node).filter(|it| it.folder == folder).cloned());
    // It may have heard already, from a call that the program did not see.
    if is_news && !cached.is_empty() && !clients.expiry.might(node, Item::Status(folder)) {
        return names.forget_where(node, |entry| entry.folder == folder);
    }
    for entry in cached {
        let truth = state.disk.lookup(folder, &entry.name).ok();
        names.refresh(node, entry, truth);
    }
}

/// Makes a change of `entries` on the server, which says whether others have changed their folders.
fn change_names(
    call: &mut Call,
    entries: &[Entry],
    work: impl FnOnce(&mut Call) -> Result,
) -> Result {
    if !call.has_peers() {
        return work(call);
    }
    entries.iter().try_for_each(|entry| check_exists(call, entry.folder))?;
    let named = |call: &Call, entry: &Entry| call.disk().lookup(entry.folder, &entry.name).ok();
    let changed =
        |call: &Call, entry: &Entry| call.disk().get(entry.folder).map_or(0, |it| it.mtime);
    let before: Vec<_> = entries.iter().filter_map(|entry| named(call, entry)).collect();
    let earlier: Vec<_> = entries.iter().map(|entry| changed(call, entry)).collect();
    let (node, result) = (call.node(), work(call));
    for (entry, earlier) in entries.iter().zip(earlier).filter(|_| result.is_ok()) {
        let now = changed(call, entry);
        let known = call.state.clients.nfs.folders.get_mut(&(node, entry.folder));
        known.filter(|known| **known == earlier).into_iter().for_each(|known| *known = now);
        revalidate_folder(call, entry.folder);
    }
    for entry in entries {
        let truth = named(call, entry);
        if result.is_err() && call.state.clients.expiry.might(node, Item::Name(entry.clone())) {
            continue;
        }
        call.state.clients.caches.names.announce(entry, &truth);
        call.state.clients.caches.names.refresh(node, entry.clone(), truth);
    }
    for ino in before {
        let inode = on_server(call, ino)?;
        call.state.clients.caches.statuses.announce(&ino, &inode);
    }
    result
}

/// Removes the `.nfs…` names of files that have been closed, which takes a client a moment.
fn drop_placeholders(call: &mut Call) {
    let State { handles, clients, .. } = &mut *call.state;
    clients.nfs.placeholders.retain(|&(_, ino, node)| {
        handles.values().any(|open| (open.ino, open.node) == (ino, node))
            || clients.expiry.might(node, Item::Gone(ino))
    });
}

/// Takes the name `entry` from whatever has it, by `work`.
fn take_name(call: &mut Call, entry: &Entry, work: impl FnOnce(&mut Call) -> Result) -> Result {
    drop_placeholders(call);
    let (node, placeholders) = (call.node(), &call.state.clients.nfs.placeholders);
    if let Some(at) = placeholders.iter().position(|(name, ..)| name == entry) {
        let (_, ino, holder) = placeholders[at];
        if holder == node {
            return Err(call.refuse(Unsupported::RemoveOpenFile, ino, Errno::EBUSY));
        }
        call.state.clients.nfs.placeholders.remove(at);
        return Ok(());
    }
    let Ok(ino) = call.disk().lookup(entry.folder, &entry.name) else { return work(call) };
    if let Some(&(_, file, _)) = placeholders.iter().find(|(name, ..)| name.folder == ino) {
        return Err(call.refuse(Unsupported::RemoveOpenFile, file, Errno::ENOTEMPTY));
    }
    let result = work(call);
    let is_taken = call.disk().lookup(entry.folder, &entry.name) != Ok(ino);
    if is_taken && call.disk().content(ino).is_ok() && call.open_on_node(ino).next().is_some() {
        let name = Entry::new(entry.folder, format!(".nfs{ino:016x}{node:08x}"));
        call.state.clients.nfs.placeholders.push((name, ino, node));
    }
    result
}

impl Filesystem for Nfs {
    fn lookup(
        &self,
        call: &mut Call,
        entry: &Entry,
        found: Result<Ino>,
        creates: &dyn Fn() -> bool,
    ) -> Result<Ino> {
        drop_placeholders(call);
        let mut placeholders = call.state.clients.nfs.placeholders.iter();
        if let Some((_, ino, _)) = placeholders.find(|(name, ..)| name == entry) {
            return Ok(*ino);
        }
        if !call.has_peers() || found.is_err_and(|errno| errno != Errno::ENOENT) {
            return found;
        }
        let node = call.node();
        let cached = call.state.clients.caches.names.oldest(node, entry).copied();
        let seen = call.cached_name(entry, found.ok(), creates);
        if cached != Some(seen) {
            check_exists(call, entry.folder)?;
            let changed = call.disk().get(entry.folder)?.mtime;
            call.state.clients.nfs.folders.entry((node, entry.folder)).or_insert(changed);
            if let Some(ino) = seen.filter(|ino| found == Ok(*ino)) {
                let inode = ask_server(call, ino)?;
                let statuses = &mut call.state.clients.caches.statuses;
                if statuses.oldest(node, &ino).is_none() {
                    statuses.refresh(node, ino, inode);
                }
            }
        }
        seen.ok_or(Errno::ENOENT)
    }

    fn list(&self, call: &mut Call, ino: Ino) -> Result<Vec<Listed>> {
        check_exists(call, ino)?;
        drop_placeholders(call);
        let mut listing = Local.list(call, ino)?;
        if call.has_peers() {
            revalidate_folder(call, ino);
            // A listing brings each file's attributes with it.
            for listed in &listing[2..] {
                let entry = Entry { folder: ino, name: listed.name.clone() };
                self.lookup(call, &entry, Ok(listed.ino), &|| false)?;
            }
        }
        for (entry, file, _) in &call.state.clients.nfs.placeholders {
            if entry.folder == ino {
                listing.push(call.state.order.listed(&entry.name, *file, libc::S_IFREG));
            }
        }
        listing.sort_by_key(|listed| listed.position);
        Ok(listing)
    }

    fn status(&self, call: &mut Call, ino: Ino) -> Result<Inode> {
        if !call.has_peers() || call.disk().content(ino).is_err() {
            return Local.status(call, ino);
        }
        check_ghost(call, ino)?;
        send_own(call, ino);
        let inode = seen(call, ino)?;
        if inode.links == 0 {
            check_exists(call, ino)?;
        }
        Ok(inode)
    }

    fn content(&self, call: &mut Call, ino: Ino) -> Result<Content> {
        if !call.has_peers() {
            return Local.content(call, ino);
        }
        check_ghost(call, ino)?;
        let (node, len) = (call.node(), seen(call, ino)?.size());
        let mut inode = on_server(call, ino)?;
        let (clients, Node::File(content)) = (&mut call.state.clients, &mut inode.node) else {
            return Err(Errno::EISDIR);
        };
        let key = (&ino, Item::Bytes(ino));
        let (on_server, latest) = (content.digest(), content.clone());
        *content = clients.caches.bytes.recall(&mut clients.expiry, node, key, content.clone());
        // It has no pages for a hole that it made itself, so those can come from the server.
        let layout = content.layout(0..content.len().min(latest.len()));
        let holes = Vec::from_iter(layout.into_iter().filter(|(_, it)| *it == Backing::Hole));
        if content.digest() != on_server && !holes.is_empty() && clients.expiry.picks() {
            holes.into_iter().for_each(|(hole, _)| content.splice(&latest, hole));
        }
        let mut misled = clients.nfs.misled.get(&(node, ino)).into_iter().flatten().rev();
        // Pages that it does not have still come from the server.
        if let Some(own) = misled.find(|_| clients.expiry.picks()) {
            content.resize(content.len().max(own.len()));
            content.splice(own, 0..own.len());
        }
        // What the server no longer has of the cached length reads as zeros.
        content.resize(if content.digest() == on_server { len } else { len.min(content.len()) });
        clients.nfs.unsent.get(&(ino, node)).into_iter().for_each(|own| own.apply_to(&mut inode));
        inode.content().cloned().ok_or(Errno::EISDIR)
    }

    fn open(&self, call: &mut Call, ino: Ino, flags: i32) -> Result<u64> {
        check_exists(call, ino)?;
        if call.has_peers() && call.disk().get(ino)?.links == 0 {
            let node = call.node();
            call.state.clients.nfs.ghosts.insert((node, ino));
        }
        revalidate(call, ino)?;
        open_with(self, call, ino, flags)
    }

    fn make(&self, call: &mut Call, entry: Option<Entry>, seed: Seed) -> Result<Ino> {
        let ino = call.disk().next_ino();
        let Some(entry) = entry else {
            return Err(call.refuse(Unsupported::UnnamedFile, ino, Errno::EOPNOTSUPP));
        };
        let make = |call: &mut Call| Local.make(call, Some(entry.clone()), seed).map(drop);
        change_names(call, std::slice::from_ref(&entry), make)?;
        announce(call, call.node(), ino);
        Ok(ino)
    }

    fn link(&self, call: &mut Call, ino: Ino, entry: Entry) -> Result {
        check_exists(call, ino)?;
        let link = |call: &mut Call| Local.link(call, ino, entry.clone());
        change_names(call, std::slice::from_ref(&entry), link)?;
        announce(call, call.node(), ino);
        Ok(())
    }

    fn unlink(&self, call: &mut Call, entry: Entry, folder: bool) -> Result {
        change_names(call, std::slice::from_ref(&entry), |call| {
            take_name(call, &entry, |call| Local.unlink(call, entry.clone(), folder))
        })
    }

    fn rename(&self, call: &mut Call, from: Entry, to: Entry, mode: RenameMode) -> Result {
        if mode != RenameMode::Replace {
            let ino = call.disk().lookup(from.folder, &from.name)?;
            return Err(call.refuse(Unsupported::RenameFlags, ino, Errno::EINVAL));
        }
        let (node, truth) = (call.node(), call.disk().lookup(from.folder, &from.name).ok());
        let cached = call.state.clients.caches.names.oldest(node, &from).copied().flatten();
        change_names(call, &[from.clone(), to.clone()], |call| {
            take_name(call, &to, |call| Local.rename(call, from, to.clone(), mode))
        })?;
        // The server renames what has the name, and the node what it took to have it.
        if cached.is_some() && cached != truth {
            call.state.clients.caches.names.refresh(node, to, cached);
        }
        Ok(())
    }

    fn alter(&self, call: &mut Call, change: Change) -> Result {
        let ino = change.ino();
        check_exists(call, ino)?;
        check_ghost(call, ino)?;
        // A client does not send a length that it takes the file to have already.
        if let (Change::Resize { len, .. }, true) = (&change, call.has_peers())
            && seen(call, ino)?.size() == *len
            && on_server(call, ino)?.size() != *len
        {
            return Ok(());
        }
        send_own(call, ino);
        ask_server(call, ino)?;
        Local.alter(call, change.clone())?;
        let stored = call.state.clients.nfs.on_server.get_mut(&ino).map(|inode| &mut inode.node);
        if let (Some(Node::File(content)), Change::Resize { len, .. }) = (stored, change) {
            content.resize(len);
        }
        announce(call, call.node(), ino);
        Ok(())
    }

    fn write(
        &self,
        call: &mut Call,
        ino: Ino,
        offset: u64,
        data: &[u8],
        mode: WriteMode,
    ) -> Result<usize> {
        if !call.has_peers() {
            return Local.write(call, ino, offset, data, mode);
        }
        check_ghost(call, ino)?;
        let before = ask_server(call, ino)?;
        let offset = if mode.append { seen(call, ino)?.size() } else { offset };
        let len = Local.write(call, ino, offset, data, WriteMode { append: false, ..mode })?;
        let (node, live) = (call.node(), call.disk().content(ino)?.clone());
        let (nfs, range) = (&mut call.state.clients.nfs, offset..offset + len as u64);
        nfs.on_server.entry(ino).or_insert(before);
        let unsent = nfs.unsent.entry((ino, node)).or_default();
        unsent.bytes.resize(unsent.bytes.len().max(range.end));
        unsent.bytes.splice(&live, range.clone());
        match unsent.ranges.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => unsent.ranges.push(range),
        }
        if mode.sync {
            send(call, node, ino);
        }
        Ok(len)
    }

    fn sync(&self, call: &mut Call, ino: Ino, scope: SyncScope) -> Result {
        check_ghost(call, ino)?;
        send_own(call, ino);
        Local.sync(call, ino, scope)
    }

    fn close(&self, call: &mut Call, ino: Ino) -> Result {
        if call.open_file().is_none_or(|open| writes(open.flags)) {
            check_ghost(call, ino)?;
            send_own(call, ino);
        }
        Local.close(call, ino)
    }

    fn release(&self, call: &mut Call, open: &OpenFile) {
        if call.open_on_node(open.ino).next().is_none() {
            send_own(call, open.ino);
        }
    }

    fn lock(&self, call: &mut Call, lock: &Lock, flags: i32) -> Result<bool> {
        if call.disk().folder(lock.ino).is_ok() {
            return Ok(false);
        }
        let is_allowed = match lock.kind {
            LockKind::Exclusive => writes(flags),
            LockKind::Shared => reads(flags),
            LockKind::Unlock => true,
        };
        if !is_allowed {
            return Err(call.refuse(Unsupported::LockMode, lock.ino, Errno::EBADF));
        }
        send_own(call, lock.ino);
        // A lock may be granted long after this call, so the node asks when it next needs to know.
        let (node, caches) = (call.node(), &mut call.state.clients.caches);
        caches.statuses.forget(node, &lock.ino);
        caches.bytes.forget(node, &lock.ino);
        Ok(true)
    }
}
