//! What each version stores, and the strategies that generate it.
//!
//! Versions are told apart by their bytes, so only one of them can be empty: the one being saved,
//! or the one that it replaces.

use std::collections::{BTreeSet, HashSet};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use savecheck_harness::error::{Error, Result};
use savecheck_harness::text::counted;
use savecheck_harness::workload::program;
use serde::{Deserialize, Serialize};

const MIB: usize = 1 << 20;
/// Around a sector, a page, `BufWriter`'s buffer and a pipe's, and then past every buffer.
const SIZES: [usize; 17] = [
    0,
    1,
    2,
    511,
    512,
    513,
    4095,
    4096,
    4097,
    8191,
    8192,
    8193,
    TYPICAL,
    65_535,
    65_537,
    2 * MIB,
    3 * MIB + 1,
];
/// A few pages, and no multiple of a sector.
const TYPICAL: usize = 14_000;
/// Cases take turns among the sizes from each of these up to the next.
const CLASSES: [usize; 5] = [0, 1, 2, 1024, MIB];
const LARGEST: usize = 1 << 30;
const MOST_DRAWS: usize = 10_000;

pub type Tree = Box<dyn ValueTree<Value = Payloads>>;

pub enum Source {
    /// Rising, since sizes shrink toward the first.
    Sized(Vec<usize>),
    Custom(BoxedStrategy<Vec<u8>>),
}

/// `new` is of the save under test, `old` of the one before, and `others` of all the rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Payloads {
    Sized { new: usize, old: usize, others: usize, fill: Fill },
    Listed { new: Vec<u8>, old: Vec<u8>, others: Vec<Vec<u8>> },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fill {
    Noise,
    /// One short phrase over and over, which compresses well.
    Repeats,
}

impl Default for Source {
    fn default() -> Self {
        Self::sized(SIZES)
    }
}

impl Source {
    pub fn sized(sizes: impl IntoIterator<Item = usize>) -> Self {
        Self::Sized(BTreeSet::from_iter(sizes).into_iter().collect())
    }

    /// The payloads of case number `case`, for `versions` versions.
    pub fn draw(&self, case: usize, versions: u64, runner: &mut TestRunner) -> Result<Tree> {
        let strategy = self.strategy(versions)?;
        for _ in 0..MOST_DRAWS {
            let tree = strategy.new_tree(runner).map_err(|reason| {
                Error::Workload(format!("the strategy for `payloads` gave up: {reason}"))
            })?;
            if self.suits(case, &tree.current()) {
                return Ok(tree);
            }
        }
        Err(Error::Workload(format!(
            "the strategy for `payloads` does not give {versions} different payloads, and each version needs its own"
        )))
    }

    fn strategy(&self, versions: u64) -> Result<BoxedStrategy<Payloads>> {
        let sizes = match self {
            Self::Sized(sizes) => thinned(sizes),
            Self::Custom(one) => {
                let others = proptest::collection::vec(one.clone(), versions as usize).no_shrink();
                let listed = |(new, old, others)| Payloads::Listed { new, old, others };
                return Ok((one.clone(), one.clone(), others).prop_map(listed).boxed());
            }
        };
        // The version's number takes two bytes. Large versions that are not at stake only cost time.
        let mut modest: Vec<_> = sizes.iter().copied().filter(|size| *size >= 2).collect();
        if modest.is_empty() || sizes.iter().any(|size| *size > LARGEST) {
            return Err(Error::Workload(
                "`sizes` needs a size of at least 2 bytes, so that versions can differ, and none above 1 GiB".into(),
            ));
        }
        modest.truncate(modest.partition_point(|size| *size < MIB).max(1));
        let unlike = proptest::option::of(select(sizes.clone()).no_shrink());
        let fill = select(&[Fill::Noise, Fill::Repeats][..]);
        let least = modest[0];
        let sized = move |(new, unlike, others, fill): (usize, Option<usize>, usize, Fill)| {
            let old = unlike.filter(|old| *old < MIB).unwrap_or(new);
            Payloads::Sized { new, old: if new + old == 0 { least } else { old }, others, fill }
        };
        Ok((select(sizes), unlike, select(modest).no_shrink(), fill).prop_map(sized).boxed())
    }

    /// A dozen draws at random would often miss the empty payload, or the large one.
    fn suits(&self, case: usize, payloads: &Payloads) -> bool {
        let (Self::Sized(sizes), &Payloads::Sized { new, old, others, fill }) = (self, payloads)
        else {
            return payloads.are_distinct();
        };
        let sizes = thinned(sizes);
        let class = |size: usize| CLASSES.partition_point(|least| *least <= size);
        let mut classes: Vec<_> = sizes.iter().copied().map(class).collect();
        classes.dedup();
        match case.checked_sub(1) {
            Some(turn) => class(new) == classes[turn % classes.len()],
            // The first case gets the whole plan. Blocks of two versions mix best if those are of
            // one size, and rivals' writes if they are not.
            None => {
                let mut nearest: Vec<_> = sizes.into_iter().filter(|size| *size >= 2).collect();
                nearest.sort_by_key(|size| size.abs_diff(TYPICAL));
                let second = nearest.get(1).filter(|size| **size < MIB).unwrap_or(&nearest[0]);
                (new, old, others, fill) == (nearest[0], nearest[0], *second, Fill::Noise)
            }
        }
    }
}

