//! For a save of many like files: learns whether its load or its retry tells some of them apart.

use super::recording::Recording;
use super::save::save;
use crate::crash::{Moment, applied};
use crate::disk::Hasher;
use crate::error::Result;
use crate::fault::{Treatments, stood_for, treatments};
use crate::workload::{Epoch, clear_tmp};

/// `None` if the save has no such files, or if a load reads them before the save has gone on to
/// commit them, since it may check one less well than the others. That load and the retry follow a
/// kill just after the last is written.
pub fn treated_elsewhere<O>(recording: &Recording<O>) -> Result<Option<Treatments>> {
    let Recording { runner, target, loads, needed, .. } = recording;
    let trace = &target.control.trace;
    let many = stood_for(trace, needed, &needed.inodes(trace), &Treatments::new());
    let own = treatments(trace, needed);
    let kinds = std::collections::HashSet::<_>::from_iter(many.iter().map(|ino| own[ino]));
    let last =
        trace.changes().rfind(|(_, it)| it.alters_content() && kinds.contains(&own[&it.ino()]));
    let Some((last, _)) = last else { return Ok((!many.is_empty()).then(Treatments::new)) };
    let mut left = applied(trace, Moment::before(last + 1));
    clear_tmp(&mut left);
    let early = runner.load(&left, Epoch::Load)?.state.trace;
    let is_written = |ino| trace.changes().any(|(_, it)| it.ino() == ino && it.alters_content());
    if early.events.iter().map(|it| it.op.ino()).any(|ino| many.contains(&ino) && is_written(ino)) {
        return Ok(None);
    }
    let retry = save(*runner, &left, target.version, None, Epoch::Attempt(1))?;
    let others = [&loads[1].trace, &retry.trace].map(|run| treatments(run, needed));
    // The retry numbers its own new files as the save did those that it had yet to make.
    let of_the_retry = |ino| others[1].get(&ino).filter(|_| left.get(ino).is_ok());
    let both = |ino| (ino, Hasher::of((others[0].get(&ino), of_the_retry(ino))));
    Ok(Some(own.into_keys().map(both).collect()))
}
