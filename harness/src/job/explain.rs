//! The words and the rules that only a job's findings need.

use std::collections::HashSet;
use std::path::Path;

use super::series::shown;
use crate::crash::Moment;
use crate::disk::{Change, Ino, Op, Paths};
use crate::explain::{
    Cause, Evidence, Explanation, Fix, RunKind, found, not_restored, ordered_by_listing,
    unsynced_data,
};
use crate::fault::{Family, Fault};
use crate::history::Answer;
use crate::judge::{Outcome, is_whole};
use crate::record::Loaded;
use crate::text::counted;
use crate::training::Dropped;

pub const JOB: RunKind = RunKind {
    control: "a restart from a checkpoint that was saved without any fault",
    end: "the job has ended",
    success: None,
    names_its_file: false,
    first_rule: |evidence| {
        let goes_back = !is_whole(evidence.load) && !evidence.fault().strikes_afterwards();
        let reviewed = |cause| evidence.reviewed.filter(|it| it.cause == cause).cloned();
        let by_order =
            || reviewed(Cause::PrunedWrongCheckpoint).or_else(|| ordered_by_listing(evidence));
        // Ranks can also spoil a checkpoint by racing, which the common rules tell.
        let alone = || lacks_state(evidence).filter(|_| evidence.options.ranks == 1);
        goes_back.then(by_order).flatten().or(evidence.reviewed.cloned()).or_else(alone)
    },
    rule: |evidence| match evidence.fault().family() {
        Family::Control => lacks_state(evidence),
        Family::Power | Family::Torn => unsynced_result(evidence),
        Family::Signal => exported_unfinished(evidence).or_else(|| saved_mid_step(evidence)),
        _ => None,
    },
    of_a_job: true,
};

fn explanation(cause: Cause, summary: String, fix: Fix) -> Explanation {
    Explanation { cause, summary, fix: Some(fix), files: Vec::new() }
}

/// `fails` if restarts do not just start again.
pub fn never_resumes(series: &str, fails: bool, resume_args: Option<String>) -> Explanation {
    let how = if fails { "fails" } else { "starts again from the first step" };
    let summary = format!("the job saves `{series}`, yet every restart that has work left {how}");
    explanation(
        Cause::NeverResumes,
        summary,
        if fails { Fix::MendRestart } else { resume_args.map_or(Fix::Resume, Fix::ResumeWith) },
    )
}

pub fn starts_differently() -> Explanation {
    let summary =
        "a restart that finds no checkpoint does not start as the job did, and ends otherwise";
    explanation(Cause::StartsDifferently, summary.into(), Fix::StartAsTheJobDoes)
}

pub fn depends_on_path() -> Explanation {
    let summary = "a restart resumes where the job ran, and not once the folder has moved, so a checkpoint holds an absolute path";
    explanation(Cause::DependsOnPath, summary.into(), Fix::RelativePaths)
}

pub fn depends_on_ranks(ranks: usize) -> Explanation {
    let summary = format!(
        "a restart on {} neither goes on from the checkpoint's state nor refuses it",
        counted(ranks, "rank")
    );
    explanation(Cause::DependsOnRanks, summary, Fix::ReshardOrRefuse)
}

pub fn too_much_lost(lost: u64, most: u64, fault: &Fault) -> Explanation {
    let summary =
        format!("a restart repeats {}, and --max-lost allows {most}", counted(lost, "step"));
    let fix = if fault.family() == Family::Signal { Fix::SaveOnSignal } else { Fix::SaveMoreOften };
    explanation(Cause::TooMuchLost, summary, fix)
}

pub fn blocked_by(shape: &str, ino: Option<Ino>) -> Explanation {
    let summary = format!(
        "the interrupted job leaves `{}` behind, and a restart does not get past it",
        shown(shape)
    );
    Explanation {
        files: Vec::from_iter(ino),
        ..explanation(Cause::BlockedByLitter, summary, Fix::ClearLeftovers)
    }
}

pub fn in_two_commits(shape: &str) -> Explanation {
    let summary = format!(
        "a save updates `{}` in more than one commit, and a restart can find it between them",
        shown(shape)
    );
    explanation(Cause::NotCommittedTogether, summary, Fix::OneTransaction)
}

pub fn rows_not_cut_back(path: &Path) -> Explanation {
    let summary = format!(
        "`{}` has rows from after the checkpoint, and a restart adds them again",
        shown(path)
    );
    explanation(Cause::IncompleteState, summary, Fix::CutRowsBack)
}

pub fn written_too_late(path: &Path) -> Explanation {
    let name = format!("`{}`", shown(path));
    let summary = format!(
        "{name} is written after the checkpoint that counts it as done, so a restart from between the two never writes it"
    );
    explanation(Cause::NotCommittedTogether, summary, Fix::BeforeTheCheckpoint(name))
}

