//! Finds the FUSE handle behind a process's descriptor, by borrowing it and making a call on it.
//!
//! A helper process does that. It is in the cell's user namespace, as the mounts demand, and a
//! process that calls a mount which it serves itself can become unkillable.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};

use crate::sys;

/// The `ioctl` that a mount answers with the handle that it came on.
pub const TELL_HANDLE: u32 = nix::request_code_read!(b'S', 0xc4, size_of::<u64>()) as u32;
/// No handle has this number.
const UNKNOWN: u64 = 0;

/// savecheck's end of the socket to the helper.
pub struct HandleFinder {
    socket: parking_lot::Mutex<File>,
    /// The scheduler must see the helper rest, like any thread that a workload may wait for.
    pub helper: i32,
}

impl HandleFinder {
    pub fn new(socket: OwnedFd, helper: i32) -> Self {
        Self { socket: File::from(socket).into(), helper }
    }

    /// `None` where the host forbids borrowing a descriptor.
    pub fn find(&self, thread: u32, fd: i32) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{thread}/status")).ok()?;
        let process = status.lines().find_map(|line| line.strip_prefix("Tgid:"))?;
        let question = [process.trim().parse().ok()?, fd].map(i32::to_ne_bytes);
        let (mut socket, mut answer) = (self.socket.lock(), [0; 8]);
        socket
            .write_all(question.as_flattened())
            .and_then(|()| socket.read_exact(&mut answer))
            .ok()?;
        Some(u64::from_ne_bytes(answer)).filter(|handle| *handle != UNKNOWN)
    }
}

/// The helper's side. It returns once savecheck has closed the socket.
pub fn find_handles(socket: OwnedFd) -> io::Result<()> {
    let mut socket = File::from(socket);
    loop {
        let mut question = [[0; 4]; 2];
        socket.read_exact(question.as_flattened_mut())?;
        let [process, fd] = question.map(i32::from_ne_bytes);
        let handle = sys::borrow_descriptor(process, fd)
            .and_then(|folder| sys::ask_number(folder.as_fd(), TELL_HANDLE));
        socket.write_all(&handle.unwrap_or(UNKNOWN).to_ne_bytes())?;
    }
}
