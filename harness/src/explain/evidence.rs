//! What the rules go by.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::PathBuf;

use super::names::Masks;
use super::{Cause, Explanation, Rule};
use crate::crash::Moment;
use crate::disk::{Change, Disk, Event, Ino, Op, Paths, ROOT, Refusal, Trace};
use crate::fault::{Derivation, Fault, Race};
use crate::judge::{Guarantee, Outcome, SaveOutcome, Witness};
use crate::live::Item;
use crate::scenario::Options;
use crate::scheduler::Step;
use crate::training::Dropped;
use crate::workload::Difference;

/// The words and the rule that one kind of run brings to its explanations.
pub struct RunKind {
    /// The trial without a fault, the end of the run, and the line for its success.
    pub control: &'static str,
    pub end: &'static str,
    pub success: Option<&'static str>,
    /// Whether the user's own code says which file a library is to write.
    pub names_its_file: bool,
    /// One that comes before the common rules, and one that has its place among them.
    pub first_rule: Rule,
    pub rule: Rule,
    /// Copied to each finding, for renderers.
    pub of_a_job: bool,
}

impl RunKind {
    pub const SAVE: Self = Self {
        control: "no fault at all",
        end: "the save has returned",
        success: Some("the save reports success"),
        names_its_file: true,
        first_rule: |_| None,
        rule: |_| None,
        of_a_job: false,
    };
}

/// All that is known of a trial that broke a guarantee.
pub struct Evidence<'a> {
    /// The last one is that of the attempt that `trace` records.
    pub faults: &'a [Fault],
    pub guarantee: Guarantee,
    pub options: &'a Options,
    pub trace: &'a Trace,
    /// The run of which `trace` is the part from the event `start` on.
    pub whole: &'a Trace,
    pub start: usize,
    pub steps: &'a [Step],
    pub writers: usize,
    /// The file at the site of an injected fault.
    pub struck: Option<Ino>,
    pub left: &'a Disk,
    /// The same save without the fault, and the disk after it.
    pub control: &'a Trace,
    pub complete: &'a Disk,
    pub save: SaveOutcome,
    pub load: Outcome,
    pub started_afresh: bool,
    /// Whose outcomes `save` and `load` are.
    pub witness: Witness,
    /// The files that the load reads, on any of these disks. Empty if that is not known.
    pub read: HashSet<Ino>,
    /// The files that the load opened on `left`, if that is known.
    pub opened: Option<HashSet<Ino>>,
    /// The inodes of `trace` that have, at some time, a name like one that loads read or pass through.
    pub needed: HashSet<Ino>,
    /// How many events came before the injected fault.
    pub fired_at: Option<usize>,
    /// Where `load` is of a later save, this is the load of what the fault left.
    pub first_load: Outcome,
    pub next_saves: Vec<&'a Trace>,
    pub differences: &'a [Difference],
    pub dropped: Option<&'a Dropped>,
    pub left_processes: bool,
    /// Files that a later save of the same run writes again, and whether it does more than append.
    pub rewritten_later: &'a HashMap<Ino, bool>,
    pub kind: &'a RunKind,
    pub probed: Probed,
    /// What the oracle has found out by itself.
    pub reviewed: Option<&'a Explanation>,
    pub last_resort: Option<&'a Explanation>,
    /// Whether the control goes wrong on this storage, though not on a local disk.
    pub works_only_locally: bool,
    pub refusals: Vec<Refusal>,
    /// What nodes were out of date about.
    pub stale: &'a [Item],
    pub depends_on_order: bool,
    pub masks: Masks,
}

/// What further runs have shown. Without them, an explanation is a guess.
#[derive(Default)]
pub struct Probed {
    /// Files that change no load's outcome as the fault has left them.
    pub harmless: HashSet<Ino>,
    /// Files of an earlier save without which the load is right.
    pub stale: Vec<Ino>,
    /// Whether the next save works once the fault's litter is removed.
    pub only_litter_blocks: bool,
    pub acknowledged_early: bool,
    pub moves_from_tmp: bool,
}

