//! Sums up what was gathered: the grid, the coverage and the verdict.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::accepted::Flaw;
use super::finding::Finding;
use super::gathered::{FamilyRun, Gathered};
use super::remarks::Note;
use super::results::{
    Coverage, Danger, Enumeration, FamilyReport, OutcomeCount, ScenarioReport, TimelineEntry,
};
use crate::fault::{Family, is_single};
use crate::judge::{Guarantee, Outcome};
use crate::ledger::{
    Gap, Judgement, Omitted, Pair, Policy, Reason, Record, Setback, Status, judge,
};
use crate::wording::Wording;

const MOST_OUTCOMES: usize = 16;

impl Gathered {
    pub fn into_report(mut self, wording: Wording) -> ScenarioReport {
        self.ledger.records.sort_by(|a, b| a.id.cmp(&b.id));
        let (ledger, require) = (&self.ledger, self.scenario.options.require.clone());
        let policy = Policy { require, accepted: Vec::new(), is_shard: self.shard.is_some() };
        let judgement = judge(ledger, &policy);
        // The control has a row only when it is news.
        let breaks = |guarantee| {
            judgement.status(Pair { guarantee, fault: Family::Control }) == Status::Broken
        };
        let control = Guarantee::ALL.into_iter().any(breaks).then_some(FamilyRun {
            family: Family::Control,
            exhaustive: None,
            idle: None,
        });
        let families = control.iter().chain(&self.families);
        let races = ledger.trials().filter(|record| record.family == Family::Concurrent);
        ScenarioReport {
            name: self.scenario.name.clone(),
            verdict: judgement.verdict,
            reasons: judgement.reasons.iter().map(|reason| reason.worded(wording)).collect(),
            required: policy.required(),
            coverage: Coverage {
                trials: ledger.trials().count(),
                states: ledger.trials().map(|record| &record.state).collect::<HashSet<_>>().len(),
                loads: self.loads,
                schedules: races.count(),
                left_out: ledger.omitted(None, Omitted::Sampled),
                commit_points_left_out: ledger.omitted(None, Omitted::CommitPointsCapped),
            },
            families: families.map(|run| self.family_report(run, &judgement, wording)).collect(),
            findings: self.distinct_findings(),
            notes: self.all_notes(&judgement, wording),
            guarantees: judgement.guarantees,
            timeline: self.timeline.iter().map(|span| self.timeline_entry(span)).collect(),
            job: self.job.clone(),
            backend: self.backend,
            scenario: self.scenario.clone(),
            seconds: self.seconds,
            existing_families: Family::EVERY.into(),
            baseline: None,
            shard: self.shard.is_some().then(|| Box::new(self)),
        }
    }

    /// Shrinking a trial can change its cause, and its finding then speaks for all the trials that
    /// had the first one. Of the findings that shards have for those, a whole run has the lowest.
    fn distinct_findings(&self) -> Vec<Finding> {
        let first_cause = |finding: &Finding| {
            let record = self.ledger.records.iter().find(|record| record.id == finding.order.1);
            let mut broken = record.into_iter().flat_map(|record| &record.broken);
            broken
                .find(|broken| broken.0 == finding.guarantee)
                .map_or(finding.cause, |broken| broken.1)
        };
        // A second fault on top of a first one's damage only shows the same flaw again.
        let is_echo = |finding: &&Finding| {
            let alone =
                |other: &Finding| other.pair() == finding.pair() && is_single(&other.faults);
            !is_single(&finding.faults) && self.findings.iter().any(alone)
        };
        let mut ranked: Vec<_> = self.findings.iter().filter(|it| !is_echo(it)).collect();
        ranked.sort_by_key(|finding| &finding.order);
        let (mut counted, mut distinct) = (HashSet::new(), BTreeMap::new());
        for finding in ranked {
            let broken = (finding.guarantee, first_cause(finding));
            if counted.insert((finding.fault, broken)) {
                let alike = |record: &&Record| {
                    record.family == finding.fault && record.broken.contains(&broken)
                };
                distinct
                    .entry((finding.guarantee, finding.fault, finding.cause))
                    .or_insert_with(|| Finding { trials: 0, ..finding.clone() })
                    .trials += self.ledger.records.iter().filter(alike).count();
            }
        }
        for finding in distinct.values_mut() {
            let alike =
                self.findings.iter().filter(|it| Flaw::of(it) == Flaw::of(finding) && !is_echo(it));
            finding.files =
                Vec::from_iter(alike.flat_map(|it| it.files.clone()).collect::<BTreeSet<_>>());
        }
        distinct.into_values().collect()
    }

