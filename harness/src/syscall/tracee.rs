//! Looks into a stopped thread: its memory, and what `/proc` says of its descriptors.

use std::ffi::OsString;
use std::fs;
use std::io::{IoSlice, IoSliceMut};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

use crate::disk::PAGE;

/// A needed field that this `/proc` folder lacks. If none is lacking, a `Tracee` misses a field
/// only when its thread or descriptor has gone, and the kernel then refuses the call itself.
pub fn field_that_proc_lacks(process: &Path) -> Option<&'static str> {
    let read = |file: PathBuf| fs::read(file).ok();
    let descriptors = fs::read_dir(process.join("fdinfo")).into_iter().flatten().flatten();
    let descriptor = descriptors.map(|item| item.path()).find_map(read).unwrap_or_default();
    let status = read(process.join("status")).unwrap_or_default();
    let needs = [(&descriptor, "pos:"), (&descriptor, "flags:"), (&status, "Umask:")];
    needs.into_iter().find(|(text, name)| number_in(text, name, 10).is_none()).map(|(_, name)| name)
}

fn number_in(text: &[u8], name: &str, radix: u32) -> Option<u64> {
    String::from_utf8_lossy(text)
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix(name)?.trim(), radix).ok())
}

#[derive(Clone, Copy)]
pub struct Tracee(pub Pid);

impl Tracee {
    pub fn proc(self, item: impl AsRef<Path>) -> PathBuf {
        Path::new(&format!("/proc/{}", self.0)).join(item)
    }

    /// The link that stands for a descriptor, or for the working folder.
    pub fn link(self, fd: i32) -> PathBuf {
        if fd == libc::AT_FDCWD { self.proc("cwd") } else { self.proc(format!("fd/{fd}")) }
    }

    pub fn bytes(self, address: u64, len: usize) -> Result<Vec<u8>, Errno> {
        let mut bytes = vec![0; len];
        let remote = [RemoteIoVec { base: address as usize, len }];
        let read = if len == 0 {
            0
        } else {
            process_vm_readv(self.0, &mut [IoSliceMut::new(&mut bytes)], &remote)?
        };
        if read == len { Ok(bytes) } else { Err(Errno::EFAULT) }
    }

    pub fn words(self, address: u64, count: usize) -> Result<Vec<u64>, Errno> {
        Ok(self
            .bytes(address, count * 8)?
            .as_chunks()
            .0
            .iter()
            .map(|word| u64::from_ne_bytes(*word))
            .collect())
    }

    pub fn poke(self, address: u64, word: u64) {
        let _ = nix::sys::ptrace::write(self.0, address as _, word as _);
    }

    pub fn string(self, mut address: u64) -> Result<OsString, Errno> {
        let mut string = Vec::new();
        while string.len() < libc::PATH_MAX as usize {
            // The next page may not be mapped.
            let bytes = self.bytes(address, (PAGE - address % PAGE).min(256) as usize)?;
            let end = bytes.iter().position(|byte| *byte == 0);
            string.extend(&bytes[..end.unwrap_or(bytes.len())]);
            if end.is_some() {
                return Ok(OsString::from_vec(string));
            }
            address += bytes.len() as u64;
        }
        Err(Errno::ENAMETOOLONG)
    }

    fn field(self, file: &str, name: &str, radix: u32) -> Option<u64> {
        number_in(&fs::read(self.proc(file)).ok()?, name, radix)
    }

    pub fn position(self, fd: i32) -> u64 {
        self.field(&format!("fdinfo/{fd}"), "pos:", 10).unwrap_or(0)
    }

    pub fn flags(self, fd: i32) -> i32 {
        self.field(&format!("fdinfo/{fd}"), "flags:", 8).unwrap_or(0) as i32
    }

    pub fn umask(self) -> u32 {
        self.field("status", "Umask:", 8).unwrap_or(0o022) as u32
    }

    /// The id of its process.
    pub fn leader(self) -> Option<Pid> {
        self.field("status", "Tgid:", 10).map(|id| Pid::from_raw(id as i32))
    }

    pub fn descriptors(self) -> Vec<i32> {
        let items = fs::read_dir(self.proc("fd")).into_iter().flatten().flatten();
        items.filter_map(|item| item.file_name().to_str()?.parse().ok()).collect()
    }

    pub fn maps(self) -> Vec<u8> {
        fs::read(self.proc("maps")).unwrap_or_default()
    }

    pub fn put(self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        let written = process_vm_writev(self.0, &[IoSlice::new(bytes)], &remote)?;
        if written == bytes.len() { Ok(()) } else { Err(Errno::EFAULT) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proc_without_a_position_or_a_umask_is_noticed() {
        let process = tempfile::tempdir().unwrap();
        fs::create_dir(process.path().join("fdinfo")).unwrap();
        let lacks_after = |file, text| {
            fs::write(process.path().join(file), text).unwrap();
            field_that_proc_lacks(process.path())
        };
        assert_eq!(lacks_after("fdinfo/0", "flags:\t02\n"), Some("pos:"));
        assert_eq!(lacks_after("fdinfo/0", "pos:\t0\nflags:\t02\n"), Some("Umask:"));
        assert_eq!(lacks_after("status", "Name:\tsh\nUmask:\t0022\n"), None);
    }
}
