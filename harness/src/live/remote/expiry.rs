//! Chooses whether what a node has cached has expired yet.
//!
//! There is a choice only where the cache and the server differ. Choices are numbered as a run comes
//! to them, and a schedule has a bit for each. Without any bit, every node sees the disk as it is.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::disk::{Entry, Ino};

/// A process that polls must get through. It does once it has asked this often, or has asked again
/// for this long. A real cache can hold out for a minute, which no trial can afford.
const MOST_ASKS: usize = 50;
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// The kernel can ask twice for one call, however slow the host is.
const FEWEST_ASKS: usize = 3;

/// Something that a node can be out of date about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Item {
    Name(Entry),
    Status(Ino),
    Bytes(Ino),
    /// Writes of its own that it has yet to send.
    Unsent(Ino),
    /// An object that it has open, and that has been replaced.
    Replaced(Ino),
    /// A file that it has open, and that the server has let go of.
    Gone(Ino),
}

#[derive(Default)]
pub struct Expiry {
    /// The last bit stands for all later choices.
    stale: u64,
    /// Whether even what nearly always goes one way is a choice.
    is_exhaustive: bool,
    /// Whether no amount of asking makes an answer expire.
    pub(super) is_for_good: bool,
    leases: HashMap<(usize, Item), Lease>,
    /// How many choices there have been.
    pub choices: usize,
    /// What was out of date, each once.
    pub served: Vec<Item>,
    /// Whether a process asked until its answer expired.
    pub was_outwaited: bool,
}

struct Lease {
    asks: usize,
    since: Instant,
}

impl Expiry {
    pub fn new(stale: u64) -> Self {
        Self { stale, ..Self::default() }
    }

    /// For finding out whether any choices lead to a given result.
    pub fn exhaustive(stale: u64) -> Self {
        Self { is_exhaustive: true, ..Self::new(stale) }
    }

    /// Whether `node` is still out of date about `item`.
    pub(super) fn holds(&mut self, node: usize, item: Item) -> bool {
        let key = (node, item);
        if !self.leases.contains_key(&key) {
            if !self.choose() {
                return false;
            }
            self.served.push(key.1.clone());
        }
        let lease = self.leases.entry(key).or_insert(Lease { asks: 0, since: Instant::now() });
        if self.is_for_good {
            return true;
        }
        lease.asks += 1;
        let is_over = lease.asks > MOST_ASKS
            || lease.asks >= FEWEST_ASKS && lease.since.elapsed() > LONGEST_WAIT;
        self.was_outwaited |= is_over;
        !is_over
    }

    /// The same for what a node remembers of its own doing, which is taken to last.
    pub(super) fn lingers(&mut self, node: usize, item: Item) -> bool {
        !self.is_exhaustive || self.holds(node, item)
    }

    /// The same for what is seldom so, and only for a moment. No schedule tries it.
    pub(super) fn might(&mut self, node: usize, item: Item) -> bool {
        self.is_exhaustive && self.holds(node, item)
    }

    /// Whether it is this one of several such things. Each time is a choice of its own.
    pub(super) fn picks(&mut self) -> bool {
        self.is_exhaustive && self.choose()
    }

    fn choose(&mut self) -> bool {
        self.choices += 1;
        self.stale >> (self.choices - 1).min(63) & 1 == 1
    }

    pub(super) fn reconsider(&mut self) {
        self.leases.clear();
    }
}
