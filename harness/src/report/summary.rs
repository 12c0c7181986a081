//! Sums up what was gathered: the grid, the coverage and the verdict.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{
    Coverage, Enumeration, FamilyReport, FamilyRun, Finding, Gathered, OutcomeCount, Record,
    ScenarioReport, Status, TimelineEntry, Verdict,
};
use crate::fault::Family;
use crate::judge::Guarantee;
use crate::text::counted;

const MOST_OUTCOMES: usize = 16;

impl Gathered {
    pub fn into_report(mut self) -> ScenarioReport {
        self.records.sort_by_key(|record| record.id);
        let findings = self.distinct_findings();
        let control = FamilyRun { family: Family::Control, exhaustive: None, untested: None };
        let mut families: Vec<_> = [&control]
            .into_iter()
            .chain(&self.families)
            .map(|run| self.family_report(run, &findings))
            .collect();
        let overall = |guarantee| {
            families
                .iter()
                .map(|family| family.guarantees[&guarantee])
                .max()
                .unwrap_or(Status::Untested)
        };
        let guarantees =
            Guarantee::ALL.into_iter().map(|guarantee| (guarantee, overall(guarantee))).collect();
        // The control has a row only when it is news.
        families.retain(|family| {
            family.fault != Family::Control
                || family.guarantees[&Guarantee::Honest] == Status::Broken
        });
        let trials = || self.records.iter().filter(|record| record.family != Family::Control);
        let mut report = ScenarioReport {
            name: self.scenario.name.clone(),
            verdict: Verdict::Inconclusive,
            reasons: self.reasons(&guarantees, &findings),
            required: self.scenario.options.required(),
            guarantees,
            coverage: Coverage {
                trials: trials().count(),
                states: trials().map(|record| &record.state).collect::<HashSet<_>>().len(),
                loads: self.loads,
                schedules: trials().filter(|record| record.family == Family::Concurrent).count(),
            },
            families,
            findings,
            notes: self.all_notes(),
            timeline: self.timeline.iter().map(|span| self.timeline_entry(span)).collect(),
            backend: self.backend,
            scenario: self.scenario.clone(),
            seconds: self.seconds,
            baseline: None,
            shard: self.shard.is_some().then(|| Box::new(self)),
        };
        report.verdict = report.verdict_counting(|_, _| true);
        report
    }

    /// Shrinking a trial can change its cause, and its finding then speaks for all the trials that
    /// had the first one. Of the findings that shards have for those, a whole run has the lowest.
    fn distinct_findings(&self) -> Vec<Finding> {
        let first_cause = |finding: &Finding| {
            let record = self.records.iter().find(|record| record.id == finding.order.1);
            let mut broken = record.into_iter().flat_map(|record| &record.broken);
            broken
                .find(|broken| broken.0 == finding.guarantee)
                .map_or(finding.cause, |broken| broken.1)
        };
        let mut ranked: Vec<_> = self.findings.iter().collect();
        ranked.sort_by_key(|finding| finding.order);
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
                    .trials += self.records.iter().filter(alike).count();
            }
        }
        distinct.into_values().collect()
    }

    /// Pairs that broke in a trial, and never again.
    fn unreproduced(&self, findings: &[Finding]) -> BTreeSet<(Guarantee, Family)> {
        let broken = self.records.iter().flat_map(|record| {
            record.broken.iter().map(|(guarantee, _)| (*guarantee, record.family))
        });
        broken
            .filter(|pair| {
                !findings.iter().any(|finding| (finding.guarantee, finding.fault) == *pair)
            })
            .collect()
    }

    fn family_report(&self, run: &FamilyRun, findings: &[Finding]) -> FamilyReport {
        let records: Vec<_> =
            self.records.iter().filter(|record| record.family == run.family).collect();
        let unreproduced = self.unreproduced(findings);
        let status = |guarantee| {
            if findings
                .iter()
                .any(|finding| (finding.guarantee, finding.fault) == (guarantee, run.family))
            {
                Status::Broken
            } else if records.iter().any(|record| record.held.contains(&guarantee))
                && !unreproduced.contains(&(guarantee, run.family))
            {
                Status::Held
            } else {
                Status::Untested
            }
        };
        FamilyReport {
            fault: run.family,
            trials: records.len(),
            guarantees: Guarantee::ALL
                .into_iter()
                .map(|guarantee| (guarantee, status(guarantee)))
                .collect(),
            enumeration: run.exhaustive.map(|all| {
                if all && !self.out_of_time {
                    Enumeration::Exhaustive
                } else {
                    Enumeration::Sampled
                }
            }),
            untested: run.untested.clone(),
            outcomes: outcomes(&records),
        }
    }

    fn reasons(
        &self,
        guarantees: &BTreeMap<Guarantee, Status>,
        findings: &[Finding],
    ) -> Vec<String> {
        let options = &self.scenario.options;
        let mut reasons =
            Vec::from_iter(self.out_of_time.then(|| "--time-limit cut the plan short".to_owned()));
        reasons.extend(self.unreproduced(findings).into_iter().map(|(guarantee, family)| {
            format!("`{guarantee}` broke under `{family}`, but not when that trial was run again: the workload may behave differently from run to run, or when it is forked (try --isolation spawn)")
        }));
        // One shard may hold no trial of a guarantee. The merged whole must.
        if self.shard.is_some() {
            return reasons;
        }
        // Every run has a control, so that alone tests nothing.
        let tested = |guarantee: &Guarantee| {
            let judged = |record: &Record| {
                record.held.contains(guarantee)
                    || record.broken.iter().any(|(broken, _)| broken == guarantee)
            };
            self.records.iter().any(|record| record.family != Family::Control && judged(record))
        };
        let untested: Vec<_> = options
            .require
            .iter()
            .flatten()
            .filter(|guarantee| guarantees[guarantee] == Status::Untested)
            .collect();
        reasons.extend(
            untested
                .iter()
                .map(|guarantee| format!("`{guarantee}` is required, but no trial tested it")),
        );
        if untested.is_empty() && !options.required().iter().any(tested) {
            reasons.push("no trial tested a required guarantee: choose other --faults, or --require what these test".into());
        }
        reasons
    }

    fn all_notes(&self) -> Vec<String> {
        let mut notes: BTreeSet<_> = self.notes.iter().cloned().collect();
        let littered = self.records.iter().filter(|record| record.litter).count();
        notes.extend((littered > 0).then(|| {
            format!("A save that fails leaves files behind ({}).", counted(littered, "trial"))
        }));
        notes.into_iter().collect()
    }

    fn timeline_entry(&self, span: &crate::explain::Span) -> TimelineEntry {
        let (mut outcomes, mut broken) = (BTreeMap::new(), BTreeSet::new());
        for record in self
            .records
            .iter()
            .filter(|record| record.event.is_some_and(|event| span.events.contains(&event)))
        {
            *outcomes.entry(record.load).or_default() += 1;
            broken.extend(record.broken.iter().map(|(guarantee, _)| *guarantee));
        }
        TimelineEntry {
            operation: span.text.clone(),
            source: span.source.clone(),
            outcomes,
            broken: broken.into_iter().collect(),
        }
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
