//! Builds the disk that a moment or a crash leaves.

use std::collections::HashMap;
use std::ops::Range;

use super::model::Growth;
use super::{Crash, Model, Moment, Tear, Unit, Units};
use crate::disk::{Change, Content, Disk, Entry, Ino, Inquiry, PAGE, Time, Trace};

/// The disk as programs see it at `moment`, which is also what a kill then leaves.
pub fn applied(trace: &Trace, moment: Moment) -> Disk {
    let mut disk = trace.base.clone();
    (0..moment.begun(trace)).for_each(|index| advance(&mut disk, trace, index, moment));
    disk
}

/// The trace of `events` alone, from the disk that those before them have left.
pub fn part(trace: &Trace, events: Range<usize>) -> Trace {
    let events = events.start.min(events.end)..events.end.min(trace.events.len());
    let mut part = Trace::new(applied(trace, Moment::before(events.start)));
    part.events = trace.events.get(events.clone()).unwrap_or_default().into();
    let inquiries = trace.inquiries.iter().filter(|inquiry| events.contains(&inquiry.after));
    part.inquiries.extend(inquiries.map(|it| Inquiry { after: it.after - events.start, ..*it }));
    part
}

/// The disk once all that will ever be written back has been: without the doomed writes.
pub fn settled(trace: &Trace, model: Model) -> Disk {
    Units::new(trace, model).state(&Crash::lossless(Moment::End))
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
        let mut replay = Replay {
            units: self,
            crash,
            cached: trace.base.clone(),
            stored: trace.base.clone(),
            stalled: false,
            cut_off: HashMap::new(),
            stale_past_end: Vec::new(),
            lingering: Vec::new(),
            unmoved: Vec::new(),
        };
        let mut units = self.all.iter().zip(self.losses(crash.at, &crash.lost)).peekable();
        for (index, change) in trace.changes().take_while(|(index, _)| *index < begun) {
            advance(&mut replay.cached, trace, index, crash.at);
            while units.next_if(|(unit, _)| unit.last < index).is_some() {}
            match units.peek().filter(|(unit, _)| unit.first <= index) {
                Some(&(unit, true)) => replay.lose(unit, index, change),
                Some(&(unit, false)) => replay.keep(unit, index, change),
                None => replay.stored.apply(change, trace.events[index].time),
            }
        }
        replay.finish()
    }
}

struct Replay<'a> {
    units: &'a Units<'a>,
    crash: &'a Crash,
    /// What programs saw, and so what each sector held when it was written back.
    cached: Disk,
    stored: Disk,
    /// Whether any metadata has been lost so far.
    stalled: bool,
    /// Where a lost truncation ended each file. Later writes past it went to other blocks.
    cut_off: HashMap<Ino, u64>,
    /// Files that a truncation left with old bytes past their end.
    stale_past_end: Vec<Ino>,
    /// Links that were taken away, and that come back if nothing else has their name in the end.
    lingering: Vec<(Entry, Ino, Time)>,
    /// The events of the lost renames whose file was stored under its old name.
    unmoved: Vec<usize>,
}

