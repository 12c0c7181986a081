//! Where a path in a call leads. It never opens the folder under test, since savecheck may be
//! serving that, and looks its names up on the live disk instead.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;

use crate::disk::Node;
use crate::live::Live;
use crate::syscall::Tracee;

pub const SHARED_MEMORY: &str = "/dev/shm";
const MOST_LINKS: usize = 40;

#[derive(Debug, PartialEq, Eq)]
pub enum Location {
    Disk,
    /// A pipe, a socket, or a file that has been removed.
    Nameless,
    /// Every folder above it exists, and none is a link.
    Host(PathBuf),
    /// The path could not be followed.
    Unknown,
}

/// The host's tree as one thread sees it.
pub struct Sight<'a> {
    pub tracee: Tracee,
    pub live: &'a Live,
    /// Where the thread finds the root of the disk.
    pub disk: &'a Path,
}

pub fn errno(error: std::io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}

/// `path`, which is absolute, as a place below `root`.
pub fn below(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// An absolute path without links, even if its end does not exist yet.
pub fn real_path(path: &Path) -> Option<PathBuf> {
    let (real, above) = path.ancestors().find_map(|it| Some((it.canonicalize().ok()?, it)))?;
    let rest = path.strip_prefix(above).ok()?;
    let is_plain = rest.components().all(|part| part != Component::ParentDir);
    is_plain.then(|| real.components().chain(rest.components()).collect())
}

impl Sight<'_> {
    /// The path by which savecheck reaches what the thread has at `path`.
    pub fn reach(&self, path: &Path) -> PathBuf {
        // The thread's `/proc` may be of a namespace in which savecheck has no `self`.
        match path.strip_prefix("/proc/self").or(path.strip_prefix("/proc/thread-self")) {
            Ok(own) => self.tracee.proc(own),
            Err(_) => below(&self.tracee.proc("root"), path),
        }
    }

    /// Follows `path` from the descriptor `from`. `on_link` may replace a link that is about to be
    /// followed, and says whether it has.
    pub fn locate(
        &self,
        from: i32,
        path: &Path,
        follows_last: bool,
        mut on_link: impl FnMut(&Path) -> bool,
    ) -> Result<Location, Errno> {
        let (mut here, path) = match path.strip_prefix(self.disk) {
            Ok(inside) => (self.disk.to_owned(), inside),
            Err(_) if path.is_absolute() => (PathBuf::new(), path),
            Err(_) => match self.opened(&self.tracee.link(from)).map_err(|_| Errno::EBADF)? {
                Some(start) => (start, path),
                None => return Ok(Location::Nameless),
            },
        };
        let mut rest: Vec<OsString> = path.iter().rev().map(Into::into).collect();
        let mut links = 0;
        while let Some(name) = rest.pop() {
            if name == ".." {
                here.pop();
                continue;
            }
            let next: PathBuf = here.join(&name).components().collect();
            let is_last = rest.is_empty();
            let target = match self.link_at(&next) {
                _ if is_last && !follows_last => None,
                Err(Errno::ENOENT) if is_last => None,
                target => target?,
            };
            let Some(target) = target else {
                here = next;
                continue;
            };
            links += 1;
            if links > MOST_LINKS {
                return Err(Errno::ELOOP);
            } else if next.starts_with("/proc") && !target.is_relative()
                || here.ends_with("fd") && here.starts_with("/proc")
            {
                let Some(opened) = self.opened(&self.reach(&next))? else {
                    return Ok(Location::Nameless);
                };
                here = opened;
            } else if on_link(&next) {
                links -= 1;
                rest.push(name);
            } else {
                rest.extend(target.iter().rev().map(Into::into));
            }
        }
        Ok(if here.starts_with(self.disk) { Location::Disk } else { Location::Host(here) })
    }

    /// The path of what a link in `/proc` stands for, if it has one.
    fn opened(&self, link: &Path) -> Result<Option<PathBuf>, Errno> {
        let path = fs::read_link(link).map_err(errno)?;
        let is_named = path.starts_with(self.disk)
            || path.is_absolute() && fs::metadata(link).map_err(errno)?.nlink() > 0;
        Ok(is_named.then_some(path))
    }

    fn link_at(&self, path: &Path) -> Result<Option<PathBuf>, Errno> {
        if let Ok(inside) = path.strip_prefix(self.disk) {
            let disk = self.live.disk();
            return Ok(
                match disk.find(inside).and_then(|ino| disk.get(ino).ok()).map(|it| &it.node) {
                    Some(Node::Symlink(target)) => Some(PathBuf::from(&**target)),
                    _ => None,
                },
            );
        }
        match fs::read_link(self.reach(path)).map_err(errno) {
            Err(Errno::EINVAL) => Ok(None),
            target => target.map(Some),
        }
    }
}

/// The deepest real folder that is `path` or holds it.
pub fn nearest_folder(path: &Path) -> &Path {
    let is_folder = |path: &&Path| path.symlink_metadata().is_ok_and(|found| found.is_dir());
    path.ancestors().find(is_folder).unwrap_or(path)
}

/// Whether the process with this folder in `/proc` is outside any user namespace.
pub fn is_privileged(process: &Path) -> bool {
    fs::read_to_string(process.join("uid_map")).map_or(true, |map| map.contains("4294967295"))
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_path_leads_where_the_kernel_would_take_it() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        fs::create_dir_all(top.join("a/b")).unwrap();
        symlink("a/b", top.join("near")).unwrap();
        symlink(top.join("disk/model"), top.join("into")).unwrap();
        symlink("round", top.join("round")).unwrap();
        let (live, disk) = (Live::new().unwrap(), top.join("disk"));
        let sight = Sight { tracee: Tracee(nix::unistd::gettid()), live: &live, disk: &disk };
        let opened = fs::File::open(&top).unwrap();
        let find = |path: &str, follows| {
            sight.locate(opened.as_raw_fd(), Path::new(path), follows, |_| false)
        };
        let host = |path| Ok(Location::Host(top.join(path)));

        assert_eq!(find("near/../new", true), host("a/new"));
        assert_eq!(find("./near", false), host("near"));
        assert_eq!(find("into", true), Ok(Location::Disk));
        assert_eq!(find("disk/../near", true), host("a/b"));
        assert_eq!(find("missing/new", true), Err(Errno::ENOENT));
        assert_eq!(find("round", true), Err(Errno::ELOOP));
        assert_eq!(find(&format!("/dev/fd/{}/a", opened.as_raw_fd()), true), host("a"));
        let (pipe, _) = std::io::pipe().unwrap();
        assert_eq!(find(&format!("/dev/fd/{}", pipe.as_raw_fd()), true), Ok(Location::Nameless));
    }
}
