//! What a check returns.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use savecheck_harness::error::Error;
use savecheck_harness::ledger::Ledger;
use savecheck_harness::secrets;
use savecheck_harness::text::counted;
use savecheck_harness::wording::Wording;
use serde::{Deserialize, Serialize};

use crate::{Family, Guarantee, Outcome, SaveOutcome};

/// The result of a check, in the form in which it is handed to copies of the test.
pub type Conclusion = Result<Tally, Stop>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    broken: BTreeSet<(Guarantee, Family)>,
    /// How many trials had each family and outcomes.
    outcomes: Vec<((Family, SaveOutcome, Outcome), usize)>,
    pub sizes: Vec<usize>,
    pub most_in_a_row: usize,
    pub regressions: usize,
    pub notes: BTreeSet<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Stop {
    pub text: String,
    pub counterexample: Option<Counterexample>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Counterexample {
    pub broken: (Guarantee, Family),
    pub faults: Vec<Family>,
    pub size: usize,
    pub outcomes: (SaveOutcome, Outcome),
}

impl Tally {
    /// Counts the trials of `ledger`, and takes what they broke.
    pub fn count(&mut self, ledger: &Ledger) {
        let mut outcomes = BTreeMap::new();
        for record in &ledger.records {
            *outcomes.entry((record.family, record.save, record.load)).or_default() += 1;
        }
        self.outcomes = Vec::from_iter(outcomes);
        self.broken = ledger.confirmed.clone();
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self { text: error.worded(Wording::Api), counterexample: None }
    }
}

/// What a check that passed has tried. It displays as a summary, with what could not be tested.
#[derive(Clone, Debug)]
pub struct Report(pub(super) Tally);

impl Report {
    /// How many faults of `family` struck.
    pub fn trials(&self, family: Family) -> usize {
        let own = self.0.outcomes.iter().filter(|(key, _)| key.0 == family);
        own.map(|(_, trials)| trials).sum()
    }

    /// Whether `guarantee` broke under `family`, being `known_broken` or not required.
    pub fn broke(&self, guarantee: Guarantee, family: Family) -> bool {
        self.0.broken.contains(&(guarantee, family))
    }

    /// Whether some trial of `family` had these outcomes.
    pub fn saw(&self, family: Family, save: SaveOutcome, load: Outcome) -> bool {
        self.0.outcomes.iter().any(|(key, _)| *key == (family, save, load))
    }

    /// The size of each case's payload.
    pub fn sizes(&self) -> &[usize] {
        &self.0.sizes
    }

    /// The most generated faults that struck in a row.
    pub fn most_in_a_row(&self) -> usize {
        self.0.most_in_a_row
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let trials: usize = Family::EVERY.iter().map(|family| self.trials(*family)).sum();
        write!(
            out,
            "{} over {}, after {}",
            counted(trials, "trial"),
            counted(self.0.sizes.len(), "payload"),
            counted(self.0.regressions, "regression")
        )?;
        self.0.notes.iter().try_for_each(|note| write!(out, "\nnote: {}", secrets::mask(note)))
    }
}

/// Why a check did not pass: a guarantee broke, or there is no verdict. It displays as the cause.
#[derive(Clone)]
pub struct Failure(pub(super) Stop);

impl Failure {
    /// The guarantee that broke, and under which family. `None` if there is no verdict.
    pub fn broken(&self) -> Option<(Guarantee, Family)> {
        self.0.counterexample.as_ref().map(|counterexample| counterexample.broken)
    }

    /// The faults of the smallest failing case, in their order.
    pub fn faults(&self) -> &[Family] {
        self.0.counterexample.as_ref().map_or(&[], |counterexample| &counterexample.faults)
    }

    /// The size of that case's payload.
    pub fn size(&self) -> Option<usize> {
        self.0.counterexample.as_ref().map(|counterexample| counterexample.size)
    }

    /// How its save ended, and what its load gave.
    pub fn outcomes(&self) -> Option<(SaveOutcome, Outcome)> {
        self.0.counterexample.as_ref().map(|counterexample| counterexample.outcomes)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "savecheck: {}", secrets::mask(&self.0.text))
    }
}

/// As `Display`, since this is what `unwrap` and a test that returns a `Result` print.
impl fmt::Debug for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl std::error::Error for Failure {}
