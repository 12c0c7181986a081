//! What cannot be known of a save that stores through a mapping.
//!
//! A store makes no call. It reaches the disk later, in a whole page, so a save that dies between
//! two stores leaves a state that no trace shows. That matters only if what follows depends on the
//! stores. To learn that, the mapped pages are filled in several ways, noise among them, and the
//! load and the next save are run on each. Any difference is a gap and never a finding, since the
//! state that shows it may never occur.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::executor::Executor;
use super::follow_up::Then;
use super::trial::Trial;
use crate::crash::{Moment, applied};
use crate::disk::{Change, Disk, Event, Ino, Inode, Trace};
use crate::error::{Error, Result};
use crate::fault::{Derivation, Family, Injection, OpKind};
use crate::judge::is_whole;
use crate::record::opened;
use crate::sample::{Rng, thin};

/// How much of the stores a page has.
#[derive(Clone, Copy, Debug)]
enum Fill {
    All,
    None,
    FirstHalf,
    SecondHalf,
    /// Stands for whatever a later store has overwritten, such as a flag that is set and cleared.
    Noise,
}

const FILLS: [Fill; 5] = [Fill::All, Fill::None, Fill::FirstHalf, Fill::SecondHalf, Fill::Noise];

impl Executor<'_> {
    /// Whether the disk of `trial` has only some pages of a mapping, and that makes a difference.
    pub(super) fn is_a_guess(&self, trial: &Trial) -> Result<bool> {
        let trace = &trial.saved.trace;
        let Some((ino, moment)) = next_store(trial) else { return Ok(false) };
        let has_begun = trace.events[..moment.begun(trace)].last().and_then(stored_to) == Some(ino);
        Ok(has_begun && self.with_other_stores(trial, &[ino].into())?.is_some())
    }

    /// A trial that shows that the kill of `trial`, a few stores earlier or later, ends otherwise.
    pub fn unseen_kill(&self, trial: &Trial) -> Result<Option<Trial>> {
        let control = &trial.target.control;
        let Some(Injection::Kill { site, .. }) = &trial.fault().injected else {
            let file = next_store(trial).map(|(ino, _)| ino);
            return self.with_other_stores(trial, &BTreeSet::from_iter(file));
        };
        if control.trace.mappings_are_in_order() {
            return Ok(None);
        }
        // A real kill shows the stores so far. Those still to come may follow the call that it stopped.
        let body = |disk: &Disk, ino| disk.get(ino).ok().map(Inode::body_digest);
        let mut unfinished: BTreeSet<_> =
            control.trace.events.iter().filter_map(stored_to).collect();
        // A file that is changed in place can have other stores even if it ends as it is now.
        unfinished.retain(|&ino| {
            let is_in_place = is_stored_in_place(&control.trace, ino);
            body(&trial.disk, ino)
                .is_some_and(|left| is_in_place || Some(left) != body(&control.disk, ino))
        });
        let published = trial.saved.result.struck.filter(|ino| {
            matches!(site.kind, OpKind::Rename | OpKind::Link) && unfinished.contains(ino)
        });
        for event in published.into_iter().flat_map(|ino| namings(&control.trace, ino)) {
            let later = self.killed_before(trial, event + 1)?;
            if let Some(other) = self.with_other_stores(&later, &unfinished)? {
                return Ok(Some(other));
            }
        }
        self.with_other_stores(trial, &unfinished)
    }

    /// A store that finds the disk full kills the save, at a moment that the trace of `control` may
    /// not show. Tells whether that can do harm, and how many moments were left out.
    pub fn unseen_shortage(&self, control: &Trial) -> Result<(bool, usize)> {
        let trace = &control.target.control.trace;
        let takes_space = |event: &Event| event.space.cost > 0 && stored_to(event).is_some();
        if trace.mappings_are_in_order() || !trace.events.iter().any(takes_space) {
            return Ok((false, 0));
        }
        let (all, effort) = (moments_while_mapped(trace), self.recording.effort(Family::Enospc));
        let left_out = all.len().saturating_sub(effort.trials);
        for (event, files) in thin(all, effort.trials, &mut effort.rng(Family::Enospc)) {
            let trial = self.killed_before(control, event)?;
            if !is_whole(trial.outcomes().load) || self.with_other_stores(&trial, &files)?.is_some()
            {
                return Ok((true, 0));
            }
        }
        Ok((false, left_out))
    }

    /// The save that `like` strikes, as its trace without faults has it before `event`.
    fn killed_before(&self, like: &Trial, event: usize) -> Result<Trial> {
        let (target, moment) = (&like.target, Moment::before(event));
        let (fault, disk) =
            (Derivation::Kill(moment).into(), applied(&target.control.trace, moment));
        self.examine(target, &target.control, &fault, disk, Then::GoOn)
    }

    /// `trial` with other stores in `files`, if any make its load or its next save go otherwise.
    fn with_other_stores(&self, trial: &Trial, files: &BTreeSet<Ino>) -> Result<Option<Trial>> {
        let is_read = trial.loaded.questions.is_none()
            || opened(&trial.loaded, &trial.disk).iter().any(|ino| files.contains(ino));
        let next = trial.follow_ups.first().filter(|next| {
            next.target.control.trace.events.iter().any(|event| files.contains(&event.op.ino()))
        });
        if files.is_empty() || !is_read && next.is_none() {
            return Ok(None);
        } else if !trial.load_kind.checks_content {
            return Ok(Some(trial.clone()));
        }
        let then = if next.is_some() { Then::GoOn } else { Then::Stop };
        for fill in FILLS {
            let disk = filled(&trial.disk, &trial.target.control.trace, files, fill)
                .map_err(|cause| Error::scratch_is_full(&cause))?;
            let other = self.examine(&trial.target, &trial.saved, trial.fault(), disk, then)?;
            if other.loaded.said.answer != trial.loaded.said.answer
                || next
                    .zip(other.follow_ups.first())
                    .is_some_and(|(a, b)| a.outcomes() != b.outcomes())
            {
                return Ok(Some(other));
            }
        }
        Ok(None)
    }
}

