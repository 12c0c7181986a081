//! The last stage: turns suspects into findings, family by family, so that each can be shown as
//! soon as it is known.

mod confirm;
mod diagnosis;
mod findings;

use std::collections::BTreeSet;

use confirm::{Confirmed, confirm, confirmed_without_forks};
pub use findings::Explainer;

use crate::error::Result;
use crate::execute::Executor;
use crate::fault::is_single;
use crate::interruption::unless_interrupted;
use crate::judge::Guarantee;
use crate::ledger::{Ledger, Pair};
use crate::progress::{Progress, Watcher};
use crate::report::Finding;
use crate::search::{Suspect, ToTriage};

/// Which findings a front end will show. The others need only to be confirmed.
#[derive(Clone, Copy)]
pub enum Shown<'a> {
    /// Every finding, each with the real filesystems that it can happen on.
    All,
    Only(&'a (dyn Fn(Pair) -> bool + Sync)),
}

pub struct Triage<'a> {
    executor: Executor<'a>,
    explainer: Explainer<'a>,
    shown: Shown<'a>,
    watcher: Watcher<'a>,
    /// All the suspects that a confirmed trial speaks for.
    confirmed: Vec<Suspect>,
    /// How many of those have had their turn in fresh processes.
    caught_up: usize,
    findings: Vec<Finding>,
    /// The guarantees that have broken in fresh processes too.
    trusted: BTreeSet<Guarantee>,
}

impl Shown<'_> {
    fn has(self, pair: Pair) -> bool {
        match self {
            Self::All => true,
            Self::Only(is_shown) => is_shown(pair),
        }
    }
}

impl ToTriage for Triage<'_> {
    fn add(&mut self, mut suspects: Vec<Suspect>) -> Result<()> {
        // A second fault on top of a first one's damage only shows the same flaw again.
        let alone = self.confirmed.iter().filter(|it| is_single(&it.faults)).map(|it| it.pair);
        let alone: BTreeSet<_> = alone.collect();
        suspects.retain(|suspect| is_single(&suspect.faults) || !alone.contains(&suspect.pair));
        let shown = self.shown;
        let confirmed = confirm(self.executor, suspects, &|pair| shown.has(pair))?;
        let explain = |(confirmed, alike): &(Confirmed, Vec<Suspect>)| {
            let finding = shown.has(confirmed.suspect.pair).then(|| self.finding(confirmed, alike));
            unless_interrupted(finding.transpose())
        };
        let findings = self.executor.runner.pool.map(&confirmed, explain)?;
        let mut explained: Vec<_> = confirmed.into_iter().zip(findings).collect();
        explained.sort_by_key(|((confirmed, _), _)| confirmed.suspect.pair);
        for ((Confirmed { suspect, trial }, alike), finding) in explained {
            let Some(finding) = finding else { continue };
            self.confirmed.extend(alike);
            let Some(mut finding) = finding else { continue };
            if matches!(shown, Shown::All) {
                let reach = self.explainer.reach(&trial, suspect.pair.guarantee);
                finding.reachable_on = unless_interrupted(reach)?.flatten();
            }
            if !self.findings.iter().any(|earlier| earlier.cause == finding.cause) {
                (self.watcher)(Progress::Found(&finding));
            }
            self.findings.push(finding);
        }
        Ok(())
    }

    fn catch_up(&mut self) -> Result<()> {
        let is_doubted = |it: &&Suspect| !self.trusted.contains(&it.pair.guarantee);
        let new = &self.confirmed[std::mem::replace(&mut self.caught_up, self.confirmed.len())..];
        let doubted = Vec::from_iter(new.iter().filter(is_doubted).cloned());
        let trusted = unless_interrupted(confirmed_without_forks(self.executor, &doubted))?;
        let all = || doubted.iter().map(|it| it.pair.guarantee).collect();
        self.trusted.extend(trusted.unwrap_or_else(all));
        Ok(())
    }
}

impl<'a> Triage<'a> {
    pub fn new(executor: Executor<'a>, shown: Shown<'a>, watcher: Watcher<'a>) -> Self {
        let (confirmed, findings, trusted) = Default::default();
        let explainer = Explainer::new(executor);
        Self { executor, explainer, shown, watcher, confirmed, caught_up: 0, findings, trusted }
    }

    fn finding(
        &self,
        Confirmed { suspect, trial }: &Confirmed,
        alike: &[Suspect],
    ) -> Result<Finding> {
        // Rank by the weight before shrinking, so that shards rank their trials as one run does.
        let mut finding = self.explainer.finding(
            (suspect.weight, suspect.id.clone()),
            trial,
            suspect.pair.guarantee,
        )?;
        // The other trials' files are guesses, of the same kind as the one that was just tested.
        if finding.cause == suspect.cause {
            let files = alike.iter().filter_map(|suspect| suspect.file.clone());
            finding.files = Vec::from_iter(BTreeSet::from_iter(files));
        }
        Ok(finding)
    }

    /// Enters what is confirmed, in fresh processes too if the trials ran in forks.
    pub fn close(mut self, ledger: &mut Ledger) -> Result<Vec<Finding>> {
        self.catch_up()?;
        let is_trusted = |pair: Pair| self.trusted.contains(&pair.guarantee);
        let pairs =
            self.confirmed.iter().map(|suspect| suspect.pair).filter(|pair| is_trusted(*pair));
        ledger.confirmed.extend(pairs.map(|pair| (pair.guarantee, pair.fault)));
        self.findings.retain(|finding| is_trusted(finding.pair()));
        Ok(self.findings)
    }
}
