//! Models that are wrong on purpose. The suite fails unless it catches each.

use savecheck_harness::crash::{Model, Units};
use savecheck_harness::disk::{Change, Op, SyncScope};

use crate::judge::Candidate;

#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    /// It must forbid a state that the kernel leaves.
    TooStrict,
    /// It must break a guarantee that the kernel keeps.
    TooLoose,
}

pub struct Mutant {
    pub claim: &'static str,
    pub flaw: Flaw,
    pub candidate: Candidate,
}

pub fn mutants(filesystem: Model) -> Vec<Mutant> {
    use Flaw::*;
    let altered = |claim, flaw, alter| Mutant {
        claim,
        flaw,
        candidate: Candidate { model: filesystem, alter },
    };
    let swapped = |claim, flaw, model| Mutant { claim, flaw, candidate: Candidate::real(model) };
    let mut mutants = vec![
        altered("a rename syncs its file", TooStrict, rename_syncs_file),
        altered("a rename is stored at once", TooStrict, rename_is_stored),
        swapped("close stores the file", TooStrict, Model::Nfs),
        altered("fdatasync stores nothing", TooLoose, |units| ignore_syncs(units, SyncScope::Data)),
        altered("O_SYNC stores nothing", TooLoose, |units| {
            ignore_syncs(units, SyncScope::LastWrite)
        }),
        swapped("names are stored in any order", TooLoose, Model::Posix),
    ];
    mutants.push(match filesystem {
        Model::Ext4 => swapped("a length waits for its data", TooStrict, Model::Xfs),
        Model::Btrfs => swapped("fsync commits earlier renames", TooStrict, Model::Ext4),
        _ => swapped("fsync overtakes earlier renames", TooLoose, Model::Btrfs),
    });
    mutants
}

fn rename_syncs_file(units: &mut Units) {
    for (index, change) in units.trace.changes() {
        if let Change::Rename { ino, .. } = change {
            let writes =
                units.all.iter_mut().filter(|unit| unit.ino == *ino && !unit.is_metadata());
            writes.for_each(|unit| unit.forced_by = unit.forced_by.or(Some(index)));
        }
    }
}

fn rename_is_stored(units: &mut Units) {
    for unit in &mut units.all {
        if let Op::Change(Change::Rename { .. }) = units.trace.events[unit.first].op {
            unit.forced_by = Some(unit.first);
        }
    }
}

fn ignore_syncs(units: &mut Units, ignored: SyncScope) {
    for unit in &mut units.all {
        unit.forced_by.take_if(
            |by| matches!(units.trace.events[*by].op, Op::Sync { scope, .. } if scope == ignored),
        );
    }
}
