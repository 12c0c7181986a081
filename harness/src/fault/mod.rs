//! The faults: what they are, which ones a trace calls for, and when an injected one fires.

mod damage;
mod family;
mod inject;
mod kinds;
mod locate;
mod plan;
mod schedule;
mod site;

pub use damage::{Damage, Harm};
pub use family::{Family, Race};
pub use inject::{Aim, Decision, Injector, Request};
pub use kinds::{Derivation, Failure, Fault, FreedSpace, Injection, Span};
pub use locate::Locator;
pub use plan::{Plan, Planner};
pub use schedule::{Access, Explorer, Resource, Schedule, Step, Turn};
pub use site::{FileId, Masking, OpKind, Site, StableWords, sites};
