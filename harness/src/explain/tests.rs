//! Each rule, on a trace that is built in memory.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::*;
use crate::crash::{Crash, Model, Moment, Units, applied};
use crate::disk::{Disk, Source, Trace};
use crate::fault::Fault;
use crate::scenario::Options;
use crate::script;
use crate::workload::FOLDER;

/// A trial in which the load fails, unless a test says otherwise.
struct Case {
    trace: Trace,
    complete: Disk,
    left: Disk,
    faults: [Fault; 1],
    read: HashSet<Ino>,
    options: Options,
    none: HashMap<Ino, bool>,
}

impl Case {
    /// `save` runs on what `history` leaves, and the load reads the files named in `read`.
    fn new(history: &str, save: &str, read: &str) -> Self {
        let (trace, complete) = script::run(&script::disk(history), save);
        let disks = (0..=trace.events.len()).map(|event| applied(&trace, Moment::before(event)));
        let on = |disk: Disk| {
            read.split(' ').filter_map(move |name| disk.find(Path::new(FOLDER).join(name)))
        };
        let (read, left) = (disks.flat_map(on).collect(), complete.clone());
        let (faults, options, none) = Default::default();
        Self { trace, complete, left, faults, read, options, none }
    }

    fn killed_before(mut self, event: usize) -> Self {
        self.left = applied(&self.trace, Moment::before(event));
        Self { faults: [Derivation::Kill(Moment::before(event)).into()], ..self }
    }

    fn losing(mut self, event: usize) -> Self {
        let crash = Crash { at: Moment::End, lost: vec![event], torn: Vec::new() };
        self.left = Units::new(&self.trace, Model::Posix).state(&crash);
        Self { faults: [Derivation::Power(crash).into()], ..self }
    }

    fn evidence(&self) -> Evidence<'_> {
        Evidence {
            faults: &self.faults,
            guarantee: Guarantee::Atomic,
            options: &self.options,
            trace: &self.trace,
            whole: &self.trace,
            start: 0,
            steps: &[],
            writers: 1,
            struck: None,
            left: &self.left,
            control: &self.trace,
            complete: &self.complete,
            save: SaveOutcome::Killed,
            load: Outcome::Refused,
            started_afresh: false,
            witness: Witness::Load,
            read: self.read.clone(),
            opened: None,
            needed: self.read.clone(),
            fired_at: None,
            reviewed: None,
            last_resort: None,
            first_load: Outcome::Refused,
            next_saves: Vec::new(),
            differences: &[],
            dropped: None,
            left_processes: false,
            rewritten_later: &self.none,
            kind: &RunKind::SAVE,
            probed: Probed::default(),
            works_only_locally: false,
            refusals: Vec::new(),
            stale: &[],
            depends_on_order: false,
            masks: TempNames::between(&self.trace, &self.trace).masks([]),
        }
    }
}

#[track_caller]
fn blames(evidence: Evidence, cause: Cause, fix: Fix) {
    let explanation = explain(&evidence);
    assert_eq!((explanation.cause, explanation.fix), (cause, Some(fix)), "{}", explanation.summary);
}

#[test]
fn a_file_that_is_emptied_or_added_to_in_place() {
    let emptied = Case::new("write model old", "write model new", "model").killed_before(1);
    blames(emptied.evidence(), Cause::OverwrittenInPlace, Fix::ReplaceByRename);
    let added = Case::new("write log 1", "append log 2a; append log 2b", "log").killed_before(1);
    blames(added.evidence(), Cause::PartialAppend, Fix::FrameRecords);
}

#[test]
fn a_file_that_no_load_reads_is_not_blamed() {
    let case = Case::new("write log 1; write model old", "write log 2", "model").killed_before(1);
    assert_eq!(explain(&case.evidence()).cause, Cause::Unknown);
}

#[test]
fn the_old_checkpoint_removed_too_soon() {
    let save = "write tmp new; remove model; rename tmp model";
    let replaced = Case::new("write model old", save, "model").killed_before(4);
    blames(replaced.evidence(), Cause::DeletedBeforeSaving, Fix::RenameOverOld);
    for twin in ["a", "z"] {
        let linked = Case::new(&format!("write model old; link model {twin}"), save, "model");
        blames(linked.killed_before(4).evidence(), Cause::DeletedBeforeSaving, Fix::RenameOverOld);
    }
    let pruned = Case::new("write s1 old", "remove s1; write s2 new", "s1 s2").killed_before(1);
    blames(pruned.evidence(), Cause::DeletedBeforeSaving, Fix::PruneLast);
}

#[test]
fn files_that_are_committed_one_after_the_other() {
    let save = "write t new; rename t a; write t new; rename t b";
    let case = Case::new("write a old; write b old", save, "a b").killed_before(4);
    blames(case.evidence(), Cause::NotCommittedTogether, Fix::CommitFolder);
}

#[test]
fn a_pointer_ahead_of_its_data() {
    let save = "write t s2; rename t latest; write s2 new";
    let case = Case::new("write s1 old; write latest s1", save, "latest s1 s2").killed_before(4);
    blames(case.evidence(), Cause::PointerBeforeData, Fix::PointerLast("`latest`".into()));
}

