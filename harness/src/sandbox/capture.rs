//! A process's output, in bounded memory however much it prints.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::disk::{Digest, Hasher};
use crate::live::Live;

const HEAD: usize = 4 << 20;
const TAIL: usize = 16 << 10;
/// Read at most this much in one go, so that a flood cannot hold off the timeout.
const GULP: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct Output {
    pub len: u64,
    pub digest: Digest,
    pub head: Vec<u8>,
    pub tail: Vec<u8>,
}

pub struct Capture {
    pipe: Option<Arc<File>>,
    /// The number by which the disk knows the pipe, if the disk is the one that reads it.
    stream: Option<usize>,
    hasher: Hasher,
    output: Output,
}

impl Capture {
    /// Returns the capture, and the end of its pipe that the process writes to.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = nix::unistd::pipe2(OFlag::O_CLOEXEC)?;
        fcntl(&ours, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let (pipe, hasher, output) =
            (Some(Arc::new(ours.into())), Hasher::default(), Output::default());
        Ok((Self { pipe, stream: None, hasher, output }, theirs))
    }

    /// Has `live` read the pipe, so that it can place each line among the calls.
    pub fn pass_through(&mut self, live: &Live, actor: usize) {
        self.stream = self.pipe.clone().map(|pipe| live.listen_to(Some(actor), pipe));
    }

    /// Takes what `live` has read. False unless the output passes through there.
    pub fn take_from(&mut self, live: &Live) -> bool {
        let Some((bytes, has_ended)) = self.stream.map(|it| live.output_of(it)) else {
            return false;
        };
        self.add(&bytes);
        self.pipe.take_if(|_| has_ended);
        true
    }

    /// The pipe, or `None` once every writer has closed it.
    pub fn pipe(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    pub fn drain(&mut self) {
        let mut buffer = [0; 1 << 15];
        for _ in 0..GULP / buffer.len() {
            let Some(Ok(len)) = self.pipe.as_deref().map(|mut pipe| pipe.read(&mut buffer)) else {
                return;
            };
            if len == 0 {
                self.pipe = None;
            }
            self.add(&buffer[..len]);
        }
    }

    fn add(&mut self, bytes: &[u8]) {
        let output = &mut self.output;
        self.hasher.add_bytes(bytes);
        output.len += bytes.len() as u64;
        output.head.extend(&bytes[..bytes.len().min(HEAD - output.head.len())]);
        output.tail.extend(bytes);
        output.tail.drain(..output.tail.len().saturating_sub(TAIL));
    }

    pub fn finish(mut self) -> Output {
        self.drain();
        Output { digest: self.hasher.digest(), ..self.output }
    }
}
