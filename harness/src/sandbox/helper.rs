//! The helper processes: copies of this program that are diverted before its `main`.
//!
//! Each ends, and cleans up, when its channel to savecheck closes. That happens however savecheck
//! ends, so SIGKILL needs no other path than a normal exit does.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::mount::{MntFlags, umount2};

use super::{environment, init};
use crate::containment::remove_shared_memory;
use crate::disk::empty_folder;
use crate::sys;

/// A helper is recognised by its first two arguments. Children would inherit a variable.
const NAME: &str = "savecheck-helper";
const INIT: &str = "--be-init";
const REMOVE: &str = "--be-janitor-removing";
const REMOVE_SANDBOX: &str = "--be-janitor-of-a-sandbox";
const UNMOUNT: &str = "--be-janitor-unmounting";

// Before the `main` of whatever program links the engine, and so before that starts any thread.
ctor::declarative::ctor! {
    #[ctor(unsafe)]
    fn before_main() {
        run_if_helper();
    }
}

fn command(role: &str, channel: OwnedFd) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(NAME).arg(role).stdin(channel).stdout(Stdio::null()).stderr(Stdio::null());
    // A Ctrl-C must reach savecheck alone, or nobody would be left to clean up.
    command.process_group(0);
    command
}

pub fn start_init(channel: OwnedFd, has_a_bucket: bool) -> io::Result<Child> {
    let mut init = command(INIT, channel);
    let is_hidden = |name: &OsStr| {
        environment::is_withheld(name) || has_a_bucket && environment::leads_to_a_bucket(name)
    };
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_hidden(name)) {
        init.env_remove(name);
    }
    init.envs(
        environment::DEFAULTS.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()),
    );
    init.spawn()
}

/// Does a chore once it is dropped, or savecheck has died.
pub struct Janitor {
    lifeline: Option<io::PipeWriter>,
    process: Child,
}

impl Janitor {
    /// Makes a folder in `parent` whose name starts with `prefix`, and that the janitor removes.
    pub fn with_folder(parent: &Path, prefix: &str) -> io::Result<(PathBuf, Self)> {
        Self::making(REMOVE, parent, prefix)
    }

    pub(super) fn with_sandbox(parent: &Path) -> io::Result<(PathBuf, Self)> {
        Self::making(REMOVE_SANDBOX, parent, "savecheck-")
    }

    /// The janitor comes first, so that at no moment would a SIGKILL leave the folder behind.
    fn making(role: &str, parent: &Path, prefix: &str) -> io::Result<(PathBuf, Self)> {
        let random = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(8));
        let folder = parent.canonicalize()?.join(format!("{prefix}{random}"));
        let janitor = Self::start(role, &folder)?;
        match std::fs::create_dir(&folder) {
            Ok(()) => Ok((folder, janitor)),
            Err(cause) => {
                janitor.dismiss();
                Err(cause)
            }
        }
    }

    /// Ends it without its chore.
    pub fn dismiss(mut self) {
        let _ = self.process.kill();
    }

    pub fn unmounting(mount: &Path) -> io::Result<Self> {
        Self::start(UNMOUNT, mount)
    }

    fn start(role: &str, folder: &Path) -> io::Result<Self> {
        let (theirs, lifeline) = io::pipe()?;
        Ok(Self {
            process: command(role, theirs.into()).arg(folder).spawn()?,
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

fn run_if_helper() {
    // Not every C library has told Rust the arguments this early.
    let line = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let mut words = line.split(|byte| *byte == 0).map(OsStr::from_bytes);
    if words.next() != Some(NAME.as_ref()) {
        return;
    }
    let (role, folder) = (words.next().and_then(OsStr::to_str), words.next().unwrap_or_default());
    let chore = match role {
        Some(INIT) => sys::exit_now(i32::from(init::run().is_err())),
        Some(REMOVE) => remove,
        Some(REMOVE_SANDBOX) => remove_sandbox,
        Some(UNMOUNT) => unmount,
        _ => return,
    };
    let _ = io::stdin().read_to_end(&mut Vec::new());
    chore(Path::new(folder));
    sys::exit_now(0);
}

fn remove_sandbox(folder: &Path) {
    let cells = std::fs::read_dir(folder).into_iter().flatten().flatten();
    cells.for_each(|cell| remove_shared_memory(&cell.path()));
    remove(folder);
}

fn remove(folder: &Path) {
    // After a SIGKILL the workload and its mount may outlive savecheck by a moment.
    for _ in 0..200 {
        match empty_folder(folder).and_then(|()| std::fs::remove_dir(folder)) {
            Err(_) if folder.exists() => std::thread::sleep(Duration::from_millis(50)),
            _ => break,
        }
    }
}

fn unmount(mount: &Path) {
    if umount2(mount, MntFlags::MNT_DETACH) == Err(nix::errno::Errno::EPERM) {
        let _ = Command::new("fusermount3").arg("-uz").arg(mount).status();
    }
}
