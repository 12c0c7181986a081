//! What a check returns.

use std::collections::BTreeSet;
use std::fmt;

use savecheck_harness::error::Error;
use savecheck_harness::text::counted;
use serde::{Deserialize, Serialize};

use crate::{Family, Guarantee, Outcome, SaveOutcome};

/// The result of a check, in the form in which it is handed to copies of the test.
pub type Verdict = Result<Tally, Stop>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    /// The pairs that held in some trial, and those that broke in some.
    pub held: BTreeSet<(Guarantee, Family)>,
    pub broken: BTreeSet<(Guarantee, Family)>,
    /// How many trials had each family and outcomes.
    outcomes: Vec<((Family, SaveOutcome, Outcome), usize)>,
    pub sizes: Vec<usize>,
    pub most_in_a_row: usize,
    pub regressions: usize,
    pub notes: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Stop {
    pub text: String,
    pub witness: Option<Witness>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Witness {
    pub broken: (Guarantee, Family),
    pub faults: Vec<Family>,
    pub size: usize,
    pub outcomes: (SaveOutcome, Outcome),
}

impl Tally {
    /// Counts one trial, given each guarantee that it bears on and whether that broke.
    pub fn count(
        &mut self,
        family: Family,
        save: SaveOutcome,
        load: Outcome,
        verdicts: impl Iterator<Item = (Guarantee, bool)>,
    ) {
        // Every case has a control, so that one holds shows nothing.
        for (guarantee, broke) in verdicts.filter(|(_, broke)| *broke || family != Family::Control)
        {
            if broke { &mut self.broken } else { &mut self.held }.insert((guarantee, family));
        }
        match self.outcomes.iter_mut().find(|(key, _)| *key == (family, save, load)) {
            Some((_, trials)) => *trials += 1,
            None => self.outcomes.push(((family, save, load), 1)),
        }
    }

    pub fn note(&mut self, notes: impl Iterator<Item = String>) {
        self.notes.extend(notes);
        self.notes.sort_unstable();
        self.notes.dedup();
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self { text: error.to_string(), witness: None }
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
        let trials: usize = Family::ALL.into_iter().map(|family| self.trials(family)).sum();
        write!(
            out,
            "{} over {}, after {}",
            counted(trials, "trial"),
            counted(self.0.sizes.len(), "payload"),
            counted(self.0.regressions, "regression")
        )?;
        self.0.notes.iter().try_for_each(|note| write!(out, "\nnote: {note}"))
    }
}

/// Why a check did not pass: a guarantee broke, or there is no verdict. It displays as the cause.
#[derive(Clone)]
pub struct Failure(pub(super) Stop);

impl Failure {
    /// The guarantee that broke, and under which family. `None` if there is no verdict.
    pub fn broken(&self) -> Option<(Guarantee, Family)> {
        self.0.witness.as_ref().map(|witness| witness.broken)
    }

    /// The faults of the smallest failing case, in their order.
    pub fn faults(&self) -> &[Family] {
        self.0.witness.as_ref().map_or(&[], |witness| &witness.faults)
    }

    /// The size of that case's payload.
    pub fn size(&self) -> Option<usize> {
        self.0.witness.as_ref().map(|witness| witness.size)
    }

    /// How its save ended, and what its load gave.
    pub fn outcomes(&self) -> Option<(SaveOutcome, Outcome)> {
        self.0.witness.as_ref().map(|witness| witness.outcomes)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "savecheck: {}", self.0.text)
    }
}

/// As `Display`, since this is what `unwrap` and a test that returns a `Result` print.
impl fmt::Debug for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl std::error::Error for Failure {}
