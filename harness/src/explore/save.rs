//! One real run of a save, perhaps under an injected fault.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::memo::{Observed, unique_id};
use crate::crash::{Model, Unit, Units, settled};
use crate::disk::{Change, Digest, Disk, Ino, Op, Trace};
use crate::error::Result;
use crate::explain::actor_name;
use crate::fault::{Aim, Injection, Race};
use crate::judge::SaveOutcome;
use crate::live::Item;
use crate::sandbox::{Exit, Ran, Status};
use crate::scheduler::Step;
use crate::workload::{Epoch, Role, Runner, clear_tmp};

/// Output beyond this is worth a note.
const FLOOD: u64 = 64 << 20;

/// How a save went, apart from what it did to the disk.
#[derive(Clone)]
pub struct Conduct {
    pub outcome: SaveOutcome,
    pub message: String,
    pub writers: usize,
    /// Whether the injected fault struck, and which file.
    pub fired: bool,
    pub struck: Option<Ino>,
    pub steps: Vec<Step>,
    pub reader: Option<Reader>,
    /// One process used a file while another had stores to it in a mapping.
    pub shares_a_mapping: bool,
    /// How often a node's cache differed from the server, and what it then went by.
    pub cache_choices: usize,
    pub stale: Vec<Item>,
    pub outwaited_a_cache: bool,
    pub left_processes: bool,
    pub floods: bool,
}

#[derive(Clone)]
pub struct Reader {
    pub exit: Exit,
    /// It failed after it was denied a lock, so it would have tried again after the save.
    pub retries: bool,
}

/// A recorded save, from which many states can be derived.
pub struct Saved {
    pub conduct: Conduct,
    pub trace: Trace,
    /// What a later load finds.
    pub disk: Disk,
    pub id: Digest,
    units: Mutex<HashMap<Model, Vec<Unit>>>,
}

impl Saved {
    pub fn new(Observed { said, trace, disk, id, .. }: Observed<Conduct>) -> Arc<Self> {
        Arc::new(Self { conduct: said, trace, disk, id, units: Mutex::default() })
    }

    pub fn units(&self, model: Model) -> Units<'_> {
        let cut = || Units::new(&self.trace, model).all;
        Units {
            trace: &self.trace,
            model,
            all: self.units.lock().entry(model).or_insert_with(cut).clone(),
        }
    }

    pub fn hangs(&self) -> bool {
        let reader = self.conduct.reader.as_ref();
        self.conduct.outcome == SaveOutcome::Hung
            || reader.is_some_and(|reader| reader.exit.status == Status::Hung)
    }
}

pub fn save(
    runner: Runner,
    disk: &Disk,
    version: u64,
    aim: Option<Aim>,
    epoch: Epoch,
) -> Result<Observed<Conduct>> {
    let options = &runner.scenario.options;
    let race = match aim {
        Some(Aim { injection: Injection::Race { race, .. }, .. }) => Some(race),
        _ => None,
    };
    let writers = if race == Some(Race::Rivals) { options.writers } else { 1 };
    let mut roles = runner.saves(version, writers);
    let savers = roles.len();
    roles.extend(race.and_then(|race| match race {
        Race::Reader => Some(Role::Load),
        Race::EarlyReader => Some(Role::EarlyLoad),
        Race::Ranks | Race::Rivals => None,
    }));
    let Ran { state, mut exits, left_processes } = runner.run(disk, &roles, aim, epoch)?;
    let reader = exits.split_off(savers).pop().filter(|exit| exit.status != Status::NeverStarted);
    let reader = reader.map(|exit| Reader {
        retries: !matches!(exit.status, Status::Code(0) | Status::Hung)
            && state.actors[savers].denied_a_lock,
        exit,
    });
    let outcomes: Vec<_> = exits.chunks(options.ranks).map(team_outcome).collect();
    let outcome = [SaveOutcome::Hung, SaveOutcome::Ok]
        .into_iter()
        .find(|outcome| outcomes.contains(outcome))
        .unwrap_or(outcomes[0]);
    let spoke = |exit: &Exit| !matches!(exit.status, Status::Code(0) | Status::Killed);
    let message = match exits.iter().position(spoke) {
        Some(actor) if savers > 1 => format!(
            "{}\n(from {})",
            runner.complaint(&exits[actor]),
            actor_name(actor, options.ranks, writers)
        ),
        actor => runner.complaint(&exits[actor.unwrap_or(0)]),
    };
    let trace = state.trace;
    let mut disk = if trace.events.iter().any(|event| event.doomed) {
        settled(&trace, options.model)
    } else {
        state.disk
    };
    clear_tmp(&mut disk);
    let said = Conduct {
        outcome,
        message,
        writers,
        fired: state.injector.fired || race.is_some(),
        struck: state.injector.struck,
        steps: state.gate.steps,
        reader,
        shares_a_mapping: shares_a_mapping(&trace, &state.mapped),
        cache_choices: state.expiry.choices,
        stale: state.expiry.served,
        outwaited_a_cache: state.expiry.was_outwaited,
        left_processes,
        floods: exits.iter().any(|exit| exit.log.len + exit.answer.len > FLOOD),
    };
    let questions = state.observer.map(|observer| Arc::new(observer.into_questions()));
    Ok(Observed { said, trace, disk, questions, id: unique_id() })
}

/// Each process has a page cache of its own, so what another does before the writeback is unfaithful.
fn shares_a_mapping(trace: &Trace, mapped: &HashSet<(usize, Ino)>) -> bool {
    let is_shared = |&(actor, ino): &(usize, Ino)| {
        let on_file = || trace.events.iter().filter(move |event| event.op.ino() == ino);
        let written_back = on_file()
            .enumerate()
            .filter(|(_, event)| {
                event.actor == actor && event.op.write().is_some_and(|write| write.mapped)
            })
            .last();
        on_file().take(written_back.map_or(0, |(position, _)| position)).any(|event| {
            event.actor != actor
                && !matches!(event.op, Op::Change(Change::Create { .. } | Change::Resize { .. }))
        })
    };
    mapped.iter().any(is_shared)
}

/// A save of several ranks is `ok` only if every rank is.
fn team_outcome(ranks: &[Exit]) -> SaveOutcome {
    let outcomes = ranks.iter().map(|exit| match exit.status {
        Status::Code(0) => SaveOutcome::Ok,
        Status::Code(_) | Status::Signal(_) => SaveOutcome::Failed,
        Status::Killed | Status::NeverStarted => SaveOutcome::Killed,
        Status::Hung => SaveOutcome::Hung,
    });
    // Ranks are killed because another failed, so the failure is the news.
    let order = [SaveOutcome::Ok, SaveOutcome::Killed, SaveOutcome::Failed, SaveOutcome::Hung];
    outcomes
        .max_by_key(|outcome| order.iter().position(|other| other == outcome))
        .unwrap_or(SaveOutcome::Ok)
}
