//! The exit codes.

use std::process::ExitCode;

use console::style;
use savecheck_harness::error::Error;
use savecheck_harness::report::Verdict;
use savecheck_harness::text::visible;

pub const HELP: &str = "\
Exit status:
  0  every required guarantee held
  1  a required guarantee is broken
  2  the call or the workload is at fault
  3  no verdict: the host cannot run it, or too little was tested";

/// In rising order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Held,
    NoVerdict,
    Broken,
    Misuse,
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Pass => Self::Held,
            Verdict::Fail => Self::Broken,
            Verdict::Inconclusive => Self::NoVerdict,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Held => 0,
            Exit::Broken => 1,
            Exit::Misuse => 2,
            Exit::NoVerdict => 3,
        })
    }
}

/// Prints the error. Any but a host's is the caller's fault.
pub fn report(error: &anyhow::Error) -> Exit {
    crate::render::eprint(&format!(
        "{} {}\n",
        style("error:").red().bold().for_stderr(),
        visible(format!("{error:#}").trim_end().as_bytes(), true)
    ));
    if error.downcast_ref().is_some_and(Error::is_hosts) { Exit::NoVerdict } else { Exit::Misuse }
}

pub fn complain(error: &anyhow::Error) -> ExitCode {
    report(error).into()
}
