//! What is benchmarked: the built-in strategies, and the user's own workloads.

use std::cell::{LazyCell, OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;

use super::python::{Interpreter, PythonStrategy, STRATEGIES};
use super::runner::{Entrant, Runner};
use super::scratch::Scratch;
use super::shell::{Commands, Shell};
use super::workers::Workers;
use super::{Setting, memory};
use crate::front_end::{FrontEnd, ScenarioFile};
use crate::strategies::{BUILT_IN, Strategy, built_in};

pub struct Contender {
    pub name: String,
    pub source: Source,
}

pub enum Source {
    Rust(&'static Strategy),
    Python(&'static PythonStrategy),
    /// A Python file or a scenario file, with what it says.
    File(PathBuf, Box<ScenarioFile>),
}

impl Contender {
    pub fn all_built_in() -> Vec<Self> {
        let rust = BUILT_IN.iter().map(|each| (each.name, Source::Rust(each)));
        let python = STRATEGIES.iter();
        let python = python.map(|each| (each.name, Source::Python(each)));
        let named = |(name, source): (&str, _)| Self { name: name.to_owned(), source };
        rust.chain(python).map(named).collect()
    }

    /// Takes a built-in strategy's name, or the path of a workload.
    pub fn named(workload: &Path, front_end: &FrontEnd) -> Result<Self> {
        let text = workload.to_string_lossy();
        let source = if let Some(strategy) = built_in(&text) {
            Source::Rust(strategy)
        } else if let Some(strategy) = STRATEGIES.iter().find(|each| each.name == text) {
            Source::Python(strategy)
        } else if text.ends_with(".py") {
            ensure!(workload.is_file(), "there is no file {text}");
            let settings = ScenarioFile { workload: Some(workload.into()), ..Default::default() };
            Source::File(workload.into(), settings.into())
        } else if text.to_ascii_lowercase().ends_with(".toml") {
            Source::File(workload.into(), (front_end.read_scenario)(workload)?.into())
        } else {
            let names: Vec<_> = Self::all_built_in().into_iter().map(|c| c.name).collect();
            bail!(
                "{text} is not a .py or .toml file, nor a built-in strategy: {}",
                names.join(", ")
            );
        };
        let name = workload.file_stem().unwrap_or_default();
        let name = match &source {
            Source::File(_, settings) => settings.name.clone(),
            _ => None,
        }
        .unwrap_or_else(|| name.to_string_lossy().into_owned());
        Ok(Self { name, source })
    }

    pub fn is_python(&self) -> bool {
        match &self.source {
            Source::Rust(_) => false,
            Source::Python(_) => true,
            Source::File(_, settings) => settings.workload.is_some(),
        }
    }
}

/// Refuses a size at which the built-in strategies would run the host out of memory.
pub fn check_memory(contenders: &[Contender], setting: &Setting) -> Result<()> {
    let any = |is: fn(&Source) -> bool| u64::from(contenders.iter().any(|each| is(&each.source)));
    let rust = any(|source| matches!(source, Source::Rust(_)));
    let python = any(|source| matches!(source, Source::Python(_)));
    // The payload, each rank's state, a snapshot that is kept, and what a load returns.
    let copies = rust + python * (setting.ranks as u64 + 1) + rust.max(python);
    let needed = setting.size.saturating_mul(copies);
    let available = memory::available().unwrap_or(u64::MAX);
    ensure!(
        needed <= available,
        "not enough memory: the benchmark needs {}, and {} is available. Lower --size",
        ByteSize(needed),
        ByteSize(available),
    );
    Ok(())
}

/// The built-in strategies of one language share a payload. A user's file gets its own processes.
pub fn start<'a>(
    contenders: &'a [Contender],
    python: Option<&Interpreter>,
    setting: &Setting,
    scratch: &Scratch,
) -> Result<Vec<Entrant<'a>>> {
    let payload = LazyCell::new(|| {
        let mut payload = vec![0; setting.size as usize];
        fastrand::Rng::with_seed(1).fill(&mut payload);
        Rc::new(payload)
    });
    let python = || python.context("there is no Python interpreter");
    let shareable = |workers| Rc::new(RefCell::new(workers));
    let mut shared = None;
    let mut entrants = Vec::new();
    for (index, Contender { name, source }) in contenders.iter().enumerate() {
        let own_folder = scratch.empty_folder(&format!("contender-{index}"))?;
        let mut setup = None;
        let runner = match source {
            Source::Rust(strategy) => Runner::Rust { strategy, payload: Rc::clone(&payload) },
            Source::Python(strategy) => {
                if shared.is_none() {
                    let Interpreter { program, scripts, .. } = python()?;
                    let files: Vec<_> =
                        STRATEGIES.iter().map(|each| scripts.join(each.file)).collect();
                    let workers = Workers::start(program, scripts, &files, setting, &own_folder)?;
                    shared = Some(shareable(workers));
                }
                let file = STRATEGIES.iter().position(|each| each.name == strategy.name);
                Runner::Python {
                    workers: shared.clone().expect("they have been started"),
                    file: file.expect("it is one of them"),
                }
            }
            Source::File(_, settings) => {
                let shell = Shell { setting: setting.under(settings), own_folder };
                setup = settings.setup.as_deref().map(|setup| (shell.clone(), setup));
                match &settings.workload {
                    Some(file) => {
                        let Interpreter { program, scripts, .. } = python()?;
                        let program = settings.python.as_ref().unwrap_or(program);
                        let files = std::slice::from_ref(file);
                        let workers = Workers::start(
                            program,
                            scripts,
                            files,
                            &shell.setting,
                            &shell.own_folder,
                        )?;
                        Runner::Python { workers: shareable(workers), file: 0 }
                    }
                    None => Runner::Commands(Box::new(Commands {
                        shell,
                        save: settings.save.clone().expect("the scenario has been checked"),
                        load: settings.load.clone().expect("the scenario has been checked"),
                        expect: settings.expect.clone(),
                        reference: OnceCell::new(),
                    })),
                }
            }
        };
        entrants.push(Entrant { name, runner, setup });
    }
    Ok(entrants)
}
