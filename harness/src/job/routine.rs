//! How a save of this job goes, so that any run's saves can be read off its own trace.

use std::ops::Range;

use super::progress::done_by;
use super::promises::Point;
use super::series::{Kind, Names, Series, Written};
use crate::disk::{Paths, Trace};
use crate::fault::OpKind;

pub struct Routine {
    /// The series whose member begins a save.
    sources: Vec<Kind>,
    /// The kind of call that completes a save, and its file.
    commit: (OpKind, Kind),
    /// How many such calls a save makes, as where each rank makes one.
    pub calls: usize,
    /// What a checkpoint holds at least, from the work that is done when its save begins.
    offset: i64,
    /// Whether restarts from the control bear out all that it takes for promised.
    pub is_borne_out: bool,
}

/// The kind of each change, and the shape that its file then has.
fn calls<'a>(names: &'a Names, trace: &'a Trace) -> impl Iterator<Item = (usize, OpKind, String)> {
    let mut paths = Paths::new(&trace.base);
    trace.changes().filter_map(move |(event, change)| {
        paths.follow(change);
        let (kind, _) = OpKind::of(&trace.events[event].op)?;
        Some((event, kind, names.shape(&paths.of(change.ino()))))
    })
}

/// The first change from `event` on, or the end. The syncs before it belong to what came before.
pub fn next_change(trace: &Trace, event: usize) -> usize {
    trace.changes().map(|(at, _)| at).find(|at| *at >= event).unwrap_or(trace.events.len())
}

impl Routine {
    /// `None` unless it accounts for all of `points`.
    pub fn learn(
        names: &Names,
        trace: &Trace,
        marks: &[usize],
        sources: &[&Series],
        points: &[Point],
    ) -> Option<Self> {
        let (all, written) = (Vec::from_iter(calls(names, trace)), names.written(trace));
        let mut commits = points.iter().map(|point| {
            all.iter().rfind(|call| call.0 < point.complete).map(|(_, kind, shape)| (*kind, shape))
        });
        let (kind, shape) = commits.next()??;
        commits.all(|other| other == Some((kind, shape))).then_some(())?;
        let by_rows = sources.iter().any(|it| it.kind.shape == *shape && it.kind.by_rows);
        let mut routine = Self {
            sources: sources.iter().map(|series| series.kind.clone()).collect(),
            commit: (kind, Kind { shape: shape.clone(), by_rows }),
            calls: 1,
            offset: 0,
            is_borne_out: false,
        };
        let ends = routine.commits(names, trace, &written);
        let so_far = points.iter().map(|point| ends.partition_point(|end| *end <= point.complete));
        let so_far = Vec::from_iter([0].into_iter().chain(so_far));
        routine.calls =
            so_far.windows(2).map(|pair| pair[1] - pair[0]).min().filter(|it| *it > 0)?;

        let saves = routine.saves(names, trace, &written);
        let offset = |point: &Point| {
            let save = saves.iter().find(|save| next_change(trace, save.end) == point.complete)?;
            Some(point.version as i64 - done_by(marks, save.start) as i64)
        };
        routine.offset = points.iter().map(offset).min()??;
        let is_kept = |save: &Range<usize>| {
            let kept = points.iter().rfind(|point| point.complete <= next_change(trace, save.end));
            kept.map_or(0, |point| point.version) >= routine.version(marks, save)
        };
        Some(Self { is_borne_out: saves.iter().all(is_kept), ..routine })
    }

    /// The event after each call of the kind that completes a save.
    fn commits(&self, names: &Names, trace: &Trace, written: &Written) -> Vec<usize> {
        let (kind, file) = &self.commit;
        if matches!(kind, OpKind::Write | OpKind::Resize) {
            let closed = written.members(file).iter().filter(|member| member.is_closed);
            let mut ends = Vec::from_iter(closed.map(|member| member.end));
            ends.sort_unstable();
            return ends;
        }
        let alike = calls(names, trace).filter(|call| (&call.1, &call.2) == (kind, &file.shape));
        alike.map(|(event, ..)| event + 1).collect()
    }

    /// The events of each save that `trace` completes, up to its commit.
    pub fn saves(&self, names: &Names, trace: &Trace, written: &Written) -> Vec<Range<usize>> {
        let (commits, mut since) = (self.commits(names, trace, written), 0);
        let save = |calls: &[usize]| {
            let end = calls[calls.len() - 1];
            let events = std::mem::replace(&mut since, end)..end;
            let members = self.sources.iter().flat_map(|kind| written.members(kind));
            members
                .map(|it| it.start)
                .filter(|start| events.contains(start))
                .min()
                .map(|start| start..end)
        };
        commits.chunks_exact(self.calls).filter_map(save).collect()
    }

    /// How much of the run's own work `save` holds at least.
    pub fn version(&self, marks: &[usize], save: &Range<usize>) -> u64 {
        done_by(marks, save.start).saturating_add_signed(self.offset)
    }
}
