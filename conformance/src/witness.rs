//! Finds the crash by which a model leaves a state that the kernel left.
//!
//! The search only guesses. A guess counts once `Units::state`, which ignores every loss and tear
//! that the model forbids, gives back the kernel's state byte for byte.

use std::ops::Range;

use savecheck_conformance::litmus::{Item, Listing};
use savecheck_harness::crash::{Crash, Moment, Side, Tear, Unit, Units, applied};
use savecheck_harness::disk::{Change, Disk, Ino, PAGE, ROOT};

pub fn witness(units: &Units, at: Moment, found: &Listing) -> Option<Crash> {
    let mut metadata = units.pending(at);
    metadata.retain(|&id| units.all[id].is_metadata());
    // Latest first, since a folder must be back before what it held can be seen.
    let links: Vec<_> = (units.all.iter().rev())
        .filter(|unit| unit.first < at.begun(units.trace))
        .flat_map(|unit| [(unit, Side::Source), (unit, Side::Target)])
        .filter(|&(unit, side)| {
            units.can_tear(unit, &Tear { lingering: vec![side], ..Tear::of(unit) }, at)
        })
        .collect();
    let versions: Vec<_> = (1..=at.completed(units.trace))
        .map(|next| applied(units.trace, Moment::before(next)))
        .collect();
    let search = Search { units, found, versions };
    let mut losses = units.every_loss(at, &metadata, usize::MAX)?.into_iter();
    let unlinked: Vec<_> = (metadata.iter().map(|&id| &units.all[id]))
        .filter(|unit| unit.zeroed.is_none() && units.can_tear(unit, &Tear::of(unit), at))
        .map(Tear::of)
        .chain(metadata.iter().map(|&id| &units.all[id]).filter_map(|unit| {
            units.logged_length(unit).map(|(_, size)| Tear { size, ..Tear::of(unit) })
        }))
        .collect();
    losses.find_map(|lost| {
        (0..1usize << unlinked.len()).find_map(|subset| {
            let chosen = unlinked.iter().enumerate().filter(|(bit, _)| subset >> bit & 1 == 1);
            let torn = chosen.map(|(_, tear)| tear.clone()).collect();
            search.with_names(Crash { at, lost: lost.clone(), torn }, &links)
        })
    })
}

struct Search<'a> {
    units: &'a Units<'a>,
    found: &'a Listing,
    /// The disk after each event.
    versions: Vec<Disk>,
}

impl Search<'_> {
    /// Lets some of `links` linger, until `crash` leaves the names that were found.
    fn with_names(&self, crash: Crash, links: &[(&Unit, Side)]) -> Option<Crash> {
        let paths = |crash: &Crash| -> Vec<_> {
            self.units.state(crash).walk(ROOT).into_iter().map(|(path, ..)| path).collect()
        };
        let named = paths(&crash);
        if !named.iter().all(|path| self.found.0.contains_key(&*path.to_string_lossy())) {
            return None;
        }
        if named.len() == self.found.0.len() {
            return self.with_contents(crash);
        }
        links.iter().enumerate().find_map(|(index, &(unit, side))| {
            let mut crash = crash.clone();
            match crash.torn.iter_mut().find(|tear| tear.unit == unit.first) {
                Some(tear) => tear.lingering.push(side),
                None => crash.torn.push(Tear { lingering: vec![side], ..Tear::of(unit) }),
            }
            (paths(&crash).len() > named.len())
                .then(|| self.with_names(crash, &links[index + 1..]))?
        })
    }

    fn with_contents(&self, mut crash: Crash) -> Option<Crash> {
        let Self { units, found, versions } = self;
        for (path, ino, _) in units.state(&crash).walk(ROOT) {
            let Some(Item::File(runs)) = found.0.get(path.to_str()?) else { continue };
            let (bytes, at, lost) = (&runs.to_vec(), crash.at, &crash.lost);
            crash = [true, false].into_iter().find_map(|zeroing_landed| {
                let search = FileSearch { units, at, ino, bytes, versions, lost, zeroing_landed };
                let guess = search.extend(crash.clone());
                (units.state(&guess).content(ino).ok()?.to_vec() == *bytes).then_some(guess)
            })?;
        }
        (Listing::of(&units.state(&crash)) == **found).then_some(crash)
    }
}

/// Supposes that each page of a file was written back once, as it was after some event.
struct FileSearch<'a> {
    units: &'a Units<'a>,
    at: Moment,
    ino: Ino,
    /// What the kernel left in the file.
    bytes: &'a [u8],
    /// The disk after each event.
    versions: &'a [Disk],
    lost: &'a [usize],
    /// Whether to suppose that stored truncations zeroed the rest of their pages.
    zeroing_landed: bool,
}

