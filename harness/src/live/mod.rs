//! A disk while programs run on it: the one thing that every backend talks to.
//!
//! A backend turns each call of a process into `Live::enter` and a method of the `Call` that it
//! returns. The scheduler, the injected fault, the trace and the locks all act in there.

mod acks;
mod actors;
mod alarm;
mod calls;
mod filesystem;
mod handles;
mod inquire;
mod joining;
mod limits;
mod locks;
pub mod manual;
mod observe;
mod remote;
mod signs;
mod space;
mod state;
mod storage;
mod store;
mod upset;
mod writeback;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::{Condvar, Mutex, MutexGuard};

pub use acks::Receipt;
pub use actors::Caller;
pub use locks::{Lock, LockKind, Locking, Reach};
pub use observe::{Observer, Questions};
#[cfg(feature = "s3")]
pub use remote::s3::Request as BucketRequest;
pub use remote::{Expiry, Item, disk_of};
pub use signs::{Sign, SignKind, Signs, steps, wording_of};
pub use state::{Conditions, Mark, Record};
pub use storage::{Storage, Times};
pub use store::{WriteMode, check_alignment};
pub use upset::Upset;

use crate::disk::{Disk, Ino};
use crate::error::{Error, Result};
use crate::scheduler::{Gate, Glance, Handover, Pace};
use actors::Fate;
use handles::OpenFile;
use state::State;

pub struct Live {
    state: Mutex<State>,
    changed: Condvar,
    /// Rings when the thread that supervises the run has something to do.
    bell: EventFd,
    serial: AtomicU64,
}

/// One call of one process, which has the disk to itself while this exists.
pub struct Call<'a> {
    live: &'a Live,
    state: MutexGuard<'a, State>,
    actor: usize,
    /// Whether this is a later piece of the last call.
    continues: bool,
    /// The open file that the call is made through, and the calling process, where those matter.
    handle: Option<u64>,
    process: Option<u32>,
    was_refused: bool,
}

impl Live {
    pub fn new() -> io::Result<Arc<Self>> {
        std::sync::LazyLock::force(&storage::BEGINNING);
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let state = Mutex::new(State::new(Conditions::plain(0), 0));
        Ok(Arc::new(Self { state, changed: Condvar::new(), bell, serial: AtomicU64::new(1) }))
    }

    pub fn begin(&self, conditions: Conditions) {
        self.replace(conditions);
    }

    /// Ends the run and returns its record. Every later call fails, until the next run begins.
    pub fn end(&self) -> Result<Record> {
        self.release_all();
        self.replace(Conditions::plain(0)).into_record()
    }

    fn replace(&self, conditions: Conditions) -> State {
        let next = State::new(conditions, self.serial.fetch_add(1, Relaxed));
        self.update(|current| std::mem::replace(current, next))
    }

    /// Changes the state, and lets held calls look at it again.
    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_all();
        result
    }

    /// A snapshot.
    pub fn disk(&self) -> Disk {
        self.state.lock().disk.clone()
    }

    /// Whether the run can give no verdict.
    pub fn is_in_trouble(&self) -> bool {
        self.state.lock().trouble.is_some()
    }

    /// Reads `pipe` from now on: the output of `actor`, or else the steps of optimizers.
    pub fn listen_to(&self, actor: Option<usize>, pipe: Arc<File>) -> usize {
        self.state.lock().signs.watch(actor, pipe)
    }

    /// The new output of a pipe that is listened to, and whether it has ended.
    pub fn output_of(&self, stream: usize) -> (Vec<u8>, bool) {
        let mut state = self.state.lock();
        state.take_receipts();
        state.signs.hand_over(stream)
    }

    pub fn has_been_called(&self) -> bool {
        self.state.lock().signs.first_call.is_some()
    }

    /// A close is a step of its own only where other processes can tell when it happens.
    pub fn pace_of_close(&self, actor: usize, ino: Ino) -> Pace {
        if self.state.lock().close_shows(actor, ino) { Pace::Step } else { Pace::Free }
    }

    pub fn with_gate<T>(&self, look: impl FnOnce(&Gate) -> T) -> T {
        look(&self.state.lock().gate)
    }

    pub fn hand_over(&self, seen: &Glance) -> Handover {
        self.update(|state| state.gate.hand_over(seen))
    }

    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    pub fn silence_bell(&self) {
        let _ = self.bell.read();
    }

    fn ring(&self) {
        let _ = self.bell.write(1);
    }

    /// Waits until it is `actor`'s turn. Fails once the process has been killed.
    pub fn enter(&self, actor: usize, pace: Pace) -> Result<Call<'_>, Errno> {
        let mut state = self.state.lock();
        let generation = state.generation;
        let continues = state.gate.continues(actor, &pace);
        loop {
            let fate = state
                .actors
                .get(actor)
                .filter(|_| state.generation == generation)
                .map(|actor| actor.fate);
            let event = state.trace.events.len();
            let passes = match fate.ok_or(Errno::EIO)? {
                Fate::Alive => state.gate.admit(actor, &pace, event),
                // What a dying process stored in a mapping survives it, and its files are closed.
                _ if matches!(pace, Pace::Free | Pace::Writeback) => true,
                Fate::Fenced => false,
                Fate::Killed => return Err(Errno::EIO),
            };
            if passes {
                if state.signs.first_call.is_none() {
                    state.signs.first_call = Some(state.disk.now());
                    state.signs.is_watching().then(|| self.ring());
                }
                state.actors[actor].syncing &= pace == Pace::Writeback;
                let (handle, process, was_refused) = Default::default();
                let mut call =
                    Call { live: self, state, actor, continues, handle, process, was_refused };
                call.touch_unseen();
                return Ok(call);
            }
            if state.gate.hold(actor) {
                self.ring();
            }
            self.changed.wait(&mut state);
        }
    }
}

impl Call<'_> {
    pub fn disk(&self) -> &Disk {
        &self.state.disk
    }

    /// Whether every change goes through one kernel's view, which may then remember names.
    pub fn has_single_view(&self) -> bool {
        self.state.single_view
    }

    /// Whether the model has failed a call that a local disk would have taken.
    pub fn was_refused(&self) -> bool {
        self.was_refused
    }

    /// A number that differs from run to run, so that the kernel reuses nothing from the last run.
    pub fn generation(&self) -> u64 {
        self.state.generation
    }

    /// Ends the run without a verdict.
    pub fn give_up(&mut self, trouble: Error) -> Errno {
        self.state.trouble.get_or_insert(trouble);
        self.live.ring();
        Errno::EIO
    }
}
