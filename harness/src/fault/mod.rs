//! The faults: what they are, which ones a trace calls for, and when an injected one fires.

mod alike;
mod commit;
mod damage;
mod family;
mod inject;
mod interleave;
mod kinds;
mod locate;
mod plan;
mod planner;
mod points;
mod site;
#[cfg(test)]
mod tests;

pub use alike::{Treatments, stood_for, treatments};
pub use commit::{Commit, Needed, commits};
pub use damage::{Damage, Harm};
pub use family::{Effect, Family, Race, Signal};
pub use inject::{Aim, Alarm, Decision, Injector, Request, SHORTEST_WORK, Timing, Victims};
pub use interleave::Explorer;
pub use kinds::{
    Anchor, Cue, Derivation, Failure, Fault, FreedSpace, Injection, Span, Warning, is_single,
};
pub use locate::Locator;
pub use plan::Plan;
pub use planner::{Planner, Work};
pub use site::{FileId, Masking, OpKind, Site, StableWords, inquiry_sites, sites, without_clock};
