//! The oracle of a save and a load: tells from what a load printed which version it gave.

use std::sync::Arc;

use super::cache::{Cache, Observed, unique_id};
use super::oracle::{Load, LoadKind, Loaded, Oracle, Reading};
use super::save::{SaveResult, save};
use super::target::Target;
use crate::disk::{Disk, Hasher};
use crate::error::Result;
use crate::explain::RunKind;
use crate::fault::Aim;
use crate::history::Answer;
use crate::sandbox::{Exit, Output, Ran, Termination, worst_of};
use crate::workload::{Epoch, Runner, clear_tmp, differences};

/// Merges the exits of a load's ranks. If they succeed with different answers, the digest covers
/// all.
pub fn together(exits: &[Exit]) -> Exit {
    let mut exit = worst_of(exits).clone();
    let digests: Vec<_> = exits.iter().map(|exit| exit.answer.digest).collect();
    if exit.status == Termination::Code(0) && digests.iter().any(|digest| *digest != digests[0]) {
        exit.answer.digest = Hasher::of(digests);
    }
    exit
}

pub struct Versions {
    /// What a load prints for versions 1, 2, ...
    pub outputs: Vec<Output>,
    /// What it prints before any save, unless it refuses.
    pub nothing: Option<Output>,
    /// The last version that the save under test stores, which a wrong load is compared with.
    pub under_test: u64,
    pub loads: Cache<Reading>,
}

impl Oracle for Versions {
    fn save(
        &self,
        runner: Runner,
        target: &Target,
        aim: Option<Aim>,
    ) -> Result<Observed<SaveResult>> {
        let runner = Runner { row: target.last() + 1 - target.version, ..runner };
        save(runner, &target.control.trace.base, target.version, aim, target.epoch())
    }

    fn load(
        &self,
        Load { runner, use_cache, disk, .. }: Load,
        aim: Option<Aim>,
    ) -> Result<(Loaded, bool)> {
        if use_cache && aim.is_none() {
            let run = || Ok(self.loaded(runner, runner.load(disk, Epoch::Load)?));
            return Ok((self.loads.get_or_run(runner.order.reversed.into(), disk, run)?, false));
        }
        let ran = runner.run(disk, &runner.loads(), aim, Epoch::Load)?;
        let fired = ran.state.injector.fired;
        Ok((self.loaded(runner, ran), fired))
    }

    fn reader(&self, runner: Runner, exits: &[Exit], _: &Reading) -> Reading {
        self.interpret(runner, exits)
    }

    fn load_kind(&self) -> LoadKind {
        LoadKind::PLAIN
    }

    fn run_kind(&self) -> &'static RunKind {
        &RunKind::SAVE
    }
}

impl Versions {
    /// Puts a load that was run while recording into the cache.
    pub fn remember(&self, runner: Runner, loaded: &Loaded) {
        let started = loaded.trace.events.first().map_or(0, |event| event.time);
        self.loads.learn(runner.order.reversed.into(), &loaded.trace.base, loaded.clone(), started);
    }

    pub fn answer_on(&self, runner: Runner, disk: &Disk) -> Result<Answer> {
        Ok(self.answer(&together(&runner.load(disk, Epoch::Load)?.exits)))
    }

    fn answer(&self, exit: &Exit) -> Answer {
        let same = |reference: &Output| reference.digest == exit.answer.digest;
        match exit.status {
            Termination::Hung => Answer::Hung,
            Termination::Code(0) => match self.outputs.iter().position(same) {
                Some(index) => Answer::Version(index as u64 + 1),
                None if self.nothing.as_ref().is_some_and(same) => Answer::Nothing,
                None => Answer::Other,
            },
            _ => Answer::Refusal { as_when_empty: self.nothing.is_none() },
        }
    }

    fn interpret(&self, runner: Runner, exits: &[Exit]) -> Reading {
        let exit = &together(exits);
        let answer = self.answer(exit);
        let mut reading = Reading::new(answer, "");
        match answer {
            Answer::Version(_) => {}
            Answer::Refusal { .. } | Answer::Hung => reading.message = runner.complaint(exit),
            Answer::Other if exit.answer.digest != exits[0].answer.digest => {
                let gave = |(rank, exit)| match self.answer(exit) {
                    Answer::Version(version) => format!("rank {rank} gave version {version}"),
                    Answer::Nothing => format!("rank {rank} found no checkpoint"),
                    _ => format!("rank {rank} gave something else"),
                };
                reading.message = Vec::from_iter(exits.iter().enumerate().map(gave)).join(", ");
            }
            Answer::Nothing if runner.is_python() => {
                reading.message = "returned what it does before any save".into()
            }
            Answer::Other if runner.is_python() => {
                let references: Vec<_> =
                    self.outputs.iter().map(|version| &version.head[..]).collect();
                let wanted = self.under_test;
                let first = wanted.min(runner.scenario.options.history + 1);
                reading.differences = differences(&exit.answer.head, &references, first..=wanted);
                let listed: Vec<_> =
                    reading.differences.iter().take(4).map(ToString::to_string).collect();
                reading.message = listed.join(", ")
                    + if reading.differences.len() > listed.len() { ", and more" } else { "" };
            }
            Answer::Nothing | Answer::Other => reading.message = runner.answered(exit),
        }
        reading
    }

    pub fn loaded(&self, runner: Runner, Ran { state, exits, .. }: Ran) -> Loaded {
        let mut disk = state.disk;
        clear_tmp(&mut disk);
        Observed {
            said: self.interpret(runner, &exits),
            trace: state.trace,
            disk,
            questions: state
                .observer
                .map(|observer| Arc::new(observer.into_questions().without_logs())),
            id: unique_id(),
        }
    }
}
