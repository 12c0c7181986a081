//! The results of a run as data: what `report.json` holds, and what every rendering is made from.

mod accepted;
mod baseline;
mod finding;
mod gathered;
mod outline;
mod remarks;
mod results;
mod stored_fault;
mod stored_shard;
mod summary;
mod twins;

pub use accepted::{Accepted, Flaw};
pub use finding::Finding;
pub use gathered::{FamilyRun, Gathered};
pub use outline::{Milestone, Outline, StateOutline, Unit};
pub use remarks::{Idle, MOST_HANGS, Note, Opaque};
pub use results::{
    Comparison, Coverage, Danger, Enumeration, FamilyReport, OutcomeCount, ScenarioReport,
    TimelineEntry,
};

pub use crate::ledger::{Pair, Standing, Status, Verdict};
