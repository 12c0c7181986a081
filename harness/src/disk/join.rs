//! Joins a run of small writes into few events, so that a trace costs what its bytes do.
//!
//! A joined write keeps the places at which one call ended and the next began. Faults are planned
//! from those, so they strike just where they would without joining.

use std::io;
use std::ops::Range;

use super::{Change, Chunk, Disk, Event, Op, PIECE, Space, Trace, Write};

/// The first calls of a run keep events of their own, since either can be next to a commit point.
const LEFT_ALONE: usize = 2;

/// Where the events of a trace are once some have been joined.
pub struct Renumbering {
    start: usize,
    /// For each event from `start` on, and for the end of those that were looked at.
    places: Vec<usize>,
}

impl Renumbering {
    pub fn of(&self, event: usize) -> usize {
        let Some(nth) = event.checked_sub(self.start) else { return event };
        self.places.get(nth).copied().unwrap_or_else(|| event - self.removed())
    }

    pub fn removed(&self) -> usize {
        let looked_at = self.places.len() - 1;
        self.start + looked_at - self.places[looked_at]
    }
}

impl Write {
    /// The bytes of each call, counted from the start of this write.
    pub fn calls(&self) -> impl Iterator<Item = Range<u64>> {
        (0..=self.seams.len()).map(|nth| self.call(nth))
    }

    /// The offsets in the file at which its calls begin.
    pub fn beginnings(&self) -> impl Iterator<Item = u64> {
        self.calls().skip(self.continues.into()).map(|call| self.offset + call.start)
    }

    /// The call that holds `byte`.
    pub fn call_at(&self, byte: u64) -> Range<u64> {
        self.call(self.seams.partition_point(|seam| u64::from(*seam) <= byte))
    }

    fn call(&self, nth: usize) -> Range<u64> {
        let seam = |nth: usize| self.seams.get(nth).map(|seam| u64::from(*seam));
        nth.checked_sub(1).and_then(seam).unwrap_or(0)..seam(nth).unwrap_or(self.data.size())
    }
}

/// A whole call that takes as much space as it has bytes, or none.
fn plain_write(event: &Event) -> Option<&Write> {
    let write = event.op.write()?;
    let is_even = [0, write.data.size()].contains(&event.space.cost);
    (is_even && !write.mapped && !write.continues && write.seams.is_empty()).then_some(write)
}

fn follows(last: &Event, next: &Event) -> bool {
    let kind = |event: &Event| (event.actor, event.op.ino(), event.doomed, event.space.cost > 0);
    plain_write(last).zip(plain_write(next)).is_some_and(|(before, after)| {
        before.range().end == after.offset && kind(last) == kind(next)
    })
}

fn size(event: &Event) -> u64 {
    event.op.write().map_or(0, |write| write.data.size())
}

/// One event for `calls`. `disk` lets go of their chunks, where it still has them as written.
fn joined(calls: &[Event], disk: &mut Disk) -> io::Result<Event> {
    let writes: Vec<_> = calls.iter().filter_map(|event| event.op.write()).collect();
    let ([first, .., last], [write, later @ ..]) = (calls, &writes[..]) else {
        return Ok(calls[0].clone());
    };
    let bytes = writes.iter().map(|write| write.data.bytes(0, write.data.size() as usize));
    let data = Chunk::new(&Vec::from_iter(bytes).concat())?;
    disk.edit(write.ino, |content| {
        if content.consists_of(write.offset, writes.iter().map(|write| &write.data)) {
            content.write(write.offset, &data, data.size());
        }
    });
    let seams = later.iter().map(|call| (call.offset - write.offset) as u32).collect();
    Ok(Event {
        op: Op::Change(Change::Write(Write { data, seams, ..(*write).clone() })),
        time: last.time,
        space: Space { cost: calls.iter().map(|event| event.space.cost).sum(), ..first.space },
        ..first.clone()
    })
}

impl Trace {
    /// Joins the writes among `events`. A run ends before each event that `begins_anew`. `disk` is
    /// what the whole trace has left. Fails only if the scratch folder cannot take the bytes.
    pub fn join(
        &mut self,
        events: Range<usize>,
        begins_anew: impl Fn(usize) -> bool,
        disk: &mut Disk,
    ) -> io::Result<Renumbering> {
        let (mut kept, mut places) = (Vec::new(), Vec::new());
        let (mut first, mut run_start) = (events.start, events.start);
        // A synchronous write is followed by its own sync, which must find it whole.
        let is_synced = |event: usize| {
            let next = self.events.get(event + 1).map(|next| &next.op);
            matches!(next, Some(Op::Sync { scope: super::SyncScope::LastWrite, .. }))
        };
        let goes_on = |event: usize| {
            event < events.end
                && follows(&self.events[event - 1], &self.events[event])
                && !begins_anew(event)
                && !is_synced(event)
        };
        while first < events.end {
            let (mut end, mut bytes) = (first + 1, size(&self.events[first]));
            while first >= run_start + LEFT_ALONE
                && goes_on(end)
                && bytes + size(&self.events[end]) <= PIECE as u64
            {
                bytes += size(&self.events[end]);
                end += 1;
            }
            places.extend((first..end).map(|_| events.start + kept.len()));
            kept.push(joined(&self.events[first..end], disk)?);
            run_start = if goes_on(end) { run_start } else { end };
            first = end;
        }
        places.push(events.start + kept.len());
        let moved = Renumbering { start: events.start, places };
        self.events.splice(events.clone(), kept);
        let inquiries = self.inquiries.iter_mut().rev().map(|inquiry| &mut inquiry.after);
        inquiries.take_while(|after| **after > events.start).for_each(|at| *at = moved.of(*at));
        self.refusals.iter_mut().for_each(|refusal| refusal.after = moved.of(refusal.after));
        Ok(moved)
    }

    pub fn has_joined_writes(&self) -> bool {
        self.events.iter().filter_map(|event| event.op.write()).any(|it| !it.seams.is_empty())
    }
}
