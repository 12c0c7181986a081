//! Caches runs. If a disk answers all the queries of an earlier run as that run's disk did, the
//! program would do the same again, so the earlier run's changes are replayed on it instead.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex};

use crate::disk::{Change, Digest, Disk, Event, Hasher, Ino, Op, Refusal, Time, Trace};
use crate::error::Result;
use crate::live::Questions;
use crate::workload::clear_tmp;

/// Each set of questions is put to every later disk. Forgetting one costs only time.
const MOST_QUESTION_SETS: usize = 64;
/// Remembered runs keep the bytes that they wrote. Past this, only a few runs are remembered.
const MOST_BYTES: u64 = 1 << 30;
const FEWEST_RUNS: usize = 4;

/// A run of a program, and what it said.
#[derive(Clone)]
pub struct Observed<T> {
    pub said: T,
    pub trace: Trace,
    /// What a later program finds.
    pub disk: Disk,
    /// The queries that the run made of its disk. `None` if they could not all be tracked.
    pub questions: Option<Arc<Questions>>,
    /// Equal for runs that are one and the same, and so need only one process between them.
    pub id: Digest,
}

/// An id that no other run has.
pub fn unique_id() -> Digest {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed).into()
}

struct CachedRun<T> {
    said: T,
    /// The run's events, or none if it changed nothing.
    events: Vec<Event>,
    /// The inodes that its questions reached, and the first that it made itself.
    reached: Vec<Option<Ino>>,
    refusals: Vec<Refusal>,
    first_made: Ino,
    started: Time,
}

struct Known<T> {
    /// The sets of queries, the most recently useful first.
    questions: Vec<(Digest, Arc<Questions>)>,
    runs: HashMap<Digest, Arc<CachedRun<T>>>,
    /// The likenesses of the disks that are being run on now.
    running: HashSet<Digest>,
    bytes: u64,
}

pub struct Cache<T> {
    known: Mutex<Known<T>>,
    learnt: Condvar,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        let (questions, runs, running) = Default::default();
        Self {
            known: Mutex::new(Known { questions, runs, running, bytes: 0 }),
            learnt: Condvar::new(),
        }
    }
}

impl<T: Clone> Cache<T> {
    /// Reuses a matching run, or else calls `run`. `input` stands for all input but the disk.
    pub fn get_or_run(
        &self,
        input: u64,
        disk: &Disk,
        run: impl FnOnce() -> Result<Observed<T>>,
    ) -> Result<Observed<T>> {
        let likeness = loop {
            let (sets, runs) = {
                let known = self.known.lock();
                (known.questions.clone(), known.runs.len())
            };
            let mut likeness = Digest::from(input);
            for (set, questions) in sets {
                let id = Hasher::of((input, set, questions.answers(disk)));
                if let Some(cached) = self.find(set, id) {
                    return Ok(cached.replayed_on(disk, questions, id));
                }
                likeness = likeness.wrapping_add(id);
            }
            // If a run is under way on a disk that answers every known query alike, wait for that
            // run.
            let mut known = self.known.lock();
            if known.running.contains(&likeness) {
                self.learnt.wait(&mut known);
            } else if known.runs.len() == runs {
                known.running.insert(likeness);
                break likeness;
            }
        };
        let started = disk.now();
        let observed = run().map(|observed| self.learn(input, disk, observed, started));
        self.known.lock().running.remove(&likeness);
        self.learnt.notify_all();
        observed
    }

    fn find(&self, set: Digest, id: Digest) -> Option<Arc<CachedRun<T>>> {
        let mut known = self.known.lock();
        let cached = known.runs.get(&id)?.clone();
        if let Some(place) = known.questions.iter().position(|(other, _)| *other == set) {
            known.questions[..=place].rotate_right(1);
        }
        Some(cached)
    }

