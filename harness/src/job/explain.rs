//! The words and the rules that only a job's findings need.

use crate::crash::Moment;
use crate::explain::{Cause, Evidence, Explanation, Fix, RunKind, found, unsynced_data};
use crate::fault::Family;
use crate::judge::Outcome;

pub const JOB: RunKind = RunKind {
    control: "a restart from a checkpoint that was saved without any fault",
    end: "the job has ended",
    success: None,
    names_its_file: false,
    rule: |evidence| match evidence.fault().family() {
        Family::Control => incomplete_state(evidence),
        Family::Signal => saved_mid_step(evidence),
        Family::Power | Family::Torn => unsynced_result(evidence),
        _ => None,
    },
    of_a_job: true,
};

fn incomplete_state(evidence: &Evidence) -> Option<Explanation> {
    (evidence.load == Outcome::Wrong).then_some(())?;
    let summary = "a restart from a complete checkpoint ends with another result than an unbroken run, so the checkpoint lacks part of the job's state";
    found(Cause::IncompleteState, &[], summary.into(), Fix::SaveTrainingState)
}

/// A handler writes a checkpoint of its own, which loads, and leads to another result.
fn saved_mid_step(evidence: &Evidence) -> Option<Explanation> {
    (evidence.load == Outcome::Wrong).then_some(())?;
    let struck = evidence.struck.filter(|ino| !evidence.matters(*ino));
    let later = evidence.trace.events.get(struck.and(evidence.fired_at)?..)?;
    let ino = later
        .iter()
        .filter_map(|event| Some(event.op.write()?.ino))
        .find(|ino| evidence.matters(*ino))?;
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
