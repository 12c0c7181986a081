//! Where a flaw is in a library, its user cannot apply the fix. This is what that user can do.

use super::{Cause, Evidence, Explanation};
use crate::disk::Event;

const SAFE_SAVER: &str = "save through savecheck.safe: `safe.protect(trainer)` for Hugging Face and Lightning, `safe.dcp` for DCP, or `safe.atomic` around a call whose path you choose";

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

/// What the user can do, if every change to the blamed files is a library's.
pub(super) fn users_fix(explanation: &Explanation, evidence: &Evidence) -> Option<String> {
    let is_blamed = |event: &&Event| {
        event.op.change().is_some_and(|change| explanation.files.contains(&change.ino()))
    };
    let mut blamed = evidence.trace.events.iter().filter(is_blamed).peekable();
    let is_librarys = blamed.peek().is_some()
        && blamed.all(|event| event.source.as_ref().is_some_and(|it| it.library.is_some()));
    // A library that only writes one file where it is told to has no flaw.
    let is_as_told = evidence.kind.names_its_file
        && evidence.read.len() <= 1
        && explanation.cause != Cause::MovedAcrossFilesystems;
    // Every request to a bucket comes from its client's code, whoever has asked for it.
    way_round(explanation.cause)
        .filter(|_| is_librarys && !is_as_told && !evidence.masks.of_a_bucket)
}
