//! What the quick and the slow tests of jobs share.

use crate::support::*;

pub const JOB: &str = include_str!("workloads/job.py");

/// `command` is what follows the interpreter.
pub fn job_in(lab: &Lab, flaw: &str, flags: &str, command: &str) -> Done {
    lab.write("job.py", JOB);
    let mut call = lab.command(SAVECHECK);
    call.args(["job", "--depth", "quick"]).args(flags.split_whitespace()).env("FLAW", flaw);
    lab.finish(call.args(["--", interpreter()]).args(command.split_whitespace()))
}

pub fn job(flaw: &str, flags: &str) -> Done {
    job_in(&Lab::new(), flaw, flags, "job.py {dir}")
}
