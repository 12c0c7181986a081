//! Findings as a reader wants them: one entry for each thing to fix, the gravest first.

use std::collections::BTreeSet;

use savecheck_harness::judge::Outcome;
use savecheck_harness::report::{Finding, Pair, ScenarioReport, Standing};

use super::listed;

const MOST_FILES: usize = 12;

/// The findings that share a cause.
pub struct Group<'a> {
    /// The one that shows it best comes first.
    pub findings: Vec<&'a Finding>,
    /// That of the first.
    pub standing: Standing,
}

pub fn groups(report: &ScenarioReport) -> Vec<Group<'_>> {
    let mut findings: Vec<_> = report.findings.iter().collect();
    findings.sort_by_key(|finding| {
        let is_silent = finding.load == Outcome::Wrong;
        (report.standing_of(finding), unlikelihood(finding), !is_silent, finding.pair())
    });
    let mut groups: Vec<Group> = Vec::new();
    for finding in findings {
        // Without a known cause, two families may fail for different reasons.
        let is_alike = |first: &Finding| {
            first.cause == finding.cause && (finding.fix.is_some() || first.fault == finding.fault)
        };
        match groups.iter_mut().find(|group| is_alike(group.findings[0])) {
            Some(group) => group.findings.push(finding),
            None => groups
                .push(Group { findings: vec![finding], standing: report.standing_of(finding) }),
        }
    }
    groups
}

/// What happens every day comes before a power cut, and that before a matter of portability.
fn unlikelihood(finding: &Finding) -> impl Ord {
    let is_unreal = finding.reachable_on.as_ref().is_some_and(Vec::is_empty);
    (is_unreal, finding.faults.len(), finding.fault.rarity())
}

impl<'a> Group<'a> {
    /// Every file that its cause applies to, if there are several.
    pub fn files(&self) -> Option<String> {
        let files: BTreeSet<_> = self.findings.iter().flat_map(|finding| &finding.files).collect();
        let more = files.len().saturating_sub(MOST_FILES);
        let rest = (more > 0).then(|| format!("and {more} more"));
        (files.len() > 1).then(|| listed(files.into_iter().take(MOST_FILES).cloned().chain(rest)))
    }

    /// The findings of each distinct trial.
    pub fn trials(&self) -> Vec<Vec<&'a Finding>> {
        let same = |a: &&Finding, b: &&Finding| {
            (a.fault, &a.trial, a.save, &a.load_message)
                == (b.fault, &b.trial, b.save, &b.load_message)
        };
        self.findings.chunk_by(same).map(<[_]>::to_vec).collect()
    }

    pub fn breaks(&self) -> String {
        pairs(self.findings.iter().map(|finding| finding.pair()))
    }
}

/// `honest under error; detectable, atomic under enospc, kill`.
pub fn pairs(pairs: impl IntoIterator<Item = Pair>) -> String {
    let mut pairs: Vec<_> = pairs.into_iter().collect();
    pairs.sort();
    pairs.dedup();
    let mut clauses: Vec<(String, Vec<_>)> = Vec::new();
    for of_family in pairs.chunk_by(|a, b| a.fault == b.fault) {
        let guarantees = listed(of_family.iter().map(|pair| pair.guarantee));
        match clauses.iter_mut().find(|(others, _)| *others == guarantees) {
            Some((_, families)) => families.push(of_family[0].fault),
            None => clauses.push((guarantees, vec![of_family[0].fault])),
        }
    }
    let clause = |(guarantees, families)| format!("{guarantees} under {}", listed(families));
    clauses.into_iter().map(clause).collect::<Vec<_>>().join("; ")
}
