//! Performs the steps of a run on a mounted filesystem.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::unistd::syncfs;
use savecheck_conformance::litmus::{Call, WriteMode};
use savecheck_harness::disk::PAGE;

use super::image::BLOCK;
use crate::run::{SHORT_DELAY_MS, Step};

/// The folder that calls work in, below the mount point.
pub const FOLDER: &str = "save";

pub struct Performer {
    folder: PathBuf,
    log: File,
    /// Where a folder outside the save is, and where the next commit moves it.
    shuttle: [PathBuf; 2],
    /// By inode. Files stay open until a `Close`, since closing one can start its writeback.
    open: HashMap<u64, File>,
    /// Open until the run ends, for the same reason.
    readers: Vec<File>,
}

impl Performer {
    pub fn new(mount: &Path, log: File) -> io::Result<Self> {
        let shuttle = ["left/shuttle", "right/shuttle"].map(|path| mount.join(path));
        for folder in [&shuttle[0], &mount.join("right"), &mount.join(FOLDER)] {
            fs::create_dir_all(folder)?;
        }
        Ok(Self {
            folder: mount.join(FOLDER),
            log,
            shuttle,
            open: HashMap::new(),
            readers: Vec::new(),
        })
    }

    pub fn logged(&self) -> io::Result<u64> {
        Ok(self.log.metadata()?.len())
    }

    pub fn close_all(&mut self) {
        self.open.clear();
    }

    pub fn step(&mut self, step: &Step) -> io::Result<()> {
        match step {
            Step::Call(call) => self.call(call),
            // Btrfs cannot log a folder that has changed parents, and commits the transaction.
            Step::Commit => {
                fs::rename(&self.shuttle[0], &self.shuttle[1])?;
                self.shuttle.reverse();
                File::open(&self.shuttle[0])?.sync_all()
            }
            // To drop dirty pages, the kernel starts their writeback as its flusher would.
            Step::WriteBack(path, pages) => {
                let [start, end] = [pages.start, pages.end].map(|page| (page * PAGE) as i64);
                let advice = PosixFadviseAdvice::POSIX_FADV_DONTNEED;
                Ok(posix_fadvise(self.file(path)?, start, end - start, advice)?)
            }
            // A direct read has the cached page written first, and promises nothing for it.
            Step::Flush(path, page) => {
                let file = File::options()
                    .read(true)
                    .custom_flags(libc::O_DIRECT)
                    .open(self.folder.join(path))?;
                let mut buffer = [0; 2 * BLOCK];
                let aligned = buffer.as_ptr().align_offset(BLOCK);
                file.read_at(&mut buffer[aligned..][..BLOCK], page * PAGE)?;
                self.readers.push(file);
                Ok(())
            }
            Step::Idle => loop {
                let before = self.logged()?;
                sleep(Duration::from_millis(2 * SHORT_DELAY_MS));
                if self.logged()? == before {
                    return Ok(());
                }
            },
        }
    }

    pub fn call(&mut self, call: &Call) -> io::Result<()> {
        let folder = self.folder.clone();
        let at = |path: &String| folder.join(path);
        match call {
            Call::Create(path) => {
                let file = File::create_new(at(path))?;
                self.open.insert(file.metadata()?.ino(), file);
                Ok(())
            }
            Call::Mkdir(path) => fs::create_dir(at(path)),
            Call::Write { path, offset, len, byte, mode } => {
                let bytes = vec![*byte; *len as usize];
                let flag = match mode {
                    WriteMode::Buffered => return self.file(path)?.write_all_at(&bytes, *offset),
                    WriteMode::Sync => libc::O_SYNC,
                    WriteMode::DataSync => libc::O_DSYNC,
                };
                let file = File::options().write(true).custom_flags(flag).open(at(path))?;
                file.write_all_at(&bytes, *offset)
            }
            Call::Truncate(path, len) => self.file(path)?.set_len(*len),
            Call::Rename(from, to) => fs::rename(at(from), at(to)),
            Call::Link(from, to) => fs::hard_link(at(from), at(to)),
            Call::Remove(path) if at(path).is_dir() => fs::remove_dir(at(path)),
            Call::Remove(path) => fs::remove_file(at(path)),
            Call::Fsync(path) => File::open(at(path))?.sync_all(),
            Call::Fdatasync(path) => File::open(at(path))?.sync_data(),
            Call::Syncfs => Ok(syncfs(File::open(&folder)?)?),
            Call::Close(path) => {
                self.open.remove(&fs::metadata(at(path))?.ino());
                Ok(())
            }
        }
    }

    fn file(&mut self, path: &str) -> io::Result<&File> {
        let path = self.folder.join(path);
        Ok(match self.open.entry(fs::metadata(&path)?.ino()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => place.insert(File::options().write(true).open(path)?),
        })
    }
}