    /// Remembers a run that began on `disk` at `started`, and gives it back with its id.
    pub fn learn(
        &self,
        input: u64,
        disk: &Disk,
        observed: Observed<T>,
        started: Time,
    ) -> Observed<T> {
        let (Some(questions), trace) = (&observed.questions, &observed.trace) else {
            return observed;
        };
        let set = Hasher::of(questions);
        let id = Hasher::of((input, set, questions.answers(disk)));
        let changes = trace.changes().next().is_some();
        let cached = CachedRun {
            said: observed.said.clone(),
            events: if changes { trace.events.clone() } else { Vec::new() },
            reached: if changes { questions.inodes(&trace.base) } else { Vec::new() },
            refusals: trace.refusals.clone(),
            first_made: trace.base.next_ino(),
            started,
        };
        let writes = trace.events.iter().filter_map(|event| event.op.write());
        let bytes: u64 = writes.map(|write| write.data.size()).sum();
        let mut known = self.known.lock();
        if bytes == 0 || known.bytes < MOST_BYTES || known.runs.len() < FEWEST_RUNS {
            known.bytes += bytes;
            known.runs.insert(id, Arc::new(cached));
            known.questions.retain(|(other, _)| *other != set);
            known.questions.insert(0, (set, questions.clone()));
            known.questions.truncate(MOST_QUESTION_SETS);
        }
        Observed { id, ..observed }
    }
}

impl<T: Clone> CachedRun<T> {
    fn replayed_on(&self, base: &Disk, questions: Arc<Questions>, id: Digest) -> Observed<T> {
        let (mut trace, mut disk) = (Trace::new(base.clone()), base.clone());
        trace.refusals.clone_from(&self.refusals);
        if !self.events.is_empty() {
            let pairs = self.reached.iter().zip(questions.inodes(base));
            let twins: HashMap<_, _> = pairs.filter_map(|(then, now)| then.zip(now)).collect();
            let twin = |ino: Ino| match ino.checked_sub(self.first_made) {
                Some(made) => base.next_ino() + made,
                None => twins.get(&ino).copied().unwrap_or(ino),
            };
            let logs = &HashSet::from_iter(questions.logs(base))
                - &HashSet::<Ino>::from_iter(questions.bodies(base));
            let delay = base.now() - self.started;
            for mut event in self.events.iter().cloned() {
                event.time += delay;
                renumber(&mut event.op, &twin);
                if let Op::Change(Change::Write(write)) = &mut event.op
                    && logs.contains(&write.ino)
                {
                    write.offset = disk.content(write.ino).map_or(0, |log| log.len());
                }
                if let Op::Change(Change::SetAttributes { attributes, .. }) = &mut event.op {
                    // A time that the program read off the clock would be later now, too.
                    let times =
                        [&mut attributes.atime, &mut attributes.mtime].into_iter().flatten();
                    times.filter(|time| **time >= self.started).for_each(|time| *time += delay);
                }
                event.op.change().into_iter().for_each(|change| disk.apply(change, event.time));
                trace.events.push(event);
            }
            disk.end_run(base, self.started + delay);
            clear_tmp(&mut disk);
        }
        Observed { said: self.said.clone(), trace, disk, questions: Some(questions), id }
    }
}

fn renumber(op: &mut Op, twin: &impl Fn(Ino) -> Ino) {
    let inodes = match op {
        Op::Change(Change::Create { ino, entry, .. }) => {
            [ino].into_iter().chain(entry.iter_mut().map(|entry| &mut entry.folder)).collect()
        }
        Op::Change(Change::Link { ino, entry } | Change::Unlink { ino, entry }) => {
            vec![ino, &mut entry.folder]
        }
        Op::Change(Change::Rename { ino, from, to, replaced, .. }) => {
            [ino, &mut from.folder, &mut to.folder].into_iter().chain(replaced).collect()
        }
        Op::Change(Change::Write(write)) => vec![&mut write.ino],
        Op::Change(
            Change::Resize { ino, .. }
            | Change::Allocate { ino, .. }
            | Change::SetAttributes { ino, .. }
            | Change::SetXattr { ino, .. },
        )
        | Op::Open { ino, .. }
        | Op::Read { ino, .. }
        | Op::Close { ino }
        | Op::Inquire { ino, .. }
        | Op::Sync { ino, .. } => vec![ino],
        Op::SyncAll => Vec::new(),
        Op::Failed(op, _) => return renumber(op, twin),
    };
    inodes.into_iter().for_each(|ino| *ino = twin(*ino));
}
