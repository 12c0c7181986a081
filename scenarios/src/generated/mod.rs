//! Savers that are made from a number, each with one planted flaw or none. Their right verdicts are
//! known from how they are built, and their noise must change none.

mod blueprint;
mod noise;
mod saver;
mod trial;

pub use blueprint::{Blueprint, Flaw};
pub use trial::{Judged, judge, play};
