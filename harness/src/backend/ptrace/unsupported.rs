//! Stands in for the ptrace backend on processors whose system calls it does not know.

use std::path::PathBuf;
use std::sync::Arc;

use super::Driver;
use crate::containment::Guard;
use crate::error::{Error, Result};
use crate::live::Live;

pub fn driver(_: Arc<Live>, _: Arc<Guard>, _: PathBuf, _: PathBuf) -> Result<Box<dyn Driver>> {
    Err(Error::Host(format!(
        "the ptrace backend supports x86_64 and aarch64 only, and this processor is {}",
        std::env::consts::ARCH
    )))
}
