//! For a job that reports no steps: which of the things that it writes or prints to count.

use std::collections::{BTreeSet, HashSet};

use super::progress::Measure;
use super::restart::{Restart, Run};
use super::result::Globs;
use super::series::{Member, Names, Series, Written};
use super::survey::Survey;
use crate::disk::Disk;
use crate::record::opened;

/// What each series of the unbroken run is to the job, as far as restarts show that.
#[derive(Clone, Copy)]
pub struct Roles<'a> {
    pub series: &'a [Series],
    /// What the unbroken run leaves.
    pub finished: &'a Disk,
    pub survey: &'a Survey,
    pub results: &'a Globs,
    pub named: &'a Globs,
}

pub struct Choice {
    pub measure: Measure,
    /// Whether the job's files say that a restart skips work, and its output that it does not.
    pub is_contradicted: bool,
    /// Whether unbroken runs differ in how often they save.
    pub by_the_clock: bool,
}

struct Candidate<'a> {
    measure: Measure,
    series: Option<&'a Series>,
    marks: Vec<usize>,
    /// How many marks restarts have made, each number once.
    lefts: BTreeSet<usize>,
}

impl Candidate<'_> {
    fn saves(&self) -> usize {
        (self.marks.len() / self.series.map_or(1, Series::parts)).max(1)
    }

    /// Whether some restart does a part of it.
    fn is_split(&self) -> bool {
        self.lefts.iter().any(|left| (1..self.marks.len()).contains(left))
    }
}

