//! Checkpoints that survive a full disk, a kill, a power cut, a rival and a damaged copy.
//!
//! ```
//! use std::fs;
//!
//! use savecheck_safe::{Error, Store};
//!
//! # let root = tempfile::tempdir()?;
//! let store = Store::new(&root).keep(5);
//! store.save(1200, |draft| fs::write(draft.folder().join("model.bin"), b"weights"))?;
//!
//! let weights = match store.load(|checkpoint| fs::read(checkpoint.folder()?.join("model.bin"))) {
//!     Ok(loaded) => loaded.value,
//!     Err(Error::NoCheckpoint) => Vec::new(),
//!     Err(error) => return Err(error),
//! };
//! assert_eq!(weights, b"weights");
//! # Ok::<(), Error>(())
//! ```
//!
//! Nothing has to fit in memory. For what does, [`Draft::write`] and [`Reader::read`] are faster,
//! since they checksum the bytes on their way.
//!
//! [`atomic`] replaces one file or folder, for a program that keeps a layout of its own.
//!
//! The layout, the locks and the manifest are those of the Python module `savecheck.safe`, so each
//! reads what the other wrote, and they can be rivals. The crate runs on Linux.
#![warn(missing_docs)]

mod atomic;
mod checksum;
#[doc(hidden)]
pub mod described;
mod disk;
mod error;
mod file;
mod layout;
mod load;
mod manifest;
mod mount;
mod permissions;
mod prune;
mod save;
mod staging;
mod swap;
mod whole;

use std::io;
use std::path::{Path, PathBuf};

pub use atomic::atomic;
pub use error::{Error, reject};
pub use file::Bytes;
pub use layout::Checkpoint;
use load::Choice;
pub use load::{Loaded, Reader, verify};
use prune::Retention;
pub use save::{Draft, Saved};

/// Each further attempt means that a rival has committed meanwhile.
const ATTEMPTS: usize = 100;

/// The checkpoints in one folder.
#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
    retention: Retention,
}

impl Store {
    /// A store that keeps every checkpoint. The first save makes the folder.
    pub fn new(root: impl AsRef<Path>) -> Self {
        Self { root: root.as_ref().into(), retention: Retention { last: None, best: 0 } }
    }

    /// Has each save prune all but the last `count` checkpoints, the best and the pinned ones.
    ///
    /// # Panics
    ///
    /// If `count` is 0.
    #[must_use]
    pub fn keep(mut self, count: usize) -> Self {
        assert!(count > 0, "a store must keep at least 1 checkpoint");
        self.retention.last = Some(count);
        self
    }

    /// Spares the `count` checkpoints with the lowest loss from pruning.
    #[must_use]
    pub fn keep_best(mut self, count: usize) -> Self {
        self.retention.best = count;
        self
    }

    /// Makes what `write` leaves the newest checkpoint, and returns once that is on the disk.
    /// If `write` fails, nothing has changed.
    pub fn save(
        &self,
        step: u64,
        write: impl FnOnce(&Draft) -> io::Result<()>,
    ) -> Result<Saved, Error> {
        Ok(save::save(self.root()?, self.retention, step, None, write)?)
    }

    /// As [`save`](Self::save), with a loss to rank it by. One that is not finite counts as none.
    pub fn save_with_loss(
        &self,
        step: u64,
        loss: f64,
        write: impl FnOnce(&Draft) -> io::Result<()>,
    ) -> Result<Saved, Error> {
        let loss = loss.is_finite().then_some(loss);
        Ok(save::save(self.root()?, self.retention, step, loss, write)?)
    }

    /// What `read` returns for the newest checkpoint that is intact and that it does not [`reject`].
    ///
    /// `read` is called again if a checkpoint turns out to be damaged, or a rival prunes it.
    pub fn load<T>(&self, read: impl FnMut(&Reader) -> io::Result<T>) -> Result<Loaded<T>, Error> {
        load::load(self.root()?, Choice::Newest, read)
    }

    /// As [`load`](Self::load), among the checkpoints of one step.
    pub fn load_step<T>(
        &self,
        step: u64,
        read: impl FnMut(&Reader) -> io::Result<T>,
    ) -> Result<Loaded<T>, Error> {
        load::load(self.root()?, Choice::Step(step), read)
    }

    /// As [`load`](Self::load), from the lowest loss up.
    pub fn load_best<T>(
        &self,
        read: impl FnMut(&Reader) -> io::Result<T>,
    ) -> Result<Loaded<T>, Error> {
        load::load(self.root()?, Choice::Best, read)
    }

    /// The checkpoints, newest first. They have not been verified.
    pub fn checkpoints(&self) -> Result<Vec<Checkpoint>, Error> {
        let found = layout::checkpoints(self.root()?)?;
        if found.is_empty() {
            load::refuse_hidden_checkpoints(&self.root)?;
        }
        Ok(found)
    }

    /// Keeps the newest checkpoint of this step from being pruned.
    pub fn pin(&self, step: u64) -> Result<(), Error> {
        let newest = &self.of_step(step)?[0];
        if !newest.pinned {
            disk::create_synced(&disk::suffixed(&newest.folder, layout::PINNED), &b"\n"[..])?;
        }
        Ok(disk::sync(&self.root)?)
    }

    /// Lets the next save prune the checkpoints of this step.
    pub fn unpin(&self, step: u64) -> Result<(), Error> {
        for checkpoint in self.of_step(step)? {
            disk::remove_file(&disk::suffixed(&checkpoint.folder, layout::PINNED))?;
        }
        Ok(())
    }

    fn of_step(&self, step: u64) -> Result<Vec<Checkpoint>, Error> {
        let mut found = self.checkpoints()?;
        found.retain(|checkpoint| checkpoint.step == step);
        if found.is_empty() { Err(Error::NoMatch) } else { Ok(found) }
    }

    fn root(&self) -> Result<&Path, Error> {
        local(&self.root)
    }
}

fn local(path: &Path) -> Result<&Path, Error> {
    let text = path.to_string_lossy();
    match text.split_once(":/") {
        Some((scheme, _)) if !scheme.contains('/') => Err(Error::Url(text.into_owned())),
        _ => Ok(path),
    }
}
