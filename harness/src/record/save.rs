//! One real run of a save, perhaps under an injected fault.

use std::collections::{HashMap, HashSet};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::cache::{Observed, unique_id};
use crate::crash::{Model, Moment, Unit, Units, applied, part, settled};
use crate::disk::{Change, Digest, Disk, Ino, Op, Time, Trace};
use crate::error::{Error, Result};
use crate::explain::actor_name;
use crate::fault::{Aim, Cue, Injection, Race, Timing, Work};
use crate::history::{AFTER_EXIT, Ack, Acknowledged, before_exit};
use crate::judge::SaveOutcome;
use crate::live::{Item, Receipt, Sign};
use crate::sandbox::{Exit, Ran, Termination, worst_of};
use crate::scheduler::Step;
use crate::training::Process;
use crate::workload::{Epoch, Role, Runner, clear_tmp};

/// Output beyond this is worth a note.
const FLOOD: u64 = 64 << 20;
/// How often a run is repeated because a busy host has held up its signal.
const MOST_HELD_UP: usize = 40;

/// How a save went, apart from what it did to the disk.
#[derive(Clone)]
pub struct SaveResult {
    pub outcome: SaveOutcome,
    pub message: String,
    pub writers: usize,
    /// Whether the injected fault struck, and which file.
    pub fired: bool,
    pub struck: Option<Ino>,
    /// How many events came before the fault struck.
    pub fired_at: Option<usize>,
    pub timing: Timing,
    pub acknowledged: Acknowledged,
    /// The bytes that removed files held at each acknowledgement, while they were still open.
    pub held: Vec<u64>,
    pub took: Duration,
    pub steps: Vec<Step>,
    pub reader: Option<Reader>,
    /// One process used a file while another had stores to it in a mapping.
    pub shares_a_mapping: bool,
    /// How often a node's cache differed from the server. `stale` has the cached items that were
    /// used.
    pub cache_choices: usize,
    pub stale: Vec<Item>,
    pub outwaited_a_cache: bool,
    pub left_processes: bool,
    /// It has emptied a file from before the run that it still had open for reading.
    pub cut_its_source: bool,
    pub floods: bool,
    pub signs: Arc<[Sign]>,
    /// How long it ran before it first came to the disk is not known, so its work begins here.
    pub first_call: Option<Time>,
    pub course: Course,
    /// The state at each step, from the processes that have told of it.
    pub training: Arc<[Process]>,
}

/// How a run that saves as it goes has divided its time. Only its oracle can tell.
#[derive(Clone, Debug, Default)]
pub struct Course {
    /// The events of each save that it has completed, up to where that is over.
    pub saves: Vec<Range<usize>>,
    /// The same, each up to the call after which a restart resumes from it.
    pub commits: Vec<Range<usize>>,
    pub work: Vec<Work>,
    /// For each piece of work that it has done, how many events came before it.
    pub marks: Vec<usize>,
}

impl Course {
    /// How long the work after `cue` has taken.
    pub fn lasts(&self, cue: &Cue) -> Option<Duration> {
        self.work.iter().find(|work| work.cue == *cue).map(|work| work.lasts)
    }

    /// Whether a save has ended the work after `cue` before `event`. A step's work goes on past one.
    pub fn is_over(&self, cue: &Cue, event: usize) -> bool {
        let work = self.work.iter().find(|work| work.cue == *cue && !matches!(cue, Cue::Step(_)));
        let ends =
            |work: &Work| self.commits.iter().any(|it| (work.event..event).contains(&it.start));
        work.is_some_and(ends)
    }
}

#[derive(Clone)]
pub struct Reader {
    /// One for each rank.
    pub exits: Vec<Exit>,
    /// How many events came before its first step.
    pub began: usize,
    /// The reader failed after it was denied a lock, so it would have tried again after the save.
    pub retries: bool,
}

/// A recorded save, from which many states can be derived.
pub struct Saved {
    pub result: SaveResult,
    pub trace: Trace,
    /// What a later load finds.
    pub disk: Disk,
    pub id: Digest,
    /// Whether it is one checkpoint's part of a longer run.
    pub is_part: bool,
    units: Mutex<HashMap<Model, Vec<Unit>>>,
}

impl Saved {
    pub fn new(Observed { said, trace, disk, id, .. }: Observed<SaveResult>) -> Arc<Self> {
        Arc::new(Self { result: said, trace, disk, id, is_part: false, units: Mutex::default() })
    }

    /// These events alone, as a save that ends with `version` in place.
    pub fn part(&self, events: Range<usize>, version: u64) -> Arc<Self> {
        let (trace, mut result) = (part(&self.trace, events), self.result.clone());
        let saved = vec![Ack { version, event: AFTER_EXIT }];
        result.acknowledged = Acknowledged::new(result.acknowledged.versions, saved);
        result.steps.clear();
        result.course = Course::default();
        let mut disk = applied(&trace, Moment::End);
        clear_tmp(&mut disk);
        Arc::new(Self {
            result,
            trace,
            disk,
            id: unique_id(),
            is_part: true,
            units: Mutex::default(),
        })
    }

