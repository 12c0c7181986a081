//! Looks for a failure: in the kept regressions, in the whole plan, then in generated cases.

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use savecheck_harness::error::{Error, Result};
use savecheck_harness::explore::Session;
use savecheck_harness::report::Finding;

use super::child::Call;
use super::faults::{self, MOST_IN_A_ROW, Pick};
use super::payloads::Payloads;
use super::regressions::Regressions;
use super::report::{Stop, Tally, Verdict};
use super::rig::{Case, Found, Rig, picks_break, plan_breaks, variable};
use super::{Settings, render, shrink};
use crate::{Family, Guarantee};

/// A save with threads or random names may not fail the same way every time.
const TRIES: usize = 4;

struct Search<'a> {
    settings: &'a Settings,
    rig: &'a Rig,
    runner: TestRunner,
    tally: Tally,
}

pub fn run(mut settings: Settings, call: &Call) -> Verdict {
    let seed = variable("SAVECHECK_SEED", "a whole number")?.unwrap_or(settings.options.seed);
    settings.options.seed = seed;
    settings.cases = variable("SAVECHECK_CASES", "a whole number")?.unwrap_or(settings.cases);
    if settings.cases == 0 {
        return Err(Error::Workload("`cases` must be at least 1".into()).into());
    }
    let mut regressions = Regressions::read(&settings.regressions, call)?;
    let rig = Rig::open(settings.options.clone(), call)?;
    let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
    let config = Config { failure_persistence: None, ..Config::default() };
    let runner = TestRunner::new_with_rng(config, rng);
    let mut search = Search { settings: &settings, rig: &rig, runner, tally: Tally::default() };

    let history = settings.options.history;
    if let Some(found) = search.replay(&regressions)? {
        return Err(render::broken(&found, history, regressions.whence()));
    }
    for case in 0..settings.cases {
        if let Some(found) = search.generated(case)? {
            return Err(render::broken(&found, history, regressions.keep(&found)));
        }
    }
    search.conclude()
}

impl Search<'_> {
    /// Whether it fails the check if this pair breaks.
    fn counts(&self, pair: (Guarantee, Family)) -> bool {
        let options = &self.settings.options;
        // If a save does not load even without a fault, nothing else can be judged.
        pair.1 == Family::Control
            || options.required().contains(&pair.0)
                && options.faults.contains(&pair.1)
                && !self.settings.known_broken.contains(&pair)
    }

    fn replay(&mut self, regressions: &Regressions) -> Result<Option<Found>> {
        for kept in &regressions.kept {
            let (pair, case) = ((kept.guarantee, kept.family), &kept.case);
            if !self.counts(pair) {
                continue;
            }
            // A changed save moves every fault point, so the whole family is tried as well.
            let again = |session: &Session| match picks_break(session, &case.faults, pair)? {
                None => Ok(plan_breaks(session, pair)?.into_iter().next()),
                finding => Ok(finding),
            };
            let finding = self.rig.with_session(case.seed, &case.payloads, again);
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
        let gathered = session.explore(families, None, &|_| ())?;
        let pair = |finding: &Finding| (finding.guarantee, finding.fault);
        let findings = gathered.findings.iter().filter(|finding| self.counts(pair(finding)));
        let simplest =
            findings.min_by_key(|finding| (finding.faults.len(), finding.fault, finding.guarantee));
        if simplest.is_some() {
            return Ok(simplest.cloned());
        }
        for record in gathered.records {
            let held = record.held.iter().map(|guarantee| (*guarantee, false));
            let broken = record.broken.iter().map(|(guarantee, _)| (*guarantee, true));
            self.tally.count(record.family, record.save, record.load, held.chain(broken));
        }
        let untested = gathered
            .families
            .into_iter()
            .filter_map(|run| Some(format!("`{}` is untested: {}", run.family, run.untested?)));
        self.tally.note(gathered.notes.into_iter().chain(untested));
        Ok(None)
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
        let results = session.runner.pool.map(&rows, |picks| faults::run(session, picks))?;
        for (tree, trials) in trees.iter_mut().zip(results) {
            let mut suspect = None;
            for trial in trials {
                let (family, outcomes) = (trial.left.fault().family(), trial.outcomes());
                self.tally.count(family, outcomes.save, outcomes.load, faults::verdicts(&trial));
                self.tally.most_in_a_row = self.tally.most_in_a_row.max(trial.left.faults.len());
                suspect = suspect.or(faults::verdicts(&trial)
                    .map(|(guarantee, broke)| ((guarantee, family), broke))
                    .find_map(|(pair, broke)| (broke && self.counts(pair)).then_some(pair)));
            }
            let Some(pair) = suspect else { continue };
            for _ in 0..TRIES {
                if let Some(finding) = picks_break(session, &tree.current(), pair)? {
                    return shrink::faults(session, tree, finding).map(Some);
                }
            }
        }
        Ok(None)
    }

    /// No failure was confirmed. That is a pass only if the trials showed something.
    fn conclude(self) -> Verdict {
        let (options, tally) = (&self.settings.options, &self.tally);
        let tested = |guarantee: &Guarantee| {
            tally.held.iter().chain(&tally.broken).any(|pair| pair.0 == *guarantee)
        };
        let unconfirmed = tally.broken.iter().filter(|pair| self.counts(**pair));
        let mut reasons: Vec<_> = unconfirmed
            .map(|(guarantee, family)| format!("`{guarantee}` broke under `{family}`, but not when that trial was run again: the save or the load behaves differently from run to run"))
            .collect();
        let untested = options.require.iter().flatten().filter(|guarantee| !tested(guarantee));
        reasons.extend(
            untested.map(|guarantee| format!("`{guarantee}` is required, but no trial tested it")),
        );
        if reasons.is_empty() && !options.required().iter().any(tested) {
            reasons.push("no trial tested a required guarantee: choose other `faults`, or `require` what these test".into());
        }
        let mended = self
            .settings
            .known_broken
            .iter()
            .filter(|pair| tally.held.contains(pair) && !tally.broken.contains(pair));
        reasons.extend(mended.map(|(guarantee, family)| {
            format!("`{guarantee}` is listed as `known_broken` under `{family}`, but it held")
        }));
        if reasons.is_empty() {
            return Ok(self.tally);
        }
        reasons.extend(tally.notes.iter().map(|note| format!("note: {note}")));
        Err(Stop { text: reasons.join("\n"), witness: None })
    }
}
