//! A shard as `report.json` stores it, for `savecheck merge`.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::finding::Finding;
use super::gathered::{self, Gathered};
use super::outline::Outline;
use super::remarks::{self, Note};
use super::twins::{TrialId, both_ways, each, twin};
use crate::backend::Backend;
use crate::explain::{Cause, Span};
use crate::fault::Family;
use crate::judge::{Guarantee, Outcome, SaveOutcome};
use crate::ledger::{self, Ledger};
use crate::scenario::{self, Scenario};
use crate::wording::Wording;

#[derive(Serialize, Deserialize)]
struct Shard {
    scenario: Scenario,
    backend: Backend,
    shard: Option<scenario::Shard>,
    plan: String,
    families: Vec<FamilyRun>,
    records: Vec<Record>,
    /// The first release has none, and tells of what it left out in `untested` and `notes`.
    omissions: Option<Vec<Omission>>,
    findings: Vec<Finding>,
    timeline: Vec<Span>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    job: Option<Outline>,
    notes: Vec<String>,
    loads: usize,
    out_of_time: bool,
    seconds: f64,
}

#[derive(Serialize, Deserialize)]
struct FamilyRun {
    family: Family,
    exhaustive: Option<bool>,
    /// Earlier releases have only the words for `idle`, and the first also those for a gap.
    untested: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    idle: Option<Idle>,
    /// How many records it has, so that a file that lost some is not taken for whole.
    trials: Option<usize>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    id: TrialId,
    family: Family,
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "sequel")]
    chain: Option<Chain>,
    state: String,
    event: Option<usize>,
    save: SaveOutcome,
    load: Outcome,
    save_message: String,
    load_message: String,
    held: Vec<Guarantee>,
    broken: Vec<(Guarantee, Cause)>,
    litter: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    setback: Option<ledger::Setback>,
}

#[derive(Serialize, Deserialize)]
struct Chain {
    #[serde(rename = "way")]
    signature: u64,
    earlier_faults: usize,
    after: TrialId,
}