impl FileSearch<'_> {
    /// Adds to `crash` the losses and tears of this file.
    fn extend(&self, mut crash: Crash) -> Crash {
        for unit in self.own_units() {
            match (&unit.range, &unit.zeroed) {
                (Some(range), _) if self.units.is_forced(unit, self.at) => {
                    let is_cut_short = range.end > self.bytes.len() as u64
                        && self.survives_below(unit.last).is_none();
                    crash.torn.extend(is_cut_short.then(|| Tear::of(unit)));
                }
                (Some(range), _) => match self.tear(unit, range) {
                    Some(tear) => crash.torn.push(tear),
                    None => crash.lost.push(unit.first),
                },
                (_, Some(zeroed)) => {
                    let landed = self.written_back(zeroed.start / PAGE) >= Some(unit.first)
                        || self.zeroing_landed && !self.lost.contains(&unit.first);
                    let missing = Vec::from_iter((!landed).then(|| zeroed.clone()));
                    crash.torn.push(Tear { missing, ..Tear::of(unit) });
                }
                _ => {}
            }
        }
        crash.lost.sort_unstable();
        crash
    }

    /// The longest that the model lets the file grow with the pages of `unit` that landed.
    fn tear(&self, unit: &Unit, range: &Range<u64>) -> Option<Tear> {
        let mut missing: Vec<Range<u64>> = Vec::new();
        let pages = range.start / PAGE..range.end.div_ceil(PAGE);
        for page in pages.clone() {
            let (start, end) = (page * PAGE, (page + 1) * PAGE);
            let landed_to = match self.written_back(page) {
                Some(event) if event >= unit.last => end,
                Some(event) if event >= unit.first => self.dirtied(event).end.min(end),
                _ => start,
            };
            match missing.last_mut() {
                Some(gap) if gap.end == landed_to => gap.end = end,
                _ => missing.extend((landed_to < end).then_some(landed_to..end)),
            }
        }
        let len = self.bytes.len() as u64;
        let most = if self.survives_below(unit.last).is_some() { u64::MAX } else { len };
        let stops = (0..=pages.end).map(|page| page * PAGE).chain(unit.seams.iter().copied());
        let mut sizes: Vec<_> =
            stops.chain([range.end, len]).filter(|&size| size <= most).collect();
        sizes.sort_unstable();
        let tear = |size| Tear { size, missing: missing.clone(), ..Tear::of(unit) };
        sizes.into_iter().rev().map(tear).find(|tear| self.units.can_tear(unit, tear, self.at))
    }

    /// The last event that dirtied `page` and left it as the kernel did.
    fn written_back(&self, page: u64) -> Option<usize> {
        let (start, end) = (page * PAGE, (page + 1) * PAGE);
        (0..self.versions.len()).rfind(|&event| {
            let dirtied = self.dirtied(event);
            let cut = self.survives_below(event).unwrap_or(end);
            let seen_to = if self.zeroing_landed || cut <= start { cut.min(end) } else { end };
            let found = self.bytes.iter().take(seen_to as usize).skip(start as usize);
            dirtied.start < end
                && start < dirtied.end
                && self.versions[event].content(self.ino).is_ok_and(|content| {
                    let cached = content.read(start..end).into_iter().chain(std::iter::repeat(0));
                    found.zip(cached).all(|(found, cached)| *found == cached)
                })
        })
    }

    fn dirtied(&self, event: usize) -> Range<u64> {
        match self.units.trace.events[event].op.change() {
            Some(Change::Write(write)) if write.ino == self.ino => write.range(),
            _ => self
                .own_units()
                .find(|unit| unit.first == event)
                .and_then(|unit| unit.zeroed.clone())
                .unwrap_or(0..0),
        }
    }

    /// The shortest that a stored truncation after `event` makes the file.
    fn survives_below(&self, event: usize) -> Option<u64> {
        let stored = |unit: &&Unit| unit.first > event && !self.lost.contains(&unit.first);
        let shortened_to = |unit: &Unit| match self.units.change(unit) {
            Change::Resize { len, .. } if *len < unit.old_len => Some(*len),
            _ => None,
        };
        self.own_units().filter(stored).filter_map(shortened_to).min()
    }

    fn own_units(&self) -> impl Iterator<Item = &Unit> {
        self.units
            .all
            .iter()
            .filter(|unit| unit.ino == self.ino && unit.first < self.versions.len())
    }
}
