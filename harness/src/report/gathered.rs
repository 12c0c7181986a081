//! What a run or a shard of one gathered, trial by trial, before it is summed up.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::Finding;
use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::explain::{Cause, Span};
use crate::fault::Family;
use crate::judge::{Guarantee, Outcome, SaveOutcome};
use crate::scenario::{Scenario, Shard};

/// A family's plan, a place in it, and which of the trials that grew out of that one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TrialId(pub Family, pub usize, pub usize);

impl TrialId {
    pub const CONTROL: Self = Self(Family::Control, 0, 0);
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub id: TrialId,
    pub family: Family,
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
    /// Set if it was recovered from only as the first trial with this set of names.
    pub recovery_key: Option<String>,
    pub litter: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FamilyRun {
    pub family: Family,
    pub exhaustive: Option<bool>,
    pub untested: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gathered {
    pub scenario: Scenario,
    pub backend: Backend,
    pub shard: Option<Shard>,
    /// A digest of the whole plan, which the shards of one run share.
    pub plan: String,
    pub families: Vec<FamilyRun>,
    pub records: Vec<Record>,
    pub findings: Vec<Finding>,
    pub timeline: Vec<Span>,
    pub notes: Vec<String>,
    pub loads: usize,
    pub out_of_time: bool,
    pub seconds: f64,
}

impl Gathered {
    /// Joins all the shards of one run, each given with where it came from.
    pub fn merge(mut shards: Vec<(String, Self)>) -> Result<Self> {
        let refuse = |complaint: String| Err(Error::Workload(complaint));
        shards.sort_by_key(|(_, part)| part.shard.map(|shard| shard.index));
        let Some((first_source, first)) = shards.first() else {
            return refuse("there is no shard to merge".into());
        };
        let (name, count) = (&first.scenario.name, first.shard.map_or(0, |shard| shard.count));
        let mut seen = HashSet::new();
        for (source, part) in &shards {
            // Machines may have the checkout in different folders.
            let difference = if part.shard.map(|shard| shard.count) != Some(count) {
                "the number of shards differs"
            } else if (&part.scenario.workload, &part.scenario.options)
                != (&first.scenario.workload, &first.scenario.options)
            {
                "the workload or its options differ"
            } else if part.plan != first.plan {
                "the save made other operations there, so the plans differ"
            } else if !seen.insert(part.shard.map(|shard| shard.index)) {
                return refuse(format!(
                    "{source} is shard {}/{count} of `{name}` again",
                    part.shard.map_or(0, |shard| shard.index)
                ));
            } else {
                continue;
            };
            return refuse(format!(
                "{source} is not a shard of the same run of `{name}` as {first_source}: {difference}"
            ));
        }
        if let Some(missing) = (1..=count).find(|index| !seen.contains(&Some(*index))) {
            return refuse(format!("shard {missing}/{count} of `{name}` is missing"));
        }
        let whole = shards.into_iter().map(|(_, part)| part).reduce(Self::join);
        Ok(Self { shard: None, ..whole.expect("there is a first shard") })
    }

    fn join(mut self, other: Self) -> Self {
        for (run, theirs) in self.families.iter_mut().zip(other.families) {
            run.exhaustive =
                run.exhaustive.zip(theirs.exhaustive).map(|(ours, theirs)| ours && theirs);
            run.untested = run.untested.take().or(theirs.untested);
        }
        // Every shard runs the control.
        self.records
            .extend(other.records.into_iter().filter(|record| record.id != TrialId::CONTROL));
        self.records.sort_by_key(|record| record.id);
        // A whole run recovers from a set of names once, and each shard did so on its own.
        let mut recovered = HashSet::new();
        for record in &mut self.records {
            if record.recovery_key.as_ref().is_some_and(|key| !recovered.insert(key.clone())) {
                record.held.retain(|guarantee| *guarantee != Guarantee::Recoverable);
            }
        }
        self.findings.extend(other.findings);
        self.notes.extend(other.notes);
        self.loads += other.loads;
        self.out_of_time |= other.out_of_time;
        self.seconds = self.seconds.max(other.seconds);
        self
    }
}
