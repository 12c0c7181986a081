//! Looks at the thread behind a request, for what FUSE does not pass on.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;

use crate::backend::maps::shared_within;
use crate::disk::Ino;

/// A caller is on its way to sleep, so it seldom takes more than one look.
const MOST_LOOKS: usize = 10_000;

pub struct Callers {
    /// The `/proc` in which threads have the ids that requests give.
    pub proc: OwnedFd,
    pub mount: PathBuf,
}

impl Callers {
    fn read(&self, thread: u32, file: &str) -> Option<Vec<u8>> {
        let path = format!("{thread}/{file}");
        let mut file =
            File::from(openat(&self.proc, &*path, OFlag::O_CLOEXEC, Mode::empty()).ok()?);
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok().map(|_| bytes)
    }

    /// The bytes of the file that `thread` has asked to sync, if it is in `msync`. To FUSE, that
    /// call looks like `fdatasync`.
    pub fn msync_ranges(&self, thread: u32, ino: Ino) -> Option<Vec<Range<u64>>> {
        let mut looks = (0..MOST_LOOKS).map_while(|_| self.read(thread, "syscall"));
        let call = looks.find(|call| {
            let is_awake = call.starts_with(b"running");
            if is_awake {
                std::thread::sleep(std::time::Duration::from_micros(50));
            }
            !is_awake
        })?;
        let mut words = str::from_utf8(&call).ok()?.split(' ');
        (words.next()?.parse() == Ok(libc::SYS_msync)).then_some(())?;
        let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        let (start, len) = (argument()?, argument()?);
        shared_within(&self.read(thread, "maps")?, &(start..start.saturating_add(len)), &self.mount)
            .remove(&ino)
    }
}
