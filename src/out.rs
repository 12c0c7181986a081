//! The folder of results. Nothing in it that savecheck did not write is replaced or removed.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use savecheck_harness::disk::Hasher;
use savecheck_harness::report::{Finding, ScenarioReport};
use savecheck_harness::secrets;
use savecheck_harness::text::visible;

use crate::render::shell::quoted;
use crate::render::{self, SIGNATURE, html, junit, markdown};
use crate::stored::{FORMAT, FindingFile, REPORT_FILE, Report, release, report_file};

pub const DEFAULT: &str = "savecheck-out";
const HTML: &str = "report.html";
const JUNIT: &str = "junit.xml";
const SUMMARY: &str = "summary.md";
const FINDINGS: &str = "findings";
/// Each file that savecheck writes has one of these near its start.
const SIGNATURES: [&str; 2] = ["\"savecheck\":", SIGNATURE];

pub struct Out(PathBuf);

impl Out {
    /// Fails now, not after the run, if the results could not be written.
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        let usable = make_folder(folder)
            .and_then(|()| tempfile::tempfile_in(folder))
            .and_then(|_| std::path::absolute(folder));
        let out =
            Self(usable.with_context(|| {
                format!("cannot write to the --out folder {}", folder.display())
            })?);
        for file in [REPORT_FILE, HTML, JUNIT, SUMMARY] {
            check_is_ours(&out.0.join(file))?;
        }
        if out.0.join(FINDINGS).metadata().is_ok_and(|found| !found.is_dir()) {
            bail!(
                "{} is not a folder; move it, or choose another --out",
                out.0.join(FINDINGS).display()
            );
        }
        Ok(out)
    }

    pub fn announce(&self) {
        let page = visible(self.0.join(HTML).as_os_str().as_encoded_bytes(), false);
        render::print(&format!("The full report is {page}\n"));
    }

    /// A baseline that a failed run replaces would let the same failure pass next time.
    pub fn refuse_as_baseline(&self, baseline: &Path) -> anyhow::Result<()> {
        let identity = |path: &Path| path.canonicalize().ok();
        let own = identity(&self.0.join(REPORT_FILE));
        if own.is_some() && own == identity(&report_file(baseline)) {
            bail!(
                "the baseline {0} is the report that this run replaces, so a retry would accept whatever this run breaks. Keep a baseline of its own: savecheck baseline {0} > baseline.json",
                baseline.display()
            );
        }
        Ok(())
    }

    /// Removes the pages of an earlier run from `folder`, so that none shows its verdict as that of
    /// a run which fails or is killed. `report.json` stays, since a baseline may yet be made of it.
    pub fn withdraw_pages(folder: &Path) {
        for page in [HTML, JUNIT, SUMMARY].map(|name| folder.join(name)) {
            let _ = check_is_ours(&page).map(|()| fs::remove_file(&page));
        }
    }

    /// Gives each finding the command that replays the file that `write` makes for it.
    pub fn address(&self, scenario: &mut ScenarioReport) {
        let this = std::env::current_exe().unwrap_or("savecheck".into());
        let on_path = which::which("savecheck")
            .ok()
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
        self.write_each(&secrets::masked(report)?).inspect_err(|_| Self::withdraw_pages(&self.0))
    }

    fn write_each(&self, report: &Report) -> anyhow::Result<()> {
        let findings = self.0.join(FINDINGS);
        let mut current = HashSet::new();
        for (scenario, finding) in report
            .scenarios
            .iter()
            .flat_map(|scenario| scenario.findings.iter().map(move |finding| (scenario, finding)))
        {
            let file = file_name(&scenario.name, finding);
            make_folder(&findings)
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
        replace(&self.0.join(HTML), &html::report(report)?)?;
        replace(&self.0.join(JUNIT), &junit::report(report)?)?;
        replace(&self.0.join(SUMMARY), &markdown::report(report))?;
        // Last, so that it never names a finding whose file is missing.
        replace(&self.0.join(REPORT_FILE), &json(report)?)?;
        remove_outdated(&findings, &current)
    }
}

/// Withdraws the pages that a call with these `words` would have replaced, had it been understood.
pub fn withdraw_pages_of(words: &[OsString]) {
    let own = words.split(|word| word == "--").next().unwrap_or_default();
    let after_flag =
        own.windows(2).filter(|pair| pair[0] == "--out").map(|pair| pair[1].as_bytes());
    let joined = own.iter().filter_map(|word| word.as_bytes().strip_prefix(b"--out="));
    let folder = after_flag.chain(joined).last().unwrap_or(DEFAULT.as_bytes());
    let judges = |word: &OsString| ["run", "job", "merge"].iter().any(|command| word == command);
    if own.iter().take(2).any(judges) {
        Out::withdraw_pages(OsStr::from_bytes(folder).as_ref());
    }
}

/// Durably: each new folder's name is synced in the one above.
fn make_folder(folder: &Path) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let new = folder.ancestors().take_while(|above| !above.exists()).count();
    fs::create_dir_all(&folder)?;
    folder.ancestors().skip(1).take(new).try_for_each(|above| File::open(above)?.sync_all())
}

/// Of earlier runs. Another run into the same folder may be removing them too.
fn remove_outdated(findings: &Path, current: &HashSet<String>) -> anyhow::Result<()> {
    let items = fs::read_dir(findings).into_iter().flatten().flatten();
    for item in items.filter(|item| item.file_type().is_ok_and(|kind| kind.is_file())) {
        let path = item.path();
        let is_current = item.file_name().to_str().is_some_and(|name| current.contains(name));
        if is_current || !FindingFile::read(&path).is_ok_and(|old| item.file_name() == *old.file) {
            continue;
        }
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => {
                removed.with_context(|| format!("cannot remove the outdated {}", path.display()))?
            }
        }
    }
    Ok(())
}

fn json(value: &impl serde::Serialize) -> anyhow::Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

fn file_name(scenario: &str, finding: &Finding) -> String {
    let scenario = &*secrets::mask(scenario);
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
    if found.is_file() {
        File::open(path)
            .and_then(|file| file.take(256).read_to_end(&mut start))
            .with_context(|| format!("cannot read {}", path.display()))?;
    }
    let start = String::from_utf8_lossy(&start);
    let is_empty = found.is_file() && start.is_empty();
    if !is_empty && !SIGNATURES.iter().any(|signature| start.contains(signature)) {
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
    let write = || -> io::Result<()> {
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
