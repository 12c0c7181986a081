//! What to run on a real filesystem, and what came of it.

use std::fmt;
use std::ops::Range;

use savecheck_conformance::litmus::{Call, Listing};
use serde::{Deserialize, Serialize};

/// The delay of most runs that have one.
pub const SHORT_DELAY_MS: u64 = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub origin: Origin,
    pub setup: Vec<Call>,
    pub steps: Vec<Step>,
    /// How long the device holds back each write of file data, so that commits overtake it.
    pub data_delay_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Origin {
    Litmus(String),
    Generated { seed: u64 },
}

/// A call of the save, or something that the kernel may do at any time and the model is not told.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Call(Call),
    /// Commits the journal or the transaction, without writing back any file.
    Commit,
    /// Starts writing back these pages of a file.
    WriteBack(String, Range<u64>),
    /// Writes back this page of a file, and waits for it.
    Flush(String, u64),
    /// Waits until the device is idle.
    Idle,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Recording {
    pub run: Run,
    /// What the filesystem held after recovery, with no block write of the run, one, two and so on.
    pub cuts: Vec<Listing>,
    /// For each step, how many block writes there had been when it returned.
    pub marks: Vec<usize>,
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Litmus(name) => write!(out, "the litmus save \"{name}\""),
            Self::Generated { seed } => write!(out, "the sequence of seed {seed}"),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Call(Call::Write { path, offset, len, byte, mode }) => {
                write!(
                    out,
                    "Write({path:?}, {offset}..{}, {}, {mode:?})",
                    offset + len,
                    *byte as char
                )
            }
            Self::Call(call) => write!(out, "{call:?}"),
            background => write!(out, "[{background:?}]"),
        }
    }
}
