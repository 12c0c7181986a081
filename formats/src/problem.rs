//! Why a file cannot be read.

use std::io::{self, ErrorKind};

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Damaged(String),
    /// It may be whole, but is past a limit of these readers.
    #[error("{0}")]
    PastLimit(String),
    /// The storage has failed, which says nothing about the file.
    #[error("{0}")]
    Io(io::Error),
}

pub type Result<T> = std::result::Result<T, Problem>;

pub fn damaged<T>(why: impl Into<String>) -> Result<T> {
    Err(Problem::Damaged(why.into()))
}

pub fn past_limit<T>(why: impl Into<String>) -> Result<T> {
    Err(Problem::PastLimit(why.into()))
}

pub fn cut_short<T>(size: u64, stated: impl std::fmt::Display) -> Result<T> {
    damaged(format!("cut short ({size} bytes, and its header says {stated})"))
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            _ if error.raw_os_error().is_some() => Self::Io(error),
            ErrorKind::UnexpectedEof => Self::Damaged("cut short".into()),
            _ => Self::Damaged(error.to_string()),
        }
    }
}
