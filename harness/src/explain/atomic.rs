//! The findings that the safe saver's `atomic` would cure.

use std::collections::BTreeSet;

use super::{Evidence, Explanation, Fix};
use crate::disk::Source;

const PYTHON: &str = "`with safe.atomic(path) as temp:`";

/// `fix` in words, with the one line that applies it. `None` if there is no such line.
pub(super) fn with_line(
    fix: &Fix,
    explanation: &Explanation,
    evidence: &Evidence,
) -> Option<String> {
    let sources = Vec::from_iter(evidence.trace.events.iter().filter_map(|event| {
        let is_blamed = explanation.files.contains(&event.op.change()?.ino());
        Some((event.source.as_deref()?, is_blamed))
    }));
    (cures(fix, explanation, evidence) && can_be_wrapped(&sources, evidence)).then_some(())?;
    let (advice, import) = (fix.worded(), "`from savecheck import safe`");
    Some(if sources.is_empty() {
        format!("{advice}. In Python, {PYTHON} does that, and in Rust `savecheck_safe::atomic`")
    } else {
        format!("write to `temp` inside {PYTHON}, after {import}. By hand: {advice}")
    })
}

fn cures(fix: &Fix, explanation: &Explanation, evidence: &Evidence) -> bool {
    use Fix::*;
    let is_new = |ino| evidence.trace.base.get(ino).is_err();
    let cures = match fix {
        ReplaceByRename | TempBesideCheckpoint | RenameOverOld | CleanUpOnlyTemp | StageFile
        | StageFolder | HideTemp | RenameOnlyOnSuccess | SyncTemp | UniqueTempName
        | StageOrLock => true,
        // Not so for a log that is appended to.
        SyncBeforeReturn(_) | SyncFolder(_) => {
            explanation.files.first().copied().is_some_and(is_new)
        }
        // That takes an exchange, and does not help a load that is half way through the files.
        CommitFolder | FolderPerVersion => {
            !evidence.options.model.capabilities().has_clients && !evidence.by_reader()
        }
        _ => false,
    };
    cures && evidence.options.ranks == 1
}

/// In a job, a line such as `trainer.train()` chooses its own paths. It shows by reaching the disk
/// through several files of libraries, where a bare `torch.save` goes through one.
fn can_be_wrapped(sources: &[(&Source, bool)], evidence: &Evidence) -> bool {
    let blamed = sources.iter().filter(|(_, is_blamed)| *is_blamed);
    let lines = BTreeSet::from_iter(blamed.map(|(source, _)| &source.own));
    let of_lines = sources.iter().filter(|(source, _)| lines.contains(&source.own));
    let files = BTreeSet::from_iter(
        of_lines.filter_map(|(source, _)| Some(source.library.as_ref()?.rsplit_once(':')?.0)),
    );
    let is_in_use = files.iter().any(|file| file.starts_with("safe/_"));
    !is_in_use && (evidence.kind.names_its_file || files.len() <= 1)
}