    pub fn units(&self, model: Model) -> Units<'_> {
        let cut = || Units::new(&self.trace, model).all;
        Units {
            trace: &self.trace,
            model,
            all: self.units.lock().entry(model).or_insert_with(cut).clone(),
            promises: before_exit(&self.result.acknowledged.promises),
        }
    }

    pub fn hangs(&self) -> bool {
        let reader = self.result.reader.as_ref();
        self.result.outcome == SaveOutcome::Hung
            || reader.is_some_and(|reader| worst_of(&reader.exits).status == Termination::Hung)
    }
}

pub fn save(
    runner: Runner,
    disk: &Disk,
    version: u64,
    aim: Option<Aim>,
    epoch: Epoch,
) -> Result<Observed<SaveResult>> {
    let options = &runner.scenario.options;
    let race = match aim {
        Some(Aim { injection: Injection::Race { race, .. }, .. }) => Some(race),
        _ => None,
    };
    let is_signalled =
        aim.as_ref().is_some_and(|aim| aim.warning.is_some() || aim.injection.signal().is_some());
    let writers =
        if matches!(race, Some(Race::Rivals | Race::Threads)) { options.writers } else { 1 };
    // Acknowledgements have no order among rivals, so each rival saves only one version.
    let runner = Runner { row: if writers > 1 { 1 } else { runner.row }, ..runner };
    let mut roles = runner.saves(version, if race == Some(Race::Threads) { 1 } else { writers });
    let savers = roles.len();
    roles.extend(match race {
        Some(Race::Reader) => runner.loads(),
        Some(Race::EarlyReader) => vec![Role::EarlyLoad],
        Some(Race::Threads) => vec![Role::Thread; writers - 1],
        Some(Race::Ranks | Race::Rivals) | None => Vec::new(),
    });
    let mut repeats = 0..MOST_HELD_UP;
    let Ran { state, mut exits, left_processes, took, training } = loop {
        let ran = runner.run(disk, &roles, aim.clone(), epoch)?;
        let hangs = worst_of(&ran.exits).status == Termination::Hung;
        if ran.state.injector.timing != Timing::HeldUp || hangs || repeats.next().is_none() {
            break ran;
        }
    };
    let readers = Some(exits.split_off(savers))
        .filter(|exits| exits.iter().any(|it| it.status != Termination::NeverStarted));
    let reader = readers.map(|exits| Reader {
        retries: !matches!(worst_of(&exits).status, Termination::Code(0) | Termination::Hung)
            && state.actors[savers..].iter().any(|actor| actor.denied_a_lock),
        began: state
            .gate
            .steps
            .iter()
            .find(|step| step.actor >= savers)
            .map_or(0, |step| step.event),
        exits,
    });
    let outcomes: Vec<_> = exits.chunks(options.ranks).map(team_outcome).collect();
    let outcome =
        [SaveOutcome::Hung, SaveOutcome::Ok].into_iter().find(|outcome| outcomes.contains(outcome));
    let outcome = match outcome.unwrap_or(outcomes[0]) {
        // A clean exit after a signal does not mean that the save succeeded.
        SaveOutcome::Ok | SaveOutcome::Failed if is_signalled && state.injector.fired => {
            SaveOutcome::Killed
        }
        outcome => outcome,
    };
    let spoke = |exit: &Exit| !matches!(exit.status, Termination::Code(0) | Termination::Killed);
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
    let said = SaveResult {
        outcome,
        message,
        writers,
        fired: state.injector.fired || race.is_some(),
        struck: state.injector.struck,
        fired_at: state.injector.fired_at.or(state.injector.fired.then_some(trace.events.len())),
        timing: state.injector.timing,
        acknowledged: acknowledged(
            &state.receipts,
            version..=version + runner.row - 1,
            options.ranks,
            outcome,
        )?,
        held: state
            .receipts
            .iter()
            .filter(|it| it.actor == 0 && it.event < trace.events.len())
            .map(|it| it.held)
            .collect(),
        took,
        steps: state.gate.steps,
        reader,
        shares_a_mapping: shares_a_mapping(&trace, &state.mapped),
        cache_choices: state.expiry.choices,
        stale: state.expiry.served,
        outwaited_a_cache: state.expiry.was_outwaited,
        left_processes,
        cut_its_source: state.actors.iter().any(|actor| actor.cut_its_source),
        floods: exits.iter().any(|exit| exit.log.len + exit.answer.len > FLOOD),
        signs: state.signs.all.into(),
        first_call: state.signs.first_call,
        training: training.into(),
        course: Course::default(),
    };
    let questions = state.observer.map(|observer| Arc::new(observer.into_questions()));
    Ok(Observed { said, trace, disk, questions, id: unique_id() })
}

