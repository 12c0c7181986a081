//! What restarts make of one run: its checkpoints, and what is wrong with them without any fault.

use super::gauges::Roles;
use super::progress::{Measure, done_by};
use super::promises::{PassedOver, Point, Save, Stop, Timeline, lag};
use super::restart::{Ending, Restart, Run};
use super::routine::Routine;
use super::series::{Names, Series};
use super::survey::source;
use crate::disk::Change;
use crate::record::opened;

/// A series whose saves are so many times smaller than the checkpoints cannot take their place.
const TOO_SMALL: u64 = 8;
/// A file of at most so many bytes is a marker or a pointer.
const LARGEST_MARKER: u64 = 16;

pub struct Study<'a> {
    pub roles: Roles<'a>,
    pub measure: Measure,
    pub marks: Vec<usize>,
    pub stops: Vec<Stop>,
    /// Where the job begins to write what it writes only at its end.
    pub tail: usize,
    pub points: Vec<Point>,
    /// The series that restarts resume from, or that the user has named.
    pub checkpoints: Vec<&'a Series>,
}

impl<'a> Study<'a> {
    /// Of `run`, whose restarts are measured against the `total` work of an unbroken run.
    pub fn new(names: &Names, run: &Run, roles: Roles<'a>, measure: Measure, total: u64) -> Self {
        let marks = measure.marks(run, &names.written(&run.trace));
        let stop = |(moment, Restart { run: restart, ending }): &(usize, Restart)| {
            let last = run.trace.changes().rfind(|(event, _)| event < moment);
            Stop {
                moment: *moment,
                last_change: last.map_or(0, |(event, _)| event),
                changed: last
                    .filter(|it| !matches!(it.1, Change::Unlink { .. }))
                    .map(|it| it.1.ino()),
                ending: ending.clone(),
                skipped: measure.skipped(names, restart, total),
                opened: opened(restart, &restart.trace.base).into_iter().collect(),
                source: source(names, roles.series, restart),
            }
        };
        let stops = roles.survey.stops.iter().map(stop).collect();
        let comes_last = |series: &&Series| {
            let is_a_marker = series.first().bytes <= LARGEST_MARKER && !roles.is_a_result(series);
            let is_counted =
                matches!(&measure, Measure::Writes { kind, .. } if *kind == series.kind);
            marks.last().is_none_or(|last| series.first().start >= *last)
                && !(is_a_marker || is_counted || series.is_appended() || run.said.fired)
        };
        let tail = roles.series.iter().filter(comes_last).map(|it| it.first().start).min();
        let (tail, points, checkpoints) =
            (tail.unwrap_or(run.trace.events.len()), Vec::new(), Vec::new());
        let mut study = Self { roles, measure, marks, stops, tail, points, checkpoints };
        study.points = study.timeline().points();
        study.checkpoints = study.resumed_series();
        if let Some(main) = study.checkpoints.iter().max_by_key(|it| it.last().end) {
            study.points = study.timeline().with_incomplete(study.points.clone(), main);
        }
        study
    }

