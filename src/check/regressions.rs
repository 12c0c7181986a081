//! The file in which a check keeps its failures, to try them first from then on.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::{env, fs};

use savecheck_harness::error::{Error, Result};
use savecheck_harness::record::MOST_IN_A_ROW;
use serde::{Deserialize, Serialize};

use super::child::Invocation;
use super::rig::{Case, Found};
use crate::{Family, Guarantee};

const FORMAT: u64 = 1;
const FOLDER: &str = "savecheck-regressions";

pub enum Place {
    BesideManifest,
    File(PathBuf),
    Nowhere,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u64,
    regressions: Vec<Regression>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Regression {
    pub guarantee: Guarantee,
    pub family: Family,
    /// For whoever reads the file.
    cause: String,
    #[serde(flatten)]
    pub case: Case,
}

pub struct Regressions {
    file: Option<PathBuf>,
    pub kept: Vec<Regression>,
}

/// Named after the source file too, since two test binaries may have tests of one name.
fn default_file(invocation: &Invocation) -> PathBuf {
    let source =
        Path::new(invocation.site.file()).file_stem().unwrap_or_default().to_string_lossy();
    let test =
        invocation.thread.as_deref().unwrap_or_default().replace("::", ".").replace('/', "_");
    let ordinal = if invocation.ordinal == 0 {
        String::new()
    } else {
        format!("-{}", invocation.ordinal + 1)
    };
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default());
    package.join(FOLDER).join(&*source).join(format!("{test}{ordinal}.json"))
}

fn parse(json: &[u8]) -> Result<Vec<Regression>, String> {
    let value: serde_json::Value =
        serde_json::from_slice(json).map_err(|cause| format!("it is not JSON ({cause})"))?;
    match value.get("format").and_then(serde_json::Value::as_u64) {
        Some(FORMAT) => {}
        Some(newer) if newer > FORMAT => {
            return Err(format!(
                "it has format {newer}, and this savecheck reads {FORMAT}: upgrade savecheck"
            ));
        }
        _ => return Err("it has no `format`".into()),
    }
    let stored: Stored = serde_json::from_value(value).map_err(|cause| cause.to_string())?;
    if stored.regressions.iter().any(|kept| kept.case.faults.len() > MOST_IN_A_ROW) {
        return Err(format!("a case has more than {MOST_IN_A_ROW} faults"));
    }
    Ok(stored.regressions)
}

impl Regressions {
    pub fn read(place: &Place, invocation: &Invocation) -> Result<Self> {
        let file = match place {
            Place::BesideManifest => default_file(invocation),
            Place::File(file) => file.clone(),
            Place::Nowhere => return Ok(Self { file: None, kept: Vec::new() }),
        };
        let kept = match fs::read(&file) {
            Ok(json) => parse(&json),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(cause) => Err(cause.to_string()),
        };
        let kept = kept.map_err(|cause| {
            Error::Workload(format!("cannot read the regressions in {}: {cause}", file.display()))
        })?;
        Ok(Self { file: Some(file), kept })
    }

    /// Where a replayed failure came from.
    pub fn whence(&self) -> Option<String> {
        Some(format!("This is a regression, replayed from {}", self.file.as_ref()?.display()))
    }

    /// Says that `error` arose from a kept case, which the check may since have ruled out.
    pub fn blame(&self, error: Error) -> Error {
        match (error, self.whence()) {
            (Error::Workload(complaint), Some(whence)) => Error::Workload(format!(
                "{complaint}\n{whence}\nRemove it there if it no longer applies."
            )),
            (error, _) => error,
        }
    }

    /// Adds `found` to the file, and says how that went.
    pub fn keep(&mut self, found: &Found) -> Option<String> {
        let (file, Found { case, finding }) = (self.file.as_ref()?, found);
        self.kept.push(Regression {
            guarantee: finding.guarantee,
            family: finding.fault,
            cause: finding.summary.clone(),
            case: case.clone(),
        });
        Some(match write(file, &self.kept) {
            Ok(()) => format!("Kept in {}\nCommit it, and it is tried first.", file.display()),
            Err(cause) => format!("It could not be kept in {}: {cause}", file.display()),
        })
    }
}

/// A case to a line, so that files merge well.
fn write(file: &Path, kept: &[Regression]) -> io::Result<()> {
    let lines = kept.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
    let json = format!("{{\"format\":{FORMAT},\"regressions\":[\n{}\n]}}\n", lines.join(",\n"));
    file.parent().map_or(Ok(()), fs::create_dir_all)?;
    let temp = file.with_extension(format!("{}.tmp", std::process::id()));
    fs::write(&temp, json)?;
    fs::File::open(&temp)?.sync_all()?;
    fs::rename(temp, file)
}