#[test]
fn a_final_name_or_a_temp_name_that_the_load_takes() {
    let file = Case::new("write s1 old", "write s2 new", "s1 s2").killed_before(1);
    blames(file.evidence(), Cause::VisibleBeforeComplete, Fix::StageFile);
    let folder = Case::new("", "mkdir s2; write s2/w new", "s2/w").killed_before(2);
    blames(folder.evidence(), Cause::VisibleBeforeComplete, Fix::StageFolder);
    let temp = Case::new("", "write s2.tmp new; rename s2.tmp s2", "s2.tmp s2").killed_before(1);
    blames(temp.evidence(), Cause::VisibleBeforeComplete, Fix::HideTemp);
}

#[test]
fn data_or_a_name_that_is_not_synced() {
    let data = Case::new("write model old", "write t new; rename t model", "model").losing(1);
    blames(data.evidence(), Cause::NoFileSync, Fix::SyncTemp);
    let save = "write t new; sync t; rename t model";
    let name = Case::new("write model old", save, "model").losing(4);
    let evidence =
        Evidence { guarantee: Guarantee::Durable, load: Outcome::Old, ..name.evidence() };
    blames(evidence, Cause::NoFolderSync, Fix::SyncFolder("`$SAVECHECK_DIR`".into()));
}

#[test]
fn a_save_that_prunes_itself_or_is_passed_over() {
    let pruned = Case::new("write s9 old", "write s10 new; remove s10", "s9 s10");
    let evidence = Evidence { load: Outcome::Old, ..pruned.evidence() };
    blames(evidence, Cause::PrunedWrongCheckpoint, Fix::PruneByNumber);
    let passed = Case::new("write s9 old", "write s10 new", "s9 s10");
    let evidence = Evidence { load: Outcome::Old, ..passed.evidence() };
    blames(evidence, Cause::WrongCheckpointChosen, Fix::ChooseByNumber);
}

#[test]
fn a_leftover_that_stops_the_next_save() {
    let save = "mkdir lock; write model new; remove lock";
    let case = Case::new("write model old", save, "model").killed_before(1);
    let evidence =
        Evidence { witness: Witness::FollowUp, first_load: Outcome::Old, ..case.evidence() };
    blames(evidence, Cause::BlockedByLitter, Fix::ClearLeftovers);
}

#[test]
fn an_unfinished_file_that_the_next_save_takes_for_written() {
    let case = Case::new("", "write blob new; write index blob", "blob index").killed_before(1);
    let cause = |next_save| {
        let next = script::run(&case.left, next_save).0;
        let (witness, save, first_load) = (Witness::FollowUp, SaveOutcome::Ok, Outcome::Old);
        explain(&Evidence { witness, save, first_load, next_saves: vec![&next], ..case.evidence() })
            .cause
    };
    assert_eq!(cause("write index blob"), Cause::VisibleBeforeComplete);
    assert_eq!(cause("read blob; append blob new; write index blob"), Cause::BlockedByDamage);
}

#[test]
fn a_cut_record_that_the_next_save_appends_to() {
    let case = Case::new("write log 1.", "append log 2; append log .", "log").killed_before(1);
    let next = script::run(&case.left, "append log 2.").0;
    let (witness, first_load) = (Witness::FollowUp, Outcome::Old);
    let evidence = Evidence { witness, first_load, next_saves: vec![&next], ..case.evidence() };
    blames(evidence, Cause::PartialAppend, Fix::FrameRecords);
}

#[test]
fn the_users_way_round_comes_first_only_where_a_library_makes_the_calls() {
    let advice = |own: &str, library: Option<&str>| {
        let mut case = Case::new("write a old; write b old", "write a new", "a b").killed_before(1);
        // With ranks, no one line cures it.
        case.options.ranks = 2;
        let source = Source { own: Some(own.into()), library: library.map(Into::into) };
        let source = Some(std::sync::Arc::new(source));
        case.trace.events.iter_mut().for_each(|event| event.source.clone_from(&source));
        explain(&case.evidence()).advice(&case.evidence()).unwrap()
    };
    assert!(advice("train.py:3", Some("torch/io.py:7")).contains("In the library: write to"));
    assert!(advice("in progress, in short/train.py:3", None).starts_with("write to"));
}

#[test]
fn safe_atomic_is_offered_only_where_it_cures_and_the_user_names_the_path() {
    let job = RunKind { names_its_file: false, ..RunKind::SAVE };
    let is_offered = |libraries: &[&str], kind: &RunKind, change: fn(&mut Options)| {
        let mut case = Case::new("write a old", "write a new", "a").killed_before(1);
        change(&mut case.options);
        for (event, library) in case.trace.events.iter_mut().zip(libraries.iter().cycle()) {
            let source =
                Source { own: Some("train.py:3".into()), library: Some((*library).into()) };
            event.source = Some(source.into());
        }
        let evidence = Evidence { kind, ..case.evidence() };
        explain(&evidence).advice(&evidence).unwrap().contains("`with safe.atomic(path) as temp:`")
    };
    let (bare, framework) = (["torch/io.py:7", "torch/io.py:9"], ["a/io.py:7", "b/io.py:9"]);
    assert!(is_offered(&[], &RunKind::SAVE, |_| ()));
    assert!(is_offered(&framework, &RunKind::SAVE, |_| ()));
    assert!(is_offered(&bare, &job, |_| ()));
    assert!(!is_offered(&framework, &job, |_| ()));
    assert!(!is_offered(&bare, &job, |options| options.ranks = 2));
    assert!(!is_offered(&bare, &job, |options| options.model = Model::MountpointS3));
}
