//! The catalogue of strategies under the test API, and the test API under the catalogue.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

mod api;
mod catalogue;
mod long_runs;
mod planted;
mod properties;
mod regressions;
mod unruly;
