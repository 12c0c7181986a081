//! The safe saver as a strategy.

use std::io;
use std::path::Path;

use savecheck_safe::{Bytes, Store};

use super::Strategy;
use super::single_file::FILE;

pub const KEEP: usize = 2;

pub const SAFE: Strategy = Strategy {
    name: "safe",
    summary: "commit a checksummed folder, and keep the last two",
    save: |dir, version, payload| {
        Store::new(dir).keep(KEEP).save(version, |draft| draft.write(FILE, payload))?;
        Ok(())
    },
    load: |dir| Ok(load(dir)?.to_vec()),
};

pub(super) fn load(dir: &Path) -> io::Result<Bytes> {
    Ok(Store::new(dir).load(|checkpoint| checkpoint.read(FILE))?.value)
}
