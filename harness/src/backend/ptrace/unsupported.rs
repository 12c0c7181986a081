//! Stands in for the ptrace backend on processors whose system calls it does not know.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use nix::unistd::Pid;

use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::live::Live;

pub enum Tracers {}

impl Tracers {
    pub fn new(_: Arc<Live>, _: PathBuf, _: PathBuf) -> Result<Self> {
        Err(Error::Host(format!(
            "the ptrace backend supports x86_64 only, and this processor is {}",
            std::env::consts::ARCH
        )))
    }

    pub fn filter(&self) -> Vec<u64> {
        match *self {}
    }

    pub fn prepare(&mut self, _: &Disk) -> Result<()> {
        match *self {}
    }

    pub fn attach(&mut self, _: usize, _: Pid, _: OwnedFd) -> Result<()> {
        match *self {}
    }

    pub fn threads(&self) -> Vec<i32> {
        match *self {}
    }

    pub fn finish(&mut self, _: bool) -> Result<()> {
        match *self {}
    }
}
