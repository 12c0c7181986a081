//! The folder of results. Nothing in it that savecheck did not write is replaced or removed.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use savecheck_harness::disk::Hasher;
use savecheck_harness::report::{Finding, ScenarioReport};

use crate::render::shell::quoted;
use crate::settings::find_program;
use crate::stored::{FORMAT, FindingFile, Report, release};

const REPORT: &str = "report.json";
const FINDINGS: &str = "findings";
/// Each file that savecheck writes has one of these near its start.
const SIGNATURES: [&str; 2] = ["\"savecheck\":", "written by savecheck"];

pub struct Out(PathBuf);

impl Out {
    /// Fails now, not after the run, if the results could not be written.
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        let usable = fs::create_dir_all(folder)
            .and_then(|()| tempfile::tempfile_in(folder))
            .and_then(|_| std::path::absolute(folder));
        let out =
            Self(usable.with_context(|| {
                format!("cannot write to the --out folder {}", folder.display())
            })?);
        check_is_ours(&out.0.join(REPORT))?;
        if out.0.join(FINDINGS).metadata().is_ok_and(|found| !found.is_dir()) {
            bail!(
                "{} is not a folder; move it, or choose another --out",
                out.0.join(FINDINGS).display()
            );
        }
        Ok(out)
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// Gives each finding the command that replays the file that `write` makes for it.
    pub fn address(&self, scenario: &mut ScenarioReport) {
        let this = std::env::current_exe().unwrap_or("savecheck".into());
        let on_path = find_program(Path::new("savecheck"))
            .and_then(|found| found.canonicalize().ok())
            .is_some_and(|found| found == this);
        let program = if on_path { "savecheck".into() } else { quoted(this.as_os_str()) };
        for finding in &mut scenario.findings {
            finding.replay = format!(
                "{program} replay {}",
                quoted(self.0.join(FINDINGS).join(file_name(&scenario.name, finding)).as_os_str())
            );
        }
    }

    pub fn write(&self, report: &Report) -> anyhow::Result<()> {
        let findings = self.0.join(FINDINGS);
        let mut current = HashSet::new();
        for (scenario, finding) in report
            .scenarios
            .iter()
            .flat_map(|scenario| scenario.findings.iter().map(move |finding| (scenario, finding)))
        {
            let file = file_name(&scenario.name, finding);
            fs::create_dir_all(&findings)
                .with_context(|| format!("cannot make {}", findings.display()))?;
            let stored = FindingFile {
                format: FORMAT,
                savecheck: release(),
                file: file.clone(),
                scenario: scenario.scenario.clone(),
                finding: finding.clone(),
            };
            replace(&findings.join(&file), &json(&stored)?)?;
            current.insert(file);
        }
        replace(&self.0.join(REPORT), &json(report)?)?;
        for item in fs::read_dir(&findings)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|item| item.file_type().is_ok_and(|kind| kind.is_file()))
        {
            if FindingFile::read(&item.path())
                .is_ok_and(|old| item.file_name() == *old.file && !current.contains(&old.file))
            {
                fs::remove_file(item.path()).with_context(|| {
                    format!("cannot remove the outdated {}", item.path().display())
                })?;
            }
        }
        Ok(())
    }
}

fn json(value: &impl serde::Serialize) -> anyhow::Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

fn file_name(scenario: &str, finding: &Finding) -> String {
    let plain: String = scenario
        .chars()
        .filter(|character| character.is_ascii_alphanumeric() || "_-".contains(*character))
        .take(60)
        .collect();
    let stem = if plain == scenario {
        plain
    } else {
        format!("{plain}{:08x}", Hasher::of(scenario) as u32)
    };
    format!("{stem}.{}.{}.{}.json", finding.guarantee, finding.fault, finding.cause)
}

fn check_is_ours(path: &Path) -> anyhow::Result<()> {
    let Ok(found) = path.symlink_metadata() else { return Ok(()) };
    let mut start = Vec::new();
    let read = found.is_file()
        && File::open(path).and_then(|file| file.take(256).read_to_end(&mut start)).is_ok();
    if !read
        || !SIGNATURES.iter().any(|signature| String::from_utf8_lossy(&start).contains(signature))
    {
        bail!(
            "{} was not written by savecheck, which will not replace it; move it, or choose another --out",
            path.display()
        );
    }
    Ok(())
}

/// Atomically and durably, as savecheck tells everyone else to.
pub fn replace(path: &Path, text: &str) -> anyhow::Result<()> {
    check_is_ours(path)?;
    let folder = path.parent().unwrap_or(Path::new("."));
    let write = || -> std::io::Result<()> {
        let mut temp = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?;
        temp.write_all(text.as_bytes())?;
        temp.as_file().sync_all()?;
        temp.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