impl Roles<'_> {
    pub fn is_named(&self, series: &Series) -> bool {
        series.members.iter().any(|member| self.named.take(&member.path))
    }

    pub fn is_a_result(&self, series: &Series) -> bool {
        self.results.take(&series.last().path)
    }

    pub fn is_a_log(&self, series: &Series) -> bool {
        series.is_appended()
            && !(self.survey.reads(series) || self.is_a_result(series) || self.is_named(series))
    }

    /// Whether a later member makes an earlier one needless, as a checkpoint does and a shard of a
    /// cache does not.
    pub fn is_state(&self, series: &Series) -> bool {
        let skips_one = |Restart { run, .. }: &Restart| {
            let read: HashSet<_> = opened(run, &run.trace.base).into_iter().collect();
            let there =
                series.members.iter().filter(|it| run.trace.base.find(&it.path) == Some(it.ino));
            let (opens, leaves): (Vec<&Member>, Vec<_>) =
                there.partition(|it| read.contains(&it.ino));
            !opens.is_empty() && !leaves.is_empty()
        };
        let is_kept = |member: &Member| self.finished.find(&member.path).is_some();
        let is_pruned = !is_kept(series.first()) && is_kept(series.last());
        let is_replaced = series.members[1..].iter().any(|it| it.path == series.first().path);
        !series.is_appended() && (is_replaced || is_pruned || self.survey.finished().any(skips_one))
    }

    /// Whether it is all written before the job's real work, as a cache is.
    pub fn is_preparation(&self, series: &Series) -> bool {
        let is_the_work = |other: &Series| {
            other.members.len() > 1
                && series.last().end <= other.first().start
                && !self.is_a_log(other)
                && (self.is_state(other) && self.survey.reads(other)
                    || !self.is_state(series)
                        && (!self.is_a_result(other) || self.is_resumed(other)))
        };
        !self.is_named(series) && !self.is_a_result(series) && self.series.iter().any(is_the_work)
    }

    /// Whether some restart leaves one member as it finds it, and writes the next.
    fn is_resumed(&self, series: &Series) -> bool {
        self.survey.finished().any(|Restart { run, .. }| {
            let (first, last) = (series.first(), series.last());
            let has = |ino| run.trace.base.get(ino).is_ok_and(|inode| inode.links > 0);
            let keeps = run.disk.find(&first.path) == Some(first.ino);
            let alters =
                run.trace.changes().any(|(_, it)| it.ino() == first.ino && it.alters_content());
            has(first.ino) && keeps && (series.is_appended() || !alters && !has(last.ino))
        })
    }

    /// Whether it is all written after the last checkpoint.
    pub fn is_export(&self, series: &Series) -> bool {
        let is_before = |other: &Series| other.last().start < series.first().start;
        let is_the_work = |other: &Series| {
            self.is_state(other) || self.is_a_result(other) && self.is_resumed(other)
        };
        !self.is_named(series)
            && !self.is_state(series)
            && !self.survey.reads(series)
            && self.series.iter().any(|other| is_before(other) && is_the_work(other))
    }

    /// Those that may be checkpoints.
    pub fn saved(&self) -> impl Iterator<Item = &Series> {
        let is_aside =
            |it: &&Series| self.is_a_log(it) || self.is_preparation(it) || self.is_export(it);
        self.series.iter().filter(move |series| !is_aside(series))
    }

    /// `unbroken` begins with the control. `others` are restarts besides those of the survey.
    pub fn choose<'r>(
        &'r self,
        names: &Names,
        unbroken: &[&'r Run],
        others: &'r [Restart],
    ) -> Choice {
        let with_files = |run: &'r Run| (run, names.written(&run.trace));
        let unbroken: Vec<(&Run, Written)> = unbroken.iter().copied().map(with_files).collect();
        let restarts =
            self.survey.finished().chain(others.iter().filter(|it| it.ending.has_finished()));
        let mut seen = HashSet::new();
        let restarts = restarts.map(|it| &it.run).filter(|run| seen.insert(run.id));
        let restarts: Vec<(&Run, Written)> = restarts.map(with_files).collect();
        let counts = |measure: &Measure, runs: &[(&Run, Written)]| {
            BTreeSet::from_iter(runs.iter().map(|(run, written)| measure.marks(run, written).len()))
        };
        let is_steady = |measure: &Measure| counts(measure, &unbroken).len() == 1;
        let candidate = |(measure, series): (Measure, _)| {
            let marks = measure.marks(unbroken[0].0, &unbroken[0].1);
            let lefts = counts(&measure, &restarts).into_iter().chain([marks.len()]);
            let lefts = lefts.map(|left| left.min(marks.len())).collect();
            is_steady(&measure).then_some(Candidate { measure, series, marks, lefts })
        };

        let of_series = |series: &Series| {
            Measure::of_series(series, false, self.is_state(series) && !self.is_a_result(series))
        };
        let repeats = |it: &&Series| counts(&of_series(it), &unbroken).last() > Some(&1);
        let (repeated, mut saved): (Vec<_>, Vec<_>) = self.saved().partition(repeats);
        let lasts = |series: &Series| self.finished.find(&series.last().path).is_some();
        let has_a_lasting_one = saved.iter().any(|once| lasts(once) && self.survey.reads(once));
        saved.retain(|once| {
            repeated.is_empty() && self.survey.reads(once) && (lasts(once) || !has_a_lasting_one)
        });
        saved.extend(&repeated);
        // Rows that a restart reads beside its real checkpoints are a log that it cuts back.
        let has_state =
            saved.iter().any(|it| self.is_state(it) && self.survey.reads(it) && !it.is_updated());
        let is_a_log =
            |it: &Series| self.is_a_log(it) || has_state && it.is_appended() && !self.is_named(it);
        saved.retain(|series| !is_a_log(series));
        let by_the_clock = saved.iter().any(|it| !is_steady(&of_series(it)) && !it.is_appended());

        let logs = self.series.iter().filter(|it| is_a_log(it));
        let logs = logs.map(|log| (Measure::of_series(log, true, false), Some(log)));
        let lines = Measure::of_lines(unbroken[0].0).map(|measure| (measure, None));
        let mut output: Vec<_> = logs.chain(lines).filter_map(candidate).collect();
        output.retain(|it| it.marks.len() > 1);
        // Files that are all written before the first of those marks are a cache.
        let begins = output.iter().map(|it| it.marks[0]).min();
        saved.retain(|it| {
            let is_needed =
                self.is_named(it) || self.is_a_result(it) || self.is_state(it) && repeats(it);
            is_needed || begins.is_none_or(|first| it.last().end > first)
        });
        // Those that all come after the last, and that no restart uses, are an export.
        let ends = output.iter().filter_map(|it| it.marks.last()).max().copied();
        saved.retain(|it| {
            let is_needed = self.is_named(it)
                || self.survey.reads(it)
                || self.is_state(it)
                || self.is_resumed(it);
            is_needed || ends.is_none_or(|last| it.first().start < last)
        });
        output.retain(|Candidate { marks, .. }| {
            let spans = |it: &&Series| {
                marks[0] <= it.last().start && marks.last() > Some(&it.first().start)
            };
            !saved.iter().any(|it| it.members.len() > 1) || saved.iter().any(spans)
        });
        let files = saved.iter().filter_map(|it| candidate((of_series(it), Some(*it))));
        let files = files.filter(|it| it.is_split() || !by_the_clock);

        let file = files.max_by_key(|it| {
            let standing =
                it.series.map(|it| (self.survey.reads(it), self.is_state(it), it.last().start));
            // Only some series have a last member that a restart can skip.
            (it.lefts.iter().filter(|left| **left > 0).count(), it.saves(), standing)
        });
        let finest = output.iter().max_by_key(|it| it.marks.len());
        let split = output.iter().filter(|it| it.is_split()).max_by_key(|it| it.marks.len());
        // Output says how far a run has come even where it saves, or skips a save, out of turn.
        let is_finer = |it: &&Candidate| {
            let file = file.as_ref().filter(|file| !file.series.is_some_and(Series::is_updated));
            file.is_none_or(|file| {
                it.marks.len() >= 2 * file.saves() || it.marks.len().is_multiple_of(file.saves())
            })
        };
        let mut best = split.filter(is_finer).or(file.as_ref()).or(finest);
        let skipped = best
            .filter(|it| it.is_split() && !it.measure.is_independent())
            .and_then(|it| it.series);
        let skipped = skipped.filter(|it| !self.is_a_result(it));
        let repeated = finest.filter(|finest| {
            !finest.is_split()
                && best.is_some_and(|best| finest.marks.len() >= best.saves())
                && finest.series.is_none_or(|it| !self.survey.reads(it))
        });
        let mut is_contradicted = skipped.is_some() && repeated.is_some();
        // A restart that needs none of these files for its result has only skipped saving them again.
        let is_used =
            |it: &&Series| self.survey.reads(it) || self.is_a_result(it) || self.is_named(it);
        if skipped.is_some_and(|it| self.is_state(it) || !self.results.is_empty())
            && !saved.iter().any(is_used)
        {
            (best, is_contradicted) = (repeated.or(best), repeated.is_none());
        }
        Choice {
            measure: best.map_or(Measure::Nothing, |it| it.measure.clone()),
            is_contradicted,
            by_the_clock,
        }
    }
}
