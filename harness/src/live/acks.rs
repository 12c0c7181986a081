//! The acknowledgements of a process that saves several versions, placed in the trace.
//!
//! The process appends them to a file in memory, which is read before each event is recorded. So an
//! acknowledgement is never placed before an operation that had been answered when it was written.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

const LONGEST_READ: usize = 1 << 14;

#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    pub actor: usize,
    pub version: u64,
    /// How many events came before the acknowledgement.
    pub event: usize,
    /// The bytes in files that had been removed by then, and were still open.
    pub held: u64,
}

#[derive(Default)]
pub(super) struct Receipts {
    /// Each process's file, and how much of it has been read.
    files: Vec<(usize, Arc<File>, u64)>,
    pub all: Vec<Receipt>,
}

impl Receipts {
    pub fn watch(&mut self, actor: usize, file: Arc<File>) {
        self.files.push((actor, file, 0));
    }

    /// Reads the new lines, which came after `event` events. Fails with a line that is not a
    /// version.
    pub fn take(&mut self, event: usize, held: impl Fn() -> u64) -> Result<(), Vec<u8>> {
        for (actor, file, read) in &mut self.files {
            let mut bytes = [0; LONGEST_READ];
            let len = file.read_at(&mut bytes, *read).unwrap_or(0);
            let Some(end) = bytes[..len].iter().rposition(|byte| *byte == b'\n') else { continue };
            *read += end as u64 + 1;
            for line in bytes[..end].split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii) {
                let version =
                    str::from_utf8(line).ok().and_then(|line| line.parse().ok()).ok_or(line)?;
                self.all.push(Receipt { actor: *actor, version, event, held: held() });
            }
        }
        Ok(())
    }
}
