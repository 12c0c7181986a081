//! What a store's calls fail with.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use nix::libc::{EACCES, EINVAL, EMLINK, ENOSYS, EOPNOTSUPP, EPERM, EXDEV};

/// The ways in which a mount says that it has no such call. 524 is the kernel's own ENOTSUPP.
const REFUSED: [i32; 8] = [EPERM, EACCES, ENOSYS, EOPNOTSUPP, EINVAL, EXDEV, EMLINK, 524];

pub fn is_refusal(error: &io::Error) -> bool {
    error.raw_os_error().is_some_and(|code| REFUSED.contains(&code))
}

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
    /// The storage cannot replace this path in one step, for this reason.
    #[error("{0:?} cannot be replaced atomically, and is unchanged: {1}. Use a Store")]
    NotAtomic(PathBuf, String),
    /// An error of the filesystem, the writer or the reader.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    /// For the call that would have replaced the path.
    pub(crate) fn of_replacing(path: &Path, error: io::Error) -> Self {
        if is_refusal(&error) || error.kind() == ErrorKind::ResourceBusy {
            return Self::NotAtomic(path.into(), error.to_string());
        }
        error.into()
    }
}

pub fn refusal(problem: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, problem)
}

/// Only [`Error::NoCheckpoint`] becomes `NotFound` by this.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Io(error) => error,
            Error::NoCheckpoint => Self::new(ErrorKind::NotFound, error),
            Error::AllDamaged(_) | Error::Foreign(_) => Self::new(ErrorKind::InvalidData, error),
            Error::NotAtomic(..) => Self::new(ErrorKind::Unsupported, error),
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
