//! The rules about processes that get in each other's way.

use std::collections::HashMap;

use super::{Cause, Evidence, Explanation, Fix, found};
use crate::disk::{Change, Entry, Ino, Op, Paths};
use crate::fault::Race;

pub fn no_barrier(evidence: &Evidence) -> Option<Explanation> {
    (evidence.by_reader() && evidence.fault().race() == Some(Race::EarlyReader)).then_some(())?;
    let started = evidence.steps.iter().find(|step| step.actor == evidence.options.ranks)?.event;
    let (_, change) = evidence.trace.changes().find(|(index, _)| {
        *index >= started && evidence.trace.events[*index].actor < evidence.options.ranks
    })?;
    let summary = format!(
        "a rank returns from the save while another has yet to finish {}",
        evidence.name(change.ino())
    );
    found(Cause::NoBarrier, &[change.ino()], summary, Fix::EndWithBarrier)
}

/// The save removes an old checkpoint, as it should, while a load is still at work on it.
pub fn pruned_under_reader(evidence: &Evidence) -> Option<Explanation> {
    evidence.by_reader().then_some(())?;
    let (trace, old) = (evidence.trace, Paths::new(&evidence.trace.base));
    let started = evidence.steps.iter().find(|step| step.actor == evidence.options.ranks)?.event;
    let during = started..evidence.moment().begun(trace);
    let (_, change) = trace.changes().find(|(index, change)| {
        let ino = change.ino();
        during.contains(index)
            && matches!(change, Change::Unlink { .. } | Change::Rename { .. })
            && trace.base.get(ino).is_ok()
            && evidence.complete.find(old.of(ino)).is_none()
            && evidence.holds_read_file(ino, &old)
    })?;
    let summary = format!(
        "{} is removed while a load is using it, and the load does not turn to the new checkpoint",
        evidence.masks.quoted(&old.of(change.ino()))
    );
    found(Cause::PrunedUnderReader, &[change.ino()], summary, Fix::RetryLoad)
}

pub fn shared_file(evidence: &Evidence) -> Option<Explanation> {
    let savers = evidence.options.ranks * evidence.writers;
    // A reader trips over a file that is written in place, however many write it.
    (!evidence.by_reader()).then_some(())?;
    let mut writers = HashMap::new();
    let mut altered = evidence.trace.changes().filter(|(index, change)| {
        change.alters_content() && evidence.trace.events[*index].actor < savers
    });
    let (_, change) = altered.find(|(index, change)| {
        let actor = evidence.trace.events[*index].actor;
        *writers.entry(change.ino()).or_insert(actor) != actor && evidence.is_read(change.ino())
    })?;
    let ino = change.ino();
    let renamed_from = evidence.trace.changes().find_map(|(index, change)| match change {
        Change::Rename { from, ino: moved, .. }
            if *moved == ino
                || evidence
                    .paths_after(index)
                    .ancestry(ino)
                    .any(|entry| entry.folder == *moved) =>
        {
            Some((index, from))
        }
        _ => None,
    });
    if let Some((index, from)) = renamed_from {
        return shared_temp_name(evidence, index, from, ino);
    }
    let fix = match evidence.writers {
        1 => Fix::OneRankPerFile,
        _ => Fix::StageOrLock,
    };
    found(
        Cause::SharedFile,
        &[ino],
        format!("two processes write to {} at once", evidence.name(ino)),
        fix,
    )
}

/// A rank empties a file that another rank of the same save has written. With one writer nothing
/// would be overwritten, so this comes before the rules about a fault's place in the save.
pub fn written_by_two_ranks(evidence: &Evidence) -> Option<Explanation> {
    let is_cut_off =
        evidence.fault().family().interrupts() && evidence.writers == 1 && !evidence.by_reader();
    is_cut_off.then_some(())?;
    let (mut makers, events) = (HashMap::new(), &evidence.whole.events);
    let end = evidence.start + evidence.moment().begun(evidence.trace);
    let ino =
        evidence.whole.changes().take_while(|(at, _)| *at < end).find_map(|(at, change)| {
            match change {
                Change::Create { ino, .. } => makers.insert(*ino, events[at].actor).and(None),
                Change::Resize { ino, len: 0 } => {
                    let is_anothers =
                        makers.get(ino).is_some_and(|maker| *maker != events[at].actor);
                    (is_anothers
                        && at >= evidence.start
                        && evidence.is_read(*ino)
                        && evidence.is_opened(*ino))
                    .then_some(*ino)
                }
                _ => None,
            }
        })?;
    let summary = format!(
        "two ranks each write {}, so one truncates what the other has finished",
        evidence.name(ino)
    );
    found(Cause::SharedFile, &[ino], summary, Fix::OneRankPerFile)
}

/// One process reads a file, another replaces it, and the first then replaces that in its turn.
pub fn lost_update(evidence: &Evidence) -> Option<Explanation> {
    let (events, savers) = (&evidence.trace.events, evidence.options.ranks * evidence.writers);
    let renames = evidence.trace.changes().filter_map(|(index, change)| match change {
        Change::Rename { ino, to, replaced, .. } => Some((index, *ino, to, (*replaced)?)),
        _ => None,
    });
    let renames: Vec<_> = renames.collect();
    let has_read = |actor, ino| {
        events.iter().any(|event| {
            event.actor == actor && matches!(event.op, Op::Read { ino: read, .. } if read == ino)
        })
    };
    let (_, ino, ..) = renames.iter().find(|(last, ino, _, lost)| {
        let actor = events[*last].actor;
        let mut first = renames
            .iter()
            .filter(|(first, made, ..)| made == lost && events[*first].actor != actor);
        actor < savers
            && evidence.is_read(*ino)
            && !has_read(actor, *lost)
            && first.any(|(.., old)| has_read(actor, *old))
    })?;
    let summary = format!(
        "two processes each read, change and replace {}, so the change of one is lost",
        evidence.name(*ino)
    );
    found(Cause::LostUpdate, &[*ino], summary, Fix::LockAroundUpdate)
}

/// One save renames a file that its rival made, having removed or lost its own of that name.
pub fn taken_temp(evidence: &Evidence) -> Option<Explanation> {
    let writer = |index: usize| evidence.trace.events[index].actor / evidence.options.ranks;
    let mut makers = HashMap::new();
    evidence.trace.changes().find_map(|(index, change)| match change {
        Change::Create { ino, entry: Some(entry), .. } => {
            makers.insert((*ino, entry), writer(index));
            None
        }
        Change::Rename { ino, from, .. } => {
            let maker = *makers.get(&(*ino, from))?;
            let is_temp =
                evidence.complete.find(evidence.paths_after(index).of_entry(from)).is_none();
            (maker != writer(index) && is_temp).then_some(())?;
            shared_temp_name(evidence, index, from, *ino)
        }
        _ => None,
    })
}

fn shared_temp_name(
    evidence: &Evidence,
    event: usize,
    temp: &Entry,
    ino: Ino,
) -> Option<Explanation> {
    let summary = format!(
        "two processes write to the same temp name, {}",
        evidence.masks.quoted(&evidence.paths_after(event).of_entry(temp))
    );
    found(Cause::SharedTempName, &[ino], summary, Fix::UniqueTempName)
}
