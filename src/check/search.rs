//! Looks for a failure: in the kept regressions, in the whole plan, then in generated cases.
//!
//! Each generated payload has a `Session`. The first gets the planner's whole plan. Every one also
//! gets rows of faults from proptest, which picks each fault by its position in a family's plan, and
//! shrinks the row and the payload of a failure. All these trials go into one ledger.

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use savecheck_harness::error::{Error, Result};
use savecheck_harness::execute::Then;
use savecheck_harness::explore::Session;
use savecheck_harness::ledger::{Ledger, Pair, Policy, Standing, Status, TrialId, Verdict, judge};
use savecheck_harness::record::MOST_IN_A_ROW;
use savecheck_harness::report::{Finding, Gathered};
use savecheck_harness::search::{Classifier, Results};
use savecheck_harness::triage::Shown;
use savecheck_harness::wording::Wording;

use super::child::Invocation;
use super::faults::{self, Pick};
use super::payloads::Payloads;
use super::regressions::Regressions;
use super::report::{Conclusion, Stop, Tally};
use super::rig::{Case, Found, Rig, picks_break, plan_for, variable};
use super::{Settings, render, shrink};
use crate::Family;

const MOST_CASES: usize = 1_000_000;

struct Search<'a> {
    settings: &'a Settings,
    rig: &'a Rig,
    runner: TestRunner,
    policy: Policy,
    /// The trials of all the cases so far.
    ledger: Ledger,
    tally: Tally,
}

pub fn run(mut settings: Settings, invocation: &Invocation) -> Conclusion {
    let seed = variable("SAVECHECK_SEED", "a whole number")?.unwrap_or(settings.options.seed);
    settings.options.seed = seed;
    settings.cases = variable("SAVECHECK_CASES", "a whole number")?.unwrap_or(settings.cases);
    if !(1..=MOST_CASES).contains(&settings.cases) {
        return Err(Error::Workload(format!("`cases` must be from 1 to {MOST_CASES}")).into());
    }
    let mut regressions = Regressions::read(&settings.regressions, invocation)?;
    let rig = Rig::open(settings.options.clone(), invocation)?;
    let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
    let config = Config { failure_persistence: None, ..Config::default() };
    let runner = TestRunner::new_with_rng(config, rng);
    // If a save does not load even without a fault, nothing else can be judged.
    let known = settings.known_broken.iter().filter(|(_, fault)| *fault != Family::Control);
    let accepted = known.map(|&(guarantee, fault)| Pair { guarantee, fault }).collect();
    let policy = Policy { require: settings.options.require.clone(), accepted, is_shard: false };
    let (ledger, tally) = Default::default();
    let mut search = Search { settings: &settings, rig: &rig, runner, policy, ledger, tally };

    let history = settings.options.history;
    // A failure that containment may have caused is neither reported nor kept.
    let contained = |found: Result<Option<Found>>| {
        let is_control = |found: &Found| found.finding.fault == Family::Control;
        let fails_unfaulted = found.as_ref().is_ok_and(|found| found.iter().any(is_control));
        match found {
            Ok(None) => Ok(None),
            found => rig.contained(found, fails_unfaulted),
        }
    };
    let with_notes = |mut stop: Stop| {
        stop.text.extend(rig.notes().iter().map(|note| format!("\nnote: {note}")));
        stop
    };
    if let Some(found) = contained(search.replay(&regressions))? {
        return Err(with_notes(render::broken(&found, history, regressions.whence())));
    }
    for case in 0..settings.cases {
        if let Some(found) = contained(search.generated(case))? {
            return Err(with_notes(render::broken(&found, history, regressions.keep(&found))));
        }
    }
    rig.contained(Ok(()), false)?;
    search.tally.notes.extend(rig.notes());
    search.conclude()
}

