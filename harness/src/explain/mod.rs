//! Says in plain words what went wrong in a trial, and what to change.
//!
//! A rule reads a cause and a fix off the trace, and `triage` then tests that guess. Where no rule
//! fits, the cause is `unknown` and only the facts are given.

mod atomic;
mod describe;
mod evidence;
mod faults;
mod fix;
mod library;
mod names;
mod operations;
mod order;
mod phrase;
mod races;
mod recovery;
mod state;
mod storage;
#[cfg(test)]
mod tests;
mod unaided;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use describe::describe;
pub use evidence::{Evidence, Probed, RunKind, actor_name, litter};
pub use faults::unsynced_data;
pub use fix::Fix;
pub use names::{Masks, TempNames};
pub use operations::{Mark, Operation, Span, operations, timeline};
pub use state::{differences, not_restored};
pub use storage::ordered_by_listing;

use crate::disk::Ino;
use crate::fault::{Derivation, Family};
use crate::judge::{Guarantee, Outcome, SaveOutcome, Witness};

/// The root cause of a finding.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Cause {
    OverwrittenInPlace,
    MovedAcrossFilesystems,
    DeletedBeforeSaving,
    VisibleBeforeComplete,
    PointerBeforeData,
    NotCommittedTogether,
    PartialAppend,
    NoFileSync,
    NoFolderSync,
    SwallowedError,
    IgnoredShortWrite,
    RetriedSync,
    IgnoredClose,
    SharedTempName,
    SharedFile,
    NoBarrier,
    PrunedUnderReader,
    NoChecksum,
    SwallowedDamage,
    BlockedByLitter,
    UnsupportedCall,
    StaleView,
    OrderedByTime,
    OrderedByListing,
    IncompleteState,
    PrunedWrongCheckpoint,
    WrongCheckpointChosen,
    StaleFile,
    LostUpdate,
    BlockedByDamage,
    LiveBuffers,
    ReturnsEarly,
    PublishedOnInterrupt,
    SavedMidStep,
    EndlessWait,
    RanksDisagree,
    NeverResumes,
    TooMuchLost,
    StartsDifferently,
    FailsWhenDone,
    DependsOnPath,
    DependsOnRanks,
    DiskNotShared,
    UnpagedListing,
    Unknown,
}

impl Cause {
    /// Whether a move from another filesystem, which is a copy, would look like this.
    pub fn may_be_a_move(self) -> bool {
        matches!(
            self,
            Self::OverwrittenInPlace | Self::DeletedBeforeSaving | Self::VisibleBeforeComplete
        )
    }

    /// Whether this cause blames certain files, as the fault left them, for the bad load.
    pub fn lies_in_its_files(self) -> bool {
        use Cause::*;
        matches!(
            self,
            OverwrittenInPlace
                | MovedAcrossFilesystems
                | DeletedBeforeSaving
                | VisibleBeforeComplete
                | PointerBeforeData
                | NotCommittedTogether
                | PartialAppend
                | NoFileSync
                | SharedFile
                | SharedTempName
                | IgnoredShortWrite
        )
    }
}

#[derive(Clone)]
pub struct Explanation {
    pub cause: Cause,
    pub summary: String,
    pub fix: Option<Fix>,
    /// The files whose operations matter.
    pub files: Vec<Ino>,
}

impl Explanation {
    /// The fix in words, for the storage under test and for whoever can apply it.
    pub fn advice(&self, evidence: &Evidence) -> Option<String> {
        let fix = self.fix.clone()?.on(evidence.options.storage());
        let without_a_line = || match library::users_fix(self, evidence) {
            Some(own) => format!("{own}. In the library: {}", fix.worded()),
            None => fix.worded(),
        };
        Some(atomic::with_line(&fix, self, evidence).unwrap_or_else(without_a_line))
    }
}

pub fn found(cause: Cause, files: &[Ino], summary: String, fix: Fix) -> Option<Explanation> {
    Some(Explanation { cause, summary, fix: Some(fix), files: files.into() })
}

pub type Rule = fn(&Evidence) -> Option<Explanation>;

/// The first rule that fits.
pub fn explain(evidence: &Evidence) -> Explanation {
    let rules: &[Rule] = match evidence.fault().family() {
        _ if evidence.witness == Witness::FollowUp => &[
            recovery::damage_is_reused,
            recovery::blocked_by_damage,
            recovery::appended_to_damage,
            recovery::blocked_by_litter,
            recovery::blocked_by_half_a_save,
        ],
        _ if evidence.save == SaveOutcome::Hung || evidence.load == Outcome::Hung => {
            &[unaided::endless_wait]
        }
        _ if matches!(evidence.fault().derived, Some(Derivation::LoadError(_))) => {
            &[faults::ranks_disagree]
        }
        _ if evidence.probed.acknowledged_early => &[unaided::acknowledged_early],
        Family::Control => &[
            unaided::acknowledged_early,
            unaided::stale_file,
            unaided::pruned_the_newest,
            races::shared_file,
            races::lost_update,
            unaided::older_chosen,
            evidence.kind.rule,
            unaided::incomplete_state,
        ],
        Family::Stall => &[unaided::live_buffers],
        Family::Truncate | Family::Corrupt => &[faults::unnoticed_damage],
        // A version that was synced can still be hidden or destroyed by the save after it.
        Family::Power | Family::Torn if evidence.guarantee == Guarantee::Durable => &[
            faults::skipped_sync,
            faults::no_file_sync,
            evidence.kind.rule,
            faults::no_folder_sync,
            order::pointer_before_data,
            order::in_place,
            order::deleted_first,
            order::mixed_versions,
            order::unfinished,
            order::named_before_written,
            order::temp_is_loaded,
        ],
        Family::Power | Family::Torn => &[
            faults::skipped_sync,
            order::pointer_before_data,
            order::in_place,
            faults::no_file_sync,
            order::deleted_first,
            order::mixed_versions,
            faults::no_folder_sync,
            order::unfinished,
            order::named_before_written,
            order::temp_is_loaded,
        ],
        Family::Concurrent => &[
            races::no_barrier,
            races::shared_file,
            races::taken_temp,
            races::lost_update,
            order::pointer_before_data,
            order::in_place,
            order::deleted_first,
            order::mixed_versions,
            races::pruned_under_reader,
            order::unfinished,
            order::named_before_written,
        ],
        _ => &[
            faults::ignored_failure,
            faults::published_despite_failure,
            faults::pruned_despite_failure,
            faults::published_on_interrupt,
            evidence.kind.rule,
            order::pointer_before_data,
            order::in_place,
            order::deleted_first,
            order::deleted_on_failure,
            order::mixed_versions,
            order::unfinished,
            order::named_before_written,
            order::temp_is_loaded,
            faults::published_before_closed,
        ],
    };
    let first: [Rule; 10] = [
        storage::on_another_node,
        storage::unsupported_call,
        storage::ordered_by_time,
        |evidence| {
            storage::ordered_by_listing(evidence)
                .filter(|_| evidence.faults[0].family() == Family::Control)
        },
        storage::stale_view,
        storage::empty_folder,
        storage::renamed_in_pieces,
        storage::lost_with_its_node,
        races::written_by_two_ranks,
        evidence.kind.first_rule,
    ];
    let mut rules = first.iter().chain(rules).chain([&(storage::ordered_by_listing as Rule)]);
    rules.find_map(|rule| rule(evidence)).unwrap_or_else(|| evidence.unexplained())
}
