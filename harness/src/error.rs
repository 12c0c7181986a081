//! Why a run gives no verdict.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The call or the workload is at fault.
    #[error("{0}")]
    Workload(String),
    /// This host cannot run it.
    #[error("{0}")]
    Host(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Turns a failed system call into a host error that says what was being done.
pub trait OnHost<T> {
    fn on_host(self, doing: &str) -> Result<T>;
}

impl<T, E: std::fmt::Display> OnHost<T> for Result<T, E> {
    fn on_host(self, doing: &str) -> Result<T> {
        self.map_err(|cause| Error::Host(format!("cannot {doing}: {cause}")))
    }
}
