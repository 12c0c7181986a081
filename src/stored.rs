//! The files that savecheck writes and reads back: reports and findings. Each has a format version.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use savecheck_harness::report::{Finding, ScenarioReport};
use savecheck_harness::scenario::Scenario;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const FORMAT: u64 = 1;
pub const REPORT_FILE: &str = "report.json";
const LARGEST: u64 = 1 << 30;

/// The results of one call of `savecheck run`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// The version of this format.
    pub format: u64,
    /// The release that wrote it.
    pub savecheck: String,
    pub scenarios: Vec<ScenarioReport>,
    /// The scenarios that could not be run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<ScenarioError>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ScenarioError {
    pub name: String,
    pub message: String,
}

/// All that `savecheck replay` needs.
#[derive(Serialize, Deserialize)]
pub struct FindingFile {
    pub format: u64,
    pub savecheck: String,
    /// The name that it was written under. A copy under another name is the user's to keep.
    pub file: String,
    pub scenario: Scenario,
    pub finding: Finding,
}

pub fn report_file(path: &Path) -> PathBuf {
    if path.is_dir() { path.join(REPORT_FILE) } else { path.into() }
}

pub fn release() -> String {
    env!("CARGO_PKG_VERSION").into()
}

impl Report {
    pub fn new(scenarios: Vec<ScenarioReport>, errors: Vec<ScenarioError>) -> Self {
        Self { format: FORMAT, savecheck: release(), scenarios, errors }
    }

    /// From the file, or from the folder that holds it. Errors call it by its `role`.
    pub fn read(path: &Path, role: &str) -> anyhow::Result<Self> {
        read(&report_file(path), role, "scenarios")
    }

    /// Refuses a shard, which may lack what the whole run has broken.
    pub fn read_whole(path: &Path, role: &str) -> anyhow::Result<Self> {
        Self::read(path, role)?.whole(path)
    }

    pub fn whole(self, path: &Path) -> anyhow::Result<Self> {
        if self.scenarios.iter().any(|scenario| scenario.shard.is_some()) {
            bail!("{} is one shard of a run: join them with `savecheck merge`", path.display());
        }
        Ok(self)
    }

    /// Also of the scenarios that could not be run.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let failed = self.errors.iter().map(|error| &*error.name);
        self.scenarios.iter().map(|scenario| &*scenario.name).chain(failed)
    }
}

impl FindingFile {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        read(path, "finding", "finding")
    }
}

/// `key` is one that only this kind of file has.
fn read<T: DeserializeOwned>(path: &Path, kind: &str, key: &str) -> anyhow::Result<T> {
    decode(parse(path, kind)?, path, kind, key)
}

pub fn parse(path: &Path, kind: &str) -> anyhow::Result<serde_json::Value> {
    let shown = path.display();
    let too_large = || anyhow::anyhow!("{shown} is too large to be a savecheck {kind}");
    if path.metadata().is_ok_and(|found| found.len() > LARGEST) {
        return Err(too_large());
    }
    // A pipe has no size to check.
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the {kind} {shown}"))?;
    if bytes.len() as u64 > LARGEST {
        return Err(too_large());
    }
    match serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes)) {
        Ok(json) => Ok(json),
        Err(error) if error.is_eof() => {
            bail!("{shown} is truncated: the {kind} ends after {} bytes", bytes.len())
        }
        Err(error) => bail!("{shown} is not a savecheck {kind}: it is not JSON ({error})"),
    }
}

pub fn decode<T: DeserializeOwned>(
    json: serde_json::Value,
    path: &Path,
    kind: &str,
    key: &str,
) -> anyhow::Result<T> {
    let shown = path.display();
    match json.get("format").and_then(serde_json::Value::as_u64) {
        Some(newer) if newer > FORMAT => bail!(
            "{shown} has format {newer}, which is newer than the {FORMAT} that this savecheck reads: upgrade savecheck"
        ),
        Some(FORMAT) if json.get(key).is_some() => serde_json::from_value(json)
            .with_context(|| format!("{shown} is not a whole savecheck {kind}")),
        Some(0) => bail!("{shown} is not a savecheck {kind}: there is no format 0"),
        _ => bail!("{shown} is not a savecheck {kind}: it lacks `format` or `{key}`"),
    }
}
