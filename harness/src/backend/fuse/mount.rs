//! One FUSE mount, and the thread that serves it.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use fuser::{Config, INodeNo, MountOption, Notifier, Session, SessionACL};

use super::callers::Callers;
use super::server::Server;
use crate::disk::Ino;
use crate::live::Live;

/// A served mount. Its thread ends when the mount does.
pub struct Mount {
    notifier: Notifier,
    thread: Arc<AtomicI32>,
}

impl Mount {
    /// Serves a mount that another process made with `device`.
    pub(super) fn serve(
        device: OwnedFd,
        live: Arc<Live>,
        actor: usize,
        callers: Arc<Callers>,
    ) -> io::Result<Self> {
        Self::start(
            live,
            actor,
            callers,
            || (),
            |server| {
                let server = server.lingering_on(device.try_clone()?);
                Session::from_fd(server, device, SessionACL::All, Config::default())
            },
        )
    }

    /// Mounts at `path`, through `fusermount3` if need be, and calls `ended` once that is undone.
    pub fn at(path: &Path, live: Arc<Live>, threads: usize, ended: fn()) -> io::Result<Self> {
        let mut config = Config::default();
        config.n_threads = Some(threads);
        config.mount_options = vec![MountOption::FSName("savecheck".into())];
        let callers = Callers { proc: std::fs::File::open("/proc")?.into(), mount: path.into() };
        Self::start(live, 0, callers.into(), ended, |server| Session::new(server, path, &config))
    }

    fn start(
        live: Arc<Live>,
        actor: usize,
        callers: Arc<Callers>,
        ended: fn(),
        connect: impl FnOnce(Server) -> io::Result<Session<Server>>,
    ) -> io::Result<Self> {
        let thread = Arc::new(AtomicI32::new(0));
        let session = connect(Server::new(live, actor, callers, thread.clone()))?;
        let mount = Self { notifier: session.notifier(), thread };
        std::thread::Builder::new().name("fuse".into()).spawn(move || {
            let _ = session.run();
            ended();
        })?;
        Ok(mount)
    }

    /// The id of the thread that answers requests, or 0 until it has had one.
    pub fn thread(&self) -> i32 {
        self.thread.load(Relaxed)
    }

    /// Makes the kernel drop a file's pages, also where a program has mapped them.
    pub fn forget_pages(&self, ino: Ino) {
        // It fails if the kernel has forgotten the file.
        let _ = self.notifier.inval_inode(INodeNo(ino), 0, 0);
    }

    /// Makes the kernel forget a name in the root, and all below it. Call this only between runs.
    pub fn forget(&self, name: &OsStr) {
        // It fails if the kernel never knew the name.
        let _ = self.notifier.inval_entry(INodeNo::ROOT, name);
    }
}
