//! The Python interpreter, and the strategies that are built in for it.

use std::collections::BTreeMap;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::process::{Deadline, Process};
use super::scratch::Scratch;

pub struct PythonStrategy {
    pub name: &'static str,
    pub file: &'static str,
    pub needs: &'static [&'static str],
}

const TORCH: &[&str] = &["torch", "numpy"];
const SAFETENSORS: &[&str] = &["torch", "numpy", "safetensors"];

pub const STRATEGIES: &[PythonStrategy] = &[
    strategy("torch-save", "with_torch_save.py", &["torch"]),
    strategy("safetensors", "with_safetensors.py", SAFETENSORS),
    strategy("dcp", "with_dcp.py", TORCH),
    strategy("dcp-async", "with_dcp_async.py", TORCH),
    strategy("dcp-async-tuned", "with_dcp_async_tuned.py", TORCH),
    strategy("safe-safetensors", "with_safe.py", SAFETENSORS),
    strategy("safe-background", "with_safe_background.py", SAFETENSORS),
];

const fn strategy(
    name: &'static str,
    file: &'static str,
    needs: &'static [&'static str],
) -> PythonStrategy {
    PythonStrategy { name, file, needs }
}

macro_rules! embedded {
    ($folder:literal: $($file:literal),+ $(,)?) => {
        &[$(($file, include_str!(concat!($folder, $file)))),+]
    };
}

const SCRIPTS: &[(&str, &str)] = embedded!("python/":
    "model_state.py", "probe.py", "with_dcp.py", "with_dcp_async.py", "with_dcp_async_tuned.py",
    "with_safe.py", "with_safe_background.py", "with_safetensors.py", "with_torch_save.py",
    "worker.py",
);

/// The safe saver travels with the command, so the interpreter needs nothing of savecheck.
const SAFE_SAVER: &[(&str, &str)] = embedded!("../../python/savecheck/safe/":
    "__init__.py", "_atomic.py", "_background.py", "_board.py", "_checksum.py", "_disk.py",
    "_errors.py", "_formats.py", "_full_disk.py", "_key.py", "_layout.py", "_loading.py",
    "_lookup.py", "_manifest.py", "_mount.py", "_open_files.py", "_parallel.py",
    "_permissions.py", "_protect.py", "_prune.py", "_ranks.py", "_saving.py", "_seal.py",
    "_snapshot.py", "_staging.py", "_stamp.py", "_store.py", "_swap.py", "_team.py",
    "_transfer.py", "_url.py", "_verify.py",
);

#[derive(Deserialize)]
pub struct Interpreter {
    #[serde(skip)]
    pub program: PathBuf,
    /// Where the scripts and the safe saver have been unpacked.
    #[serde(skip)]
    pub scripts: PathBuf,
    version: String,
    packages: BTreeMap<String, String>,
    pub gpu: Option<String>,
}

impl Interpreter {
    pub fn probe(program: &Path, scratch: &Scratch, timeout: Duration) -> Result<Self> {
        let scripts = scratch.empty_folder("python")?;
        let package = scripts.join("savecheck/safe");
        fs::create_dir_all(&package)?;
        fs::write(scripts.join("savecheck/__init__.py"), "")?;
        // A load is compared with its state as `savecheck run` does it.
        savecheck_harness::workload::unpack_worker(&scripts)?;
        for (folder, files) in [(&scripts, SCRIPTS), (&package, SAFE_SAVER)] {
            for (name, text) in files {
                fs::write(folder.join(name), text)?;
            }
        }
        let answer = scripts.join("probe.json");
        let mut command = Command::new(program);
        command.arg(scripts.join("probe.py"));
        command.stdin(Stdio::null()).stdout(File::create(&answer)?);
        let mut probe = Process::spawn(&mut command, &scripts.join("probe.log"))?;
        let status = probe.wait(&Deadline::after(timeout))?;
        let shown = program.display();
        ensure!(status.success(), "{shown} failed: {}", probe.last_words());
        let answer = fs::read_to_string(answer)?;
        let found = serde_json::from_str(answer.lines().last().unwrap_or_default())
            .with_context(|| format!("{shown} is not a Python interpreter"))?;
        let program = program.to_owned();
        Ok(Self { program, scripts, ..found })
    }

    /// The first of these packages that is not installed.
    pub fn lacks(&self, packages: &[&'static str]) -> Option<&'static str> {
        let mut packages = packages.iter().copied();
        packages.find(|name| !self.packages.contains_key(*name))
    }

    pub fn summary(&self) -> String {
        let packages = self.packages.iter();
        let packages = packages.map(|(name, version)| format!(", {name} {version}"));
        format!("Python {}{}", self.version, packages.collect::<String>())
    }
}
