//! Why a run gives no verdict.

use crate::disk::scratch_folder;
use crate::wording::Wording;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The call or the workload is at fault.
    #[error("{0}")]
    Workload(String),
    /// The workload cannot be judged, and what to do about that depends on the front end.
    #[error("{}", .0.worded(Wording::Command))]
    Unfit(Unfit),
    /// This host cannot run it.
    #[error("{0}")]
    Host(String),
    #[error("savecheck was interrupted before it had a result")]
    Interrupted,
    #[error("--time-limit passed before the runs without faults were over, so nothing was tried")]
    OutOfTime,
}

/// `what` names a run, such as "the save of version 2". `said` is its own message.
#[derive(Clone, Debug)]
pub enum Unfit {
    Hangs { what: String, timeout: f64, said: String },
    WritesNothing { what: String },
    HistoryIsWrong { version: u64, said: String },
    LoadsLikeNothing { version: u64 },
}

impl Unfit {
    fn worded(&self, wording: Wording) -> String {
        match self {
            Self::Hangs { what, timeout, said } => format!(
                "{what} hangs without any fault: it passed the timeout of {timeout} s. {} raises that.\n{said}",
                wording.setting("timeout")
            ),
            Self::WritesNothing { what } => format!(
                "{what} writes nothing under {}. Save there, and wait for the writing to end{}",
                wording.either("SAVECHECK_DIR, the folder under test", "the folder that it is given"),
                wording.either(
                    ". In a command, single quotes keep your own shell from expanding $SAVECHECK_DIR",
                    ""
                )
            ),
            Self::HistoryIsWrong { version, said } => format!(
                "version {version} does not load as itself without any fault: the load {said}\nTo test that save, use {} {}",
                wording.either("--history", "a `history` of"),
                version - 1
            ),
            Self::LoadsLikeNothing { version } => format!(
                "the load gives the same for version {version} as before any save. {}",
                wording.either(
                    "It must read from SAVECHECK_DIR, and give what it loaded",
                    "Where there is no checkpoint it must give `None` or an error"
                )
            ),
        }
    }
}

impl Error {
    pub fn scratch_is_full(cause: &std::io::Error) -> Self {
        Self::Host(format!(
            "the checkpoint does not fit in the scratch folder {}: {cause}. Free some space there, or set SAVECHECK_SCRATCH to a larger folder",
            scratch_folder().display()
        ))
    }

    pub fn is_hosts(&self) -> bool {
        matches!(self, Self::Host(_) | Self::Interrupted | Self::OutOfTime)
    }

    pub fn worded(&self, wording: Wording) -> String {
        match self {
            Self::Unfit(unfit) => unfit.worded(wording),
            _ => self.to_string(),
        }
    }
}

impl From<Unfit> for Error {
    fn from(unfit: Unfit) -> Self {
        Self::Unfit(unfit)
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Turns the call or the workload away.
pub fn refuse<T>(complaint: impl Into<String>) -> Result<T> {
    Err(Error::Workload(complaint.into()))
}

/// Turns a failed system call into a host error that says what was being done.
pub trait OnHost<T> {
    fn on_host(self, doing: &str) -> Result<T>;
}

impl<T, E: std::fmt::Display> OnHost<T> for Result<T, E> {
    fn on_host(self, doing: &str) -> Result<T> {
        self.map_err(|cause| Error::Host(format!("cannot {doing}: {cause}")))
    }
}
