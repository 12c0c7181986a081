//! Runs a job again on what a fault has left, to its end.

use std::sync::Arc;

use super::product::{Inspector, Product};
use crate::disk::Disk;
use crate::error::Result;
use crate::explore::memo::{Memo, Observed, unique_id};
use crate::fault::Aim;
use crate::sandbox::{Ran, Termination, worst_of};
use crate::workload::{Epoch, Runner, clear_tmp};

#[derive(Clone)]
pub struct Ending {
    pub status: Termination,
    pub complaint: String,
    /// False if the restart never reached the call that was meant to fail.
    pub fired: bool,
}

pub struct Restart {
    pub run: Observed<Ending>,
    /// `None` unless it succeeded.
    pub product: Option<Product>,
}

pub struct Restarter {
    pub inspector: Inspector,
    runs: Memo<Ending>,
}

impl Restarter {
    pub fn new(inspector: Inspector) -> Self {
        Self { inspector, runs: Memo::default() }
    }

    pub fn restart(
        &self,
        runner: Runner,
        recalls: bool,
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
            let said = Ending { status: exit.status, complaint: runner.complaint(exit), fired };
            let questions = state.observer.map(|it| Arc::new(it.into_questions().without_logs()));
            Ok(Observed { said, trace: state.trace, disk: state.disk, questions, id: unique_id() })
        };
        let input = u64::from(runner.order.reversed);
        let run = if recalls && is_plain { self.runs.recall(input, disk, run) } else { run() }?;
        let succeeded = run.said.status == Termination::Code(0);
        let product = succeeded.then(|| self.inspector.product(runner, recalls, &run.disk));
        Ok(Restart { product: product.transpose()?, run })
    }
}
