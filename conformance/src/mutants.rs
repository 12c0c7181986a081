//! Models that are wrong on purpose. The suite fails unless it catches each.

use savecheck_harness::crash::{Model, Unit, Units};
use savecheck_harness::disk::{Change, Op, ROOT, SyncScope};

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
        swapped("all metadata is stored at once", TooStrict, Model::Nfs),
        altered("fdatasync stores nothing", TooLoose, |units| ignore_syncs(units, SyncScope::Data)),
        altered("O_SYNC stores nothing", TooLoose, |units| {
            ignore_syncs(units, SyncScope::LastWrite)
        }),
        swapped("names are stored in any order", TooLoose, Model::Posix),
    ];
    mutants.push(match filesystem {
        Model::Btrfs => altered("fsync commits earlier renames", TooStrict, syncs_commit_renames),
        _ => altered("fsync overtakes earlier renames", TooLoose, file_syncs_skip_renames),
    });
    if filesystem == Model::Ext4 {
        mutants.push(swapped("a length waits for its data", TooStrict, Model::Xfs));
    }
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

fn renames<'a>(units: &'a mut Units) -> impl Iterator<Item = &'a mut Unit> {
    let events = &units.trace.events;
    units
        .all
        .iter_mut()
        .filter(|unit| matches!(events[unit.first].op, Op::Change(Change::Rename { .. })))
}

fn rename_is_stored(units: &mut Units) {
    renames(units).for_each(|unit| unit.forced_by = Some(unit.first));
}

fn syncs_commit_renames(units: &mut Units) {
    let events = &units.trace.events;
    for unit in renames(units) {
        unit.forced_by =
            (unit.first..events.len()).find(|&at| matches!(events[at].op, Op::Sync { .. }));
    }
}

fn file_syncs_skip_renames(units: &mut Units) {
    let events = &units.trace.events;
    for unit in renames(units) {
        unit.forced_by.take_if(|by| events[*by].op.ino() != ROOT);
    }
}

fn ignore_syncs(units: &mut Units, ignored: SyncScope) {
    for unit in &mut units.all {
        unit.forced_by.take_if(
            |by| matches!(units.trace.events[*by].op, Op::Sync { scope, .. } if scope == ignored),
        );
    }
}
