//! What a run has promised, and which of its promises restarts break without any fault.
//!
//! If any restart resumes from one member of a series, each save in it must take a restart further
//! than the one before did. A save's *window* is the time from its end to the start of the next.

use std::collections::HashSet;
use std::ops::Range;
use std::slice::SliceIndex;

use super::progress::done_by;
use super::restart::Ending;
use super::series::{Member, Series};
use crate::disk::{Digest, Ino};

/// A restart from one moment of the run.
#[derive(Clone, Debug)]
pub struct Stop {
    pub moment: usize,
    /// The last change before it, and the file of that change unless it was removed.
    pub last_change: usize,
    pub changed: Option<Ino>,
    pub ending: Ending,
    /// How much work it skipped.
    pub skipped: u64,
    pub opened: HashSet<Ino>,
    /// Equal for restarts that read the same.
    pub source: Option<Digest>,
}

/// A complete checkpoint. Its places are numbers of events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Point {
    pub version: u64,
    /// The place of the series whose member completes it, and of that member.
    pub trigger: Option<(usize, usize)>,
    /// The place of the first stop that resumes from it, and that stop's moment.
    pub stop: usize,
    pub complete: usize,
    /// Where its save is over, and the next has not begun.
    pub rest: usize,
    /// Whether another checkpoint follows it.
    pub is_superseded: bool,
    /// Whether restarts from it end wrongly.
    pub is_incomplete: bool,
}

/// A save after which restarts get no further than before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PassedOver {
    pub version: u64,
    pub events: Range<usize>,
}

pub struct Timeline<'a> {
    pub stops: &'a [Stop],
    pub series: &'a [Series],
    pub marks: &'a [usize],
    /// Whether the marks are of something else than the saves.
    pub is_independent: bool,
    /// Where the job begins to write what it writes only at its end.
    pub tail: usize,
}

/// The members of one series that make one save.
pub struct Save<'a> {
    pub members: &'a [Member],
    /// The places of the stops in its window, of which there is at least one.
    pub window: Range<usize>,
    /// The most that a right restart skips in its window, and before it.
    skipped: u64,
    before: u64,
    /// The work that was done when its last member was begun.
    pub done: u64,
}

impl Stop {
    fn gain(&self) -> u64 {
        if self.ending == Ending::Right { self.skipped } else { 0 }
    }

    pub fn opens(&self, members: &[Member]) -> bool {
        members.iter().any(|member| self.opened.contains(&member.ino))
    }
}

impl Save<'_> {
    fn advances(&self) -> bool {
        self.skipped > self.before
    }
}

/// A save in the background, or at the top of the loop, holds this much less than is done by then.
pub fn lag(saves: &[Save]) -> u64 {
    let lags = saves.iter().filter(|it| it.advances()).map(|it| it.done.saturating_sub(it.skipped));
    lags.max().unwrap_or(0)
}

impl<'a> Timeline<'a> {
    pub fn total(&self) -> u64 {
        self.marks.len() as u64
    }

    fn up_to(&self, event: usize) -> usize {
        self.stops.partition_point(|stop| stop.moment <= event)
    }

    pub fn is_read(&self, series: &Series) -> bool {
        self.stops.iter().any(|stop| stop.opens(&series.members))
    }

    fn are_one_save(&self, series: &Series, parts: usize, index: usize) -> bool {
        let (one, next) = (&series.members[index], &series.members[index + 1]);
        let read_together = |stop: &Stop| {
            one.ino != next.ino && [one, next].iter().all(|it| stop.opened.contains(&it.ino))
        };
        let is_a_copy = || {
            let is_between = |other: &Member| (one.end..next.start).contains(&other.start);
            let mut others =
                self.series.iter().filter(|it| self.is_read(it)).flat_map(|it| &it.members);
            one.digest == next.digest && one.path != next.path && !others.any(is_between)
        };
        let is_enough_alone =
            || self.best(..self.up_to(next.start)) > self.best(..self.up_to(one.start));
        let is_of_the_next_rank = parts == 1 && one.actor < next.actor;
        // Where it is the saves that are counted, only their files can tell where one ends.
        let looks_like_a_part = || {
            !(index + 1).is_multiple_of(parts)
                || is_of_the_next_rank
                || is_a_copy()
                || self.stops.iter().any(read_together) && !is_enough_alone()
        };
        done_by(self.marks, one.start) == done_by(self.marks, next.start)
            || !self.is_independent && !series.kind.by_rows && looks_like_a_part()
    }

