//! Builds the disk that a moment or a crash leaves.

use std::ops::Range;

use super::{Crash, Model, Moment, Tear, Unit, Units};
use crate::disk::{Change, Content, Disk, SECTOR, Trace};

/// The disk as programs see it at `moment`, which is also what a kill then leaves.
pub fn applied(trace: &Trace, moment: Moment) -> Disk {
    let mut disk = trace.base.clone();
    (0..moment.begun(trace)).for_each(|index| advance(&mut disk, trace, index, moment));
    disk
}

/// The disk once all that will ever be written back has been: without the doomed writes.
pub fn settled(trace: &Trace, model: Model) -> Disk {
    Units::new(trace, model).state(&Crash { at: Moment::End, lost: Vec::new(), torn: Vec::new() })
}

/// How much of the write at `index` has happened at `moment`, if not all.
fn partial(trace: &Trace, index: usize, moment: Moment) -> Option<u64> {
    let write = trace.events[index].op.write()?;
    match moment {
        Moment::During { event, bytes } if event == index => Some(bytes.min(write.data.size())),
        _ => None,
    }
}

fn advance(disk: &mut Disk, trace: &Trace, index: usize, moment: Moment) {
    let event = &trace.events[index];
    match (event.op.change(), partial(trace, index, moment)) {
        (Some(Change::Write(write)), Some(bytes)) => {
            disk.edit(write.ino, |content| content.write(write.offset, &write.data, bytes));
            disk.touch(write.ino, event.time);
        }
        (Some(change), _) => disk.apply(change, event.time),
        (None, _) => {}
    }
}

impl Units<'_> {
    pub fn state(&self, crash: &Crash) -> Disk {
        let trace = self.trace;
        let begun = crash.at.begun(trace);
        let losses = self.losses(crash.at, &crash.lost);
        // `cached` is what programs saw, and so what each sector held when it was written back.
        let (mut cached, mut stored) = (trace.base.clone(), trace.base.clone());
        let mut units = self.all.iter().zip(losses).peekable();
        for (index, change) in trace.changes().take_while(|(index, _)| *index < begun) {
            let time = trace.events[index].time;
            advance(&mut cached, trace, index, crash.at);
            while units.next_if(|(unit, _)| unit.last < index).is_some() {}
            let unit = units.peek().filter(|(unit, _)| unit.first <= index);
            match (change, unit) {
                (Change::Write(write), Some(&(unit, false))) => {
                    let written_to =
                        write.offset + partial(trace, index, crash.at).unwrap_or(write.data.size());
                    let continued = (index + 1..begun.min(unit.last + 1))
                        .any(|later| trace.events[later].op.write().is_some());
                    if !continued {
                        self.land(unit, written_to, crash, &cached, &mut stored);
                        stored.touch(unit.ino, time);
                    }
                }
                // The inode exists for later links and renames, even if its first name is lost.
                (Change::Create { ino, seed, .. }, Some((_, true))) => {
                    stored.apply(
                        &Change::Create { ino: *ino, entry: None, seed: seed.clone() },
                        time,
                    );
                }
                (_, Some((_, true))) => {}
                _ => stored.apply(change, time),
            }
        }
        stored
    }

    fn land(&self, unit: &Unit, written_to: u64, crash: &Crash, cached: &Disk, stored: &mut Disk) {
        let (Some(range), Ok(source)) = (&unit.range, cached.content(unit.ino)) else { return };
        let range = range.start..written_to;
        let whole = Tear { unit: unit.first, size: range.end, missing: Vec::new() };
        let tear = if self.trace.events[unit.first].doomed {
            let size = if self.model.rules().size_before_data { range.end } else { 0 };
            Tear { size, missing: vec![0..u64::MAX; 1], ..whole }
        } else {
            let fair =
                |tear: &&Tear| tear.unit == unit.first && self.can_tear(unit, tear, crash.at);
            crash.torn.iter().find(fair).cloned().unwrap_or(whole)
        };
        stored.edit(unit.ino, |content| land_sectors(content, source, range, &tear));
    }

    pub fn can_tear(&self, unit: &Unit, tear: &Tear, moment: Moment) -> bool {
        let permitted = |range| self.model.can_tear(tear, range, unit.old_len);
        !self.is_forced(unit, moment) && unit.range.as_ref().is_some_and(permitted)
    }
}

fn land_sectors(content: &mut Content, source: &Content, range: Range<u64>, tear: &Tear) {
    let size = content.len().max(tear.size.min(range.end));
    if size > content.len() {
        content.resize(size);
    }
    let end = range.end.next_multiple_of(SECTOR).min(size);
    let mut next = range.start / SECTOR * SECTOR;
    for gap in tear.missing.iter().chain([&(end..end)]) {
        content.splice(source, next..gap.start.min(end));
        next = next.max(gap.end);
    }
}
