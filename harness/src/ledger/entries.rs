//! The ledger's entries: trials that were judged, and trials that were not, with the reason.

use std::collections::{BTreeSet, HashMap, HashSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::explain::Cause;
use crate::fault::Family;
use crate::judge::{Guarantee, Outcome, SaveOutcome};

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub records: Vec<Record>,
    pub omissions: Vec<Omission>,
    /// What broke again when its trial was repeated.
    pub confirmed: BTreeSet<(Guarantee, Family)>,
}

/// Where a trial comes from: a place in a family's plan, and the faults that were added to that.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TrialId {
    pub family: Family,
    pub position: usize,
    /// Two numbers for each further fault: its branch, and its position there.
    pub further: Vec<usize>,
}

impl TrialId {
    pub const CONTROL: Self = Self::new(Family::Control, 0);

    pub const fn new(family: Family, position: usize) -> Self {
        Self { family, position, further: Vec::new() }
    }

    /// A later fault in the same save.
    pub fn in_same_save(&self, position: usize) -> Self {
        self.in_next_save(Family::Control, position)
    }

    /// A fault of `family` in the save that follows.
    pub fn in_next_save(&self, family: Family, position: usize) -> Self {
        Self { further: [&self.further[..], &[family as usize, position]].concat(), ..*self }
    }
}

/// Marks a fault in a follow-up save. Follow-ups with one signature are struck once, after the
/// first trial that led to such a save.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chain {
    pub signature: u64,
    pub earlier_faults: usize,
    pub after: TrialId,
}

/// A trial that was judged.
#[derive(Clone, Debug)]
pub struct Record {
    pub id: TrialId,
    pub family: Family,
    pub chain: Option<Chain>,
    /// A digest of the disk that it left.
    pub state: String,
    /// Where in the control its fault lies.
    pub event: Option<usize>,
    pub save: SaveOutcome,
    pub load: Outcome,
    pub save_message: String,
    pub load_message: String,
    pub held: Vec<Guarantee>,
    pub broken: Vec<(Guarantee, Cause)>,
    pub litter: bool,
    pub setback: Option<Setback>,
}

/// How far a job had come when it was struck, and where its restart went on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Setback {
    pub reached: u64,
    pub resumed: u64,
}

impl Setback {
    pub fn loss(self) -> u64 {
        self.reached.saturating_sub(self.resumed)
    }
}

/// Trials that were not judged.
#[derive(Clone, Debug)]
pub struct Omission {
    pub family: Family,
    pub chain: Option<Chain>,
    pub why: Omitted,
    pub trials: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Omitted {
    /// Left out by the depth or the cap. A run can still pass, and says that it was sampled.
    Sampled,
    /// Those of the sampled trials that are at commit points.
    CommitPointsCapped,
    /// The trials were planned but not judged, so no pair that they test can be `held`.
    Gap(Gap),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    NotFired,
    /// Each hang takes the whole timeout, so a family stops after a few.
    Hangs,
    Time,
    Interrupted,
    /// The save does not load as itself even without a fault.
    Unsound,
    Unmodelled(Blind),
    Doubt(Doubt),
    /// A shard of the first release said that it left something untested.
    Untold,
}

/// What a job leaves unclear. Each is settled by an option.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// Two unbroken runs differ in the result that was named.
    Result,
    Progress,
    /// A series that no restart reads would have saved most of the lost work.
    UnreadSeries,
    /// A restart on another number of ranks cannot be compared with anything.
    OtherRanks,
}

/// What savecheck cannot do faithfully.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blind {
    /// Processes share one mount, so none can be held or struck alone.
    NoScheduling,
    SharedMapping,
    /// The order of stores into a mapping is not known.
    MappedStores,
    /// No version is the right one after two rivals have each added to a log.
    CumulativeRivals,
    /// Threads are held apart by their mounts, which only FUSE with namespaces has.
    Threads,
    /// No result is the right one for a restart from a checkpoint that lacks some state.
    IncompleteState,
    /// A signal could not be sent at its time.
    BusyHost,
}

impl Ledger {
    pub fn omit(&mut self, family: Family, chain: Option<&Chain>, why: Omitted, trials: u64) {
        self.omissions.extend((trials > 0).then(|| Omission {
            family,
            chain: chain.cloned(),
            why,
            trials,
        }));
    }

    /// The trials that were judged, which the control is not one of.
    pub fn trials(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|record| record.family != Family::Control)
    }

    /// Counts the trials omitted for `why`, in `family` or in all families.
    pub fn omitted(&self, family: Option<Family>, why: Omitted) -> u64 {
        let own = |omission: &&Omission| family.is_none_or(|family| family == omission.family);
        let alike = self.omissions.iter().filter(own).filter(|omission| omission.why == why);
        alike.fold(0, |sum, omission| sum.saturating_add(omission.trials))
    }

    pub fn absorb(&mut self, other: Self) {
        self.records.extend(other.records);
        self.omissions.extend(other.omissions);
        self.confirmed.extend(other.confirmed);
    }

    /// Drops repeats after a merge: each shard strikes every kind of follow-up that it meets, but a
    /// whole run strikes each kind once.
    pub fn keep_first_chains(&mut self) {
        let of_records = self.records.iter().map(|record| &record.chain);
        let mut chains: Vec<_> =
            of_records.chain(self.omissions.iter().map(|it| &it.chain)).flatten().collect();
        chains.sort_by_key(|chain| (chain.earlier_faults, &chain.after));
        let parents: HashMap<_, _> = self.records.iter().map(|it| (&it.id, &it.chain)).collect();
        let (mut signatures, mut firsts) = (HashSet::new(), BTreeSet::new());
        for chain in chains {
            // What follows from a repeat is no part of a whole run either.
            let parent = parents.get(&chain.after).and_then(|parent| parent.as_ref());
            if parent.is_none_or(|it| firsts.contains(it)) && signatures.insert(chain.signature) {
                firsts.insert(chain.clone());
            }
        }
        let is_first =
            |chain: &Option<Chain>| chain.as_ref().is_none_or(|own| firsts.contains(own));
        // Keep a repeat if it broke something that no first trial did.
        let shown: BTreeSet<_> = (self.records.iter().filter(|record| is_first(&record.chain)))
            .flat_map(|record| record.broken.iter().map(|broken| (record.family, *broken)))
            .collect();
        self.records.retain(|record| {
            let is_news = |broken| !shown.contains(&(record.family, broken));
            is_first(&record.chain) || record.broken.iter().copied().any(is_news)
        });
        self.omissions.retain(|omission| is_first(&omission.chain));
    }
}
