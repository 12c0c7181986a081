//! Lists a folder from the live disk, so that the order is the run's and not the scratch folder's.
//!
//! The real descriptor only keeps the position, which `dup`, `fork` and `lseek` then treat rightly.

use nix::errno::Errno;

use super::descriptors::Need;
use super::resolve::Visit;
use super::translate::{Action, Sequel, or_pass};
use crate::disk::Listed;
use crate::syscall::EntryLayout;

/// The inode, the position and the length, before the name.
const HEADER: usize = 18;

impl Visit<'_> {
    pub(super) fn list(
        &mut self,
        fd: i32,
        (address, room): (u64, u32),
        layout: EntryLayout,
    ) -> Result<Action, Errno> {
        let ino = or_pass!(self.open_file(fd, Need::Nothing));
        let start = self.tracee.position(fd);
        let call = self.call()?;
        let inode = call.disk().get(ino)?;
        or_pass!((inode.is_folder() && inode.links > 0).then_some(()));
        let listing = if start == 0 { call.list(ino) } else { call.list_again(ino) }?;
        let rest = &listing[listing.partition_point(|listed| listed.position <= start)..];
        let (mut bytes, mut position) = (Vec::new(), start);
        // Names with one position go together, or the later ones would be skipped.
        for alike in rest.chunk_by(|a, b| a.position == b.position) {
            let records: Vec<_> = alike.iter().flat_map(|listed| record(listed, layout)).collect();
            if bytes.len() + records.len() > room as usize {
                break;
            }
            bytes.extend(records);
            position = alike[0].position;
        }
        if bytes.is_empty() {
            return if rest.is_empty() { Ok(Action::Answer(0)) } else { Err(Errno::EINVAL) };
        }
        self.tracee.put(address, &bytes)?;
        Ok(Action::Make(Sequel::SeeksInstead { position, result: bytes.len() as i64 }))
    }
}

fn record(listed: &Listed, layout: EntryLayout) -> Vec<u8> {
    let (name, kind) = (listed.name.as_encoded_bytes(), (listed.mode >> 12) as u8);
    let len = (HEADER + name.len() + 2).next_multiple_of(8);
    let mut record = [listed.ino, listed.position].map(u64::to_le_bytes).concat();
    record.extend((len as u16).to_le_bytes());
    record.extend((layout == EntryLayout::TypeFirst).then_some(kind));
    record.extend(name);
    record.resize(len, 0);
    if layout == EntryLayout::TypeLast {
        record[len - 1] = kind;
    }
    record
}
