//! Torn writes: which a model allows, and which to try. In each that is tried, one run lands in
//! part, and all else that was done lands whole.

use std::collections::HashSet;
use std::ops::Range;

use super::model::Growth;
use super::{Crash, Moment, Tear, Unit, Units};
use crate::disk::{Change, PAGE, SECTOR};
use crate::sample::{Effort, Rng, spread_aligned, thin};

pub fn torn_writes(units: &Units, effort: &Effort) -> Vec<Crash> {
    let mut rng = effort.rng("torn");
    let tearable = |unit: &&Unit| match unit.range {
        Some(_) => !units.trace.events[unit.first].doomed,
        None => units.may_leave_residue(unit),
    };
    let mut crashes = Vec::new();
    for unit in thin(units.all.iter().filter(tearable).collect(), effort.trials, &mut rng) {
        for (tear, until) in units.tears(unit, effort.samples / 2, &mut rng) {
            let mut moments = vec![Moment::before(unit.last + 1), until];
            moments.dedup();
            // What lands ahead of a change shows only if that change is lost.
            let is_lost =
                unit.is_metadata() && tear.missing.is_empty() && tear.lingering.is_empty();
            // A length over old bytes shows only if the new bytes are lost too.
            let is_rewrite = |other: &Unit| {
                other.ino == unit.ino && other.first > unit.first && !other.is_metadata()
            };
            let rewrites = units
                .all
                .iter()
                .take_while(|_| is_lost && tear.size > 0)
                .filter(|it| is_rewrite(it));
            let lost = Vec::from_iter(
                is_lost.then_some(unit).into_iter().chain(rewrites).map(|it| it.first),
            );
            let fair = moments.into_iter().filter(|&at| units.can_tear(unit, &tear, at));
            crashes.extend(fair.map(|at| Crash {
                at,
                lost: lost.clone(),
                torn: vec![tear.clone()],
            }));
        }
    }
    let mut crashes = thin(crashes, effort.trials, &mut rng);
    // With nothing left to tear once the save has returned, this state is the evidence for it.
    if !crashes.iter().any(|crash| crash.at == Moment::End) {
        crashes.push(Crash::lossless(Moment::End));
    }
    crashes
}

/// For a cut by hand: a tear in the last unsynced run of each file, where the model allows one.
pub fn torn_at_end(units: &Units, seed: u64) -> Vec<Tear> {
    const SAMPLES: usize = 16;
    let (mut rng, mut files) = (Rng::with_seed(seed), HashSet::new());
    let pending = units.pending(Moment::End).into_iter().rev().map(|index| &units.all[index]);
    let runs = pending.filter(|unit| !unit.is_metadata() && files.insert(unit.ino));
    let tear = |unit: &Unit| {
        let tears = units.tears(unit, SAMPLES, &mut rng).into_iter().map(|(tear, _)| tear);
        rng.choice(Vec::from_iter(tears.filter(|tear| units.can_tear(unit, tear, Moment::End))))
    };
    runs.filter_map(tear).collect()
}

