//! Runs a job again on what a fault has left, to its end.

use std::sync::Arc;

use super::result::{JobResult, ResultReader};
use crate::disk::Disk;
use crate::error::Result;
use crate::fault::Aim;
use crate::record::{Cache, Observed, unique_id};
use crate::sandbox::{Ran, Termination, worst_of};
use crate::workload::{Epoch, Runner, clear_tmp};

#[derive(Clone)]
pub struct RestartExit {
    pub status: Termination,
    pub complaint: String,
    /// False if the restart never reached the call that was meant to fail.
    pub fired: bool,
}

pub struct Restart {
    pub run: Observed<RestartExit>,
    /// `None` unless it succeeded.
    pub result: Option<JobResult>,
}

pub struct Restarter {
    pub reader: ResultReader,
    runs: Cache<RestartExit>,
}

impl Restarter {
    pub fn new(reader: ResultReader) -> Self {
        Self { reader, runs: Cache::default() }
    }

    pub fn restart(
        &self,
        runner: Runner,
        use_cache: bool,
        disk: &Disk,
        aim: Option<Aim>,
    ) -> Result<Restart> {
        let is_plain = aim.is_none();
        let run = || {
            let Ran { mut state, exits, .. } =
                runner.run(disk, &runner.loads(), aim, Epoch::Load)?;
            clear_tmp(&mut state.disk);
            let exit = worst_of(&exits);
            let fired = is_plain || state.injector.fired;
            let said =
                RestartExit { status: exit.status, complaint: runner.complaint(exit), fired };
            let questions = state.observer.map(|it| Arc::new(it.into_questions().without_logs()));
            Ok(Observed { said, trace: state.trace, disk: state.disk, questions, id: unique_id() })
        };
        let input = u64::from(runner.order.reversed);
        let run =
            if use_cache && is_plain { self.runs.get_or_run(input, disk, run) } else { run() }?;
        let succeeded = run.said.status == Termination::Code(0);
        let result = succeeded.then(|| self.reader.result(runner, use_cache, &run.disk));
        Ok(Restart { result: result.transpose()?, run })
    }
}
