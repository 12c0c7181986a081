//! Tells from what a load printed which version it gave.

use std::sync::Arc;

use super::memo::{Observed, unique_id};
use crate::disk::Hasher;
use crate::history::Answer;
use crate::sandbox::{Exit, Output, Ran, Termination, worst_of};
use crate::workload::{Difference, Runner, clear_tmp, differences};

/// What a load gave, and what it said.
#[derive(Clone)]
pub struct Reading {
    pub answer: Answer,
    pub message: String,
    pub differences: Vec<Difference>,
    /// Whether it gives something else when folders are listed the other way round.
    pub depends_on_order: bool,
}

impl Reading {
    pub fn plain(answer: Answer) -> Self {
        Self { answer, message: String::new(), differences: Vec::new(), depends_on_order: false }
    }
}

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

pub type Loaded = Observed<Reading>;

#[derive(Default)]
pub struct References {
    /// What a load prints for versions 1, 2, ...
    pub versions: Vec<Output>,
    /// What it prints before any save, unless it refuses.
    pub nothing: Option<Output>,
}

impl References {
    fn answer(&self, exit: &Exit) -> Answer {
        let same = |reference: &Output| reference.digest == exit.answer.digest;
        match exit.status {
            Termination::Hung => Answer::Hung,
            Termination::Code(0) => match self.versions.iter().position(same) {
                Some(index) => Answer::Version(index as u64 + 1),
                None if self.nothing.as_ref().is_some_and(same) => Answer::Nothing,
                None => Answer::Other,
            },
            _ => Answer::Refusal { as_when_empty: self.nothing.is_none() },
        }
    }

    /// Reads a load's exits. `wanted` is the last version that was being saved.
    pub fn interpret(&self, runner: Runner, wanted: u64, exits: &[Exit]) -> Reading {
        let exit = &together(exits);
        let answer = self.answer(exit);
        let mut reading = Reading::plain(answer);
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
                    self.versions.iter().map(|version| &version.head[..]).collect();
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

    pub fn loaded(&self, runner: Runner, wanted: u64, Ran { state, exits, .. }: Ran) -> Loaded {
        let mut disk = state.disk;
        clear_tmp(&mut disk);
        Observed {
            said: self.interpret(runner, wanted, &exits),
            trace: state.trace,
            disk,
            questions: state
                .observer
                .map(|observer| Arc::new(observer.into_questions().without_logs())),
            id: unique_id(),
        }
    }
}
