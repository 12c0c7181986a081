//! The safe saver as a strategy.

use std::io;
use std::num::NonZeroUsize;

use savecheck_safe::{load, save};

use super::Strategy;
use super::single_file::FILE;

pub const KEEP: NonZeroUsize = NonZeroUsize::new(2).unwrap();

pub const SAFE: Strategy = Strategy {
    name: "safe",
    summary: "commit a checksummed folder, and keep the last two",
    save: |dir, version, payload| save(dir, version, KEEP, &[(FILE, payload)]),
    load: |dir| {
        let mut files = load(dir)?.files;
        files.remove(FILE).ok_or_else(|| io::Error::other(format!("the checkpoint has no {FILE}")))
    },
};
