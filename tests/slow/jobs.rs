//! `savecheck job`: an unchanged command, struck and restarted.

use crate::support::jobs::*;
use crate::support::*;

#[test]
fn a_job_that_cannot_be_judged_is_turned_away_with_the_cause() {
    if lacks_python() {
        return;
    }
    job("", "--checkpoints step-*")
        .exits(2)
        .says("--checkpoints step-* matches nothing")
        .says("state");
    job("", "--max-lost 1").exits(2).says("--max-lost counts steps");
    job("", "--progress step").exits(2).says("must have one group");
    job("", "--progress (").exits(2).says("is not a regular expression");
    job("", r"--progress step(\d+)").exits(2).says("--progress finds 0 steps");
    job("", "--result final/*.pt")
        .exits(2)
        .says("--result final/*.pt matches nothing")
        .says("progress.log");
    let shell = |script| {
        Lab::new().savecheck(&["job", "--timeout", "1", "--", "sh", "-c", script]).exits(2)
    };
    shell("echo no data >&2; exit 4").says("fails without any fault").says("no data");
    shell("echo done > {dir}/final").says("the job saves no checkpoint");
    shell("true").says("writes nothing in the folder");
    shell("touch {dir}/a; sleep 100").says("the job does not end");
    Lab::new()
        .savecheck(&["job", "--", "no-such-program"])
        .exits(2)
        .says("cannot find the job's program");
    Lab::new()
        .python("open('ran', 'w')\nraise SystemExit(9)", &[], "")
        .exits(2)
        .says("savecheck job");
}

#[test]
fn at_length_a_restart_that_is_slow_but_within_the_timeout_is_not_called_hung() {
    if !lacks_python() {
        job("slow-to-tidy", "--result total --faults kill --jobs 8").exits(0).holds("atomic/kill");
    }
}
