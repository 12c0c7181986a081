#![doc = include_str!("../docs/rust.md")]
#![warn(missing_docs)]

mod check;

pub use check::{Check, Failure, Report, check};
pub use savecheck_harness::crash::Model;
pub use savecheck_harness::fault::{Family, Race};
pub use savecheck_harness::judge::{Guarantee, Outcome, SaveOutcome};
pub use savecheck_harness::live::{Locking as Locks, Times};
pub use savecheck_harness::scenario::Tmpdir;
