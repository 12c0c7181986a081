//! Restarts the job from the folder as it was after each operation of one run.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use super::restart::{Ending, Restart, Restarter};
use super::series::{Names, Series, as_text};
use crate::crash::{Moment, applied};
use crate::disk::{Change, Digest, Disk, Hasher, Paths, ROOT, Trace};
use crate::error::Result;
use crate::ledger::Gap;
use crate::limits::Limits;
use crate::progress::{Progress, Watcher};
use crate::record::{Observed, opened};
use crate::workload::{FOLDER, Runner, clear_tmp};

/// Of more rows than this that are written one after the other, only so many get a restart.
const MOST_ROWS: usize = 12;

pub struct Survey {
    /// Each moment, as a number of events, with the restart from there.
    pub stops: Vec<(usize, Restart)>,
    /// The shapes of the files that restarts read, whether they get to their end or not.
    shapes_read: BTreeSet<String>,
    /// Why some moments were not tried, if there are any.
    pub gap: Option<Gap>,
}

#[derive(Clone, Copy)]
pub struct Surveyor<'a> {
    pub runner: Runner<'a>,
    pub restarter: &'a Restarter,
    pub deadline: Option<Instant>,
    pub watcher: Watcher<'a>,
    /// The shapes of leftovers that are removed before each restart.
    pub without: &'a [String],
}

/// After each change, except between the pieces of one file.
fn moments(trace: &Trace) -> Vec<usize> {
    let changes: Vec<_> = trace.changes().collect();
    let is_same_file = |one: &(usize, &Change), other: &(usize, &Change)| matches!((one.1, other.1), (Change::Write(a), Change::Write(b)) if a.ino == b.ino);
    let mut moments = Vec::new();
    for run in changes.chunk_by(is_same_file) {
        let ends_a_row = |pair: &&[(usize, &Change)]| {
            let between = &trace.events[pair[0].0 + 1..pair[1].0];
            between.iter().any(|event| event.op.ino() == pair[0].1.ino())
                || matches!(pair[0].1, Change::Write(write) if as_text(write).is_some())
        };
        let rows = Vec::from_iter(run.windows(2).filter(ends_a_row).map(|pair| pair[1].0));
        moments.push(run[0].0);
        moments.extend(rows.iter().step_by(rows.len().div_ceil(MOST_ROWS).max(1)));
    }
    moments.into_iter().skip(1).chain([trace.events.len()]).collect()
}

pub fn left_at(trace: &Trace, moment: usize) -> Disk {
    let mut disk = applied(trace, Moment::before(moment));
    clear_tmp(&mut disk);
    disk
}

pub fn without(disk: &Disk, paths: &[PathBuf]) -> Disk {
    let mut disk = disk.clone();
    paths.iter().for_each(|path| disk.graft(path, &Disk::default()));
    disk
}

/// What lies on `disk` that a finished job has removed or renamed.
pub fn leftovers(names: &Names, disk: &Disk) -> Vec<PathBuf> {
    let paths = disk.walk(ROOT).into_iter().map(|(path, ..)| path);
    let is_left =
        |path: &PathBuf| !names.lasts(path) && path.parent().is_some_and(|it| names.lasts(it));
    paths.filter(|path| path.starts_with(FOLDER) && is_left(path)).collect()
}

/// Equal for restarts that read the same bytes, logs aside. `None` if it reads no file.
pub fn source<T>(names: &Names, series: &[Series], run: &Observed<T>) -> Option<Digest> {
    let (disk, paths) = (&run.trace.base, Paths::new(&run.trace.base));
    let is_a_log =
        |shape: String| series.iter().any(|it| it.kind.shape == shape && it.is_appended());
    let read = opened(run, disk).into_iter().filter(|ino| !is_a_log(names.shape(&paths.of(*ino))));
    let digests =
        BTreeSet::from_iter(read.filter_map(|ino| Some(disk.get(ino).ok()?.body_digest())));
    (!digests.is_empty()).then(|| Hasher::of(digests))
}

impl Surveyor<'_> {
    pub fn restart(&self, disk: &Disk) -> Result<Restart> {
        self.restarter.restart(self.runner, true, &self.cleared(disk))
    }

    pub fn cleared(&self, disk: &Disk) -> Disk {
        let names = &self.restarter.names;
        let mut unwanted =
            if self.without.is_empty() { Vec::new() } else { leftovers(names, disk) };
        unwanted.retain(|path| self.without.contains(&names.shape(path)));
        without(disk, &unwanted)
    }

    /// Of the moments after `first` events.
    pub fn survey(&self, trace: &Trace, first: usize) -> Result<Survey> {
        let (mut moments, mut limits) = (moments(trace), Limits::until(self.deadline));
        moments.retain(|moment| *moment > first);
        let (done, total) = (AtomicUsize::new(0), moments.len());
        let hangs = |it: &Restart| Vec::from_iter((it.ending == Ending::Hung).then_some(it.run.id));
        let restarts = limits.map(self.runner.pool, &moments, hangs, |moment| {
            (self.watcher)(Progress::Restarting { done: done.fetch_add(1, Relaxed), total });
            self.restart(&left_at(trace, *moment))
        })?;
        let mut shapes_read = BTreeSet::new();
        for Restart { run, .. } in &restarts {
            let paths = Paths::new(&run.trace.base);
            let read = opened(run, &run.trace.base).into_iter();
            shapes_read.extend(read.map(|ino| self.restarter.names.shape(&paths.of(ino))));
        }
        let gap = (restarts.len() < total).then(|| limits.gap());
        Ok(Survey { stops: moments.into_iter().zip(restarts).collect(), shapes_read, gap })
    }
}

impl Survey {
    /// The restarts that ran to their end.
    pub fn finished(&self) -> impl Iterator<Item = &Restart> {
        self.stops.iter().map(|(_, restart)| restart).filter(|it| it.ending.has_finished())
    }

    pub fn reads(&self, series: &Series) -> bool {
        self.shapes_read.contains(&series.kind.shape)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::script;

    #[test]
    fn a_file_is_not_stopped_inside_unless_it_is_synced_there() {
        let moments = |steps| moments(&script::run(&script::disk("write log x"), steps).0);
        assert_eq!(moments("append log a; append log b; write new c"), [2, 3, 5]);
        assert_eq!(moments("append log a; sync log; append log b"), [2, 3]);
    }
}
