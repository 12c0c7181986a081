//! Where a flaw is in a library, its user cannot apply the fix. This is what that user can do.

use super::{Cause, Evidence, Explanation};

/// As the Python worker marks a library's line in a source.
const IN_LIBRARY: &str = "in ";
const SAFE_SAVER: &str = "save through savecheck.safe, which has adapters for common trainers";

fn way_round(cause: Cause) -> Option<String> {
    use Cause::*;
    let own = match cause {
        MovedAcrossFilesystems => "set TMPDIR to a folder on the checkpoint's filesystem",
        VisibleBeforeComplete | NotCommittedTogether | PointerBeforeData => {
            "keep two checkpoints in folders of their own, and resume from the one before when the newest is not complete"
        }
        OverwrittenInPlace | DeletedBeforeSaving => {
            "give the library a new name each time, and rename or remove the old one yourself"
        }
        NoFileSync | NoFolderSync => {
            "fsync the files and their folder yourself once the library has returned, and keep the checkpoint before until then"
        }
        NoChecksum | SwallowedDamage => {
            "store a list of the files with their checksums, and check it before resuming"
        }
        SwallowedError | IgnoredShortWrite | IgnoredClose | RetriedSync => {
            "load the checkpoint back before removing the one before"
        }
        _ => return None,
    };
    Some(format!("{own}; or {SAFE_SAVER}"))
}

/// A library that only writes a file where it is told to has no flaw: the fix is then the user's.
pub(super) fn put_way_round_first(
    mut explanation: Explanation,
    evidence: &Evidence,
) -> Explanation {
    let blamed =
        evidence.trace.events.iter().filter(|event| explanation.files.contains(&event.op.ino()));
    let sources: Vec<_> = blamed
        .filter(|event| event.op.change().is_some())
        .map(|event| event.source.as_deref())
        .collect();
    let is_librarys = |source: &Option<&str>| {
        source
            .is_some_and(|it| it.starts_with(IN_LIBRARY) || it.contains(&format!(", {IN_LIBRARY}")))
    };
    let is_lone_file = !evidence.is_job && evidence.read.len() <= 1;
    if let (Some(way), Some(fix)) = (way_round(explanation.cause), &mut explanation.fix)
        && !sources.is_empty()
        && sources.iter().all(is_librarys)
        && (!is_lone_file || explanation.cause == Cause::MovedAcrossFilesystems)
    {
        *fix = format!("{way}. In the library: {fix}");
    }
    explanation
}
