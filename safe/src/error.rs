//! What a store's calls fail with.

use std::io::{self, ErrorKind};

/// Why a save or a load failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Nothing has been saved yet, so starting afresh is right.
    #[error("there is no checkpoint yet")]
    NoCheckpoint,
    /// No checkpoint has the step that was asked for, or none has a loss.
    #[error("there is no such checkpoint")]
    NoMatch,
    /// There are checkpoints and none loads, so starting afresh would hide a loss.
    #[error("every checkpoint is damaged or rejected: {}", .0.join("; "))]
    AllDamaged(Vec<String>),
    /// The only checkpoints are another saver's, such as this one.
    #[error("the store has no checkpoint of its own, but it has {0:?}")]
    Foreign(String),
    /// The store's root is a URL.
    #[error("{0:?} is a URL: mount the bucket, and give a path in the mount")]
    Url(String),
    /// An error of the filesystem, the writer or the reader.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Only [`Error::NoCheckpoint`] becomes `NotFound` by this.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Io(error) => error,
            Error::NoCheckpoint => Self::new(ErrorKind::NotFound, error),
            Error::AllDamaged(_) | Error::Foreign(_) => Self::new(ErrorKind::InvalidData, error),
            Error::NoMatch | Error::Url(_) => Self::new(ErrorKind::InvalidInput, error),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("rejected ({0})")]
pub struct Rejection(String);

/// The error that a reader returns to be given the next checkpoint.
pub fn reject(reason: impl Into<String>) -> io::Error {
    io::Error::other(Rejection(reason.into()))
}
