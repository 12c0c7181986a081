//! How far a run has come: by the steps that it reports, or else by what it writes or prints.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::restart::Run;
use super::series::{Kind, Manner, Member, Names, Series, Written};
use crate::disk::Paths;
use crate::error::{Result, refuse};
use crate::live::{Sign, SignKind, steps};
use crate::record::opened;
use crate::report::Unit;
use crate::text::counted;

/// A journal larger than this is not searched for what a restart has copied from it.
const LARGEST_SEARCHED: u64 = 64 << 20;
/// In a file that is added to, a writing so many times smaller than most is only bookkeeping.
const SMALL: u64 = 8;

/// Each gives a *mark* for each piece of work that a run does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Measure {
    /// The job's own steps. A mark stands for `stride` of them.
    Steps {
        unit: Unit,
        stride: u64,
        wordings: Option<BTreeSet<u64>>,
    },
    /// The members of one series. A restart writes those that it does not skip.
    Writes {
        kind: Kind,
        wording: Option<u64>,
        least: u64,
        is_a_log: bool,
        /// For each checkpoint that has a name of its own: how many marks a restart from it can skip.
        reach: BTreeMap<PathBuf, u64>,
    },
    Lines {
        wording: u64,
    },
    /// An unbroken run gives no sign of how far it has come.
    Nothing,
}

/// The commonest of `items`, with its count.
fn commonest<T: Ord>(items: impl Iterator<Item = T>) -> Option<(T, usize)> {
    tally(items).into_iter().max_by_key(|(_, count)| *count)
}

fn tally<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    items.fold(BTreeMap::new(), |mut counts, item| {
        *counts.entry(item).or_default() += 1;
        counts
    })
}

fn number(sign: &Sign) -> Option<u64> {
    let SignKind::Step { number, .. } = sign.kind else { return None };
    Some(number)
}

impl Measure {
    /// By the lines that `--progress` matches in two unbroken runs.
    pub fn of_printed_steps(runs: [&Run; 2]) -> Result<Self> {
        // A line that comes once, such as "resuming from step 0", reports no work.
        let [own, other] = runs.map(|run| {
            let wordings = run.said.signs.iter().filter_map(|sign| match sign.kind {
                SignKind::Step { wording, .. } => Some(wording),
                _ => None,
            });
            BTreeSet::from_iter(tally(wordings).into_iter().filter(|it| it.1 > 1).map(|it| it.0))
        });
        let wordings = (own == other && !own.is_empty()).then_some(own);
        let of_stride =
            |stride| Self::Steps { unit: Unit::PrintedStep, stride, wordings: wordings.clone() };
        let [lines, _] = runs.map(|run| of_stride(1).step_signs(run));
        let [own, other] = runs.map(|run| of_stride(1).steps(run));
        let numbers = Vec::from_iter(own.iter().filter_map(number));
        let Some((stride, _)) = commonest(numbers.windows(2).map(|pair| pair[1] - pair[0])) else {
            return refuse(format!(
                "--progress finds {} in the job's output, and needs at least two. Its group must match a whole number that rises",
                counted(own.len(), "step")
            ));
        };
        let firsts =
            Vec::from_iter(lines.iter().filter(|it| it.actor == lines[0].actor).map(number));
        let last_change = runs[0].trace.changes().next_back().map_or(0, |(event, _)| event);
        if firsts.windows(2).any(|pair| pair[1] == firsts[0] && pair[0] > Some(numbers[1])) {
            refuse(
                "the numbers that --progress finds start again. They must rise through the whole job, and not only through an epoch",
            )
        } else if own.len() != other.len() {
            refuse(format!(
                "--progress finds {} in one unbroken run, and {} in another. The job must print the same steps in every run",
                counted(own.len(), "step"),
                other.len()
            ))
        } else if own[0].event > last_change {
            refuse(
                "the lines that --progress matches all come after the job's last write. Have it flush its output after each",
            )
        } else {
            Ok(of_stride(stride))
        }
    }

    /// `None` unless two unbroken runs take the same number of steps, and more than one.
    pub fn of_optimizer_steps(runs: [&Run; 2]) -> Option<Self> {
        let [own, other] = runs.map(|run| steps(&run.said.signs).len());
        let measure = Self::Steps { unit: Unit::OptimizerStep, stride: 1, wordings: None };
        (own == other && own > 1).then_some(measure)
    }

    pub fn of_series(series: &Series, is_a_log: bool, is_state: bool) -> Self {
        let Series { kind, members, .. } = series;
        // A copy of a checkpoint is as good as that.
        let copies =
            members.chunk_by(|one, next| one.digest == next.digest).scan(0, |count, copies| {
                *count += copies.len();
                Some(std::iter::repeat_n(*count as u64, copies.len()))
            });
        let parts = series.parts() as u64;
        let ends = copies.flatten().map(|count| count.next_multiple_of(parts));
        let mut reach = BTreeMap::from_iter(members.iter().map(|it| it.path.clone()).zip(ends));
        if !is_state || reach.len() < members.len() {
            reach.clear();
        }
        // A restart adds lines of its own to a log.
        let wording = commonest(members.iter().map(|it| it.wording));
        let wording = wording.filter(|(_, count)| count * 2 > members.len()).and_then(|it| it.0);
        let mut sizes = Vec::from_iter(members.iter().map(|it| it.bytes));
        sizes.sort_unstable();
        let has_bookkeeping = !kind.by_rows && (series.is_appended() || series.is_updated());
        let least = if has_bookkeeping { sizes[sizes.len() / 2] / SMALL } else { 0 };
        Self::Writes { kind: kind.clone(), wording, least, is_a_log, reach }
    }

