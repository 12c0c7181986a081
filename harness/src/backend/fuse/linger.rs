//! Keeps a mount's thread awake between the calls of a busy program.
//!
//! Waking a thread on another core costs several times as much as serving a small call, most of all
//! in a virtual machine.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;

/// Long enough for a program to take its answer and make its next call.
const LONGEST: Duration = Duration::from_micros(100);
/// A wait that lasts this long gave the core to other work, and a request may have waited for it.
const DISPLACED: Duration = Duration::from_millis(1);
/// The thread then sleeps between calls for this many times as long, which bounds the loss.
const REST: u32 = 10;

pub struct Linger {
    device: OwnedFd,
    rests_until: Mutex<Instant>,
}

impl Linger {
    pub fn on(device: OwnedFd) -> Self {
        Self { device, rests_until: Mutex::new(Instant::now()) }
    }

    /// Returns once the device has a request, or soon. Any other thread may have the core meanwhile.
    pub fn wait(&self) {
        let (started, mut rests_until) = (Instant::now(), self.rests_until.lock());
        if started < *rests_until {
            return;
        }
        let mut requests = [PollFd::new(self.device.as_fd(), PollFlags::POLLIN)];
        while poll(&mut requests, PollTimeout::ZERO) == Ok(0) && started.elapsed() < LONGEST {
            std::thread::yield_now();
        }
        let waited = started.elapsed();
        if waited > DISPLACED {
            *rests_until = started + waited * REST;
        }
    }
}
