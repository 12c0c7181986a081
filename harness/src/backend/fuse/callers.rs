//! Looks at the thread behind a request, for what FUSE does not pass on.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;

use crate::backend::maps::shared_within;
use crate::disk::Ino;

/// How often to check for a caller to fall asleep in its call. One check is usually enough.
const MOST_LOOKS: usize = 10_000;

pub struct Callers {
    /// The `/proc` in which threads have the ids that requests give.
    pub proc: OwnedFd,
    pub mount: PathBuf,
}

impl Callers {
    fn open(&self, thread: u32, file: &str) -> Option<File> {
        let path = format!("{thread}/{file}");
        openat(&self.proc, &*path, OFlag::O_CLOEXEC, Mode::empty()).ok().map(File::from)
    }

    fn read(&self, thread: u32, file: &str) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(thread, file)?.read_to_end(&mut bytes).ok().map(|_| bytes)
    }

    /// The id of its process.
    pub fn process(&self, thread: u32) -> Option<u32> {
        let status = self.read(thread, "status")?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok())
    }

    /// The number and the arguments of the system call that `thread` is in.
    fn system_call(&self, thread: u32) -> Option<(i64, Vec<u64>)> {
        let mut looks = (0..MOST_LOOKS).map_while(|_| self.read(thread, "syscall"));
        let call = looks.find(|call| {
            let is_awake = call.starts_with(b"running");
            if is_awake {
                std::thread::sleep(std::time::Duration::from_micros(50));
            }
            !is_awake
        })?;
        let mut words = str::from_utf8(&call).ok()?.split(' ');
        let number = words.next()?.parse().ok()?;
        let argument = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        Some((number, words.map_while(argument).collect()))
    }

    /// Whether `thread` is in a call that needs `name` to be new. FUSE does not say why it is looked up.
    pub fn creates(&self, thread: u32, name: &OsStr) -> bool {
        let path = self.made_path(thread).unwrap_or_default();
        Path::new(OsStr::from_bytes(&path)).file_name() == Some(name)
    }

    fn made_path(&self, thread: u32) -> Option<Vec<u8>> {
        let (number, arguments) = self.system_call(thread)?;
        let is_exclusive =
            |at: usize| arguments.get(at).is_some_and(|it| *it as i32 & libc::O_EXCL != 0);
        let argument = match number {
            libc::SYS_openat if is_exclusive(2) => 1,
            libc::SYS_mkdirat | libc::SYS_mknodat => 1,
            libc::SYS_symlinkat => 2,
            libc::SYS_linkat => 3,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open if is_exclusive(1) => 0,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_mkdir | libc::SYS_mknod => 0,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_symlink | libc::SYS_link => 1,
            _ => return None,
        };
        let mut path = vec![0; libc::PATH_MAX as usize];
        self.open(thread, "mem")?.read_at(&mut path, *arguments.get(argument)?).ok()?;
        path.truncate(path.iter().position(|byte| *byte == 0)?);
        Some(path)
    }

    /// The bytes of the file that `thread` has asked to sync, if it is in `msync`. To FUSE, that
    /// call looks like `fdatasync`.
    pub fn msync_ranges(&self, thread: u32, ino: Ino) -> Option<Vec<Range<u64>>> {
        let (libc::SYS_msync, arguments) = self.system_call(thread)? else { return None };
        let [start, len, ..] = arguments[..] else { return None };
        shared_within(&self.read(thread, "maps")?, &(start..start.saturating_add(len)), &self.mount)
            .remove(&ino)
    }
}