    pub fn timeline(&self) -> Timeline<'_> {
        let (stops, series, marks) = (&self.stops, self.roles.series, &self.marks);
        Timeline {
            stops,
            series,
            marks,
            is_independent: self.measure.is_independent(),
            tail: self.tail,
        }
    }

    /// The checkpoints, without the finished job.
    pub fn own_points(&self) -> &[Point] {
        &self.points[..self.points.partition_point(|point| point.complete <= self.tail)]
    }

    pub fn is_counted(&self, series: &Series) -> bool {
        matches!(&self.measure, Measure::Writes { kind, .. } if *kind == series.kind)
    }

    fn done_at(&self, point: &Point) -> u64 {
        done_by(&self.marks, self.stops[point.stop].last_change)
    }

    /// A restart opens the lock of a save that has died, to clear it away.
    fn is_a_lock(&self, series: &Series) -> bool {
        series.first().bytes <= LARGEST_MARKER
            && self.roles.finished.find(&series.last().path).is_none()
    }

    fn resumed_series(&self) -> Vec<&'a Series> {
        let (roles, timeline, points) = (self.roles, self.timeline(), self.own_points());
        let named = Vec::from_iter(roles.series.iter().filter(|it| roles.is_named(it)));
        // A history that is rewritten at each step is read by every restart, and decides nothing.
        let is_a_history = |series: &Series| {
            let saves = timeline.saves(series);
            let is_read = |save: &Save| self.stops.iter().any(|stop| stop.opens(save.members));
            saves.len() > points.len() && saves.iter().all(is_read)
        };
        let is_resumed = |(place, series): &(usize, &Series)| {
            points.iter().any(|point| point.trigger.is_some_and(|it| it.0 == *place))
                || timeline.is_source_of(points, series)
                    && !is_a_history(series)
                    && !self.is_a_lock(series)
        };
        let mut resumed =
            Vec::from_iter(roles.series.iter().enumerate().filter(is_resumed).map(|it| it.1));
        if resumed.is_empty() {
            let misleads = |series: &Series| {
                let mut wrong =
                    self.stops.iter().filter(|stop| matches!(stop.ending, Ending::Wrong(..)));
                wrong.any(|stop| stop.opens(&series.members)) && series.first().start < self.tail
            };
            let is_work = |series: &Series| done_by(&self.marks, series.last().end) > 0;
            resumed.extend(
                roles
                    .series
                    .iter()
                    .filter(|it| misleads(it) && is_work(it) && !roles.is_preparation(it)),
            );
        }
        // Rows beside real checkpoints are cut back to those.
        let has_files = resumed.iter().any(|series| !series.is_appended());
        resumed.retain(|series| !has_files || !series.is_appended());
        if named.is_empty() { resumed } else { named }
    }

    /// Whether some restart with work left goes on from a checkpoint, rightly or not.
    pub fn resumes(&self, total: u64) -> bool {
        let timeline = self.timeline();
        // Where only saves are counted, there may be work after the only one.
        let counted = self.roles.series.iter().find(|it| self.is_counted(it));
        let has_one_save = !self.measure.is_independent()
            && counted.is_some_and(|it| timeline.saves(it).len() == 1);
        let has_work_left = |point: &Point| {
            point.version < total
                && !(self.measure.is_independent() && self.done_at(point) == total)
        };
        // The first writing of a database makes its tables, and any restart skips that.
        let is_only_set_up =
            |point: &Point| point.version == 1 && self.stops_early_in_a_database(total);
        let resumes =
            |point: &Point| has_work_left(point) && !is_only_set_up(point) || point.is_incomplete;
        self.own_points().iter().any(|it| resumes(it) || has_one_save)
    }

    /// Whether it is a database's writings that are counted, and no restart skips most of them. Not
    /// each of those is a save, so no single one can be said to be passed over.
    pub fn stops_early_in_a_database(&self, total: u64) -> bool {
        let is_of_a_database =
            self.roles.series.iter().any(|it| self.is_counted(it) && it.is_updated());
        is_of_a_database
            && total > 2
            && self.own_points().iter().all(|it| it.version * 2 <= total && !it.is_incomplete)
    }

    /// The series that looks most like checkpoints, and the place of a stop after its first save.
    pub fn unresumed(&self) -> Option<(&'a Series, usize)> {
        let (roles, timeline) = (self.roles, self.timeline());
        let has_work_around = |series: &&Series| {
            let done = |member: usize| done_by(&self.marks, series.members[member].start);
            (0..series.members.len()).any(|member| (1..timeline.total()).contains(&done(member)))
        };
        let saved =
            roles.series.iter().filter(|it| roles.saved().any(|saved| saved.kind == it.kind));
        let series = saved.filter(has_work_around).max_by_key(|it| {
            (
                roles.is_named(it),
                roles.survey.reads(it),
                !it.is_appended(),
                it.members.len() > 1,
                it.first().end,
            )
        })?;
        let save = timeline.saves(series).into_iter().find(|save| save.done > 0)?;
        let reads_it = save.window.clone().find(|at| self.stops[*at].opens(save.members));
        Some((series, reads_it.unwrap_or(save.window.end - 1)))
    }

    pub fn passed_over(&self) -> Option<PassedOver> {
        let timeline = self.timeline();
        let each = self.checkpoints.iter().filter_map(|series| timeline.passed_over(series));
        each.min_by_key(|passed| passed.events.start)
    }

    /// Whether a restart skips far more than had been done, so that the measure is no good.
    pub fn overshoots(&self, has_a_result: bool) -> bool {
        let slack = (self.marks.len() as u64 / 2).max(1);
        let is_trusted = has_a_result && matches!(self.measure, Measure::Steps { .. });
        let too_far = |point: &Point| point.version > self.done_at(point) + slack;
        !is_trusted && self.points.iter().any(too_far)
    }

    /// The series that no restart resumes from, but for logs and the job's result.
    fn unused(&self) -> impl Iterator<Item = &'a Series> {
        let roles = self.roles;
        roles.series.iter().filter(move |series| {
            let is_checkpoint = self.checkpoints.iter().any(|it| it.kind == series.kind);
            !(is_checkpoint
                || series.is_appended()
                || roles.is_a_result(series)
                || series.members.len() == 1)
        })
    }

    pub fn unread(&self) -> impl Iterator<Item = &'a Series> {
        self.unused().filter(|it| !self.roles.survey.reads(it) && !self.is_a_lock(it))
    }

    /// Whether one of those would have saved most of the work that restarts repeat.
    pub fn loses_unread_work(&self) -> bool {
        let timeline = self.timeline();
        let per_save = |series: &Series| {
            let bytes: u64 = series.members.iter().map(|member| member.bytes).sum();
            bytes / timeline.saves(series).len().max(1) as u64
        };
        let size = self.checkpoints.iter().map(|series| per_save(series)).max().unwrap_or(0);
        // One that restarts read for some other purpose, or that grows as a log does, must look the part.
        let could_serve = |series: &Series| {
            self.checkpoints.iter().any(|it| it.resembles(series))
                || !self.roles.survey.reads(series)
                    && !series.grows()
                    && per_save(series) >= size / TOO_SMALL
        };
        let lag =
            self.checkpoints.iter().map(|series| lag(&timeline.saves(series))).max().unwrap_or(0);
        let is_aside = |it: &Series| self.roles.is_preparation(it) || self.roles.is_export(it);
        // Where saves are counted, the work after the last of them is not.
        let is_a_later_phase = |series: &Series| {
            self.roles.is_state(series)
                && self.marks.last().is_some_and(|last| *last < series.first().start)
        };
        self.roles.named.is_empty()
            && self.unused().any(|it| {
                could_serve(it)
                    && !is_aside(it)
                    && (timeline.would_save_most(it, lag)
                        || !timeline.is_independent && is_a_later_phase(it))
            })
    }

    pub fn routine(&self, names: &Names, run: &Run) -> Option<Routine> {
        let triggers =
            self.own_points().iter().filter_map(|it| Some(&self.roles.series[it.trigger?.0]));
        let sources = Vec::from_iter(self.checkpoints.iter().copied().chain(triggers));
        Routine::learn(names, &run.trace, &self.marks, &sources, self.own_points())
    }
}
