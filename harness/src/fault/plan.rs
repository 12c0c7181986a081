//! The faults that a recorded save calls for, family by family.

use std::collections::{HashMap, HashSet};

use super::damage::written_files;
use super::site::{Masking, StableWords, sites};
use super::{
    Damage, Derivation, Failure, Family, Fault, FreedSpace, Harm, Injection, OpKind, Request, Site,
    Span,
};
use crate::crash::{Moment, Units, power_cuts, torn_writes};
use crate::disk::{Change, Disk, Ino, Op, Trace};
use crate::sample::{Effort, Rng, spread, thin};

pub struct Plan {
    pub faults: Vec<Fault>,
    /// For `power`: whether the states are all that the model allows.
    pub exhaustive: Option<bool>,
}

pub struct Planner<'a> {
    pub units: &'a Units<'a>,
    /// The disk after the save, and the folder under test on it.
    pub saved: &'a Disk,
    pub folder: Ino,
    pub ranks: usize,
    pub words: &'a std::sync::Arc<StableWords>,
    pub effort: Effort,
}

/// Consecutive writes to one file, or a single other operation.
struct Run {
    /// Indices into the trace.
    events: Vec<usize>,
    /// Whether it holds the first or the very last byte written to its file.
    opens_file: bool,
    ends_file: bool,
}

struct Point {
    event: usize,
    /// How far into the event, if it is a write.
    byte: u64,
    /// The first or the very last byte of a file, which every depth keeps.
    edge: bool,
}

