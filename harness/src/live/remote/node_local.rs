//! Each node has a local disk of its own, at the same path.
//!
//! The first node's is the folder itself. Each other node's is a folder in it, which no listing shows.

use std::path::Path;

use nix::errno::Errno;

use crate::disk::{Disk, Entry, Ino, Listed, Paths, ROOT, Unsupported};
use crate::live::Call;
use crate::live::filesystem::{Filesystem, Result};

pub(super) struct NodeLocal;

/// The name of the folder that stands for the disk of any node but the first.
pub fn disk_of(node: usize) -> String {
    format!("(node {node})")
}

/// Whether another of `nodes` has something at the place of `entry`.
fn is_on_another_node(disk: &Disk, entry: &Entry, nodes: usize) -> bool {
    let path = Paths::new(disk).of_entry(entry);
    let mut parts = path.iter();
    let (top, inside) = (Path::new(parts.next().unwrap_or_default()), parts.as_path());
    let inside =
        (1..nodes).find_map(|node| inside.strip_prefix(disk_of(node)).ok()).unwrap_or(inside);
    let disks = (1..nodes).map(|node| top.join(disk_of(node))).chain([top.into()]);
    disks.into_iter().any(|own| disk.find(own.join(inside)).is_some())
}

impl Filesystem for NodeLocal {
    fn lookup(
        &self,
        call: &mut Call,
        entry: &Entry,
        found: Result<Ino>,
        _: &dyn Fn() -> bool,
    ) -> Result<Ino> {
        match (found, call.node()) {
            (Ok(top), node @ 1..) if entry.folder == ROOT => {
                call.find(top, disk_of(node).as_ref()).or(found)
            }
            (Err(Errno::ENOENT), _)
                if entry.folder != ROOT
                    && is_on_another_node(call.disk(), entry, call.state.storage.nodes) =>
            {
                Err(call.refuse(Unsupported::OtherNode, entry.folder, Errno::ENOENT))
            }
            _ => found,
        }
    }

    fn list(&self, call: &mut Call, ino: Ino) -> Result<Vec<Listed>> {
        let mut listed = call.disk().listing(ino, call.state.order)?;
        let hidden = Vec::from_iter((1..call.state.storage.nodes).map(disk_of));
        listed.retain(|it| !hidden.iter().any(|name| *it.name == **name));
        Ok(listed)
    }
}