impl Units<'_> {
    /// The bytes that are written back with a run of writes.
    pub(super) fn span(&self, unit: &Unit) -> Option<Range<u64>> {
        let (range, grain) = (unit.range.as_ref()?, self.model.rules().grain);
        Some(range.start / grain * grain..range.end.next_multiple_of(grain))
    }

    /// A run of writes whose length is stored, but none or only the first half of its data.
    pub fn hollow(&self, unit: &Unit) -> Vec<Crash> {
        let (Some(range), Some(span)) = (&unit.range, self.span(unit)) else { return Vec::new() };
        let (at, middle) = (self.deadline(unit), range.start.midpoint(range.end) / PAGE * PAGE);
        let gaps = [span.clone(), middle.max(span.start)..span.end];
        let tears = gaps.map(|gap| Tear { size: range.end, missing: vec![gap], ..Tear::of(unit) });
        let fair = tears.into_iter().filter(|tear| self.can_tear(unit, tear, at));
        fair.map(|tear| Crash { at, lost: Vec::new(), torn: vec![tear] }).collect()
    }

    pub fn can_tear(&self, unit: &Unit, tear: &Tear, moment: Moment) -> bool {
        let rules = self.model.rules();
        if self.model.capabilities().is_bucket {
            return false;
        }
        let Some(range) = &unit.range else { return self.can_leave(unit, tear, moment) };
        if self.is_forced(unit, moment) {
            return rules.late_length && range.end <= unit.old_len && *tear == Tear::of(unit);
        }
        let is_stop = |offset: u64| {
            offset.is_multiple_of(rules.grain) || unit.seams.binary_search(&offset).is_ok()
        };
        let is_edge = |offset: u64| {
            is_stop(offset)
                || offset <= range.start
                || offset >= range.end
                || rules.in_place && offset <= unit.old_len && offset.is_multiple_of(SECTOR)
        };
        let misses = |bytes: Range<u64>| {
            tear.missing.iter().any(|gap| gap.start <= bytes.start && bytes.end <= gap.end)
        };
        let size = tear.size.min(range.end);
        let has_data_for_size = || match rules.growth {
            Growth::BeforeData => true,
            Growth::WithAnyPage => !misses(range.clone()) || self.shares_writeback(unit, moment),
            Growth::WithLastPage => !misses(size - 1..size),
        };
        tear.missing.iter().all(|gap| is_edge(gap.start) && is_edge(gap.end))
            && (size == range.end || is_stop(size))
            && (size <= unit.old_len || has_data_for_size())
    }

    /// Whether pages of the file other than those of `unit` can land once it has begun.
    fn shares_writeback(&self, unit: &Unit, moment: Moment) -> bool {
        let dirties_a_page = |other: &Unit| match self.change(other) {
            Change::Resize { len, .. } => !other.old_len.min(*len).is_multiple_of(PAGE),
            change => change.alters_content(),
        };
        // Writing past the end of a file dirties its last page.
        let leaves_a_gap = unit.range.as_ref().is_some_and(|range| range.start > unit.old_len);
        let begun = moment.begun(self.trace);
        leaves_a_gap && !unit.old_len.is_multiple_of(PAGE)
            || self.all.iter().take_while(|other| other.first < begun).any(|other| {
                other.ino == unit.ino
                    && other.first != unit.first
                    && !self.is_forced(other, Moment::before(unit.first))
                    && dirties_a_page(other)
            })
    }

    /// Each with the last moment at which to try it.
    fn tears(&self, unit: &Unit, samples: usize, rng: &mut Rng) -> Vec<(Tear, Moment)> {
        let (Some(range), Some(Range { start, end })) = (&unit.range, self.span(unit)) else {
            return self.residues(unit);
        };
        let tear = |size, missing: &[Range<u64>]| Tear {
            size,
            missing: missing.to_vec(),
            ..Tear::of(unit)
        };
        let without = |size, gap: Range<u64>| tear(size, &[gap]);
        let stopped_at = |cut| without(cut, cut..end);
        let mut tears = Vec::new();
        if range.end > unit.old_len {
            tears.push(without(range.end, start..end));
        }
        for step in [PAGE, SECTOR] {
            let cuts = spread_aligned(range, step, samples / 2, rng);
            for &cut in &cuts {
                tears.push(without(range.end, cut..end));
                if range.end > unit.old_len {
                    tears.push(stopped_at(cut));
                }
                tears.push(without(range.end, start..cut));
                tears.push(without(range.end, cut..(cut + step).min(end)));
            }
            let stripes: Vec<_> = cuts.chunks_exact(2).map(|pair| pair[0]..pair[1]).collect();
            if stripes.len() > 1 {
                tears.push(tear(range.end, &stripes));
            }
        }
        tears.extend(thin(unit.seams.clone(), samples / 2 + 2, rng).into_iter().map(stopped_at));
        let mut seen = HashSet::new();
        tears.retain(|tear| seen.insert(tear.clone()));
        tears.into_iter().map(|tear| (tear, self.deadline(unit))).collect()
    }
}
