//! What a run or a shard of one gathered, trial by trial, before it is summed up.

use std::collections::{BTreeSet, HashSet};

use super::finding::Finding;
use super::outline::Outline;
use super::remarks::{Idle, Note};
use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::explain::Span;
use crate::fault::Family;
use crate::ledger::{Ledger, TrialId};
use crate::scenario::{Scenario, Shard};

#[derive(Clone, Debug)]
pub struct FamilyRun {
    pub family: Family,
    /// Whether its plan had every combination, where it is made of combinations.
    pub exhaustive: Option<bool>,
    pub idle: Option<Idle>,
}

#[derive(Clone, Debug)]
pub struct Gathered {
    pub scenario: Scenario,
    pub backend: Backend,
    pub shard: Option<Shard>,
    /// A digest of the whole plan, which the shards of one run share.
    pub plan: String,
    pub families: Vec<FamilyRun>,
    pub ledger: Ledger,
    pub findings: Vec<Finding>,
    pub timeline: Vec<Span>,
    pub job: Option<Outline>,
    pub notes: BTreeSet<Note>,
    pub loads: usize,
    pub seconds: f64,
}

impl Gathered {
    /// Whether a guarantee broke without any fault.
    pub fn blames_the_control(&self) -> bool {
        self.findings.iter().any(|finding| finding.fault == Family::Control)
    }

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
            let has = |family: &&Family| part.families.iter().any(|run| run.family == **family);
            if let Some(family) = part.scenario.options.faults.iter().find(|family| !has(family)) {
                return refuse(format!("{source} is not whole: it lacks the family `{family}`"));
            }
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
        let mut whole = Self { shard: None, ..whole.expect("there is a first shard") };
        whole.ledger.keep_first_chains();
        Ok(whole)
    }

    fn join(mut self, mut other: Self) -> Self {
        for run in &mut self.families {
            let theirs = other.families.iter().find(|theirs| theirs.family == run.family);
            let theirs = theirs.and_then(|theirs| theirs.exhaustive);
            run.exhaustive = run.exhaustive.zip(theirs).map(|(ours, theirs)| ours && theirs);
        }
        // Every shard runs the control.
        other.ledger.records.retain(|record| record.id != TrialId::CONTROL);
        self.ledger.absorb(other.ledger);
        self.findings.extend(other.findings);
        self.notes.extend(other.notes);
        self.loads += other.loads;
        self.seconds = self.seconds.max(other.seconds);
        self
    }
}
