//! `flock`, `fcntl` and open-file-description locks, kept here because each writer has a mount of
//! its own and so no kernel sees them all.

use std::ops::RangeInclusive;

use nix::errno::Errno;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Call;
use crate::disk::{Ino, Unsupported};
use crate::scheduler::{Access, Resource};

/// What file locks do.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Locking {
    /// They keep out every process that the model lets them.
    #[default]
    Effective,
    /// They bind only their own node. With one node, they keep no other rank, rival or reader out.
    Ineffective,
    /// They fail with ENOSYS, as on Lustre with `noflock`.
    Unsupported,
}

/// Whom a lock is known to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    #[default]
    Everyone,
    Node(usize),
    Actor(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    Shared,
    Exclusive,
    Unlock,
}

#[derive(Clone, Debug)]
pub struct Lock {
    pub ino: Ino,
    pub actor: usize,
    pub owner: u64,
    pub handle: u64,
    /// `None` for `flock`, whose locks never meet the others.
    pub range: Option<RangeInclusive<u64>>,
    pub kind: LockKind,
    pub pid: u32,
    /// The call that takes the lock sets this.
    pub reach: Reach,
}

struct Waiter {
    lock: Lock,
    request: u64,
    answer: Box<dyn FnOnce(Result<(), Errno>) + Send>,
}

#[derive(Default)]
pub struct Locks {
    held: Vec<Lock>,
    waiting: Vec<Waiter>,
}

impl Lock {
    fn same_owner(&self, other: &Self) -> bool {
        (self.actor, self.owner) == (other.actor, other.owner)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.ino == other.ino
            && match (&self.range, &other.range) {
                (Some(a), Some(b)) => a.start() <= b.end() && b.start() <= a.end(),
                (a, b) => a.is_none() && b.is_none(),
            }
    }

    /// The parts of this lock that are left once `hole` is cut out.
    fn without(self, hole: &Self) -> impl Iterator<Item = Self> + use<> {
        let parts = match (&self.range, &hole.range) {
            (Some(range), Some(hole)) => [
                (range.start() < hole.start()).then(|| *range.start()..=hole.start() - 1),
                (range.end() > hole.end()).then(|| hole.end() + 1..=*range.end()),
            ],
            _ => [None, None],
        };
        parts.into_iter().flatten().map(move |part| Self { range: Some(part), ..self.clone() })
    }
}

impl Locks {
    pub fn blocker(&self, wanted: &Lock) -> Option<&Lock> {
        self.held.iter().find(|held| {
            let meets = held.reach == wanted.reach;
            let excludes = wanted.kind != LockKind::Unlock
                && [held.kind, wanted.kind].contains(&LockKind::Exclusive);
            meets && excludes && held.overlaps(wanted) && !held.same_owner(wanted)
        })
    }

    /// Takes, converts or drops a lock. False if another is in the way.
    pub fn try_set(&mut self, lock: &Lock) -> bool {
        // `flock` gives up what it has before it tries to convert it.
        if lock.range.is_none() {
            self.cut(lock);
        }
        let taken = self.take(lock);
        self.wake();
        taken
    }

    fn take(&mut self, lock: &Lock) -> bool {
        if self.blocker(lock).is_some() {
            return false;
        }
        self.cut(lock);
        self.held.extend((lock.kind != LockKind::Unlock).then(|| lock.clone()));
        true
    }

    fn cut(&mut self, lock: &Lock) {
        let own: Vec<_> =
            self.held.extract_if(.., |held| held.same_owner(lock) && held.overlaps(lock)).collect();
        self.held.extend(own.into_iter().flat_map(|held| held.without(lock)));
    }

    /// Calls `answer` once the lock is taken, or cannot be.
    pub fn wait(
        &mut self,
        lock: Lock,
        request: u64,
        answer: impl FnOnce(Result<(), Errno>) + Send + 'static,
    ) {
        let waits_for = |held: &&Lock| {
            self.waiting
                .iter()
                .filter(|waiter| waiter.lock.same_owner(held))
                .find_map(|waiter| self.blocker(&waiter.lock))
        };
        let mut chain =
            std::iter::successors(self.blocker(&lock), waits_for).take(self.waiting.len() + 1);
        if lock.range.is_some() && chain.any(|held| held.same_owner(&lock)) {
            return answer(Err(Errno::EDEADLK));
        }
        self.waiting.push(Waiter { lock, request, answer: Box::new(answer) });
    }

    /// Ends the wait of `actor`'s `request`, or of all its requests.
    pub fn interrupt(&mut self, actor: usize, request: Option<u64>) {
        let interrupted = |waiter: &mut Waiter| {
            waiter.lock.actor == actor && request.is_none_or(|request| request == waiter.request)
        };
        self.waiting
            .extract_if(.., interrupted)
            .for_each(|waiter| (waiter.answer)(Err(Errno::EINTR)));
    }

    pub fn drop_where(&mut self, dropped: impl Fn(&Lock) -> bool) {
        self.held.retain(|held| !dropped(held));
        self.wake();
    }

    fn wake(&mut self) {
        for waiter in std::mem::take(&mut self.waiting) {
            if self.take(&waiter.lock) {
                (waiter.answer)(Ok(()));
            } else {
                self.waiting.push(waiter);
            }
        }
    }
}

impl Call<'_> {
    /// Notes an attempt on a lock, wherever the lock itself is kept, and says whom it would bind.
    /// Its file was opened with `flags`.
    pub fn contend(&mut self, lock: &Lock, flags: i32) -> Result<Reach, Errno> {
        self.touch(|| Resource::Lock(lock.ino), Access::Write);
        let storage = self.state.storage;
        if storage.locks == Locking::Unsupported {
            return Err(self.refuse(Unsupported::Lock, lock.ino, Errno::ENOSYS));
        }
        Ok(match (self.filesystem().lock(self, lock, flags)?, storage.locks) {
            // An `fcntl` lock belongs to the process, and keeps none of its threads out.
            _ if self.state.one_process && lock.range.is_some() => Reach::Actor(self.actor),
            (_, Locking::Ineffective) if storage.nodes == 1 => Reach::Actor(self.actor),
            (true, Locking::Effective) => Reach::Everyone,
            _ => Reach::Node(self.node()),
        })
    }

    pub fn blocker(&mut self, wanted: Lock) -> Result<Option<Lock>, Errno> {
        let reach = self.contend(&wanted, libc::O_RDWR)?;
        Ok(self.state.locks.blocker(&Lock { reach, ..wanted }).cloned())
    }

    /// Takes or drops `lock`. If it `waits`, `answer` may be called later, by whoever unlocks.
    pub fn set_lock(
        &mut self,
        lock: Lock,
        waits: bool,
        request: u64,
        answer: impl FnOnce(Result<(), Errno>) + Send + 'static,
    ) {
        let flags = self.state.handles.get(&lock.handle).map_or(libc::O_RDWR, |open| open.flags);
        let lock = match self.contend(&lock, flags) {
            Ok(reach) => Lock { reach, ..lock },
            Err(errno) => return answer(Err(errno)),
        };
        if self.state.locks.try_set(&lock) {
            answer(Ok(()));
        } else if waits {
            self.state.locks.wait(lock, request, answer);
        } else {
            self.deny_lock();
            answer(Err(Errno::EAGAIN));
        }
    }

    pub fn deny_lock(&mut self) {
        self.state.actors[self.actor].denied_a_lock = true;
    }
}
