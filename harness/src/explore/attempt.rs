//! One attempt to save under one fault, and the disk that it leaves.

use std::sync::Arc;

use crate::crash::{Moment, Units, applied, settled};
use crate::disk::{Change, Disk, Ino, Op, Trace};
use crate::error::{OnHost, Result};
use crate::fault::{Derivation, Fault, Injection, Race, Step};
use crate::judge::{SaveOutcome, Stakes};
use crate::sandbox::{Exit, Ran, Status};
use crate::workload::{Epoch, Role, Runner, clear_tmp};

/// Output beyond this is worth a note.
const FLOOD: u64 = 64 << 20;

/// A save that is about to be tried, and how it goes without faults.
#[derive(Clone)]
pub struct Stage {
    pub version: u64,
    pub previous: Option<u64>,
    /// How many faulty attempts came before.
    pub attempt: usize,
    pub control: Arc<Saved>,
}

/// A save that was really run.
pub struct Saved {
    pub trace: Trace,
    /// What a later load finds.
    pub disk: Disk,
    pub outcome: SaveOutcome,
    pub message: String,
    pub writers: usize,
    /// Whether the injected fault struck.
    pub fired: bool,
    pub struck: Option<Ino>,
    pub steps: Vec<Step>,
    pub reader: Option<Reader>,
    /// One process used a file while another had stores to it in a mapping.
    pub shares_a_mapping: bool,
    pub left_processes: bool,
    pub floods: bool,
}

pub struct Reader {
    pub exit: Exit,
    /// It failed after it was denied a lock, so it would have tried again after the save.
    pub retries: bool,
}

/// What a fault left.
#[derive(Clone)]
pub struct Left {
    /// The faults of this and all earlier attempts.
    pub faults: Vec<Fault>,
    pub stage: Stage,
    pub saved: Arc<Saved>,
    pub disk: Disk,
}

pub fn save(
    runner: Runner,
    disk: &Disk,
    version: u64,
    injection: Option<Injection>,
    epoch: Epoch,
) -> Result<Saved> {
    save_aimed(runner, disk, version, injection, &Arc::default(), epoch)
}

fn save_aimed(
    runner: Runner,
    disk: &Disk,
    version: u64,
    injection: Option<Injection>,
    words: &Arc<crate::fault::StableWords>,
    epoch: Epoch,
) -> Result<Saved> {
    let options = &runner.scenario.options;
    let race = injection.clone().and_then(|injection| Fault::from(injection).race());
    let writers = if race == Some(Race::Rivals) { options.writers } else { 1 };
    let mut roles = runner.saves(version, writers);
    let savers = roles.len();
    roles.extend(race.and_then(|race| match race {
        Race::Reader => Some(Role::Load),
        Race::EarlyReader => Some(Role::EarlyLoad),
        Race::Ranks | Race::Rivals => None,
    }));
    let Ran { state, mut exits, left_processes } = runner.run(
        disk,
        &roles,
        injection.map(|injection| crate::fault::Aim { injection, words: words.clone() }),
        epoch,
    )?;
    let reader = exits.split_off(savers).pop().filter(|exit| exit.status != Status::NeverStarted);
    let reader = reader.map(|exit| Reader {
        retries: exit.status != Status::Code(0) && state.actors[savers].denied_a_lock,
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
            crate::explain::actor_name(actor, options.ranks, writers)
        ),
        actor => runner.complaint(&exits[actor.unwrap_or(0)]),
    };
    let trace = state.trace;
    // Each process has a page cache of its own, so what another does before the writeback is unfaithful.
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
    let shares_a_mapping = state.mapped.iter().any(is_shared);
    let mut disk = if trace.events.iter().any(|event| event.doomed) {
        settled(&trace, options.model)
    } else {
        state.disk
    };
    clear_tmp(&mut disk);
    let floods = exits.iter().any(|exit| exit.log.len + exit.answer.len > FLOOD);
    Ok(Saved {
        trace,
        disk,
        outcome,
        message,
        writers,
        fired: state.injector.fired || race.is_some(),
        struck: state.injector.struck,
        steps: state.gate.steps,
        reader,
        shares_a_mapping,
        left_processes,
        floods,
    })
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

impl Stage {
    /// Reruns the save if the fault calls for that. `None` if the fault does not strike.
    pub fn attempt(
        &self,
        runner: Runner,
        earlier: &[Fault],
        fault: &Fault,
        control_units: &Units,
    ) -> Result<Option<Left>> {
        let Some(injection) = &fault.injected else {
            return self.derive(earlier, fault, &self.control, control_units);
        };
        let saved = Arc::new(save(
            runner,
            &self.control.trace.base,
            self.version,
            Some(injection.clone()),
            Epoch::Attempt(self.attempt),
        )?);
        match fault.derived {
            _ if !saved.fired => Ok(None),
            Some(_) => {
                self.derive(earlier, fault, &saved, &Units::new(&saved.trace, control_units.model))
            }
            None => self.derive(earlier, fault, &saved, control_units),
        }
    }

    /// What `fault` leaves of a save that has been run under its injection. `units` are of that save.
    pub fn derive(
        &self,
        earlier: &[Fault],
        fault: &Fault,
        saved: &Arc<Saved>,
        units: &Units,
    ) -> Result<Option<Left>> {
        let disk = match &fault.derived {
            None => Some(saved.disk.clone()),
            Some(Derivation::Kill(moment)) => Some(applied(&saved.trace, *moment)),
            Some(Derivation::Power(crash) | Derivation::Torn(crash)) => Some(units.state(crash)),
            Some(Derivation::Damage(damage)) => {
                damage.apply(&saved.trace.base, &saved.disk).on_host(
                    "keep a damaged file in the scratch folder (SAVECHECK_SCRATCH chooses another)",
                )?
            }
        };
        Ok(disk.map(|mut disk| {
            clear_tmp(&mut disk);
            Left {
                faults: earlier.iter().chain([fault]).cloned().collect(),
                stage: self.clone(),
                saved: saved.clone(),
                disk,
            }
        }))
    }
}

impl Left {
    pub fn fault(&self) -> &Fault {
        &self.faults[self.faults.len() - 1]
    }

    pub fn stakes(&self) -> Stakes {
        Stakes {
            new: self.stage.version..=self.stage.version + self.saved.writers as u64 - 1,
            previous: self.stage.previous,
        }
    }

    pub fn save_outcome(&self) -> SaveOutcome {
        let cut_off = matches!(self.fault().derived, Some(Derivation::Kill(_)))
            || self.fault().crash().is_some_and(|crash| crash.at != Moment::End);
        let one_rank_killed = matches!(self.fault().injected, Some(Injection::Kill { .. }))
            && self.saved.outcome == SaveOutcome::Failed;
        if cut_off || one_rank_killed { SaveOutcome::Killed } else { self.saved.outcome }
    }

    /// A save that was cut off said nothing of what happened after.
    pub fn save_message(&self) -> &str {
        if self.fault().derived.is_some() && self.save_outcome() == SaveOutcome::Killed {
            ""
        } else {
            &self.saved.message
        }
    }
}