fn stored_to(event: &Event) -> Option<Ino> {
    event.op.write().filter(|write| write.mapped).map(|write| write.ino)
}

/// The events that give `ino` a further name.
fn namings(trace: &Trace, ino: Ino) -> impl Iterator<Item = usize> {
    let names = move |change: &Change| {
        matches!(change, Change::Rename { .. } | Change::Link { .. }) && change.ino() == ino
    };
    trace.changes().filter(move |(_, change)| names(change)).map(|(event, _)| event)
}

/// Whether `ino` was there before the save, or got its name before its last page was written back.
fn is_stored_in_place(trace: &Trace, ino: Ino) -> bool {
    let is_stored_after = |event| trace.events[event..].iter().any(|it| stored_to(it) == Some(ino));
    trace.base.get(ino).is_ok() || namings(trace, ino).last().is_some_and(is_stored_after)
}

/// The file that the save was about to store to, if `trial` is a kill that is derived from its trace.
fn next_store(trial: &Trial) -> Option<(Ino, Moment)> {
    let (Some(Derivation::Kill(moment)), trace) = (&trial.fault().derived, &trial.saved.trace)
    else {
        return None;
    };
    let mut later = trace.events[moment.completed(trace)..].iter();
    Some((stored_to(later.find(|event| event.op.change().is_some())?)?, *moment))
}

/// Each change before which a store may have come, with the files that it may have gone to: those
/// that have been used, and whose last page has yet to be written back.
fn moments_while_mapped(trace: &Trace) -> Vec<(usize, BTreeSet<Ino>)> {
    let events = || trace.events.iter().enumerate();
    let last: BTreeMap<_, _> =
        events().filter_map(|(at, event)| Some((stored_to(event)?, at))).collect();
    let (mut mapped, mut moments) = (BTreeSet::new(), Vec::new());
    for (at, event) in events() {
        let goes_on = at > 0
            && stored_to(event).is_some()
            && stored_to(event) == stored_to(&trace.events[at - 1]);
        if event.op.change().is_some() && !goes_on && !mapped.is_empty() {
            moments.push((at, mapped.clone()));
        }
        match last.get(&event.op.ino()) {
            Some(last) if at < *last => mapped.insert(event.op.ino()),
            _ => mapped.remove(&event.op.ino()),
        };
    }
    moments
}

