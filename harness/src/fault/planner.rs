//! The faults that a recorded save calls for, family by family.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use super::commit::Commit;
use super::damage::{Damage, Harm, written_files};
use super::family::{Family, Signal};
use super::inject::Request;
use super::kinds::{Cue, Derivation, Failure, FreedSpace, Injection, Span};
use super::plan::{Candidates, Claim, Plan};
use super::points::{Point, stretches};
use super::site::{OpKind, Site};
use crate::crash::{Moment, Unit, Units, power_cuts, torn_writes};
use crate::disk::{Change, Disk, Ino, Op, PAGE, SECTOR, Trace};
use crate::sample::{Effort, Rng, thin};

/// A process that asks about one file more often than this is polling.
const MOST_ALIKE_INQUIRIES: u64 = 8;
/// No load reads a staged file, so a kill inside one can only trip the next save. Each such kill
/// costs a whole save, so of more files than this, or more runs of writes in one, the others are samples.
const MOST_STAGED: usize = 32;

/// However a run's work is divided, about so many signals of each kind come during it.
const SIGNALS_IN_WORK: usize = 12;

/// A stretch of a run in which it computes.
#[derive(Clone, Debug)]
pub struct Work {
    pub cue: Cue,
    /// How many events came before it.
    pub event: usize,
    pub lasts: Duration,
}

pub struct Planner<'a> {
    pub units: Units<'a>,
    /// The site at which each event starts.
    pub sites: Vec<Option<Site>>,
    /// The site of each inquiry.
    pub inquiries: Vec<Site>,
    pub commits: Vec<Commit>,
    /// The inodes of the trace that loads read, or pass through.
    pub needed: HashSet<Ino>,
    /// The files that are whole before they get a name that loads read.
    pub staged: HashSet<Ino>,
    /// The disk after the save, the folder under test on it, and the files that a load opens there.
    pub saved: &'a Disk,
    pub folder: Ino,
    pub opened: HashSet<Ino>,
    pub ranks: usize,
    pub nodes: usize,
    pub signals: &'a [Signal],
    pub work: &'a [Work],
    /// Files that are written just as another is. Their first and last bytes are only
    /// sampled.
    pub routine: HashSet<Ino>,
    /// Files for which others stand. Every fault in them is only a sample.
    pub stood_for: HashSet<Ino>,
    /// The calls of a load on several ranks that can fail.
    pub load_sites: Vec<Site>,
}