/// A version counts once every rank has acknowledged it. Success acknowledges the last.
fn acknowledged(
    receipts: &[Receipt],
    versions: RangeInclusive<u64>,
    ranks: usize,
    outcome: SaveOutcome,
) -> Result<Acknowledged> {
    if let Some(stray) = receipts.iter().find(|receipt| !versions.contains(&receipt.version)) {
        return Err(Error::Workload(format!(
            "the save acknowledges version {}, but was asked for {} to {}",
            stray.version,
            versions.start(),
            versions.end()
        )));
    }
    let by_all = |version: u64| {
        let by = |rank| {
            receipts.iter().find(|it| it.actor == rank && it.version >= version).map(|it| it.event)
        };
        let event = (0..ranks).map(by).collect::<Option<Vec<_>>>()?.into_iter().max()?;
        Some(Ack { version, event })
    };
    let at_exit =
        (outcome == SaveOutcome::Ok).then(|| Ack { version: *versions.end(), event: AFTER_EXIT });
    let acks = versions.clone().filter_map(by_all).chain(at_exit).collect();
    Ok(Acknowledged::new(versions, acks))
}

/// Whether a process used a file before another's mapped stores were written back. Each process has
/// its own page cache here, so it would miss stores that a real one sees.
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
        Termination::Code(0) => SaveOutcome::Ok,
        Termination::Code(_) | Termination::Signal(_) => SaveOutcome::Failed,
        Termination::Killed | Termination::NeverStarted => SaveOutcome::Killed,
        Termination::Hung => SaveOutcome::Hung,
    });
    // Ranks are killed because another failed, so a failure outranks a kill.
    let order = [SaveOutcome::Ok, SaveOutcome::Killed, SaveOutcome::Failed, SaveOutcome::Hung];
    outcomes
        .max_by_key(|outcome| order.iter().position(|other| other == outcome))
        .unwrap_or(SaveOutcome::Ok)
}

#[cfg(test)]
impl Saved {
    /// A lone save of `version` that makes these steps, and acknowledges it only by its success.
    pub fn scripted(base: &Disk, steps: &str, version: u64, outcome: SaveOutcome) -> Arc<Self> {
        let (trace, disk) = crate::script::run(base, steps);
        let said = SaveResult {
            outcome,
            message: String::new(),
            writers: 1,
            fired: false,
            struck: None,
            fired_at: None,
            timing: Timing::AsAimed,
            acknowledged: acknowledged(&[], version..=version, 1, outcome).unwrap(),
            held: Vec::new(),
            took: Duration::ZERO,
            steps: Vec::new(),
            reader: None,
            shares_a_mapping: false,
            cache_choices: 0,
            stale: Vec::new(),
            outwaited_a_cache: false,
            left_processes: false,
            cut_its_source: false,
            floods: false,
            signs: Arc::default(),
            first_call: None,
            training: Arc::default(),
            course: Course::default(),
        };
        Self::new(Observed { said, trace, disk, questions: None, id: unique_id() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn acks(receipts: &[(usize, u64, usize)], outcome: SaveOutcome) -> Result<Vec<(u64, usize)>> {
        let receipt = |&(actor, version, event)| Receipt { actor, version, event, held: 0 };
        let run = acknowledged(&Vec::from_iter(receipts.iter().map(receipt)), 2..=4, 2, outcome)?;
        Ok(run.acks.iter().map(|ack| (ack.version, ack.event)).collect())
    }

    #[test]
    fn a_version_is_acknowledged_when_the_last_rank_has_reached_it() {
        let receipts = [(0, 2, 5), (0, 3, 8), (1, 3, 9), (0, 4, 12)];
        assert_eq!(acks(&receipts, SaveOutcome::Killed).unwrap(), [(2, 9), (3, 9)]);
        assert_eq!(acks(&receipts, SaveOutcome::Ok).unwrap(), [(2, 9), (3, 9), (4, AFTER_EXIT)]);
    }

    #[test]
    fn a_version_that_was_not_asked_for_is_refused() {
        assert!(matches!(acks(&[(0, 5, 1)], SaveOutcome::Ok), Err(Error::Workload(_))));
    }

    #[test]
    fn work_is_over_once_the_next_save_has_begun_unless_it_is_a_step() {
        let work = |cue| Work { cue, event: 3, lasts: Duration::ZERO };
        let work = vec![work(Cue::Start), work(Cue::Step(1))];
        let course = Course { commits: vec![0..3, 5..8], work, ..Course::default() };
        assert_eq!([4, 5, 6].map(|event| course.is_over(&Cue::Start, event)), [false, false, true]);
        assert!(!course.is_over(&Cue::Step(1), 6));
    }
}
