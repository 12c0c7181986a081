//! What each node has cached of names, attributes and bytes.
//!
//! A client refreshes its caches on many occasions that no program sees. So each item keeps every
//! version since the node was sure to have asked, and `Expiry` chooses among them.

use std::collections::HashMap;
use std::hash::Hash;

use super::expiry::{Expiry, Item};
use crate::disk::{Content, Digest, Entry, Hasher, Ino, Inode};

/// Past this, the versions just after the oldest are dropped.
const MOST_VERSIONS: usize = 8;

#[derive(Default)]
pub(super) struct Caches {
    pub names: Cache<Entry, Option<Ino>>,
    pub statuses: Cache<Ino, Inode>,
    pub bytes: Cache<Ino, Content>,
}

/// For each key and each node that has it, the versions from the oldest on.
pub(super) struct Cache<K, V>(HashMap<K, HashMap<usize, Vec<V>>>);

pub(super) trait Version: Clone {
    /// Equal for two versions that a node cannot tell apart.
    fn mark(&self) -> Digest;
}

impl Version for Option<Ino> {
    fn mark(&self) -> Digest {
        self.unwrap_or(0).into()
    }
}

impl Version for Inode {
    fn mark(&self) -> Digest {
        Hasher::of((self.size(), self.mtime, self.mode, self.links))
    }
}

impl Version for Content {
    fn mark(&self) -> Digest {
        self.digest()
    }
}

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

fn add<V: Version>(versions: &mut Vec<V>, version: &V) {
    if versions.last().is_none_or(|last| last.mark() != version.mark()) {
        versions.push(version.clone());
    }
    if versions.len() > MOST_VERSIONS {
        versions.remove(1);
    }
}

impl<K: Clone + Eq + Hash, V: Version> Cache<K, V> {
    /// What `node` takes `key` to be, now that the server has `truth`.
    pub fn recall(&mut self, expiry: &mut Expiry, node: usize, key: (&K, Item), truth: V) -> V {
        let versions = self.0.entry(key.0.clone()).or_default().entry(node).or_default();
        add(versions, &truth);
        while versions.len() > 1 {
            if versions[0].mark() != truth.mark() && expiry.holds(node, key.1.clone()) {
                return versions[0].clone();
            }
            versions.remove(0);
        }
        truth
    }

    pub fn oldest(&self, node: usize, key: &K) -> Option<&V> {
        self.0.get(key)?.get(&node)?.first()
    }

    /// Whether the node may have this version.
    pub fn has(&self, node: usize, key: &K, version: &V) -> bool {
        let versions = self.0.get(key).and_then(|nodes| nodes.get(&node));
        versions.into_iter().flatten().any(|cached| cached.mark() == version.mark())
    }

    pub fn keys_of(&self, node: usize) -> impl Iterator<Item = &K> {
        self.0.iter().filter(move |(_, nodes)| nodes.contains_key(&node)).map(|(key, _)| key)
    }

    /// The node has asked the server.
    pub fn refresh(&mut self, node: usize, key: K, truth: V) {
        self.0.entry(key).or_default().insert(node, vec![truth]);
    }

    /// The server has changed, which any node that has `key` may learn from now on.
    pub fn announce(&mut self, key: &K, truth: &V) {
        let cached = self.0.get_mut(key).into_iter().flat_map(HashMap::values_mut);
        cached.for_each(|versions| add(versions, truth));
    }

    pub fn forget(&mut self, node: usize, key: &K) {
        self.0.get_mut(key).map(|nodes| nodes.remove(&node));
    }

    pub fn forget_where(&mut self, node: usize, forgotten: impl Fn(&K) -> bool) {
        let keys = self.0.iter_mut().filter(|(key, _)| forgotten(key));
        keys.for_each(|(_, nodes)| _ = nodes.remove(&node));
    }
}

impl super::Call<'_> {
    /// What this node takes `entry` to name. A call that makes a name always asks the server.
    pub(super) fn cached_name(
        &mut self,
        entry: &Entry,
        truth: Option<Ino>,
        creates: &dyn Fn() -> bool,
    ) -> Option<Ino> {
        let (node, clients) = (self.node(), &mut self.state.clients);
        let names = &mut clients.caches.names;
        if names.oldest(node, entry).is_some_and(|cached| *cached != truth) && creates() {
            names.forget(node, entry);
        }
        names.recall(&mut clients.expiry, node, (entry, Item::Name(entry.clone())), truth)
    }

    pub(super) fn cached_status(&mut self, ino: Ino, truth: Inode) -> Inode {
        let (node, clients) = (self.node(), &mut self.state.clients);
        clients.caches.statuses.recall(&mut clients.expiry, node, (&ino, Item::Status(ino)), truth)
    }

    /// The node has used a cached name of something that is gone. The kernel answers this error by
    /// looking up the whole path again.
    pub(super) fn gone(&mut self) -> nix::errno::Errno {
        let node = self.node();
        self.state.clients.caches.names.forget_where(node, |_| true);
        nix::errno::Errno::ESTALE
    }
}