    /// The most that a right restart skips at these stops.
    fn best(&self, stops: impl SliceIndex<[Stop], Output = [Stop]>) -> u64 {
        self.stops[stops].iter().map(Stop::gain).max().unwrap_or(0)
    }

    pub fn saves(&self, series: &'a Series) -> Vec<Save<'a>> {
        let (members, parts, mut saves, mut first) =
            (&series.members, series.parts(), Vec::new(), 0);
        for (index, last) in members.iter().enumerate() {
            let next = members.get(index + 1);
            if next.is_some() && self.are_one_save(series, parts, index) {
                continue;
            }
            let own = &members[std::mem::replace(&mut first, index + 1)..=index];
            let end = own.iter().map(|member| member.end).max().unwrap_or(last.end);
            let start = self.stops.partition_point(|stop| stop.moment < end);
            let until = self.up_to(next.map_or(self.tail, |next| next.start));
            let window = start..until.max(start + 1).min(self.stops.len());
            saves.extend((!window.is_empty()).then(|| Save {
                members: own,
                skipped: self.best(window.clone()),
                before: self.best(..self.up_to(own[0].start)),
                done: done_by(self.marks, last.start),
                window,
            }));
        }
        saves
    }

    /// The first save of `series` that restarts pass over, though they end rightly.
    pub fn passed_over(&self, series: &'a Series) -> Option<PassedOver> {
        // One commit of a database can take several writings.
        let saves = if series.is_updated() && !self.is_independent {
            Vec::new()
        } else {
            self.saves(series)
        };
        let (lag, is_read) = (lag(&saves), self.is_read(series));
        saves.iter().find_map(|save| {
            let is_unread = is_read && !self.stops.iter().any(|stop| stop.opens(save.members));
            let is_stuck = !save.advances() && save.done > save.skipped + lag;
            (is_stuck || is_unread && save.done > save.skipped).then_some(())?;
            let stops = &self.stops[save.window.clone()];
            let is_fair = |stop: &&Stop| stop.ending == Ending::Right;
            stops
                .iter()
                .filter(|stop| stop.opens(save.members))
                .all(|it| is_fair(&it))
                .then_some(())?;
            let end = stops.iter().rfind(is_fair)?.moment;
            Some(PassedOver { version: save.done, events: save.members[0].start..end })
        })
    }

    /// Each moment from which restarts skip more than from any earlier one, and end rightly.
    pub fn points(&self) -> Vec<Point> {
        let (mut points, mut best) = (Vec::<Point>::new(), 0);
        for (at, stop) in self.stops.iter().enumerate() {
            if stop.gain() > best {
                best = stop.gain();
                points.push(self.point(at, best, points.last(), |stop| stop.gain() >= best));
            }
        }
        points
    }

    /// `points`, and each save of `series` from which restarts end wrongly.
    pub fn with_incomplete(&self, mut points: Vec<Point>, series: &'a Series) -> Vec<Point> {
        let is_read = self.is_read(series);
        for save in self.saves(series).into_iter().filter(|save| !save.advances()) {
            let last = &save.members[save.members.len() - 1..];
            let is_wrong = |at: &usize| {
                let stop = &self.stops[*at];
                matches!(stop.ending, Ending::Wrong(..)) && (!is_read || stop.opens(last))
            };
            let wrong =
                save.window.clone().filter(is_wrong).rev().max_by_key(|at| self.stops[*at].skipped);
            let Some((at, first)) = wrong.map(|at| (at, &self.stops[at])) else { continue };
            let place = points.partition_point(|point| point.complete < first.moment);
            let earlier = place.checked_sub(1).map(|before| &points[before]);
            let least = earlier.map_or(0, |point| point.version) + 1;
            let most = points.get(place).map_or(self.total(), |later| later.version);
            // A restart that ends wrongly may also skip too much, or nothing.
            let is_fair = (least..=save.done + 1).contains(&first.skipped);
            let version = if is_fair { first.skipped } else { save.done };
            let version = version.max(least).min(most);
            let is_alike = |stop: &Stop| {
                let reads_the_same = first.source.is_some() && stop.source == first.source;
                stop.ending == first.ending || reads_the_same && stop.ending.has_finished()
            };
            if save.done > 0 {
                points.insert(
                    place,
                    Point { is_incomplete: true, ..self.point(at, version, earlier, is_alike) },
                );
            }
        }
        points
    }

    /// The member that restarts have waited for at `stop`: the one that has just changed, or else
    /// the latest that they read.
    fn trigger(&self, stop: &Stop) -> Option<(usize, usize)> {
        let latest = self.series.iter().enumerate().filter_map(|(place, series)| {
            let index =
                series.members.partition_point(|it| it.start < stop.moment).checked_sub(1)?;
            let member = &series.members[index];
            let standing = (
                stop.changed == Some(member.ino),
                stop.opened.contains(&member.ino),
                !series.is_appended(),
            );
            Some(((standing, member.end.min(stop.moment), member.start), (place, index)))
        });
        latest.max().map(|(_, trigger)| trigger)
    }

    /// The checkpoint that restarts first resume from at the stop `first`.
    fn point(
        &self,
        first: usize,
        version: u64,
        earlier: Option<&Point>,
        resumes: impl Fn(&Stop) -> bool,
    ) -> Point {
        let trigger = self.trigger(&self.stops[first]);
        let next = trigger.and_then(|(series, index)| self.series[series].members.get(index + 1));
        let end = self.up_to(next.map_or(self.tail, |next| next.start)).max(first + 1);
        // Until its save is over, a restart may lose it and find it once more.
        let own = &self.stops[first..end];
        let last = own.iter().rposition(&resumes).unwrap_or(0);
        let start = own[..last].iter().rposition(|stop| !resumes(stop)).map_or(0, |lost| lost + 1);
        let (complete, begun) = (own[start].moment, earlier.map_or(0, |point| point.rest));
        // The next save has begun once a series that this one has added to gets another member.
        let repeats =
            self.series.iter().filter(|it| !it.is_appended() && self.is_read(it)).filter_map(
                |series| {
                    let next = series.members.partition_point(|member| member.start < complete);
                    let is_own = series.members[next.checked_sub(1)?].start >= begun;
                    series.members.get(next).filter(|_| is_own).map(|member| member.start)
                },
            );
        let folders =
            next.iter().flat_map(|next| &next.folders).copied().filter(|made| *made >= complete);
        let rest = repeats.chain(folders).fold(own[last].moment, usize::min);
        Point {
            version,
            trigger,
            stop: first + start,
            complete,
            rest,
            is_superseded: next.is_some(),
            is_incomplete: false,
        }
    }

    /// Whether at each of `points` a restart opens a member of `series` that is new since the last.
    pub fn is_source_of(&self, points: &[Point], series: &Series) -> bool {
        let since = [0].into_iter().chain(points.iter().map(|point| point.complete));
        let opens_a_new_one = |(point, since): (&Point, usize)| {
            let mut new =
                series.members.iter().filter(|it| (since..point.complete).contains(&it.start));
            new.any(|it| {
                self.stops[point.stop].opened.contains(&it.ino) && done_by(self.marks, it.end) > 0
            })
        };
        !points.is_empty() && !series.is_appended() && points.iter().zip(since).all(opens_a_new_one)
    }

    /// Whether resuming from `series` would have saved half or more of the work that restarts repeat.
    pub fn would_save_most(&self, series: &'a Series, lag: u64) -> bool {
        let (saves, mut lost, mut saved) = (self.saves(series), 0, 0);
        for (done, mark) in (0..).zip(self.marks) {
            // Just before this piece of work ends, `done` pieces are done.
            // A stop's moment can be steps after its last change.
            let stops =
                self.stops.iter().filter(|it| it.last_change < *mark && it.ending.has_finished());
            let skipped = stops.map(|stop| stop.skipped).max().unwrap_or(0) + lag;
            let is_there =
                |save: &&Save| save.done <= done && save.members.iter().all(|it| it.end <= *mark);
            lost += u64::saturating_sub(done, skipped);
            saved +=
                saves.iter().rfind(is_there).map_or(0, |save| save.done.saturating_sub(skipped));
        }
        saved > 0 && saved * 2 >= lost
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::series::Kind;

    /// Member `n` is begun at event `10 n`. A restart from just after it opens the members
    /// `reads[n]`, and skips the work up to the last of them. Members count from 1.
    fn judged<T>(reads: &[&[u64]], judge: impl for<'a> Fn(&Timeline<'a>, &'a Series) -> T) -> T {
        let member = |ino: u64| {
            let start = ino as usize * 10;
            Member { ino, path: "last".into(), start, end: start + 5, ..Member::default() }
        };
        let stop = |(ino, read): (u64, &&[u64])| Stop {
            moment: ino as usize * 10 + 5,
            last_change: ino as usize * 10 + 4,
            changed: Some(ino),
            ending: Ending::Right,
            skipped: read.last().copied().unwrap_or(0),
            opened: read.iter().copied().collect(),
            source: None,
        };
        let members = Vec::from_iter((1..=reads.len() as u64).map(member));
        let marks = Vec::from_iter(members.iter().map(|member| member.start));
        let series = [Series {
            kind: Kind { shape: "last".into(), by_rows: false },
            members,
            is_random: false,
        }];
        let stops = Vec::from_iter((1..).zip(reads).map(stop));
        let timeline = Timeline {
            stops: &stops,
            series: &series,
            marks: &marks,
            is_independent: false,
            tail: 999,
        };
        judge(&timeline, &series[0])
    }

    fn passed_over(reads: &[&[u64]]) -> Option<u64> {
        judged(reads, |timeline, series| timeline.passed_over(series).map(|it| it.version))
    }

    #[test]
    fn every_member_is_a_promise_even_if_a_later_one_is_resumed_from() {
        assert_eq!(passed_over(&[&[1], &[2], &[3]]), None);
        assert_eq!(passed_over(&[&[1], &[1], &[1], &[4]]), Some(2));
        assert_eq!(passed_over(&[&[1], &[2], &[2]]), Some(3));
    }

    #[test]
    fn a_job_that_trusts_only_the_checkpoint_before_the_newest_passes_that_over() {
        assert_eq!(passed_over(&[&[], &[1], &[2], &[3]]), Some(4));
    }

    #[test]
    fn members_that_are_read_together_are_one_save() {
        assert_eq!(passed_over(&[&[], &[1, 2], &[1, 2], &[3, 4]]), None);
        assert_eq!(passed_over(&[&[], &[2], &[2], &[4]]), Some(1));
    }

    #[test]
    fn a_point_is_where_restarts_first_get_further() {
        let points = judged(&[&[1], &[1], &[3]], |timeline, _| timeline.points());
        let places = points.iter().map(|it| (it.version, it.complete, it.is_superseded));
        assert_eq!(Vec::from_iter(places), [(1, 15, true), (3, 35, false)]);
    }

    #[test]
    fn an_unread_series_counts_only_if_it_would_save_most_of_the_loss() {
        let would_save =
            |reads| judged(reads, |timeline, series| timeline.would_save_most(series, 0));
        assert!(would_save(&[&[1], &[2], &[2], &[2], &[2]]));
        assert!(!would_save(&[&[1], &[2], &[3], &[4]]));
    }

    #[test]
    fn a_checkpoint_counts_from_its_last_change_though_nothing_is_written_for_steps_after_it() {
        judged(&[&[1], &[2], &[3], &[4]], |timeline, series| {
            let late = |stop: &Stop| Stop {
                moment: stop.moment + 6,
                ending: stop.ending.clone(),
                opened: stop.opened.clone(),
                ..*stop
            };
            let stops = &Vec::from_iter(timeline.stops.iter().map(late));
            assert!(!Timeline { stops, ..*timeline }.would_save_most(series, 0));
        });
    }
}