#[derive(Serialize, Deserialize)]
struct Omission {
    family: Family,
    #[serde(rename = "sequel")]
    chain: Option<Chain>,
    why: Omitted,
    trials: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Omitted {
    Sampled,
    CommitPointsCapped,
    Gap(Gap),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Gap {
    NotFired,
    Hangs,
    Time,
    Interrupted,
    Unsound,
    Unmodelled(Blind),
    Doubt(Doubt),
    Untold,
}

twin! {
    #[serde(rename_all = "kebab-case")]
    enum Blind = ledger::Blind { NoScheduling, SharedMapping, MappedStores, CumulativeRivals, Threads, IncompleteState, BusyHost }
}

twin! { #[serde(rename_all = "kebab-case")] enum Doubt = ledger::Doubt { Result, Progress, UnreadSeries, OtherRanks } }

twin! {
    #[derive(Clone, Copy)]
    #[serde(rename_all = "kebab-case")]
    enum Idle = remarks::Idle { NothingToStrike, NoRaceApplies }
}

both_ways!(Gap, ledger::Gap, |gap: Source| match gap {
    Source::NotFired => Self::NotFired,
    Source::Hangs => Self::Hangs,
    Source::Interrupted => Self::Interrupted,
    Source::Time => Self::Time,
    Source::Unsound => Self::Unsound,
    Source::Unmodelled(blind) => Self::Unmodelled(blind.into()),
    Source::Doubt(doubt) => Self::Doubt(doubt.into()),
    Source::Untold => Self::Untold,
});

both_ways!(Omitted, ledger::Omitted, |why: Source| match why {
    Source::Sampled => Self::Sampled,
    Source::CommitPointsCapped => Self::CommitPointsCapped,
    Source::Gap(gap) => Self::Gap(gap.into()),
});

both_ways!(Omission, ledger::Omission, |omission: Source| {
    let Source { family, chain, why, trials } = omission;
    Self { family, chain: chain.map(Into::into), why: why.into(), trials }
});

both_ways!(Chain, ledger::Chain, |chain: Source| {
    let Source { signature, earlier_faults, after } = chain;
    Self { signature, earlier_faults, after: after.into() }
});

both_ways!(Record, ledger::Record, |record: Source| {
    let Source { family, state, event, save, load, save_message, load_message, .. } = record;
    let Source { id, chain, held, broken, litter, setback, .. } = record;
    let (id, chain) = (id.into(), chain.map(Into::into));
    Self {
        id,
        family,
        chain,
        state,
        event,
        save,
        load,
        save_message,
        load_message,
        held,
        broken,
        litter,
        setback,
    }
});

fn trials_of(ledger: &Ledger, family: Family) -> usize {
    ledger.records.iter().filter(|record| record.family == family).count()
}

impl From<Gathered> for Shard {
    fn from(gathered: Gathered) -> Self {
        let Gathered { scenario, backend, shard, plan, ledger, findings, timeline, .. } = gathered;
        let family = |run: gathered::FamilyRun| FamilyRun {
            family: run.family,
            exhaustive: run.exhaustive,
            untested: None,
            idle: run.idle.map(Into::into),
            trials: Some(trials_of(&ledger, run.family)),
        };
        Self {
            scenario,
            backend,
            shard,
            plan,
            families: gathered.families.into_iter().map(family).collect(),
            out_of_time: ledger.omitted(None, ledger::Omitted::Gap(ledger::Gap::Time)) > 0,
            records: each(ledger.records),
            omissions: Some(each(ledger.omissions)),
            findings,
            timeline,
            job: gathered.job,
            notes: gathered.notes.iter().map(|note| note.worded(Wording::Command)).collect(),
            loads: gathered.loads,
            seconds: gathered.seconds,
        }
    }
}

impl FamilyRun {
    fn idle(&self) -> Option<Idle> {
        let starts = [
            ("the save does nothing", Idle::NothingToStrike),
            ("no chosen race", Idle::NoRaceApplies),
        ];
        let Some(untested) = &self.untested else { return self.idle };
        starts.into_iter().find_map(|(start, idle)| untested.starts_with(start).then_some(idle))
    }
}

impl Shard {
    /// What a shard of the first release left out of a family, from the words that it has for that.
    fn untold_gap(&self, run: &FamilyRun) -> Option<ledger::Gap> {
        let noted = |words: &str| self.notes.iter().any(|note| note.contains(words));
        let is_injected = matches!(run.family, Family::Error | Family::ShortWrite | Family::Kill);
        let untold = run.untested.is_some() && run.idle().is_none()
            || noted(&format!("Some `{}` trials were left out", run.family))
            || run.family == Family::Enospc && noted("a full disk was not tried")
            || is_injected && noted("The ranks shared one mount");
        self.out_of_time.then_some(ledger::Gap::Time).or(untold.then_some(ledger::Gap::Untold))
    }

    fn into_gathered(mut self) -> Result<Gathered, String> {
        let mut ledger = Ledger {
            records: each(std::mem::take(&mut self.records)),
            confirmed: self.findings.iter().map(|found| (found.guarantee, found.fault)).collect(),
            ..Ledger::default()
        };
        for run in &self.families {
            if run.trials.is_some_and(|trials| trials != trials_of(&ledger, run.family)) {
                return Err(format!("its trials of `{}` are not all there", run.family));
            }
            if let Some(gap) = self.untold_gap(run).filter(|_| self.omissions.is_none()) {
                ledger.omit(run.family, None, ledger::Omitted::Gap(gap), 1);
            }
        }
        ledger.omissions.extend(each(self.omissions.unwrap_or_default()));
        let family = |run: &FamilyRun| gathered::FamilyRun {
            family: run.family,
            exhaustive: run.exhaustive,
            idle: run.idle().map(Into::into),
        };
        let Self { scenario, backend, shard, plan, findings, timeline, loads, seconds, .. } = self;
        let families = self.families.iter().map(family).collect();
        let notes = self.notes.into_iter().map(Note::Worded).collect();
        Ok(Gathered {
            scenario,
            backend,
            shard,
            plan,
            families,
            ledger,
            findings,
            timeline,
            job: self.job,
            notes,
            loads,
            seconds,
        })
    }
}

/// For `#[serde(with)]`.
pub fn serialize<S: Serializer>(shard: &Option<Box<Gathered>>, out: S) -> Result<S::Ok, S::Error> {
    shard.as_deref().cloned().map(Shard::from).serialize(out)
}

pub fn deserialize<'de, D: Deserializer<'de>>(
    stored: D,
) -> Result<Option<Box<Gathered>>, D::Error> {
    let gathered = Option::<Shard>::deserialize(stored)?.map(Shard::into_gathered).transpose();
    Ok(gathered.map_err(D::Error::custom)?.map(Box::new))
}
