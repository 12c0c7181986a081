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

/// Each once, in order.
pub fn causes(done: &Done) -> Vec<&str> {
    let findings = done.scenario()["findings"].as_array().unwrap().iter();
    let causes = findings.map(|finding| finding["cause"].as_str().unwrap());
    Vec::from_iter(std::collections::BTreeSet::from_iter(causes))
}

/// `savecheck job` on `workloads/habits.py`, with `habits` for its arguments.
pub fn with_habits(lab: &Lab, habits: &str, flags: &str) -> Done {
    lab.write("habits.py", include_str!("workloads/habits.py"));
    let mut call = lab.command(SAVECHECK);
    call.args(["job", "--depth", "quick"]).args(shlex::split(flags).unwrap());
    lab.finish(
        call.args(["--", interpreter(), "habits.py", "{dir}"]).args(habits.split_whitespace()),
    )
}
