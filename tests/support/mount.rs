//! What the quick and the slow tests of mount share.

use std::fs::{self};
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::*;

/// A lab whose folder `mount` is served by `savecheck mount`.
pub struct Mounted {
    pub lab: Lab,
    pub server: Child,
}

impl Mounted {
    pub fn new() -> Option<Self> {
        Self::with(Lab::new(), &[])
    }

    pub fn with(lab: Lab, flags: &[&str]) -> Option<Self> {
        if lacks("FUSE", works("fuse without namespaces")) {
            return None;
        }
        fs::create_dir(lab.path("mount")).unwrap();
        let mut mount = lab.command(SAVECHECK);
        let mut server =
            mount.args(["mount", "mount"]).args(flags).stderr(Stdio::piped()).spawn().unwrap();
        let mut said = String::new();
        BufReader::new(server.stderr.as_mut().unwrap()).read_line(&mut said).unwrap();
        assert!(said.starts_with("Mounted"), "{said}");
        Some(Self { lab, server })
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        kill(Pid::from_raw(self.server.id() as i32), Signal::SIGTERM).unwrap();
        let status = self.server.wait().unwrap();
        if !std::thread::panicking() {
            assert!(status.success());
            assert_eq!(fs::read_dir(self.lab.path("mount")).unwrap().count(), 0, "it is unmounted");
        }
    }
}