    /// What of a family could not be tried, and why.
    pub fn untested(&self, run: &FamilyRun, wording: Wording) -> Option<String> {
        let own = self.ledger.omissions.iter().filter(|omission| omission.family == run.family);
        let gaps = own.filter_map(|omission| match omission.why {
            Omitted::Gap(gap) => Some(gap),
            _ => None,
        });
        let worded = |gap: Gap| {
            gap.worded(self.ledger.omitted(Some(run.family), Omitted::Gap(gap)), wording)
        };
        let gaps: Vec<_> = BTreeSet::from_iter(gaps).into_iter().map(worded).collect();
        if gaps.is_empty() {
            run.idle.map(|idle| idle.worded(wording))
        } else {
            Some(gaps.join("; "))
        }
    }

    fn family_report(
        &self,
        run: &FamilyRun,
        judgement: &Judgement,
        wording: Wording,
    ) -> FamilyReport {
        let (fault, untested) = (run.family, self.untested(run, wording));
        let records: Vec<_> =
            self.ledger.records.iter().filter(|record| record.family == fault).collect();
        let status = |guarantee| (guarantee, judgement.status(Pair { guarantee, fault }));
        let enumeration = |all| match all && untested.is_none() {
            true => Enumeration::Exhaustive,
            false => Enumeration::Sampled,
        };
        let setback =
            records.iter().filter_map(|it| it.setback).max_by_key(|it| (it.loss(), it.reached));
        let knows_steps = self.job.as_ref().is_some_and(|job| job.unit.is_a_step());
        FamilyReport {
            worst_loss: setback.filter(|_| knows_steps).map(Setback::loss),
            setback,
            fault,
            trials: records.len(),
            left_out: self.ledger.omitted(Some(fault), Omitted::Sampled),
            guarantees: Guarantee::ALL.map(status).into(),
            enumeration: run.exhaustive.map(enumeration),
            untested,
            outcomes: outcomes(&records),
        }
    }

    fn all_notes(&self, judgement: &Judgement, wording: Wording) -> Vec<String> {
        let trials = self.ledger.records.iter().filter(|record| record.litter).count();
        let is_reason = |pair: &Pair| judgement.reasons.contains(&Reason::Unreproduced(*pair));
        let doubts = judgement.unreproduced.iter().copied().filter(|pair| !is_reason(pair));
        let notes = (self.notes.iter().cloned())
            .chain((trials > 0).then_some(Note::Litter { trials }))
            .chain(doubts.map(Note::Unreproduced));
        Vec::from_iter(notes.map(|note| note.worded(wording)).collect::<BTreeSet<_>>())
    }

    fn timeline_entry(&self, span: &crate::explain::Span) -> TimelineEntry {
        let (mut outcomes, mut broken) = (BTreeMap::new(), BTreeSet::new());
        let mut dangers = BTreeMap::new();
        for record in self
            .ledger
            .records
            .iter()
            .filter(|record| record.event.is_some_and(|event| span.events.contains(&event)))
        {
            *outcomes.entry(record.load).or_default() += 1;
            let worst = dangers.entry(record.family).or_insert(Danger::Safe);
            *worst = danger(record).max(*worst);
            broken.extend(record.broken.iter().map(|(guarantee, _)| *guarantee));
        }
        TimelineEntry {
            operation: span.text.clone(),
            source: span.source.clone(),
            outcomes,
            dangers,
            phase: span.phase.clone(),
            broken: broken.into_iter().collect(),
        }
    }
}

fn danger(record: &Record) -> Danger {
    match record.load {
        Outcome::Wrong | Outcome::Hung => Danger::Wrong,
        Outcome::Older | Outcome::Nothing | Outcome::Refused => Danger::Lost,
        _ if record.broken.is_empty() => Danger::Safe,
        _ => Danger::Weak,
    }
}

/// Messages that differ only in their numbers count as one.
fn outcomes(records: &[&Record]) -> Vec<OutcomeCount> {
    let mut counts = BTreeMap::new();
    for Record { save, load, save_message, load_message, .. } in records.iter().copied() {
        let wording = [save_message, load_message]
            .map(|message| message.replace(|character: char| character.is_ascii_digit(), ""));
        let first = || OutcomeCount {
            save: *save,
            load: *load,
            trials: 0,
            save_message: save_message.clone(),
            load_message: load_message.clone(),
        };
        counts.entry((*save, *load, wording)).or_insert_with(first).trials += 1;
    }
    let mut counts: Vec<_> = counts.into_values().collect();
    counts.sort_by_key(|count| std::cmp::Reverse(count.trials));
    // The rarest wordings are folded into the commonest with the same outcomes.
    let mut listed: Vec<OutcomeCount> = Vec::new();
    for count in counts {
        match listed.iter().position(|other| (other.save, other.load) == (count.save, count.load)) {
            Some(alike) if listed.len() >= MOST_OUTCOMES => listed[alike].trials += count.trials,
            _ => listed.push(count),
        }
    }
    listed
}
