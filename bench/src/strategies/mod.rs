//! The built-in strategies: small, real savers that `savecheck demo`, `savecheck bench` and the tests run.

use std::io;
use std::ops::Deref;
use std::path::Path;

pub mod safe;
pub mod single_file;

/// A way to store one payload in a folder, and to get the latest one back.
#[derive(Clone, Copy)]
pub struct Strategy {
    pub name: &'static str,
    pub summary: &'static str,
    /// Takes the folder, the version (1, 2, ...) and the payload.
    pub save: fn(&Path, u64, &[u8]) -> io::Result<()>,
    pub load: fn(&Path) -> io::Result<Vec<u8>>,
}

impl Strategy {
    /// As `load`, but the payload stays where the strategy read it, so that no copy is timed.
    pub(crate) fn load_in_place(&self, dir: &Path) -> io::Result<Box<dyn Deref<Target = [u8]>>> {
        Ok(if self.name == safe::SAFE.name {
            Box::new(safe::load(dir)?)
        } else {
            Box::new((self.load)(dir)?)
        })
    }
}

/// The strategies built into the command, from the least careful to the most.
pub const BUILT_IN: &[Strategy] = &[
    single_file::IN_PLACE,
    single_file::RENAME,
    single_file::FSYNC_RENAME,
    single_file::FSYNC_RENAME_FSYNC,
    single_file::CHECKSUMMED,
    safe::SAFE,
];

/// The built-in strategy of this name.
pub fn built_in(name: &str) -> Option<&'static Strategy> {
    BUILT_IN.iter().find(|strategy| strategy.name == name)
}
