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
use crate::workload::{Epoch, Runner};

/// Records that control. `single` is the subject of one save, which supplies the references.
pub fn in_a_row(runner: Runner, single: Subject) -> Result<Subject> {
    let Stage { version, previous, ref control, .. } = *single.stage;
    let runner = Runner { row: runner.scenario.options.saves, ..runner };
    let runs =
        [(Runner { with_sources: true, ..runner }, Epoch::Attempt(0)), (runner, Epoch::Repeat)];
    let mut runs = runner.pool.map(&runs, |(runner, epoch)| {
        let saved = Saved::new(save(*runner, &control.trace.base, version, None, *epoch)?);
        let (said, last) = (&saved.conduct.message, version + runner.row - 1);
        let acks = saved.conduct.acknowledged.acks.iter().filter(|ack| ack.event != AFTER_EXIT);
        Err(Error::Workload(match saved.conduct.outcome {
            SaveOutcome::Ok if acks.count() > 0 => return Ok(saved),
            SaveOutcome::Ok => "the save acknowledges no version. With --saves, a command stores SAVECHECK_VERSION to SAVECHECK_LAST_VERSION, and after each it writes that number and a newline to the descriptor SAVECHECK_ACKS".into(),
            SaveOutcome::Hung => format!("saving versions {version} to {last} in a row passes the timeout without any fault:\n{said}"),
            _ => format!("saving versions {version} to {last} in a row fails without any fault:\n{said}"),
        }))
    })?;
    let temp_names = TempNames::between(&runs[0].trace, &runs[1].trace);
    let words = Arc::new(StableWords::between(&runs[0].trace, &runs[1].trace));
    let control = runs.swap_remove(0);
    let stage =
        Stage { version, previous, earlier: Vec::new(), control, works_only_locally: false };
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