impl Planner<'_> {
    fn trace(&self) -> &Trace {
        self.units.trace
    }

    /// `concurrent` has no plan in advance: each schedule is found from the runs before it.
    pub fn plan(&self, family: Family) -> Plan {
        let rng = &mut self.effort.rng(family);
        let mut exhaustive = None;
        let mut faults: Vec<Fault> = match family {
            Family::Enospc => self.shortages(rng),
            Family::Error => self.errors(rng),
            Family::ShortWrite => self.short_writes(rng),
            Family::Kill => self.kills(rng),
            Family::Power => {
                let cuts = power_cuts(self.units, &self.effort);
                exhaustive = Some(cuts.exhaustive);
                cuts.crashes.into_iter().map(|crash| Derivation::Power(crash).into()).collect()
            }
            Family::Torn => torn_writes(self.units, &self.effort)
                .into_iter()
                .map(|crash| Derivation::Torn(crash).into())
                .collect(),
            Family::Truncate | Family::Corrupt => self.damages(family, rng),
            Family::Concurrent | Family::Control => Vec::new(),
        };
        let mut seen = HashSet::new();
        faults.retain(|fault| seen.insert(fault.clone()));
        Plan { faults, exhaustive }
    }

    fn sites(&self) -> Vec<Option<Site>> {
        sites(self.trace(), self.words, Masking::Random)
    }

    fn runs(&self) -> Vec<Run> {
        let events = &self.trace().events;
        let mut runs: Vec<Run> = Vec::new();
        let mut last_runs = HashMap::new();
        let mut open_run: Option<(usize, (usize, Ino, bool))> = None;
        for (index, event) in events.iter().enumerate() {
            let key = event.op.write().map(|write| (event.actor, write.ino, write.mapped));
            match (key, open_run) {
                (Some(key), Some((run, open))) if key == open => runs[run].events.push(index),
                _ => {
                    let opens_file =
                        key.is_some() && last_runs.insert(event.op.ino(), runs.len()).is_none();
                    // A copy reads between its writes, and those are still one run.
                    if key.is_some()
                        || !matches!(event.op, Op::Read { .. } | Op::Open { .. } | Op::Close { .. })
                    {
                        open_run = key.map(|key| (runs.len(), key));
                    }
                    runs.push(Run { events: vec![index], opens_file, ends_file: false });
                }
            }
        }
        last_runs.into_values().for_each(|run| runs[run].ends_file = true);
        // Reads come in as many pieces as writes do; the first and last of each file stand for all.
        let mut reads: HashMap<Ino, Vec<usize>> = HashMap::new();
        for run in runs.iter().filter(|run| matches!(events[run.events[0]].op, Op::Read { .. })) {
            reads.entry(events[run.events[0]].op.ino()).or_default().push(run.events[0]);
        }
        runs.retain(|run| match &events[run.events[0]].op {
            Op::Read { ino, .. } => {
                [reads[ino][0], reads[ino][reads[ino].len() - 1]].contains(&run.events[0])
            }
            _ => true,
        });
        runs
    }

    /// The ends of a run, and `samples` points inside it.
    fn points(&self, run: &Run, samples: usize, rng: &mut Rng) -> Vec<Point> {
        let mut total = 0;
        let starts: Vec<u64> = run
            .events
            .iter()
            .map(|&event| {
                let start = total;
                total += OpKind::of(&self.trace().events[event].op)
                    .filter(|(kind, _)| *kind == OpKind::Write)
                    .map_or(1, |(_, len)| len);
                start
            })
            .collect();
        let locate = |byte| {
            let position = starts.partition_point(|start| *start <= byte) - 1;
            let edge = byte == 0 && run.opens_file || byte + 1 == total && run.ends_file;
            Point { event: run.events[position], byte: byte - starts[position], edge }
        };
        spread(0..total, samples, rng).into_iter().map(locate).collect()
    }

    /// All the faults that are `kept`, and as many of the others as the effort allows.
    fn within_effort(&self, faults: Vec<(bool, Fault)>, rng: &mut Rng) -> Vec<Fault> {
        let optional: Vec<usize> = (0..faults.len()).filter(|&index| !faults[index].0).collect();
        let room = self
            .effort
            .trials
            .saturating_sub(faults.len() - optional.len())
            .max(self.effort.trials / 2);
        let chosen: HashSet<_> = thin(optional, room, rng).into_iter().collect();
        faults
            .into_iter()
            .enumerate()
            .filter(|(index, (kept, _))| *kept || chosen.contains(index))
            .map(|(_, (_, fault))| fault)
            .collect()
    }

    fn shortages(&self, rng: &mut Rng) -> Vec<Fault> {
        let hits_mappings = self.trace().mappings_are_in_order();
        let mut faults = Vec::new();
        // Where freed space comes back, only a need beyond every earlier one can go unmet.
        let mut high_water = 0;
        for run in self.runs() {
            for Point { event, byte, edge } in self.points(&run, self.effort.samples, rng) {
                let event = &self.trace().events[event];
                if event.space.cost == 0
                    || !hits_mappings && event.op.write().is_some_and(|write| write.mapped)
                {
                    continue;
                }
                let taken = event.space.taken_before + byte.min(event.space.cost - 1);
                let shortage = |bytes, freed_space| {
                    Fault::from(Injection::NoSpace {
                        bytes,
                        freed_space,
                        hits_mappings,
                        site: None,
                    })
                };
                faults.push((edge, shortage(taken, FreedSpace::IsTaken)));
                if let Some(net) =
                    taken.checked_sub(event.space.freed_before).filter(|net| *net >= high_water)
                {
                    faults.push((false, shortage(net, FreedSpace::ComesBack)));
                }
            }
            for space in run.events.iter().map(|&event| self.trace().events[event].space) {
                high_water = high_water
                    .max((space.taken_before + space.cost).saturating_sub(space.freed_before));
            }
        }
        self.within_effort(faults, rng)
    }

    fn request(&self, event: usize, site: &Site) -> Request {
        let event = &self.trace().events[event];
        let write = event.op.write();
        let made_folder =
            matches!(&event.op, Op::Change(Change::Create { seed, .. }) if !seed.is_file());
        Request {
            rank: site.rank,
            file: event.op.ino(),
            taken: 0,
            freed: 0,
            kind: site.kind,
            len: 1,
            cost: event.space.cost,
            on_folder: made_folder || self.saved.folder(event.op.ino()).is_ok(),
            mapped: write.is_some_and(|write| write.mapped),
            continues: write.is_some_and(|write| write.continues),
        }
    }

    fn errors(&self, rng: &mut Rng) -> Vec<Fault> {
        let sites = self.sites();
        let defers = self.units.model.defers_write_errors();
        let mut faults = Vec::new();
        for run in self.runs() {
            for Point { event, byte, edge } in self.points(&run, self.effort.samples / 4, rng) {
                let Some(start) =
                    sites[event].clone().filter(|site| site.kind != OpKind::Close || defers)
                else {
                    continue;
                };
                // An error fails a whole call, where a full disk stops at any byte.
                let site = if self.request(event, &start).continues {
                    Site { after: start.after + byte, ..start }
                } else {
                    start
                };
                let errors = [Failure::Eio, Failure::Edquot, Failure::Eacces, Failure::Eintr];
                for error in
                    errors.into_iter().filter(|error| error.can_hit(&self.request(event, &site)))
                {
                    let fault =
                        |span| Fault::from(Injection::Error { site: site.clone(), error, span });
                    faults.push((error == Failure::Eio && edge, fault(Span::Once)));
                    if error != Failure::Eintr {
                        faults.push((false, fault(Span::FromThenOn)));
                    }
                    if defers && site.kind == OpKind::Rename && error == Failure::Eio {
                        faults.push((false, fault(Span::DespiteSuccess)));
                    }
                }
            }
        }
        self.within_effort(faults, rng)
    }

    fn short_writes(&self, rng: &mut Rng) -> Vec<Fault> {
        let sites = self.sites();
        let mut faults = Vec::new();
        for run in self.runs() {
            for Point { event, byte, edge } in self.points(&run, self.effort.samples, rng) {
                let (Some(write), Some(start)) =
                    (self.trace().events[event].op.write(), sites[event].clone())
                else {
                    continue;
                };
                if !write.mapped && write.data.size() > 1 {
                    let site = Site { after: start.after + byte.max(1), ..start };
                    faults.push((edge, Injection::ShortWrite { site }.into()));
                }
            }
        }
        self.within_effort(faults, rng)
    }

    fn kills(&self, rng: &mut Rng) -> Vec<Fault> {
        let trace = self.trace();
        let mut moments = Vec::new();
        for unit in &self.units.all {
            moments.push(Moment::before(unit.first));
            moments.extend(self.units.moments_inside(unit, self.effort.samples, rng));
        }
        let last_change = trace.changes().next_back().map_or(0, |(index, _)| index);
        moments.push(Moment::before(last_change + 1));
        let sites = self.sites();
        let rerun = |moment: &Moment, all_ranks| {
            let Moment::During { event, bytes } = *moment else { return None };
            let start = sites.iter().skip(event).flatten().next()?;
            Some(Fault::from(Injection::Kill { site: start.later_by(bytes), all_ranks }))
        };
        let mut faults: Vec<_> = if self.trace().mappings_are_in_order() {
            moments.iter().map(|moment| Derivation::Kill(*moment).into()).collect()
        } else {
            moments
                .iter()
                .filter_map(|moment| rerun(moment, true))
                .chain([Derivation::Kill(Moment::before(trace.events.len())).into()])
                .collect()
        };
        faults = thin(faults, self.effort.trials, rng);
        if self.ranks > 1 {
            faults.extend(thin(
                moments.iter().filter_map(|moment| rerun(moment, false)).collect(),
                self.effort.trials / 4,
                rng,
            ));
        }
        faults
    }

    fn damages(&self, family: Family, rng: &mut Rng) -> Vec<Fault> {
        let mut faults = Vec::new();
        for (file, len) in written_files(self.trace(), self.saved, self.folder) {
            for harm in Harm::all(family, len, self.effort.samples, rng) {
                let kept = match harm {
                    Harm::Cut { len: left } => left == 0 || left + 1 == len,
                    Harm::FlippedBit { at, .. } => at == 0 || at + 1 == len,
                    _ => false,
                };
                faults.push((kept, Derivation::Damage(Damage { file, harm }).into()));
            }
        }
        self.within_effort(faults, rng)
    }
}
