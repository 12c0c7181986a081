//! Follows a path as the kernel will: through the host's folders, and on the live disk once it
//! enters the scratch folder.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::mirror::Mirror;
use crate::disk::{Entry, Ino, Node, ROOT};
use crate::live::{Call, Live, Mark};
use crate::scheduler::Pace;
use crate::syscall::Place;
use crate::syscall::Tracee;

const MOST_LINKS: usize = 40;

/// A place on the live disk. It has no entry if it was reached by a descriptor, `.` or `..`.
pub struct Target {
    pub entry: Option<Entry>,
    pub ino: Result<Ino, Errno>,
}

enum Position {
    Outside(PathBuf),
    Inside(Ino),
}

/// One system call. It waits for its turn only once it turns out to concern the disk.
pub struct Visit<'a> {
    pub live: &'a Live,
    pub mirror: &'a Mirror,
    pub actor: usize,
    pub tracee: Tracee,
    pub call: Option<Call<'a>>,
    /// The disk as the system call found it.
    pub before: OnceCell<Mark>,
}

impl<'a> Visit<'a> {
    pub fn enter(&self, pace: Pace) -> Result<Call<'a>, Errno> {
        let call = self.live.enter(self.actor, pace)?;
        self.before.get_or_init(|| call.mark());
        Ok(call)
    }

    pub fn call(&mut self) -> Result<&mut Call<'a>, Errno> {
        let call = match self.call.take() {
            Some(call) => call,
            None => self.enter(Pace::Step)?,
        };
        Ok(self.call.insert(call))
    }

    fn position(&self, tracee: Tracee, fd: i32) -> Option<Position> {
        let link = tracee.link(fd);
        let path = fs::read_link(&link).ok()?;
        if !path.starts_with(&self.mirror.seen_as) {
            return Some(Position::Outside(path));
        }
        self.mirror.ino(fs::metadata(link).ok()?.ino()).map(Position::Inside)
    }

    /// The inode that a descriptor is open on, if that is on the disk.
    pub fn file(&self, fd: i32) -> Option<Ino> {
        self.file_of(self.tracee, fd)
    }

    pub fn file_of(&self, tracee: Tracee, fd: i32) -> Option<Ino> {
        match self.position(tracee, fd)? {
            Position::Inside(ino) => Some(ino),
            Position::Outside(_) => None,
        }
    }

    /// `None` if the place is not on the disk.
    pub fn resolve(&mut self, place: Place) -> Result<Option<Target>, Errno> {
        let path = match place.path.map(|address| self.tracee.string(address)).transpose() {
            Ok(path) => PathBuf::from(path.unwrap_or_default()),
            Err(Errno::EPERM) => return Err(self.blind()),
            Err(errno) => return Err(errno),
        };
        let start = if path.is_absolute() {
            Some(Position::Outside("/".into()))
        } else {
            self.position(self.tracee, place.from)
        };
        let mut position = start.ok_or(Errno::EBADF)?;
        let text = path.as_os_str().as_encoded_bytes();
        let follows_last = place.follow || text.ends_with(b"/") || text.ends_with(b"/.");
        let mut rest: Vec<OsString> = path.iter().rev().map(Into::into).collect();
        let mut links = 0;
        while let Some(name) = rest.pop() {
            let follows = follows_last || !rest.is_empty();
            let mut link = None;
            position = match position {
                _ if name == "/" => Position::Outside("/".into()),
                here if name == "." => here,
                Position::Inside(ROOT) if name == ".." => {
                    Position::Outside(self.mirror.seen_as.parent().unwrap_or(Path::new("/")).into())
                }
                Position::Inside(ino) if name == ".." => {
                    Position::Inside(self.call()?.disk().folder(ino)?.parent)
                }
                Position::Inside(folder) => {
                    let call = self.call()?;
                    let found = call.lookup(folder, &name);
                    match found {
                        Ok(ino)
                            if follows
                                && matches!(call.disk().get(ino)?.node, Node::Symlink(_)) =>
                        {
                            link = Some(PathBuf::from(&*call.link_target(ino)?));
                            Position::Inside(folder)
                        }
                        Ok(_) | Err(Errno::ENOENT) if rest.is_empty() => {
                            return Ok(Some(Target {
                                entry: Some(Entry::new(folder, name)),
                                ino: found,
                            }));
                        }
                        _ => Position::Inside(found?),
                    }
                }
                Position::Outside(folder) => {
                    match self.step_outside(folder, &name, follows, !rest.is_empty(), &mut link) {
                        Some(next) => next,
                        None => return Ok(None),
                    }
                }
            };
            if let Some(link) = link {
                links += 1;
                if links > MOST_LINKS {
                    return Err(Errno::ELOOP);
                }
                rest.extend(link.iter().rev().map(Into::into));
            }
        }
        Ok(match position {
            Position::Inside(ino) => Some(Target { entry: None, ino: Ok(ino) }),
            Position::Outside(_) => None,
        })
    }

    /// Stays in `folder` and sets `link` if `name` is a link to follow.
    fn step_outside(
        &self,
        folder: PathBuf,
        name: &OsStr,
        follows: bool,
        is_folder: bool,
        link: &mut Option<PathBuf>,
    ) -> Option<Position> {
        if name == ".." {
            return Some(Position::Outside(folder.parent().unwrap_or(&folder).into()));
        }
        let path = folder.join(name);
        if path == self.mirror.seen_as {
            return Some(Position::Inside(ROOT));
        }
        if follows && folder.starts_with("/proc") && folder.ends_with("fd") {
            return self.position(self.tracee, name.to_str()?.parse().ok()?);
        }
        if !follows || path.starts_with("/proc") || self.mirror.plain_folders.lock().contains(&path)
        {
            return Some(Position::Outside(path));
        }
        match fs::read_link(self.tracee.proc("root").join(path.strip_prefix("/").ok()?)) {
            Ok(target) => {
                *link = Some(target);
                Some(Position::Outside(folder))
            }
            Err(cause) if cause.raw_os_error() == Some(libc::EINVAL) => {
                // Beside the disk is the workload's TMPDIR, where anything may change.
                if is_folder
                    && !self
                        .mirror
                        .seen_as
                        .parent()
                        .is_some_and(|scratch| folder.starts_with(scratch))
                {
                    self.mirror.plain_folders.lock().insert(path.clone());
                }
                Some(Position::Outside(path))
            }
            Err(_) => None,
        }
    }

    pub fn blind(&mut self) -> Errno {
        let trouble = "the ptrace backend cannot read the memory or the calls of one of the workload's processes, which is a 32-bit program or forbids it. Try the backend `fuse`";
        self.call().map_or_else(
            |errno| errno,
            |call| call.give_up(crate::error::Error::Host(trouble.into())),
        )
    }
}