impl Replay<'_> {
    fn finish(mut self) -> Disk {
        for ino in self.stale_past_end {
            self.stored.edit(ino, |content| content.resize(content.len()));
        }
        // A file does not vanish because another took the name that it was to leave: it has left.
        for event in self.unmoved.iter().map(|&index| &self.units.trace.events[index]) {
            if let Some(Change::Rename { ino, to, replaced, .. }) = event.op.change()
                && self.stored.get(*ino).is_ok_and(|inode| inode.links == 0)
                && [None, *replaced].contains(&self.stored.lookup(to.folder, &to.name).ok())
            {
                self.stored.apply(&Change::Link { ino: *ino, entry: to.clone() }, event.time);
            }
        }
        for (entry, ino, time) in self.lingering.into_iter().rev() {
            if self.stored.lookup(entry.folder, &entry.name).is_err() {
                self.stored.apply(&Change::Link { ino, entry }, time);
            }
        }
        self.stored
    }

    fn keep(&mut self, unit: &Unit, index: usize, change: &Change) {
        let (trace, at) = (self.units.trace, self.crash.at);
        let time = trace.events[index].time;
        match change {
            Change::Write(write) => {
                let mut rest = index + 1..at.begun(trace).min(unit.last + 1);
                if !rest.any(|later| trace.events[later].op.write().is_some()) {
                    let len = partial(trace, index, at).unwrap_or(write.data.size());
                    self.land_run(unit, write.offset + len);
                    self.stored.touch(unit.ino, time);
                }
            }
            // Truncating a file to its own length does not store that length.
            Change::Resize { ino, len } if *len == unit.old_len => {
                self.stored.touch(*ino, time);
            }
            Change::Resize { ino, .. } => {
                let before = self.stored.content(*ino).cloned().unwrap_or_default();
                self.stored.apply(change, time);
                if let Some((zeroed, tear)) = unit.zeroed.clone().zip(self.tear(unit))
                    && !tear.missing.is_empty()
                {
                    self.stored.edit(*ino, |content| {
                        content.splice(&before, zeroed.start..zeroed.end.next_multiple_of(PAGE))
                    });
                    self.stale_past_end.push(*ino);
                }
            }
            Change::Rename { ino, replaced: Some(_), exchange: false, .. }
                if self.units.model.rules().replacing_stores_length =>
            {
                if let Ok(len) = self.cached.content(*ino).map(Content::len) {
                    self.stored.edit(*ino, |content| content.resize(len));
                }
                self.stored.apply(change, time);
            }
            _ => {
                let sides = self.tear(unit).map(|tear| tear.lingering).unwrap_or_default();
                let links = sides.into_iter().filter_map(|side| side.link(change));
                self.lingering.extend(links.map(|(entry, ino)| (entry.clone(), ino, time)));
                self.stored.apply(change, time);
            }
        }
    }

    fn lose(&mut self, unit: &Unit, index: usize, change: &Change) {
        let time = self.units.trace.events[index].time;
        self.stalled |= unit.is_metadata();
        if let Change::Rename { ino, from, .. } = change
            && self.stored.lookup(from.folder, &from.name) == Ok(*ino)
        {
            self.unmoved.push(index);
        }
        match change {
            // The inode exists for later links and renames, even if its first name is lost.
            Change::Create { ino, seed, .. } => {
                let unnamed = Change::Create { ino: *ino, entry: None, seed: seed.clone() };
                self.stored.apply(&unnamed, time);
            }
            Change::Resize { ino, len } if *len < unit.old_len => {
                if let Some(Tear { size: size @ 1.., .. }) = self.tear(unit) {
                    self.stored.edit(*ino, |content| content.resize(size));
                } else if let Some((zeroed, tear)) = unit.zeroed.clone().zip(self.tear(unit))
                    && tear.missing.is_empty()
                {
                    self.land(unit, zeroed, 0, &[]);
                }
                let cut_off = self.cut_off.entry(*ino).or_insert(u64::MAX);
                *cut_off = len.next_multiple_of(PAGE).min(*cut_off);
            }
            Change::Rename { to, replaced: Some(ino), .. }
                if self.tear(unit) == Some(Tear::of(unit))
                    && self.stored.lookup(to.folder, &to.name) == Ok(*ino) =>
            {
                self.stored.apply(&Change::Unlink { ino: *ino, entry: to.clone() }, time);
            }
            _ => {}
        }
    }

    fn tear(&self, unit: &Unit) -> Option<Tear> {
        let fair = |tear: &&Tear| {
            tear.unit == unit.first && self.units.can_tear(unit, tear, self.crash.at)
        };
        self.crash.torn.iter().find(fair).cloned()
    }

    fn land_run(&mut self, unit: &Unit, written_to: u64) {
        let Some(span) = self.units.span(unit) else { return };
        let rules = self.units.model.rules();
        let span = span.start..written_to.next_multiple_of(rules.grain);
        let stored_len = self.stored.get(unit.ino).map_or(0, |inode| inode.size());
        let reach = self.cached.get(unit.ino).map_or(0, |inode| inode.size()).min(span.end);
        // A synchronous write that needs a new block does store its length.
        let stores_length = self.units.is_forced(unit, self.crash.at)
            && written_to > stored_len.next_multiple_of(PAGE);
        if self.units.trace.events[unit.first].doomed {
            let size = if rules.growth == Growth::BeforeData { written_to } else { 0 };
            self.land(unit, 0..0, size, &[]);
        } else if let Some(tear) = self.tear(unit).filter(|_| !stores_length) {
            self.land(unit, span, tear.size.min(reach), &tear.missing);
        } else {
            self.land(unit, span, reach, &[]);
        }
    }

    /// Grows the stored file to `size`, and writes back all of `span` that is not `missing`.
    fn land(&mut self, unit: &Unit, span: Range<u64>, size: u64, missing: &[Range<u64>]) {
        let Ok(source) = self.cached.content(unit.ino) else { return };
        // Past the end of the journal, only what lands in the blocks that a file has is seen.
        let (size, end) = if self.stalled
            && self.units.model.rules().is_journalled()
            && !self.units.is_forced(unit, self.crash.at)
        {
            (0, self.cut_off.get(&unit.ino).map_or(span.end, |&end| span.end.min(end)))
        } else {
            (size, span.end)
        };
        self.stored.edit(unit.ino, |content: &mut Content| {
            if size > content.len() {
                content.resize(size);
            }
            let (mut next, len) = (span.start, content.len());
            for gap in missing.iter().chain([&(end..end)]) {
                let landed = next..gap.start.min(end);
                content.punch(landed.clone());
                content.splice(source, landed.start..landed.end.min(len));
                next = next.max(gap.end);
            }
        });
    }
}
