//! The control of a save that stores several versions in a row.

use std::sync::Arc;

use super::save::{Saved, save};
use super::stage::Stage;
use super::subject::{Rest, Subject};
use crate::error::{Error, Result};
use crate::explain::TempNames;
use crate::fault::StableWords;
use crate::history::AFTER_EXIT;
use crate::judge::SaveOutcome;
use crate::live::Storage;
use crate::workload::{Epoch, Runner};

/// Records that control. `single` is the subject of one save, which supplies the references.
pub fn in_a_row(runner: Runner, single: Subject) -> Result<Subject> {
    let Stage { version, previous, ref control, .. } = *single.stage;
    let runner = Runner { row: runner.scenario.options.saves, ..runner };
    let record = |runner, epoch| save(runner, &control.trace.base, version, None, epoch);
    let runs =
        [(Runner { with_sources: true, ..runner }, Epoch::Attempt(0)), (runner, Epoch::Repeat)];
    let mut runs =
        runner.pool.map(&runs, |(runner, epoch)| record(*runner, *epoch).map(Saved::new))?;
    let works_only_locally = runs[0].conduct.outcome == SaveOutcome::Failed
        && runner.storage.is_unusual()
        && record(Runner { storage: Storage::default(), ..runner }, Epoch::Repeat)?.said.outcome
            == SaveOutcome::Ok;
    if !works_only_locally {
        runs.iter().try_for_each(|saved| check(saved, version, version + runner.row - 1))?;
    }
    let temp_names = TempNames::between(&runs[0].trace, &runs[1].trace);
    let words = Arc::new(StableWords::between(&runs[0].trace, &runs[1].trace));
    let control = runs.swap_remove(0);
    let stage = Stage { version, previous, earlier: Vec::new(), control, works_only_locally };
    let acks = stage.control.conduct.acknowledged.acks.iter().filter(|ack| ack.event != AFTER_EXIT);
    let rests =
        acks.map(|ack| Rest { at: *ack, name: format!("version {}", ack.version) }).collect();
    let ran = runner.load(&stage.control.disk, Epoch::Load)?;
    let [before, _] = single.loads;
    let loads = [before, single.references.loaded(runner, stage.last(), ran)];
    let subject =
        Subject::new(stage, single.references, loads, temp_names, words, single.load_moves_on);
    Ok(Subject { rests, nodes: single.nodes, ..subject })
}

fn check(saved: &Saved, first: u64, last: u64) -> Result<()> {
    let said = &saved.conduct.message;
    let mut acks = saved.conduct.acknowledged.acks.iter();
    Err(Error::Workload(match saved.conduct.outcome {
        SaveOutcome::Ok if acks.any(|ack| ack.event != AFTER_EXIT) => return Ok(()),
        SaveOutcome::Ok => "the save acknowledges no version. With --saves, a command stores SAVECHECK_VERSION to SAVECHECK_LAST_VERSION, and after each it writes that number and a newline to the descriptor SAVECHECK_ACKS".into(),
        SaveOutcome::Hung => format!("saving versions {first} to {last} in a row passes the timeout without any fault:\n{said}"),
        _ => format!("saving versions {first} to {last} in a row fails without any fault:\n{said}"),
    }))
}
