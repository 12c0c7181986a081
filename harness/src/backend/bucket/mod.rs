//! Serves the live disk as a bucket, on the cell's loopback. It lies over another backend, which is
//! then given an empty disk, and only shows the guard its calls.

mod peers;

use std::io::{self, PipeWriter};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;
use parking_lot::Mutex;
use savecheck_s3::{ACCESS_KEY, Client, SECRET_KEY, Store};

use super::crew::Crew;
use super::{Driver, Entrance, Mounter};
use crate::disk::Disk;
use crate::disk::keys::Address;
use crate::error::Result;
use crate::live::{BucketRequest, Live};
use crate::scheduler::Pace;
use peers::Peers;

const REGION: &str = "us-east-1";

struct Bucket {
    below: Box<dyn Driver>,
    server: Arc<Server>,
    endpoint: String,
    /// The thread that accepts connections ends when this closes.
    _lifeline: PipeWriter,
}

struct Server {
    live: Arc<Live>,
    address: Address,
    listener: TcpListener,
    peers: Peers,
    crew: Crew,
    /// Each receiver tells when its connection's thread is done.
    connections: Mutex<Vec<(TcpStream, Receiver<()>)>>,
}

struct Connection {
    server: Arc<Server>,
    /// `None` if it comes from no process of a run.
    actor: Option<usize>,
}

/// `listener` is on the cell's network, and `proc` is the cell's `/proc`.
pub fn driver(
    below: Box<dyn Driver>,
    live: Arc<Live>,
    address: Address,
    listener: TcpListener,
    proc: OwnedFd,
) -> io::Result<Box<dyn Driver>> {
    listener.set_nonblocking(true)?;
    let (endpoint, (ended, _lifeline)) =
        (format!("http://{}", listener.local_addr()?), io::pipe()?);
    let (crew, connections) = Default::default();
    let server =
        Arc::new(Server { live, address, listener, peers: Peers(proc), crew, connections });
    let own = server.clone();
    server.crew.spawn("bucket", move || {
        loop {
            let mut ready =
                [ended.as_fd(), own.listener.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            if poll(&mut ready, PollTimeout::NONE).is_ok() && ready[0].any() == Some(true) {
                break;
            }
            // A connection that cannot be served is closed, as a busy server would.
            let _ = own.accept();
        }
    })?;
    Ok(Box::new(Bucket { below, server, endpoint, _lifeline }))
}

impl Server {
    fn accept(self: &Arc<Self>) -> io::Result<()> {
        let mut connections = self.connections.lock();
        let ((stream, _), (alive, ended)) = (self.listener.accept()?, channel());
        connections
            .retain(|(_, ended)| ended.try_recv() == Err(std::sync::mpsc::TryRecvError::Empty));
        connections.push((stream.try_clone()?, ended));
        let (server, own) = (self.clone(), stream.try_clone()?);
        self.crew.spawn("bucket", move || {
            let actor = server.peers.actor_behind(&stream, &server.live);
            let _ = savecheck_s3::serve(stream, Arc::new(Connection { server, actor }));
            let _ = own.shutdown(Shutdown::Both);
            drop(alive);
        })
    }

    /// Afterwards no request of this run can reach the next.
    fn hang_up(&self) {
        let mut connections = self.connections.lock();
        while self.listener.accept().is_ok() {}
        for (stream, ended) in connections.drain(..) {
            let _ = stream.shutdown(Shutdown::Both);
            let _ = ended.recv();
        }
    }
}

impl Connection {
    fn request(&self, pace: Pace) -> Option<BucketRequest<'_>> {
        let call = self.server.live.enter(self.actor?, pace).ok()?;
        Some(BucketRequest { call, address: &self.server.address })
    }
}

impl Client for Connection {
    fn with_store(&self, request: &mut dyn FnMut(&mut dyn Store)) {
        self.request(Pace::Step).into_iter().for_each(|mut store| request(&mut store));
        if self.actor.is_some_and(|actor| self.server.live.claim_stall(actor)) {
            self.server.live.sit_out_stall();
        }
    }

    fn wants(&self, unsupported: &str) {
        self.request(Pace::Free).into_iter().for_each(|mut it| _ = it.lacks(unsupported));
    }
}

impl Driver for Bucket {
    fn prepare(&mut self, _: &Disk, actors: usize, mounter: &mut dyn Mounter) -> Result<()> {
        self.server.hang_up();
        self.below.prepare(&Disk::default(), actors, mounter)
    }

    fn variables(&self) -> Vec<(String, String)> {
        let all: [(&[&str], &str); 8] = [
            (&["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "S3_ENDPOINT_URL"], &self.endpoint),
            (&["AWS_ACCESS_KEY_ID"], ACCESS_KEY),
            (&["AWS_SECRET_ACCESS_KEY"], SECRET_KEY),
            (&["AWS_REGION", "AWS_DEFAULT_REGION"], REGION),
            (&["AWS_ALLOW_HTTP", "AWS_EC2_METADATA_DISABLED"], "true"),
            (&["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"], "/dev/null"),
            (&["FSSPEC_CONFIG_DIR"], "/dev/null"),
            (&["NO_PROXY", "no_proxy"], &bypassed_proxy()),
        ];
        let each =
            all.iter().flat_map(|(names, value)| names.iter().map(move |name| (*name, *value)));
        each.map(|(name, value)| (name.into(), value.into())).collect()
    }

    fn entrance(&mut self, actor: usize) -> io::Result<Entrance<'_>> {
        self.below.entrance(actor)
    }

    fn started(&mut self, actor: usize, process: Pid) -> Result<()> {
        self.below.started(actor, process)
    }

    fn worker_entrance(&mut self) -> io::Result<Entrance<'_>> {
        self.below.worker_entrance()
    }

    fn worker_started(&mut self, process: Pid) -> Result<()> {
        self.below.worker_started(process)
    }

    fn worker_ready(&mut self) {
        self.below.worker_ready();
    }

    fn has_dropped_a_call(&mut self, mounter: &mut dyn Mounter) -> bool {
        self.below.has_dropped_a_call(mounter)
    }

    fn servers(&self) -> Option<Vec<i32>> {
        Some([self.below.servers()?, self.server.crew.threads()?].concat())
    }

    fn finish(&mut self, _: bool) -> Result<()> {
        self.server.hang_up();
        self.below.finish(false)
    }

    fn sees_bypass(&self) -> bool {
        self.below.sees_bypass()
    }
}

fn bypassed_proxy() -> String {
    let own = std::env::var("no_proxy").or_else(|_| std::env::var("NO_PROXY"));
    Vec::from_iter(own.into_iter().chain(["127.0.0.1".into()])).join(",")
}