impl Evidence<'_> {
    pub fn by_reader(&self) -> bool {
        self.witness == Witness::Reader
    }

    pub fn fault(&self) -> &Fault {
        &self.faults[self.faults.len() - 1]
    }

    /// How far the save had come when the load saw its work.
    pub fn moment(&self) -> Moment {
        match &self.fault().derived {
            Some(Derivation::Kill(moment) | Derivation::Stop(moment)) => *moment,
            Some(Derivation::Power(crash) | Derivation::Torn(crash)) => crash.at,
            _ if self.by_reader() => self
                .steps
                .iter()
                .rfind(|step| step.actor == self.options.ranks)
                .map_or(Moment::End, |step| Moment::before(step.event)),
            _ => Moment::End,
        }
    }

    pub fn is_read(&self, ino: Ino) -> bool {
        (self.read.is_empty() || self.read.contains(&ino)) && !self.probed.harmless.contains(&ino)
    }

    /// Whether this trial's own load came to it. `is_read` also counts its names on other disks.
    pub fn is_opened(&self, ino: Ino) -> bool {
        self.by_reader() || self.opened.as_ref().is_none_or(|opened| opened.contains(&ino))
    }

    /// Whether it is read, or would have been had the save got as far as to name it.
    pub fn matters(&self, ino: Ino) -> bool {
        self.is_read(ino) || self.needed.contains(&ino) && !self.probed.harmless.contains(&ino)
    }

    /// Only the facts, for where no rule fits.
    pub fn unexplained(&self) -> Explanation {
        // One that blames files has had its test, like those of the rules.
        let reviewed = self.reviewed.filter(|it| it.files.is_empty()).or(self.last_resort).cloned();
        reviewed.unwrap_or_else(|| Explanation {
            cause: Cause::Unknown,
            summary: facts(self),
            fix: None,
            files: Vec::new(),
        })
    }

    /// The first file that an explanation blames, as a report names it.
    pub fn blamed(&self, explanation: &Explanation) -> Option<PathBuf> {
        let path = self.paths_after(usize::MAX).of(*explanation.files.first()?);
        path.parent().is_some().then_some(path)
    }

    /// Whether it is a file that the load reads, or a folder above one.
    pub fn holds_read_file(&self, ino: Ino, paths: &Paths) -> bool {
        self.is_read(ino)
            || !self.probed.harmless.contains(&ino)
                && self
                    .read
                    .iter()
                    .any(|file| paths.ancestry(*file).any(|entry| entry.folder == ino))
    }

    pub fn opened_by_reader(&self) -> impl DoubleEndedIterator<Item = Ino> {
        let by_reader = self.trace.events.iter().filter(|event| event.actor == self.options.ranks);
        by_reader
            .filter(|event| matches!(event.op, Op::Open { .. } | Op::Read { .. }))
            .map(|event| event.op.ino())
    }

    /// The events from the reader's first read of a file to its last, and those from the first
    /// change of its content to the last.
    pub fn read_and_altered(&self, ino: Ino) -> Option<(Range<usize>, Range<usize>)> {
        let events = &self.trace.events;
        let reads = |event: &Event| {
            event.actor == self.options.ranks
                && matches!(event.op, Op::Read { .. })
                && event.op.ino() == ino
        };
        let alters =
            |(_, change): &(usize, &Change)| change.ino() == ino && change.alters_content();
        let read = events.iter().position(reads)?..events.iter().rposition(reads)?;
        let altered = self.trace.changes().find(alters)?.0..self.trace.changes().rfind(alters)?.0;
        Some((read, altered))
    }

    /// Names as they are after the first `events` of the trace.
    pub fn paths_after(&self, events: usize) -> Paths {
        let mut paths = Paths::new(&self.trace.base);
        self.trace
            .changes()
            .take_while(|(index, _)| *index < events)
            .for_each(|(_, change)| paths.follow(change));
        paths
    }

    /// The name that a file has once the save is over, in backquotes.
    pub fn name(&self, ino: Ino) -> String {
        self.masks.quoted(&self.paths_after(usize::MAX).of(ino))
    }

    pub fn struck_name(&self) -> String {
        self.struck.map_or("a file".into(), |ino| self.name(ino))
    }

    /// One for each process of the trial, if there are several.
    pub fn process_names(&self) -> Vec<String> {
        let reader = matches!(self.fault().race(), Some(Race::Reader | Race::EarlyReader));
        let savers = (0..self.options.ranks * self.writers)
            .map(|actor| actor_name(actor, self.options.ranks, self.writers));
        let names: Vec<_> = savers.chain(reader.then(|| "reader".into())).collect();
        if names.len() > 1 { names } else { Vec::new() }
    }
}

pub fn actor_name(actor: usize, ranks: usize, writers: usize) -> String {
    match (ranks, writers) {
        (1, 1) => "save".into(),
        (_, 1) => format!("rank {actor}"),
        (1, _) => format!("writer {}", actor + 1),
        _ => format!("writer {} rank {}", actor / ranks + 1, actor % ranks),
    }
}

/// The paths on `left` that are there neither before a save nor after a good one.
pub fn litter(left: &Disk, before: &Disk, complete: &Disk) -> Vec<PathBuf> {
    let paths = left.walk(ROOT).into_iter().map(|(path, ..)| path);
    paths.filter(|path| before.find(path).is_none() && complete.find(path).is_none()).collect()
}

fn facts(evidence: &Evidence) -> String {
    let save = if evidence.witness == Witness::FollowUp { "the next save" } else { "the save" };
    let load = match evidence.load {
        Outcome::New => "gives the new version",
        Outcome::Old => "gives the previous version",
        Outcome::Older => "gives a version before the previous one",
        Outcome::Nothing => "finds no checkpoint",
        Outcome::Refused => "fails",
        Outcome::Wrong => "succeeds with content that was never saved",
        Outcome::Hung => "hangs",
    };
    match evidence.save {
        _ if evidence.by_reader() => format!("a load that overlaps the save {load}"),
        SaveOutcome::Hung => format!("{save} hangs"),
        SaveOutcome::Ok => format!("{save} reports success, and the load {load}"),
        SaveOutcome::Failed => format!("{save} fails, and the load {load}"),
        SaveOutcome::Killed => format!("{save} is cut off, and the load {load}"),
    }
}
