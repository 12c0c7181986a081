//! The messages between savecheck and the processes that start workloads for it: a cell's init,
//! and a warm Python worker. Each is one JSON packet, with descriptors attached.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::PathBuf;

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType,
    UnixCredentials, recvmsg, sendmsg, setsockopt, socketpair, sockopt,
};
use nix::unistd::Pid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::run::Shared;
use crate::backend::fuse::UNWATCHED;
use crate::containment::View;
use crate::sys;

/// Room for a command line of the greatest length that the socket takes.
const LARGEST_PACKET: usize = 1 << 18;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    /// The first order to an init, answered by `Ready` with `/proc` and perhaps a listener.
    /// It may come with a socket on which to answer a `HandleFinder`.
    Setup(Setup),
    /// Answered by `Ready` with the view's mount namespace and its root.
    View(View),
    /// Comes with a view. Answered by `Ready` with a FUSE device, and the copy of that view in which
    /// it is mounted.
    Mount(PathBuf),
    /// Comes with a view and such a copy of an earlier one. Answered by `Ready` with a copy of the
    /// view that has the same mount.
    Carry(PathBuf),
    /// Makes a first call on the mount, in the copy that comes after the view. Answered by `Ready`.
    Greet(PathBuf),
    /// Makes a call that the listener hears of. Answered by `Ready`.
    Knock,
    /// Answered by `Ready` with a socket that listens on the cell's loopback, at this port.
    Listen(u16),
    Spawn(Spawn),
}

#[derive(Serialize, Deserialize)]
pub struct Setup {
    /// The cell's own folder, and the path at which every cell has its own. `None` for no namespaces.
    pub bind: Option<(PathBuf, PathBuf)>,
    pub private_network: bool,
    /// A seccomp filter for all the cell's processes, which reports to a listener. Or none.
    pub filter: Vec<u64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Spawn {
    pub id: u64,
    /// A worker ignores this, and forks.
    #[serde(with = "crate::text::os_strings")]
    pub argv: Vec<OsString>,
    pub env: Vec<(String, String)>,
    #[serde(with = "crate::text::path")]
    pub folder: PathBuf,
    /// Entering `folder` is then a call that may be held, which init must not make itself.
    pub starts_on_the_disk: bool,
    /// What each attached descriptor is for.
    pub slots: Vec<Slot>,
    /// The process gets the id after this one, where ids can be chosen.
    pub last_pid: Option<u32>,
    /// Whether it may enter mount namespaces.
    pub privileged: bool,
    /// A seccomp filter to install once `Slot::Go` is readable.
    pub filter: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Slot {
    /// Becomes the descriptor with this number.
    Fd(RawFd),
    Namespace,
    Go,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Notice {
    /// The sender is ready. The number is its process id as it sees it.
    Ready(i32),
    Failed(String),
    /// From a warm worker, before `Ready` and whenever it has imported more.
    Shares(Shared),
    /// A process to be traced sends this itself, so that the kernel tells savecheck its id outside.
    Started {
        id: u64,
        pid: i32,
    },
    /// A process has ended. `status` is as `waitpid` gives it.
    Exited {
        id: u64,
        status: i32,
    },
}

pub struct Packet<T> {
    pub message: T,
    pub fds: Vec<OwnedFd>,
    pub sender: Option<Pid>,
}

pub struct Channel {
    socket: OwnedFd,
    buffer: Vec<u8>,
}

impl Channel {
    /// Savecheck's end, and the end to hand to the other process.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) =
            socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        setsockopt(&ours, sockopt::PassCred, &true)?;
        Ok((Self::over(ours), theirs))
    }

    pub fn over(socket: OwnedFd) -> Self {
        Self { socket, buffer: vec![0; LARGEST_PACKET] }
    }

    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd]) -> io::Result<()> {
        let bytes = serde_json::to_vec(message)?;
        let fds: Vec<_> = fds.iter().map(AsRawFd::as_raw_fd).collect();
        let rights = [ControlMessage::ScmRights(&fds)];
        sendmsg::<()>(
            self.socket.as_raw_fd(),
            &[IoSlice::new(&bytes)],
            &rights[..fds.len().min(1)],
            UNWATCHED,
            None,
        )?;
        Ok(())
    }

    /// Waits for a packet. Fails once the other side is gone.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Packet<T>> {
        let mut control = nix::cmsg_space!([RawFd; 16], UnixCredentials);
        let (mut fds, mut sender) = (Vec::new(), None);
        let mut parts = [IoSliceMut::new(&mut self.buffer)];
        let len = loop {
            let received = match recvmsg::<()>(
                self.socket.as_raw_fd(),
                &mut parts,
                Some(&mut control),
                MsgFlags::MSG_CMSG_CLOEXEC,
            ) {
                Err(Errno::EINTR) => continue,
                received => received?,
            };
            for item in received.cmsgs()? {
                match item {
                    ControlMessageOwned::ScmRights(raw) => {
                        fds.extend(raw.into_iter().map(sys::own))
                    }
                    ControlMessageOwned::ScmCredentials(credentials) => {
                        sender = Some(Pid::from_raw(credentials.pid()))
                    }
                    _ => {}
                }
            }
            break received.bytes;
        };
        if len == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the process has ended"));
        }
        Ok(Packet { message: serde_json::from_slice(&self.buffer[..len])?, fds, sender })
    }

    /// Waits for `Ready`. Returns its process id, its descriptors, and the sender's id as seen here.
    pub fn ready(&mut self) -> io::Result<(i32, Vec<OwnedFd>, Option<Pid>)> {
        self.ready_after(|_| ())
    }

    /// Like `ready`, but passes a worker's `Shares` notices to `shares`.
    pub fn ready_after(
        &mut self,
        mut shares: impl FnMut(Shared),
    ) -> io::Result<(i32, Vec<OwnedFd>, Option<Pid>)> {
        loop {
            let packet = self.receive()?;
            match packet.message {
                Notice::Shares(shared) => shares(shared),
                Notice::Ready(pid) => return Ok((pid, packet.fds, packet.sender)),
                Notice::Failed(cause) => return Err(io::Error::other(cause)),
                // These notices are about a process that an earlier run killed.
                Notice::Started { .. } | Notice::Exited { .. } => {}
            }
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