/// For a restart that goes wrong on a checkpoint whose save was complete.
pub fn wrong_though_whole(
    was_slow: bool,
    is_of_a_restart: bool,
    outcome: Outcome,
    dropped: Option<&Dropped>,
) -> Explanation {
    let how = if outcome == Outcome::Wrong {
        "ends with another result than an unbroken run"
    } else {
        "fails"
    };
    if was_slow {
        let summary = "a checkpoint is written from buffers that the job goes on changing, so a slow disk stores a mix of steps";
        return explanation(Cause::LiveBuffers, summary.into(), Fix::CopyState);
    }
    if let Some(dropped) = dropped {
        return not_restored(dropped, is_of_a_restart);
    }
    let summary = match is_of_a_restart {
        true => format!(
            "a restart from a checkpoint that a resumed job has saved {how}, so something in it counts from the start of the process, or was not restored the first time"
        ),
        false => format!(
            "a restart from a complete checkpoint {how}, so the checkpoint lacks part of the job's state"
        ),
    };
    explanation(Cause::IncompleteState, summary, Fix::SaveTrainingState)
}

fn lacks_state(evidence: &Evidence) -> Option<Explanation> {
    let applies = (evidence.fault().family(), evidence.load) == (Family::Control, Outcome::Wrong);
    applies.then(|| wrong_though_whole(false, false, Outcome::Wrong, evidence.dropped))
}

/// A restart that goes wrong after it has emptied a file of its checkpoint that it was still reading.
pub fn cuts_what_it_reads(Loaded { said, trace, .. }: &Loaded) -> Option<Explanation> {
    let goes_wrong = matches!(said.answer, Answer::Other | Answer::Refusal { .. });
    let starts_well = said.dropped.as_ref().is_none_or(|it| it.step > it.first_step);
    (said.cut_its_source && goes_wrong && starts_well).then_some(())?;
    let mut read = HashSet::new();
    let ino = trace.events.iter().find_map(|event| match event.op {
        Op::Open { ino, write: false } => {
            read.insert(ino);
            None
        }
        Op::Change(Change::Resize { ino, len: 0, .. }) => read.get(&ino).copied(),
        _ => None,
    })?;
    let summary = format!(
        "a restart still has `{}` open for reading, as a lazy load does, when its next save truncates that file",
        shown(Paths::new(&trace.base).of(ino))
    );
    found(Cause::OverwrittenInPlace, &[ino], summary, Fix::ReplaceByRename)
}

pub fn pruned_the_newest(path: &Path, ino: Ino) -> Explanation {
    let summary = format!("the job removes `{}`, and keeps an older checkpoint", shown(path));
    Explanation {
        files: vec![ino],
        ..explanation(Cause::PrunedWrongCheckpoint, summary, Fix::PruneByNumber)
    }
}

pub fn fails_when_done() -> Explanation {
    let summary =
        "a restart fails once all the steps are done, as after a kill just before the job ends";
    explanation(Cause::FailsWhenDone, summary.into(), Fix::FinishWhenDone)
}

pub fn removed_when_done(path: &Path, ino: Ino) -> Explanation {
    let summary = format!(
        "the job removes `{}` at its end, and a restart then does its work again",
        shown(path)
    );
    Explanation {
        files: vec![ino],
        ..explanation(Cause::DeletedBeforeSaving, summary, Fix::SkipWhenDone)
    }
}

/// The files that the job begins, or begins anew, after the signal.
fn begun_after_signal(evidence: &Evidence) -> Vec<Ino> {
    let later = evidence
        .trace
        .changes()
        .filter(|(event, _)| evidence.fired_at.is_some_and(|at| *event >= at));
    let (mut begun, mut written) = (Vec::new(), Vec::new());
    for (_, change) in later {
        match change {
            Change::Create { ino, .. } | Change::Resize { ino, .. } => begun.push(*ino),
            Change::Write(write)
                if begun.contains(&write.ino) || evidence.struck != Some(write.ino) =>
            {
                written.push(write.ino)
            }
            _ => {}
        }
    }
    written
}

/// A job that is told to stop writes its result, and the restart takes that for a finished job.
fn exported_unfinished(evidence: &Evidence) -> Option<Explanation> {
    let written = begun_after_signal(evidence);
    let reads_no_checkpoint = evidence
        .opened
        .as_ref()?
        .iter()
        .all(|ino| written.last() == Some(ino) && !evidence.needed.contains(ino));
    (evidence.load == Outcome::Wrong && reads_no_checkpoint).then_some(())?;
    let ino = *written.last()?;
    let summary = format!(
        "after the signal the job writes {} with its work unfinished, and the restart takes it for done",
        evidence.name(ino)
    );
    found(Cause::PublishedOnInterrupt, &[ino], summary, Fix::ExportOnlyWhenDone)
}

/// A handler writes a checkpoint of its own, which loads, and leads to another result.
fn saved_mid_step(evidence: &Evidence) -> Option<Explanation> {
    (evidence.load == Outcome::Wrong).then_some(())?;
    let ino = begun_after_signal(evidence).into_iter().rfind(|ino| evidence.is_opened(*ino))?;
    let summary = format!(
        "the signal's handler saves {} in the middle of a step, when the job's state is that of neither step",
        evidence.name(ino)
    );
    found(Cause::SavedMidStep, &[ino], summary, Fix::SaveAtStepEnd)
}

/// No restart reads the result, which must last all the same once the job has ended.
fn unsynced_result(evidence: &Evidence) -> Option<Explanation> {
    (evidence.moment() == Moment::End).then_some(())?;
    unsynced_data(evidence, |lost| lost.len().checked_sub(1))
}
