//! Stands in for the bucket in a build without the feature `s3`.

use std::io;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::Driver;
use crate::disk::keys::Address;
use crate::live::Live;

pub fn driver(
    _: Box<dyn Driver>,
    _: Arc<Live>,
    _: Address,
    _: TcpListener,
    _: OwnedFd,
) -> io::Result<Box<dyn Driver>> {
    Err(io::Error::other("savecheck was built without its feature `s3`"))
}
