//! Each contender's guarantees, from a real run of the engine on a small payload.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use savecheck_harness::explore;
use savecheck_harness::judge::Guarantee;
use savecheck_harness::report::Status;
use savecheck_harness::scenario::{Depth, Execution, Options};
use serde::{Deserialize, Serialize};

use super::contenders::{Contender, Source};
use super::process::{Deadline, Process};
use super::python::Interpreter;
use super::scratch::Scratch;
use super::{Device, Setting};
use crate::front_end::FrontEnd;

const SMALL_PAYLOAD: u64 = 16 << 10;

#[derive(Serialize)]
pub struct Guarantees {
    #[serde(rename = "guarantees")]
    pub statuses: BTreeMap<Guarantee, Status>,
    pub untested_because: Option<String>,
}

/// What the benchmark reads of a `report.json`.
#[derive(Deserialize)]
struct Report {
    scenarios: Vec<Judged>,
    #[serde(default)]
    errors: Vec<Failed>,
}

#[derive(Deserialize)]
struct Judged {
    guarantees: BTreeMap<Guarantee, Status>,
    #[serde(default)]
    reasons: Vec<String>,
}

#[derive(Deserialize)]
struct Failed {
    message: String,
}

impl Guarantees {
    pub fn of(
        contender: &Contender,
        python: Option<&Interpreter>,
        setting: &Setting,
        scratch: &Scratch,
        front_end: &FrontEnd,
    ) -> Self {
        match judge(contender, python, setting, scratch, front_end) {
            Ok(report) => Self {
                statuses: report.guarantees,
                untested_because: (!report.reasons.is_empty()).then(|| report.reasons.join("; ")),
            },
            Err(error) => Self::untested(format!("{error:#}")),
        }
    }

    pub fn untested(reason: String) -> Self {
        let statuses = Guarantee::ALL.map(|guarantee| (guarantee, Status::Untested)).into();
        Self { statuses, untested_because: Some(reason) }
    }

    pub fn with(&self, wanted: Status) -> Vec<String> {
        let matching = self.statuses.iter().filter(|(_, status)| **status == wanted);
        matching.map(|(guarantee, _)| guarantee.to_string()).collect()
    }
}

/// Files go through `savecheck run`, because their size comes from the environment.
fn judge(
    contender: &Contender,
    python: Option<&Interpreter>,
    setting: &Setting,
    scratch: &Scratch,
    front_end: &FrontEnd,
) -> Result<Judged> {
    let python = python.context("there is no Python interpreter");
    let mut small = Setting { size: SMALL_PAYLOAD, device: Device::Cpu, ..*setting };
    let mut command = Command::new(env::current_exe()?);
    command.arg("run");
    let file = match &contender.source {
        Source::Rust(strategy) => {
            let options = Options { depth: Depth::Quick, ..Options::default() };
            let scenario = (front_end.built_in_scenario)(strategy, options)?;
            let report = explore::run(&scenario, &Execution::default(), &|_| {})?;
            return Ok(Judged { guarantees: report.guarantees, reasons: report.reasons });
        }
        Source::Python(strategy) => {
            let python = python?;
            command.arg("--python").arg(&python.program);
            python.scripts.join(strategy.file)
        }
        Source::File(file, settings) => {
            small = small.under(settings);
            if settings.workload.is_some() && settings.python.is_none() {
                command.arg("--python").arg(&python?.program);
            }
            file.clone()
        }
    };
    let out = scratch.empty_folder("verdict")?;
    command.args(["--depth", "quick", "--ranks", &small.ranks.to_string(), "--out"]).arg(&out);
    command.arg("--").arg(file).envs(small.environment());
    command.stdin(Stdio::null()).stdout(Stdio::null());
    let mut run = Process::spawn(&mut command, &scratch.path().join("verdict.log"))?;
    // The engine has timeouts of its own.
    run.wait(&Deadline::after(Duration::MAX))?;
    let Ok(json) = fs::read(out.join("report.json")) else { bail!(run.last_words()) };
    let mut report: Report = serde_json::from_slice(&json)?;
    match report.errors.pop() {
        Some(error) => bail!(error.message),
        None => report.scenarios.pop().context("`savecheck run` reported no scenario"),
    }
}
