//! A FUSE mount that is one file: an image whose every write is logged.
//!
//! It is served by a process of its own, since one that waits for its own mount cannot be killed.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use fuser::{
    Config, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, INodeNo, LockOwner, OpenFlags,
    ReplyAttr, ReplyData, ReplyEmpty, ReplyOpen, ReplyWrite, Request, Session, WriteFlags,
};
use nix::mount::{MntFlags, umount2};
use nix::sched::{CloneFlags, unshare};

use super::image::{BLOCK, BlockWrite, IMAGE_SIZE};

#[derive(clap::Args)]
pub struct Device {
    pub image: PathBuf,
    pub log: PathBuf,
    /// The file to mount over.
    pub path: PathBuf,
    pub data_delay_ms: u64,
}

pub struct Server<'a> {
    process: Child,
    path: &'a Path,
}

impl Device {
    pub fn start(&self) -> Result<Server<'_>> {
        File::create(&self.path)?;
        let mut process = Command::new(std::env::current_exe()?)
            .arg("serve")
            .args([&self.image, &self.log, &self.path])
            .arg(self.data_delay_ms.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut ready = process.stdout.take().expect("it is piped");
        let server = Server { process, path: &self.path };
        ready.read_exact(&mut [0]).context("the logging device did not start")?;
        Ok(server)
    }

    /// Serves until standard input ends, as it does however the parent dies.
    pub fn serve(&self) -> Result<()> {
        let image = File::options().read(true).write(true).open(&self.image)?;
        let data_delay = Duration::from_millis(self.data_delay_ms);
        let logger = Logger { image, log: File::create(&self.log)?, data_delay };
        let session = Session::new(logger, &self.path, &Config::default())?;
        // As the last in the parent's namespace, this process would unmount the filesystem under
        // test on its way out, and wait for itself to serve the writes.
        unshare(CloneFlags::CLONE_NEWNS)?;
        std::thread::spawn(|| session.run());
        writeln!(io::stdout())?;
        io::copy(&mut io::stdin(), &mut io::sink())?;
        Ok(())
    }
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        // Whatever fails here ends with the namespace.
        let _ = umount2(self.path, MntFlags::MNT_DETACH);
        let _ = self.process.wait();
    }
}

struct Logger {
    image: File,
    log: File,
    data_delay: Duration,
}

impl Logger {
    fn store(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        // Runs write nothing but letters, and no metadata consists of those alone.
        let is_data = bytes.iter().all(|byte| *byte == 0 || byte.is_ascii_alphabetic())
            && bytes.iter().any(|byte| *byte != 0);
        if is_data {
            sleep(self.data_delay);
        }
        self.image.write_all_at(bytes, offset)?;
        // One request of file data can stop after any of its blocks.
        let step = if is_data { BLOCK } else { bytes.len().max(1) };
        let mut parts = bytes.chunks(step).zip((offset..).step_by(step));
        parts.try_for_each(|(bytes, offset)| BlockWrite { offset, bytes }.append_to(&self.log))
    }
}

impl Filesystem for Logger {
    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let attributes = FileAttr {
            ino,
            size: IMAGE_SIZE,
            blocks: IMAGE_SIZE / 512,
            atime: UNIX_EPOCH,
            mtime: UNIX_EPOCH,
            ctime: UNIX_EPOCH,
            crtime: UNIX_EPOCH,
            kind: FileType::RegularFile,
            perm: 0o600,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            flags: 0,
            blksize: BLOCK as u32,
        };
        reply.attr(&Duration::from_secs(3600), &attributes);
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.opened(FileHandle(0), FopenFlags::FOPEN_DIRECT_IO);
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let mut bytes = vec![0; size as usize];
        match self.image.read_at(&mut bytes, offset) {
            Ok(len) => reply.data(&bytes[..len]),
            Err(error) => reply.error(error.into()),
        }
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        bytes: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        match self.store(offset, bytes) {
            Ok(()) => reply.written(bytes.len() as u32),
            Err(error) => reply.error(error.into()),
        }
    }

    fn fsync(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        reply.ok();
    }
}