impl Planner<'_> {
    fn trace(&self) -> &Trace {
        self.units.trace
    }

    /// `concurrent` has no plan in advance: each schedule is found from the runs before it.
    pub fn plan(&self, family: Family, effort: Effort, cap: usize) -> Plan {
        let rng = &mut effort.rng(family);
        let candidates = match family {
            _ if !family.can_strike(self.units.model) => Candidates::default(),
            Family::Error if self.units.model.capabilities().has_url => self.refusals(),
            Family::Enospc => self.shortages(effort, rng),
            Family::Error => self.errors(effort, rng),
            Family::ShortWrite => self.short_writes(effort, rng),
            Family::Kill => self.kills(effort, rng),
            Family::Power => self.power_cuts(effort, rng),
            Family::Torn => self.tears(effort),
            Family::Truncate | Family::Corrupt => self.damages(family, effort, rng),
            Family::Signal => self.signals(effort, rng),
            Family::Stall => {
                // Each stall can take seconds, so few are tried.
                let effort = Effort { trials: effort.samples * 2, ..effort };
                return self.stalls(rng).into_plan(effort, cap, rng);
            }
            Family::Concurrent | Family::Control => Candidates::default(),
        };
        candidates.into_plan(effort, cap, rng)
    }

    fn points(&self, samples: usize, rng: &mut Rng) -> Vec<Point> {
        let stretches = stretches(self.trace());
        let points =
            stretches.iter().flat_map(|stretch| stretch.points(self.trace(), samples, rng));
        points
            .map(|point| Point { edge: point.edge && !self.is_routine(point.event), ..point })
            .collect()
    }

    fn is_routine(&self, event: usize) -> bool {
        let ino = self.trace().events[event].op.ino();
        self.routine.contains(&ino) || self.stood_for.contains(&ino)
    }

    /// The calls that change or sync something, each with its claim. `is_kept` picks among edges.
    fn calls(
        &self,
        samples: usize,
        rng: &mut Rng,
        is_kept: impl Fn(&Point) -> bool,
    ) -> Vec<(Claim, Site)> {
        let events = &self.trace().events;
        let is_call = |event: usize| match &events[event].op {
            Op::Change(Change::Write(write)) => !write.mapped && self.sites[event].is_some(),
            op => matches!(op, Op::Change(_) | Op::Sync { .. }) && self.sites[event].is_some(),
        };
        let near_commits = self.near_commits(is_call).into_iter();
        let mut claims = BTreeMap::from_iter(near_commits.map(|(at, claim)| ((at, 0), claim)));
        for point in self.points(samples, rng).iter().filter(|point| is_call(point.event)) {
            let claim = claims.entry((point.event, point.call.start)).or_insert(Claim::Sample);
            *claim = Claim::kept_if(point.edge && is_kept(point)).min(*claim);
        }
        claims
            .into_iter()
            .filter_map(|((event, call), claim)| Some((claim, self.site_of(event, call)?)))
            .collect()
    }

    /// The site of the call that begins `call` bytes into `event`.
    fn site_of(&self, event: usize, call: u64) -> Option<Site> {
        self.sites[event].as_ref().map(|start| start.later_by(call))
    }

    /// How many calls change something.
    fn changes(&self) -> usize {
        let calls = |(_, change): (_, &Change)| match change {
            Change::Write(write) => 1 + write.seams.len(),
            _ => 1,
        };
        let can_be_struck = |(event, _): &(usize, &Change)| self.sites[*event].is_some();
        self.trace().changes().filter(can_be_struck).map(calls).sum()
    }

    fn signals(&self, effort: Effort, rng: &mut Rng) -> Candidates {
        let mut candidates = Candidates::default();
        let is_read =
            |point: &Point| self.needed.contains(&self.trace().events[point.event].op.ino());
        for (claim, site) in self.calls(effort.samples / 4, rng, is_read) {
            for &signal in self.signals {
                candidates.add(claim, Injection::Signal { site: site.clone(), signal });
            }
        }
        // Only the clock can find each step of a job that does not tell of them.
        let has_steps = self.work.iter().any(|work| matches!(work.cue, Cue::Step(_)));
        let signals = if has_steps { SIGNALS_IN_WORK } else { SIGNALS_IN_WORK * 2 };
        let parts = signals.div_ceil(self.work.len().max(1));
        let kept = thin(Vec::from_iter(0..self.work.len()), SIGNALS_IN_WORK, rng);
        for (index, Work { cue, .. }) in self.work.iter().enumerate() {
            for (part, &signal) in (0..parts).flat_map(|it| std::iter::repeat(it).zip(self.signals))
            {
                let percent = (5 + rng.usize(part * 90..(part + 1) * 90) / parts) as u8;
                candidates.add(
                    Claim::kept_if(kept.contains(&index)),
                    Injection::SignalInWork { cue: cue.clone(), percent, signal },
                );
            }
        }
        let places = self.changes() + self.work.len() * parts;
        candidates.possible = (places * self.signals.len()) as u64;
        candidates
    }

    /// A stall before the first byte is written gives other threads the most to overtake.
    fn stalls(&self, rng: &mut Rng) -> Candidates {
        let mut candidates = Candidates::default();
        let mut needed = self.trace().changes().filter(|(_, it)| self.needed.contains(&it.ino()));
        let first = needed.find_map(|(event, _)| self.site_of(event, 0));
        let calls = self.calls(0, rng, |_| false).into_iter();
        let calls = calls.map(|(claim, site)| {
            (if claim == Claim::Decisive { claim } else { Claim::Sample }, site)
        });
        for (claim, site) in first.map(|site| (Claim::Decisive, site)).into_iter().chain(calls) {
            candidates.add(claim, Injection::Stall { site });
        }
        candidates.possible = self.changes() as u64;
        candidates
    }

    /// The claims of the commits, and of the first event after each that `can_fail`.
    fn near_commits(&self, can_fail: impl Fn(usize) -> bool) -> HashMap<usize, Claim> {
        let fallible: Vec<_> = (0..self.trace().events.len()).filter(|at| can_fail(*at)).collect();
        let mut claims = HashMap::new();
        for commit in &self.commits {
            let next = fallible.get(fallible.partition_point(|event| *event <= commit.event));
            for event in [commit.event].into_iter().chain(next.copied()) {
                let claim = claims.entry(event).or_insert(Claim::Sample);
                *claim = Claim::of(commit).min(*claim);
            }
        }
        claims
    }

    fn shortages(&self, effort: Effort, rng: &mut Rng) -> Candidates {
        let (events, hits_mappings) = (&self.trace().events, self.trace().mappings_are_in_order());
        let near_commits = self.near_commits(|event| events[event].space.cost > 0);
        // Where freed space comes back, only a need beyond every earlier one can go unmet.
        let mut high_water = vec![0];
        for space in events.iter().map(|event| event.space) {
            let need = (space.taken_before + space.cost).saturating_sub(space.freed_before);
            high_water.push(need.max(high_water[high_water.len() - 1]));
        }
        let mut candidates = Candidates::default();
        for Point { event: index, call, byte, edge } in self.points(effort.samples, rng) {
            let (event, Some(start)) = (&events[index], &self.sites[index]) else { continue };
            let is_blind = !hits_mappings && event.op.write().is_some_and(|write| write.mapped);
            if event.space.cost == 0 || is_blind {
                continue;
            }
            let byte = (call.start + byte).min(event.space.cost - 1);
            let taken = event.space.taken_before + byte;
            let shortage = |bytes, freed_space| {
                let site = Some(start.later_by(byte));
                Injection::NoSpace { bytes, freed_space, hits_mappings, site }
            };
            let near = near_commits.get(&index).filter(|_| byte == 0).copied();
            candidates
                .add(near.unwrap_or(Claim::kept_if(edge)), shortage(taken, FreedSpace::IsTaken));
            let net = taken.checked_sub(event.space.freed_before);
            if let Some(net) = net.filter(|net| *net >= high_water[index]) {
                candidates.add(Claim::Sample, shortage(net, FreedSpace::ComesBack));
            }
        }
        candidates.possible = events.iter().map(|event| event.space.cost).sum();
        candidates
    }

    fn request(&self, event: usize, site: &Site) -> Request {
        let event = &self.trace().events[event];
        let write = event.op.write();
        let made_folder =
            matches!(&event.op, Op::Change(Change::Create { seed, .. }) if !seed.is_file());
        Request {
            rank: site.rank,
            file: event.op.ino(),
            kind: site.kind,
            len: 1,
            cost: event.space.cost,
            taken: event.space.taken_before,
            freed: event.space.freed_before,
            on_folder: made_folder || self.saved.folder(event.op.ino()).is_ok(),
            mapped: write.is_some_and(|write| write.mapped),
            continues: write.is_some_and(|write| write.continues),
        }
    }

    fn errors(&self, effort: Effort, rng: &mut Rng) -> Candidates {
        let (events, defers) =
            (&self.trace().events, self.units.model.capabilities().defers_write_errors);
        let near_commits = self.near_commits(|event| events[event].op.change().is_some());
        let mut candidates = Candidates::default();
        let mut struck = HashSet::new();
        for Point { event, call, byte, edge } in self.points(effort.samples / 4, rng) {
            let start = self.site_of(event, call.start);
            let Some(start) = start.filter(|site| {
                site.kind != OpKind::Close || self.units.model.capabilities().has_clients
            }) else {
                continue;
            };
            struck.extend(events[event].op.change().map(|_| (event, call.start)));
            let request = self.request(event, &start);
            // An error fails a whole call, where a full disk stops at any byte.
            let site = start.later_by(if request.continues { byte } else { 0 });
            // These errors are the ones that savers most often swallow.
            let guards_data = self.needed.contains(&request.file)
                && !self.is_routine(event)
                && matches!(site.kind, OpKind::Sync | OpKind::Close | OpKind::OpenToRead);
            let claim = near_commits.get(&event).copied();
            let claim = claim.unwrap_or(Claim::kept_if(edge || guards_data));
            let errors = [Failure::Eio, Failure::Edquot, Failure::Eacces, Failure::Eintr];
            for error in errors.into_iter().filter(|error| error.can_hit(&request)) {
                let fault = |span| Injection::Error { site: site.clone(), error, span };
                let is_eio = error == Failure::Eio;
                candidates.add(if is_eio { claim } else { Claim::Sample }, fault(Span::Once));
                if error != Failure::Eintr {
                    candidates.add(Claim::Sample, fault(Span::FromThenOn));
                }
                if defers && site.kind == OpKind::Rename && is_eio {
                    candidates.add(claim, fault(Span::DespiteSuccess));
                }
            }
        }
        let unstruck = self.changes() - struck.len();
        for site in &self.load_sites {
            candidates.add(Claim::kept_if(site.after == 0), Derivation::LoadError(site.clone()));
        }
        let repeats = self.add_failed_inquiries(&mut candidates);
        candidates.possible = candidates.len() + unstruck as u64 + repeats;
        candidates
    }

    /// On a bucket, EIO stands for a refusal, and with `DespiteSuccess` for a lost answer.
    fn refusals(&self) -> Candidates {
        let (events, mut candidates) = (&self.trace().events, Candidates::default());
        let near_commits = self.near_commits(|event| self.sites[event].is_some());
        for (event, site) in self.sites.iter().enumerate() {
            let (Some(site), op) = (site, &events[event].op) else { continue };
            let fault = |error, span| Injection::Error { site: site.clone(), error, span };
            let near = near_commits.get(&event).copied();
            let claim = near.unwrap_or(Claim::kept_if(
                self.needed.contains(&op.ino()) && !self.stood_for.contains(&op.ino()),
            ));
            candidates.add(claim, fault(Failure::Eio, Span::Once));
            candidates.add(Claim::Sample, fault(Failure::Eio, Span::FromThenOn));
            if site.kind == OpKind::Rename {
                candidates.add(Claim::Sample, fault(Failure::Edquot, Span::FromThenOn));
            }
            // A client waits before it asks again, so these cost time.
            if op.change().is_some() {
                let claim = if site.kind == OpKind::Rename {
                    claim.max(Claim::Kept)
                } else {
                    Claim::Sample
                };
                candidates.add(claim, fault(Failure::Eio, Span::DespiteSuccess));
            }
        }
        for site in &self.load_sites {
            candidates.add(Claim::kept_if(site.after == 0), Derivation::LoadError(site.clone()));
        }
        let repeats = self.add_failed_inquiries(&mut candidates);
        candidates.possible = candidates.len() + repeats;
        candidates
    }

    /// Adds failures of inquiries, since programs take a failed `stat` for "not there". Returns how
    /// many inquiries were skipped.
    fn add_failed_inquiries(&self, candidates: &mut Candidates) -> u64 {
        let mut repeats = 0;
        for (inquiry, site) in self.trace().inquiries.iter().zip(&self.inquiries) {
            if site.after >= MOST_ALIKE_INQUIRIES && site.kind != OpKind::Syncfs {
                repeats += 1;
                continue;
            }
            let is_older = self.trace().base.get(inquiry.ino).is_ok();
            let matters =
                is_older && self.needed.contains(&inquiry.ino) || site.kind == OpKind::List;
            let matters = matters && !self.stood_for.contains(&inquiry.ino);
            let error =
                Injection::Error { site: site.clone(), error: Failure::Eio, span: Span::Once };
            candidates.add(
                Claim::kept_if(site.kind == OpKind::Syncfs || matters && site.after == 0),
                error,
            );
        }
        repeats
    }

    fn short_writes(&self, effort: Effort, rng: &mut Rng) -> Candidates {
        // How many ways there are to stop the event short.
        let stops = |event: usize| {
            let write = self.trace().events[event].op.write().filter(|write| !write.mapped);
            write.map_or(0, |write| {
                write.calls().map(|call| (call.end - call.start).saturating_sub(1)).sum()
            })
        };
        let mut candidates = Candidates::default();
        for Point { event, call, byte, edge } in self.points(effort.samples, rng) {
            let can_stop = call.end - call.start > 1 && stops(event) > 0;
            if let Some(start) = self.site_of(event, call.start).filter(|_| can_stop) {
                let site = start.later_by(byte.max(1));
                candidates.add(Claim::kept_if(edge), Injection::ShortWrite { site });
            }
        }
        candidates.possible = (0..self.sites.len()).map(stops).sum();
        candidates
    }

    /// The moments at which a save can be stopped, each with its claim. One just after a change is
    /// named by the next change, so that equal states have one name.
    fn stops(&self, effort: Effort, rng: &mut Rng) -> Vec<(Claim, Moment)> {
        let changes: Vec<_> = self.trace().changes().map(|(event, _)| event).collect();
        let after = |event: usize| {
            let next = changes.get(changes.partition_point(|change| *change <= event));
            Moment::before(next.copied().unwrap_or(event + 1))
        };
        let (mut stops, sampled) = (Vec::new(), self.sampled_staged_runs());
        for unit in &self.units.all {
            let is_kept = self.is_exposed(unit) && !sampled.contains(&unit.first);
            let inside = self.units.moments_inside(unit, effort.samples, rng);
            // A file that a load reads is always tried half written.
            let halfway = inside.get(inside.len() / 2).filter(|_| is_kept);
            stops.push((Claim::Sample, Moment::before(unit.first)));
            stops.extend(inside.iter().map(|at| (Claim::kept_if(Some(at) == halfway), *at)));
            if is_kept {
                stops.push((Claim::Kept, Moment::before(unit.first)));
            }
        }
        stops.push((Claim::Kept, after(changes.last().copied().unwrap_or(0))));
        for commit in &self.commits {
            let around = [Moment::before(commit.event), after(commit.event)];
            stops.extend(around.map(|moment| (Claim::of(commit), moment)));
        }
        stops.extend(self.units.promises.iter().map(|ack| (Claim::Decisive, Moment::before(*ack))));
        stops.sort_by_key(|(_, moment)| *moment);
        stops
    }

    /// The first events of the runs of writes that are only sampled. Of the staged files, and of the
    /// runs in each, that is all but the first few and the last few.
    fn sampled_staged_runs(&self) -> HashSet<usize> {
        let (staged, mut files) = (&self.staged & &self.needed, BTreeMap::<Ino, Vec<usize>>::new());
        files.extend(staged.into_iter().map(|ino| (ino, Vec::new())));
        for unit in self.units.all.iter().filter(|unit| !unit.is_metadata()) {
            files.get_mut(&unit.ino).into_iter().for_each(|runs| runs.push(unit.first));
        }
        let middle = |len: usize| MOST_STAGED / 2..len.saturating_sub(MOST_STAGED / 2);
        let sampled = files.values().enumerate().flat_map(|(place, runs)| {
            let own = if middle(files.len()).contains(&place) {
                0..runs.len()
            } else {
                middle(runs.len())
            };
            runs.get(own).unwrap_or_default()
        });
        sampled.copied().collect()
    }

    /// Whether `unit` writes a file that loads read.
    fn is_exposed(&self, unit: &Unit) -> bool {
        !unit.is_metadata()
            && self.needed.contains(&unit.ino)
            && !self.stood_for.contains(&unit.ino)
    }

    /// The site at which to strike a rerun so that it stops at `moment`.
    fn site_at(&self, moment: Moment) -> Option<Site> {
        let Moment::During { event, bytes } = moment else { return None };
        let mut later = self.sites.iter().skip(event).flatten();
        later.find(|site| site.kind != OpKind::Close).map(|start| start.later_by(bytes))
    }

    fn kills(&self, effort: Effort, rng: &mut Rng) -> Candidates {
        let trace = self.trace();
        let rerun =
            |moment, all_ranks| Some(Injection::Kill { site: self.site_at(moment)?, all_ranks });
        let (stops, is_derivable) = (self.stops(effort, rng), trace.mappings_are_in_order());
        let mut candidates = Candidates::default();
        for &(claim, moment) in &stops {
            if is_derivable {
                candidates.add(claim, Derivation::Kill(moment));
            } else if let Some(kill) = rerun(moment, true) {
                candidates.add(claim, kill);
            }
        }
        if !is_derivable {
            candidates.add(Claim::Kept, Derivation::Kill(Moment::before(trace.events.len())));
        }
        let pages = |change: &Change| match change {
            Change::Write(write) => (write.calls())
                .map(|call| {
                    (write.offset + call.end).div_ceil(PAGE) - (write.offset + call.start) / PAGE
                })
                .sum(),
            _ => 1,
        };
        candidates.possible = 1 + trace.changes().map(|(_, change)| pages(change)).sum::<u64>();
        if self.ranks > 1 {
            candidates.possible *= 2;
            let (firm, other) = stops.into_iter().partition(|(claim, _)| *claim == Claim::Decisive);
            for (claim, moment) in [firm, thin(other, effort.trials / 4, rng)].concat() {
                let alone = rerun(moment, false);
                alone.into_iter().for_each(|kill| candidates.add(claim.min(Claim::Kept), kill));
            }
        }
        candidates
    }

    fn power_cuts(&self, effort: Effort, rng: &mut Rng) -> Candidates {
        let (units, cuts) = (&self.units, power_cuts(&self.units, &effort));
        let mut candidates = Candidates::default();
        candidates.exhaustive = Some(cuts.exhaustive);
        let mut add = |claim, crash| candidates.add(claim, Derivation::Power(crash));
        cuts.crashes.into_iter().for_each(|crash| add(Claim::Kept, crash));
        add(Claim::Decisive, units.cut(Moment::End, |_| true));
        add(Claim::Decisive, units.cut(Moment::End, |unit| !unit.is_metadata()));
        for at in units.promises.iter().map(|ack| Moment::before(*ack)) {
            add(Claim::Decisive, units.cut(at, |_| true));
            add(Claim::Decisive, units.cut(at, |unit| !unit.is_metadata()));
        }
        for commit in &self.commits {
            let (ino, after) = (self.trace().events[commit.event].op.ino(), commit.event + 1);
            let is_folder = self.saved.folder(ino).is_ok();
            let is_its_data = |unit: &Unit| !unit.is_metadata() && (is_folder || unit.ino == ino);
            add(Claim::of(commit), units.cut(Moment::before(after), is_its_data));
            for event in [commit.event, after] {
                add(
                    Claim::of(commit).max(Claim::CommitPoint),
                    units.cut(Moment::before(event), |_| false),
                );
            }
        }
        // Each such crash can list most of the trace, so a save with very many commits gets a
        // sample.
        let decisive = self.commits.iter().filter(|commit| commit.decisive).collect();
        for Commit { event, .. } in thin(decisive, effort.trials.max(2), rng) {
            add(Claim::Decisive, units.cut_sparing(*event));
            add(Claim::Decisive, units.cut(Moment::before(event + 1), |unit| !unit.is_metadata()));
            if let Some(own) = units.all.iter().find(|unit| unit.first == *event) {
                add(Claim::Decisive, units.cut(units.deadline(own), |unit| unit.first == *event));
            }
        }
        if self.ranks > 1 && self.nodes > 1 && units.model.capabilities().has_clients {
            let events = self.trace().events.iter().enumerate();
            let flushes = events.filter(|(_, event)| matches!(event.op, Op::Sync { .. }));
            let flushes = flushes.map(|(event, _)| (Claim::Kept, Moment::before(event)));
            let stops = self.stops(Effort { samples: 0, ..effort }, rng);
            for (claim, moment) in stops.into_iter().chain(flushes) {
                let off = self.site_at(moment).map(|site| Injection::PowerOff { site });
                off.into_iter().for_each(|off| candidates.add(claim.max(Claim::Kept), off));
            }
        }
        candidates.possible = candidates.len() + u64::from(!cuts.exhaustive);
        candidates
    }

    fn tears(&self, effort: Effort) -> Candidates {
        let mut candidates = Candidates::default();
        for crash in torn_writes(&self.units, &effort) {
            candidates.add(Claim::Kept, Derivation::Torn(crash));
        }
        let decisive = self.commits.iter().filter(|commit| commit.decisive);
        let decisive: BTreeSet<_> = decisive.map(|commit| commit.event).collect();
        for unit in self.units.all.iter().filter(|unit| self.is_exposed(unit)) {
            let published = decisive.range(unit.last + 1..).next();
            if published.is_none_or(|event| !self.units.is_forced(unit, Moment::before(*event))) {
                for crash in self.units.hollow(unit) {
                    candidates.add(Claim::CommitPoint, Derivation::Torn(crash));
                }
            }
        }
        let ranges = self.units.all.iter().filter_map(|unit| unit.range.as_ref());
        candidates.possible = ranges.map(|range| (range.end - range.start).div_ceil(SECTOR)).sum();
        candidates
    }

    fn damages(&self, family: Family, effort: Effort, rng: &mut Rng) -> Candidates {
        let written = written_files(self.trace());
        let files = self.saved.walk(self.folder).into_iter();
        let files = files.filter_map(|(_, ino, inode)| Some((ino, inode.content()?.len())));
        let mut candidates = Candidates::default();
        for (file, len) in BTreeSet::from_iter(files) {
            let damage = |harm| Derivation::Damage(Damage { file, harm });
            if family == Family::Truncate && self.opened.contains(&file) {
                candidates.add(Claim::Decisive, damage(Harm::Removed));
            }
            if !written.contains(&file) {
                continue;
            }
            for harm in Harm::all(family, len, effort.samples, rng) {
                let kept = match harm {
                    Harm::Cut { len: left } => left == 0 || left + 1 == len,
                    Harm::FlippedBit { at, .. } => at == 0 || at + 1 == len,
                    Harm::StaleFile => self.opened.contains(&file),
                    _ => false,
                };
                candidates.add(Claim::kept_if(kept), damage(harm));
            }
            candidates.possible = candidates.possible.saturating_add(len);
        }
        candidates
    }
}
