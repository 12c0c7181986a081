//! What the benchmark needs of the command that runs it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use savecheck_harness::scenario::{Options, Scenario};

use crate::strategies::Strategy;

pub struct FrontEnd {
    /// Reads a scenario file, and checks it as `savecheck run` does.
    pub read_scenario: fn(&Path) -> Result<ScenarioFile>,
    /// Makes a workload of a built-in strategy.
    pub built_in_scenario: fn(&Strategy, Options) -> Result<Scenario>,
}

/// The keys of a scenario file that bear on its speed.
#[derive(Default)]
pub struct ScenarioFile {
    pub name: Option<String>,
    pub workload: Option<PathBuf>,
    pub python: Option<PathBuf>,
    pub setup: Option<String>,
    pub save: Option<String>,
    pub load: Option<String>,
    pub expect: Option<String>,
    pub ranks: Option<usize>,
}
