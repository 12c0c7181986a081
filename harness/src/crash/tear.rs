//! Chooses the torn writes to try: one run lands in part, and all else that was done lands whole.

use std::collections::HashSet;
use std::ops::Range;

use super::{Crash, Moment, Tear, Unit, Units};
use crate::disk::{PAGE, SECTOR};
use crate::sample::{Effort, Rng, spread_aligned, thin};

pub fn torn_writes(units: &Units, effort: &Effort) -> Vec<Crash> {
    let mut rng = effort.rng("torn");
    let runs = units.all.iter().filter(|unit| unit.range.is_some()).collect();
    let mut crashes = Vec::new();
    for unit in thin(runs, effort.trials, &mut rng) {
        let mut moments = vec![Moment::before(unit.last + 1), units.deadline(unit)];
        moments.dedup();
        for tear in tears(unit, effort.samples / 2, &mut rng) {
            let fair = moments.iter().filter(|&&at| units.can_tear(unit, &tear, at));
            crashes.extend(fair.map(|&at| Crash {
                at,
                lost: Vec::new(),
                torn: vec![tear.clone()],
            }));
        }
    }
    let mut crashes = thin(crashes, effort.trials, &mut rng);
    // With nothing left to tear once the save has returned, this state is the evidence for it.
    if !crashes.iter().any(|crash| crash.at == Moment::End) {
        crashes.push(Crash { at: Moment::End, lost: Vec::new(), torn: Vec::new() });
    }
    crashes
}

fn tears(unit: &Unit, samples: usize, rng: &mut Rng) -> Vec<Tear> {
    let Some(range) = &unit.range else { return Vec::new() };
    let (start, end) = (range.start / SECTOR * SECTOR, range.end.next_multiple_of(SECTOR));
    let tear =
        |size, missing: &[Range<u64>]| Tear { unit: unit.first, size, missing: missing.to_vec() };
    let without = |size, gap: Range<u64>| tear(size, &[gap]);
    let mut tears = Vec::new();
    if range.end > unit.old_len {
        tears.push(without(range.end, start..end));
    }
    for step in [PAGE, SECTOR] {
        let cuts = spread_aligned(range, step, samples / 2, rng);
        for &cut in &cuts {
            tears.push(without(range.end, cut..end));
            if range.end > unit.old_len {
                tears.push(without(cut, cut..end));
            }
            tears.push(without(range.end, start..cut));
            tears.push(without(range.end, cut..(cut + step).min(end)));
        }
        let stripes: Vec<_> = cuts.chunks_exact(2).map(|pair| pair[0]..pair[1]).collect();
        if stripes.len() > 1 {
            tears.push(tear(range.end, &stripes));
        }
    }
    let mut seen = HashSet::new();
    tears.retain(|tear| seen.insert(tear.clone()));
    tears
}