    /// One for each kind of line that `run` prints more than once.
    pub fn of_lines(run: &Run) -> impl Iterator<Item = Self> {
        let kinds = tally(run.said.signs.iter().map(|sign| sign.kind)).into_iter();
        kinds.filter_map(|(kind, count)| match kind {
            SignKind::Line { wording } if count > 1 => Some(Self::Lines { wording }),
            _ => None,
        })
    }

    fn step_signs(&self, run: &Run) -> Vec<Sign> {
        let counts = |sign: &&Sign| match (self, sign.kind) {
            (Self::Steps { wordings: Some(known), .. }, SignKind::Step { wording, .. }) => {
                known.contains(&wording)
            }
            _ => matches!(self, Self::Steps { .. }),
        };
        run.said.signs.iter().filter(counts).copied().collect()
    }

    /// Empty unless it is the job's own steps that are counted.
    pub fn steps(&self, run: &Run) -> Vec<Sign> {
        steps(&self.step_signs(run))
    }

    /// For each piece of work that `run` does, how many events came before it.
    pub fn marks(&self, run: &Run, written: &Written) -> Vec<usize> {
        match self {
            Self::Steps { .. } => self.steps(run).iter().map(|sign| sign.event).collect(),
            Self::Writes { kind, wording, least, .. } => {
                let is_work = |(index, member): &(usize, &Member)| {
                    member.bytes >= *least
                        && wording.is_none_or(|_| member.wording == *wording)
                        && !(*index == 0 && is_a_rollback(member, run))
                };
                written
                    .members(kind)
                    .iter()
                    .enumerate()
                    .filter(is_work)
                    .map(|it| it.1.start)
                    .collect()
            }
            Self::Lines { wording } => {
                let signs = run.said.signs.iter();
                signs
                    .filter(|it| it.kind == SignKind::Line { wording: *wording })
                    .map(|it| it.event)
                    .collect()
            }
            Self::Nothing => Vec::new(),
        }
    }

    /// How many of the `total` marks of an unbroken run a restart that has finished has skipped.
    pub fn skipped(&self, names: &Names, run: &Run, total: u64) -> u64 {
        let skipped =
            total.saturating_sub(self.marks(run, &names.written(&run.trace)).len() as u64);
        let Self::Writes { kind, reach, .. } = self else { return skipped };
        // A job may repeat the work of a checkpoint that is there already, and not save it again.
        let paths = Paths::new(&run.trace.base);
        let read = opened(run, &run.trace.base).into_iter().map(|ino| paths.of(ino));
        let read = read
            .filter(|path| names.shape(path) == kind.shape && run.trace.changes().next().is_some());
        read.map(|path| reach.get(&path).copied().unwrap_or(total))
            .max()
            .unwrap_or(total)
            .min(skipped)
    }

    /// Whether its marks say how far a run has come whatever that run saves, and whenever.
    pub fn is_independent(&self) -> bool {
        matches!(
            self,
            Self::Steps { .. } | Self::Lines { .. } | Self::Writes { is_a_log: true, .. }
        )
    }

    pub fn unit(&self) -> Unit {
        match self {
            Self::Steps { unit, .. } => *unit,
            Self::Lines { .. } => Unit::Line,
            Self::Writes { .. } | Self::Nothing => Unit::Write,
        }
    }

    /// So many marks, in the unit.
    pub fn in_units(&self, marks: u64) -> u64 {
        if let Self::Steps { stride, .. } = self { marks * stride } else { marks }
    }
}

/// How much work is done once `event` events are.
pub fn done_by(marks: &[usize], event: usize) -> u64 {
    marks.partition_point(|mark| *mark <= event) as u64
}

/// Whether `member` only puts bytes from another file back into its own, as from a journal.
fn is_a_rollback(member: &Member, run: &Run) -> bool {
    let base = &run.trace.base;
    let others = opened(run, base).into_iter().filter(|ino| *ino != member.ino);
    let others = others.filter(|_| member.manner == Manner::Updates);
    let others =
        others.filter_map(|ino| base.content(ino).ok().filter(|it| it.len() <= LARGEST_SEARCHED));
    let others = Vec::from_iter(others.map(|content| content.to_vec()));
    let writes = run.trace.events[member.start..member.end].iter().filter_map(|it| it.op.write());
    !others.is_empty()
        && writes.filter(|write| write.ino == member.ino).all(|write| {
            let bytes = write.data.bytes(0, write.data.size() as usize);
            others.iter().any(|file| memchr::memmem::find(file, &bytes).is_some())
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_ends_just_before_an_event_is_done_by_then() {
        assert_eq!([0, 1, 2, 9].map(|event| done_by(&[1, 1, 2], event)), [0, 2, 3, 3]);
    }
}