impl Search<'_> {
    fn replay(&mut self, regressions: &Regressions) -> Result<Option<Found>> {
        for kept in &regressions.kept {
            let (pair, case) = (Pair { guarantee: kept.guarantee, fault: kept.family }, &kept.case);
            let is_chosen =
                pair.fault == Family::Control || self.settings.options.faults.contains(&pair.fault);
            if !is_chosen || self.policy.standing(pair) != Standing::Fails {
                continue;
            }
            let rig = self.rig;
            // A changed save moves every fault point, so the whole family is tried as well.
            let again = |session: &Session| match picks_break(session, &case.faults, pair)? {
                None => Ok(self.enter(plan_for(session, pair)?)),
                finding => Ok(finding),
            };
            let finding = rig.with_session(case.seed, &case.payloads, again);
            if let Some(finding) = finding.map_err(|error| regressions.blame(error))? {
                return Ok(Some(Found { case: case.clone(), finding }));
            }
            self.tally.regressions += 1;
        }
        Ok(None)
    }

    /// Runs case number `case`, and shrinks it if it fails.
    fn generated(&mut self, case: usize) -> Result<Option<Found>> {
        let (rig, options) = (self.rig, &self.settings.options);
        let mut tree = self.settings.payloads.draw(case, rig.versions(), &mut self.runner)?;
        let (seed, payloads) = (options.seed.wrapping_add(case as u64), tree.current());
        self.tally.sizes.push(payloads.size());
        // A few faults drawn at random would miss the one place where an fsync is lacking.
        let planned = if case == 0 { &options.faults[..] } else { &[] };
        let failed = rig.with_session(seed, &payloads, |session| {
            match self.whole_plan(session, planned)? {
                Some(finding) => Ok(Some((Vec::new(), finding))),
                None => self.generated_faults(session, &payloads),
            }
        })?;
        let Some((faults, finding)) = failed else { return Ok(None) };
        let found = Found { case: Case { seed, payloads, faults }, finding };
        shrink::payloads(rig, &mut tree, found).map(Some)
    }

    fn whole_plan(&mut self, session: &Session, families: &[Family]) -> Result<Option<Finding>> {
        let fails = |pair| self.policy.standing(pair) == Standing::Fails;
        let gathered = session.explore(families, Shown::Only(&fails), None, &|_| ())?;
        Ok(self.enter(gathered))
    }

    /// Returns the simplest finding. If there is none, the trials count toward the verdict.
    fn enter(&mut self, gathered: Gathered) -> Option<Finding> {
        let simplest = gathered.findings.iter().min_by_key(|it| (it.faults.len(), it.pair()));
        if simplest.is_some() {
            return simplest.cloned();
        }
        let untested = gathered.families.iter().filter_map(|run| {
            Some(format!("`{}` is untested: {}", run.family, gathered.untested(run, Wording::Api)?))
        });
        let notes = gathered.notes.iter().map(|note| note.worded(Wording::Api));
        self.tally.notes.extend(notes.chain(untested));
        self.ledger.absorb(gathered.ledger);
        None
    }

    /// For each family, a row of faults that ends with one of it.
    fn generated_faults(
        &mut self,
        session: &Session,
        payloads: &Payloads,
    ) -> Result<Option<(Vec<Pick>, Finding)>> {
        let families = &self.settings.options.faults;
        let most = if payloads.is_large() { 1 } else { MOST_IN_A_ROW };
        let mut trees = Vec::new();
        for last in families {
            let tree = faults::in_a_row(*last, families, most).new_tree(&mut self.runner);
            trees.push(tree.expect("faults are generated without a filter"));
        }
        let rows: Vec<_> = trees.iter().map(ValueTree::current).collect();
        let executor = session.executor();
        let tried = executor.runner.pool.map(&rows, |row| executor.run(row, Then::Recover))?;
        let (classifier, mut results) = (Classifier::new(executor), Results::default());
        for (row, attempts) in tried.iter().enumerate() {
            for (place, (family, attempt)) in attempts.iter().enumerate() {
                results.absorb(classifier.enter(
                    &TrialId::new(*family, row).in_same_save(place),
                    None,
                    *family,
                    attempt,
                )?);
                let in_a_row = attempt.as_ref().map_or(0, |trial| trial.faults.len());
                self.tally.most_in_a_row = self.tally.most_in_a_row.max(in_a_row);
            }
        }
        let fails = |pair| self.policy.standing(pair) == Standing::Fails;
        // A pair that may break, and did in an earlier case, need not be confirmed again.
        let is_known = |pair: Pair| self.ledger.confirmed.contains(&(pair.guarantee, pair.fault));
        results.suspects.retain(|suspect| fails(suspect.pair) || !is_known(suspect.pair));
        let (ledger, findings) = session.triage(results, Shown::Only(&fails))?;
        self.ledger.absorb(ledger);
        let first = findings.into_iter().min_by_key(|finding| finding.order.1.position);
        first
            .map(|finding| shrink::faults(session, &mut trees[finding.order.1.position], finding))
            .transpose()
    }

    /// No case has failed. That is a pass only if the ledger says so.
    fn conclude(mut self) -> Conclusion {
        let judgement = judge(&self.ledger, &self.policy);
        let mended =
            self.settings.known_broken.iter().map(|&(guarantee, fault)| Pair { guarantee, fault });
        let mended = mended.filter(|pair| {
            judgement.status(*pair) != Status::Broken
                && judgement.status(pair.proxy()) == Status::Held
        });
        let mended = mended.map(|Pair { guarantee, fault }| {
            format!("`{guarantee}` is listed as `known_broken` under `{fault}`, but it held")
        });
        // A kept regression is tried for its own pair, and can break another on its way.
        let broken =
            self.ledger.confirmed.iter().map(|&(guarantee, fault)| Pair { guarantee, fault });
        let failing = broken.filter(|pair| self.policy.standing(*pair) == Standing::Fails);
        let mut reasons: Vec<_> = (judgement
            .reasons
            .iter()
            .map(|reason| reason.worded(Wording::Api)))
        .chain(failing.map(|pair| format!("{pair} is broken with the payload of a regression")))
        .chain(mended)
        .collect();
        self.tally.count(&self.ledger);
        if judgement.verdict == Verdict::Pass && reasons.is_empty() {
            return Ok(self.tally);
        }
        reasons.extend(self.tally.notes.iter().map(|note| format!("note: {note}")));
        Err(Stop { text: reasons.join("\n"), counterexample: None })
    }
}
