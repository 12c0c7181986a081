//! The helper processes: copies of this program that are diverted before its `main`.
//!
//! Each ends, and cleans up, when its channel to savecheck closes. That happens however savecheck
//! ends, so SIGKILL needs no other path than a normal exit does.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::mount::{MntFlags, umount2};

use super::{empty_folder, init};
use crate::sys;

pub const ROLE: &str = "SAVECHECK_HELPER";
const INIT: &str = "init";
const REMOVE: &str = "remove";
const UNMOUNT: &str = "unmount";
/// The folder that a janitor sees to.
const FOLDER: &str = "SAVECHECK_HELPER_FOLDER";

fn command(role: &str, channel: OwnedFd) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("savecheck-helper")
        .env(ROLE, role)
        .stdin(channel)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    // A Ctrl-C must reach savecheck alone, or nobody would be left to clean up.
    command.process_group(0);
    command
}

pub fn start_init(channel: OwnedFd) -> io::Result<Child> {
    command(INIT, channel).spawn()
}

/// Does a chore once it is dropped, or savecheck has died.
pub struct Janitor {
    lifeline: Option<io::PipeWriter>,
    process: Child,
}

impl Janitor {
    pub fn removing(folder: &Path) -> io::Result<Self> {
        Self::start(REMOVE, folder)
    }

    pub fn unmounting(mount: &Path) -> io::Result<Self> {
        Self::start(UNMOUNT, mount)
    }

    fn start(role: &str, folder: &Path) -> io::Result<Self> {
        let (theirs, lifeline) = io::pipe()?;
        Ok(Self {
            process: command(role, theirs.into()).env(FOLDER, folder).spawn()?,
            lifeline: Some(lifeline),
        })
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        self.lifeline = None;
        let _ = self.process.wait();
    }
}

pub fn run_if_helper() {
    let Ok(role) = std::env::var(ROLE) else { return };
    if role == INIT {
        sys::exit_now(i32::from(init::run().is_err()));
    }
    let _ = io::stdin().read_to_end(&mut Vec::new());
    let folder = std::env::var_os(FOLDER).unwrap_or_default();
    let folder = Path::new(&folder);
    if role == UNMOUNT {
        unmount(folder);
    } else if role == REMOVE {
        // After a SIGKILL the workload and its mount may outlive savecheck by a moment.
        for _ in 0..200 {
            match empty_folder(folder).and_then(|()| std::fs::remove_dir(folder)) {
                Err(_) if folder.exists() => std::thread::sleep(Duration::from_millis(50)),
                _ => break,
            }
        }
    }
    sys::exit_now(0);
}

fn unmount(mount: &Path) {
    if umount2(mount, MntFlags::MNT_DETACH) == Err(nix::errno::Errno::EPERM) {
        let _ = Command::new("fusermount3").arg("-uz").arg(mount).status();
    }
}
