//! The control of a save that stores several versions in a row.

use std::sync::Arc;

use super::recording::{Checkpoint, Recording};
use super::save::{Saved, save};
use super::target::Target;
use super::versions::Versions;
use crate::error::{Error, Result};
use crate::explain::TempNames;
use crate::fault::StableWords;
use crate::history::{AFTER_EXIT, Ack};
use crate::judge::SaveOutcome;
use crate::live::Storage;
use crate::workload::{Epoch, Runner};

/// Records that control. `single` is the recording of one save, which supplies the oracle.
pub fn record_several(single: Recording<'_, Versions>) -> Result<Recording<'_, Versions>> {
    let Target { version, ref control, .. } = *single.target;
    let runner = Runner { row: single.runner.scenario.options.saves, ..single.runner };
    let record = |runner, epoch| save(runner, &control.trace.base, version, None, epoch);
    let runs =
        [(Runner { with_sources: true, ..runner }, Epoch::Attempt(0)), (runner, Epoch::Repeat)];
    let mut runs =
        runner.pool.map(&runs, |(runner, epoch)| record(*runner, *epoch).map(Saved::new))?;
    let works_only_locally = runs[0].result.outcome == SaveOutcome::Failed
        && runner.storage.is_unusual()
        && record(Runner { storage: Storage::default(), ..runner }, Epoch::Repeat)?.said.outcome
            == SaveOutcome::Ok;
    if !works_only_locally {
        runs.iter().try_for_each(|saved| check(saved, version, version + runner.row - 1))?;
    }
    let temp_names = TempNames::between(&runs[0].trace, &runs[1].trace);
    let words = Arc::new(StableWords::between(&runs[0].trace, &runs[1].trace));
    let target = Target { works_only_locally, ..Target::first(runs.swap_remove(0)) };
    let acks = target.control.result.acknowledged.acks.iter().filter(|ack| ack.event != AFTER_EXIT);
    let checkpoint =
        |&at: &Ack| Checkpoint { at, name: format!("version {}", at.version), is_reported: true };
    let checkpoints = acks.map(checkpoint).collect();
    let Recording { runner, loads: [before, _], load_moves_on, notes, oracle, .. } = single;
    let oracle = Versions { under_test: target.last(), ..oracle };
    let loads = [before, oracle.loaded(runner, runner.load(&target.control.disk, Epoch::Load)?)];
    let recording = Recording::new(runner, target, loads, temp_names, words, oracle);
    Ok(Recording { checkpoints, load_moves_on, notes, ..recording })
}

fn check(saved: &Saved, first: u64, last: u64) -> Result<()> {
    let said = &saved.result.message;
    let mut acks = saved.result.acknowledged.acks.iter();
    Err(Error::Workload(match saved.result.outcome {
        SaveOutcome::Ok if acks.any(|ack| ack.event != AFTER_EXIT) => return Ok(()),
        SaveOutcome::Ok => "the save acknowledges no version. With --saves, a command stores SAVECHECK_VERSION to SAVECHECK_LAST_VERSION, and after each it writes that number and a newline to the descriptor SAVECHECK_ACKS".into(),
        SaveOutcome::Hung => format!("saving versions {first} to {last} in a row passes the timeout without any fault:\n{said}"),
        _ => format!("saving versions {first} to {last} in a row fails without any fault:\n{said}"),
    }))
}
