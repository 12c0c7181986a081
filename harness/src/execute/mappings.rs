//! What cannot be known of a kill, if the save stores through a mapping.
//!
//! Stores make no call. They reach the disk later, as whole pages in the order of their offsets. A
//! kill between two stores leaves a state that no trace shows, which matters if a load reads it.

use super::trial::Trial;
use crate::crash::Moment;
use crate::disk::{Disk, Event, Ino, Inode};
use crate::fault::{Derivation, Injection, OpKind};
use crate::record::opened;

fn stored_to(event: &Event) -> Option<Ino> {
    event.op.write().filter(|write| write.mapped).map(|write| write.ino)
}

fn is_read(trial: &Trial, ino: Ino) -> bool {
    trial.loaded.questions.is_none() || opened(&trial.loaded, &trial.disk).contains(&ino)
}

/// The file that the load reads, and that the save was about to store to when it was killed.
fn exposed(trial: &Trial) -> Option<(Ino, Moment)> {
    let (Some(Derivation::Kill(moment)), trace) = (&trial.fault().derived, &trial.saved.trace)
    else {
        return None;
    };
    let mut later = trace.events[moment.completed(trace)..].iter();
    let ino = stored_to(later.find(|event| event.op.change().is_some())?)?;
    is_read(trial, ino).then_some((ino, *moment))
}

/// Whether the trial's disk has only some of a mapping's pages, a state that may never occur.
pub fn is_a_guess(trial: &Trial) -> bool {
    let trace = &trial.saved.trace;
    exposed(trial).is_some_and(|(ino, moment)| {
        trace.events[..moment.begun(trace)].last().and_then(stored_to) == Some(ino)
    })
}

/// Whether a slightly later kill could leave states that a load reads and that no trial covers.
pub fn precedes_unknown_states(trial: &Trial) -> bool {
    let (Some(Injection::Kill { site, .. }), control) =
        (&trial.fault().injected, &trial.target.control)
    else {
        return exposed(trial).is_some();
    };
    // A real kill shows the stores so far. Those still to come may follow the call that it stopped.
    let publishes = matches!(site.kind, OpKind::Rename | OpKind::Link);
    let body = |disk: &Disk, ino| disk.get(ino).ok().map(Inode::body_digest);
    !control.trace.mappings_are_in_order()
        && control.trace.events.iter().filter_map(stored_to).any(|ino| {
            body(&trial.disk, ino).is_some_and(|left| Some(left) != body(&control.disk, ino))
                && (publishes && trial.saved.result.struck == Some(ino) || is_read(trial, ino))
        })
}
