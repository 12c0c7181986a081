//! Has a cell's init make mounts, since only a process inside the cell can.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use super::channel::{Channel, Order};
use crate::backend::Mounter;
use crate::containment::View;

/// The channel to an init, and the view in which its processes start.
pub struct Init {
    pub channel: Channel,
    /// The view's mount namespace. Without namespaces there is none.
    pub namespace: Option<OwnedFd>,
    views: u64,
}

impl Init {
    pub fn over(channel: Channel) -> Self {
        Self { channel, namespace: None, views: 0 }
    }

    /// Returns the new view's root.
    pub fn change_view(&mut self, view: View) -> io::Result<OwnedFd> {
        let [namespace, root] = self.ask(&Order::View(view), None)?;
        (self.namespace, self.views) = (Some(namespace), self.views + 1);
        Ok(root)
    }

    /// Sends an order with the view and perhaps another namespace, and waits for the answer.
    fn ask<const N: usize>(
        &mut self,
        order: &Order,
        other: Option<BorrowedFd>,
    ) -> io::Result<[OwnedFd; N]> {
        let namespaces = self.namespace.as_ref().map(AsFd::as_fd).into_iter().chain(other);
        self.channel.send(order, &Vec::from_iter(namespaces))?;
        self.channel.ready()?.1.try_into().map_err(|_| io::Error::other("too many files are open"))
    }
}

impl Mounter for Init {
    fn view(&self) -> u64 {
        self.views
    }

    fn mount(&mut self, path: &Path) -> io::Result<[OwnedFd; 2]> {
        self.ask(&Order::Mount(path.into()), None)
    }

    fn carry(&mut self, path: &Path, earlier: BorrowedFd) -> io::Result<OwnedFd> {
        self.ask(&Order::Carry(path.into()), Some(earlier)).map(|[namespace]| namespace)
    }

    fn greet(&mut self, path: &Path, namespace: BorrowedFd) -> io::Result<()> {
        self.ask(&Order::Greet(path.into()), Some(namespace)).map(|[]| ())
    }

    fn knock(&mut self) -> io::Result<()> {
        self.ask(&Order::Knock, None).map(|[]| ())
    }
}
