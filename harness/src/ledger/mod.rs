//! Where every trial that could be planned ends up, and the one function that gives a verdict.

mod entries;
mod verdict;

pub use entries::{Blind, Chain, Doubt, Gap, Ledger, Omission, Omitted, Record, Setback, TrialId};
pub use verdict::{Judgement, Pair, Policy, Reason, Standing, Status, Verdict, judge};

#[cfg(test)]
mod tests;