/// Of a long range of sizes, few enough that drawing a given one is likely.
fn thinned(sizes: &[usize]) -> Vec<usize> {
    const MOST: usize = 32;
    if sizes.len() <= MOST {
        return sizes.into();
    }
    let at_least =
        |size: usize| sizes[sizes.partition_point(|own| *own < size).min(sizes.len() - 1)];
    let evenly = (0..8).map(|step| sizes[step * (sizes.len() - 1) / 7]);
    BTreeSet::from_iter(SIZES.into_iter().map(at_least).chain(evenly)).into_iter().collect()
}

impl Payloads {
    /// Of the save under test.
    pub fn size(&self) -> usize {
        match self {
            Self::Sized { new, .. } => *new,
            Self::Listed { new, .. } => new.len(),
        }
    }

    pub fn is_large(&self) -> bool {
        self.size() >= MIB
    }

    pub fn are_distinct(&self) -> bool {
        let Self::Listed { new, old, others } = self else { return true };
        let mut seen = HashSet::new();
        [new, old].into_iter().chain(others).all(|payload| seen.insert(payload))
    }

    /// What `version` stores, if `tested` is the version under test.
    pub fn bytes(&self, version: u64, tested: u64) -> Option<Vec<u8>> {
        let behind = tested.checked_sub(version);
        match self {
            Self::Sized { new, old, others, fill } => {
                let size = match behind {
                    Some(0) => *new,
                    Some(1) => *old,
                    _ => *others,
                };
                (size <= LARGEST).then(|| fill.bytes(version, size))
            }
            Self::Listed { new, old, others } => match behind {
                Some(0) => Some(new.clone()),
                Some(1) => Some(old.clone()),
                _ => others.get(version as usize - 1).cloned(),
            },
        }
    }

    pub fn describe(&self, history: u64) -> String {
        let (new, old) = match self {
            Self::Sized { new, old, fill, .. } => {
                let kind = if *fill == Fill::Repeats { " that repeat" } else { "" };
                (counted(*new, "byte") + kind, counted(*old, "byte"))
            }
            Self::Listed { new, old, .. } => (quoted(new), quoted(old)),
        };
        if history == 0 { new } else { format!("{new}, saved after {old}") }
    }
}

fn quoted(bytes: &[u8]) -> String {
    const LONGEST: usize = 60;
    match bytes.get(..LONGEST) {
        Some(start) => {
            format!("\"{}...\" ({})", start.escape_ascii(), counted(bytes.len(), "byte"))
        }
        None => format!("\"{}\"", bytes.escape_ascii()),
    }
}

impl Fill {
    fn bytes(self, version: u64, size: usize) -> Vec<u8> {
        const PHRASE: usize = 61;
        let mut bytes = match self {
            Self::Noise => program::payload(version, size),
            Self::Repeats => program::payload(version, PHRASE).repeat(size.div_ceil(PHRASE)),
        };
        bytes.truncate(size);
        bytes.iter_mut().zip((version as u16).to_le_bytes()).for_each(|(byte, own)| *byte = own);
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(source: &Source, cases: usize) -> Vec<Payloads> {
        let runner = &mut TestRunner::deterministic();
        (0..cases).map(|case| source.draw(case, 8, runner).unwrap().current()).collect()
    }

    #[test]
    fn the_first_six_cases_hold_every_class_of_size() {
        let sizes: Vec<_> = drawn(&Source::default(), 6).iter().map(Payloads::size).collect();
        assert!(
            matches!(sizes[..], [TYPICAL, 0, 1, 2..=513, 4095..=65_537, MIB..=LARGEST]),
            "{sizes:?}"
        );
    }

    #[test]
    fn versions_differ_even_when_a_payload_is_empty_and_the_history_long() {
        for payloads in drawn(&Source::sized([0, 1, 2]), 40) {
            let versions: HashSet<_> =
                (1..=1000).map(|version| payloads.bytes(version, 990).unwrap()).collect();
            assert_eq!(versions.len(), 1000, "{payloads:?}");
        }
    }

    #[test]
    fn only_the_given_sizes_are_drawn() {
        for payloads in drawn(&Source::sized((4..100_000).step_by(4)), 8) {
            assert!((1..=8).all(|version| payloads.bytes(version, 2).unwrap().len() % 4 == 0));
        }
        assert_eq!(drawn(&Source::sized([2 * MIB, 4 * MIB]), 1)[0].size(), 2 * MIB);
    }
}