/// `disk`, with `fill` in those pages of `files` that `control` stores to.
fn filled(disk: &Disk, control: &Trace, files: &BTreeSet<Ino>, fill: Fill) -> io::Result<Disk> {
    let (mut disk, mut so_far, mut before) = (disk.clone(), control.base.clone(), BTreeMap::new());
    for event in &control.events {
        if let Some(write) = event.op.write().filter(|it| it.mapped && files.contains(&it.ino))
            && let (Ok(mut content), Ok(unstored)) =
                (disk.content(write.ino).cloned(), so_far.content(write.ino))
        {
            let len = write.data.size().min(content.len().saturating_sub(write.offset));
            let unstored = before.entry(write.ino).or_insert_with(|| unstored.clone());
            let mut bytes = unstored.read(write.offset..write.offset + len);
            bytes.resize(len as usize, 0);
            fill.apply(&mut bytes, &write.data.bytes(0, len as usize));
            content.write_bytes(write.offset, &bytes)?;
            disk.edit(write.ino, |old| *old = content);
        }
        event.op.change().into_iter().for_each(|change| so_far.apply(change, event.time));
    }
    Ok(disk)
}

impl Fill {
    /// Takes `bytes` from what they were before the stores some way towards `stored`.
    fn apply(self, bytes: &mut [u8], stored: &[u8]) {
        let mut changed = (0..bytes.len()).filter(|at| bytes[*at] != stored[*at]);
        let middle = changed.nth(changed.clone().count() / 2).unwrap_or(0);
        let part = match self {
            Self::All => 0..bytes.len(),
            Self::None => 0..0,
            Self::FirstHalf => 0..middle,
            Self::SecondHalf => middle..bytes.len(),
            Self::Noise => return Rng::with_seed(0).fill(bytes),
        };
        bytes[part.clone()].copy_from_slice(&stored[part]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::script;

    #[test]
    fn each_fill_changes_only_the_mapped_bytes_of_the_chosen_file() {
        let base = script::disk("write index --aaaa--; write other aaaa");
        let (control, _) = script::run(&base, "store index --bbbb; store other bbbb");
        let [index, other] = ["index", "other"].map(|name| script::ino(&base, name));
        let [all, none, first, second, noise] = FILLS.map(|fill| {
            let disk = filled(&base, &control, &[index].into(), fill).unwrap();
            assert_eq!(disk.content(other).unwrap().to_vec(), b"aaaa");
            disk.content(index).unwrap().to_vec()
        });
        assert_eq!(
            [all, none, first, second],
            [b"--bbbb--", b"--aaaa--", b"--bbaa--", b"--aabb--"]
        );
        assert!(noise.ends_with(b"--") && !noise.starts_with(b"--"));
    }

    #[test]
    fn a_fill_does_not_lengthen_a_file_that_the_kill_left_short() {
        let base = script::disk("write index a");
        let (control, _) = script::run(&base, "append index aaa; store index bbbb");
        let index = script::ino(&base, "index");
        let disk = filled(&base, &control, &[index].into(), Fill::All).unwrap();
        assert_eq!(disk.content(index).unwrap().to_vec(), b"b");
    }

    #[test]
    fn a_store_may_come_at_any_change_from_a_files_first_use_to_its_last_page() {
        let base = script::disk("write index a; write log a");
        let save = "append log b; read index; append log c; store index b; append log d";
        let moments = moments_while_mapped(&script::run(&base, save).0);
        let index = BTreeSet::from([script::ino(&base, "index")]);
        assert_eq!(moments, [(3, index.clone()), (4, index)]);
    }
}
