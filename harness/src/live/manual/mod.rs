//! Faults by hand, on a disk that stays mounted.
//!
//! A rule gives the same `Decision` that a planned fault does, so a failed fsync loses the same
//! pages, and a power cut goes through the same crash model.

mod power;
mod rule;
mod strike;

use std::collections::HashMap;
use std::sync::Arc;

pub use power::Aftermath;
pub use rule::{Armed, BadRule, CallName, Chance, Effect, Rule, Selector};

use super::Storage;
use super::{Conditions, Live, State};
use crate::crash::Model;
use crate::disk::{Disk, Ino, Paths, ROOT};
use crate::scheduler::Pace;

#[derive(Default)]
pub(super) struct ManualFaults {
    rules: Vec<Armed>,
    rules_added: u64,
    /// The disk's size in bytes, if it is limited, and how many calls did not fit.
    size: Option<u64>,
    refusals: u64,
    cuts: u64,
    paths: Paths,
    /// How many events `paths` has followed.
    followed: usize,
    /// Where each `write()` that may have another piece has got to.
    unfinished_writes: HashMap<Ino, u64>,
    backlog: power::Backlog,
}

/// What is in force.
pub struct Standing {
    pub model: Model,
    pub rules: Vec<Armed>,
    pub space: Option<SpaceLimit>,
    pub cuts: u64,
}

pub struct SpaceLimit {
    pub left: u64,
    pub refusals: u64,
}

/// Whoever injects faults into one live disk.
pub struct Operator(Arc<Live>);

impl Live {
    /// Starts a run of one process that has no planned fault and no end.
    pub fn begin_manual(self: &Arc<Self>, disk: Disk, storage: Storage) -> Operator {
        // Any of the serving threads may be the one that shortens the trace.
        crate::sys::share_one_heap();
        // A kernel that remembered names would still show them after a power cut.
        let (single_view, recording) = (false, true);
        self.begin(Conditions { disk, storage, single_view, recording, ..Conditions::plain(1) });
        self.update(|state| {
            state.manual = Some(ManualFaults::default());
            state.take_stock();
        });
        Operator(self.clone())
    }
}

impl State {
    fn manual(&mut self) -> &mut ManualFaults {
        self.manual.as_mut().expect("the run is by hand")
    }

    /// After the disk or its trace has been replaced.
    fn take_stock(&mut self) {
        let (paths, followed) = (Paths::new(&self.disk), self.trace.events.len());
        (self.manual().paths, self.manual().followed) = (paths, followed);
        // Blocks that an overwrite copies come back before long, so here it takes no space.
        self.space.rewritten = self.disk.walk(ROOT).iter().map(|(_, ino, _)| *ino).collect();
    }

    pub(super) fn manual_space_left(&self) -> Option<u64> {
        let size = self.manual.as_ref()?.size?;
        Some(size.saturating_add(self.space.freed).saturating_sub(self.space.taken))
    }

    fn count_space_afresh(&mut self) {
        (self.space.taken, self.space.freed) = (self.disk.used(), 0);
    }
}

impl Operator {
    pub fn add(&self, rule: Rule) -> Result<(), BadRule> {
        self.0.update(|state| {
            let manual = state.manual();
            manual.rules.push(Armed::new(manual.rules_added + 1, rule)?);
            manual.rules_added += 1;
            Ok(())
        })
    }

    /// Whether there was such a rule. The calls that it delays go on.
    pub fn remove(&self, number: u64) -> bool {
        self.0.update(|state| {
            state.manual().rules.extract_if(.., |rule| rule.number == number).count() > 0
        })
    }

    /// Removes every rule, and the limit on space.
    pub fn clear(&self) {
        self.0.update(|state| (state.manual().rules, state.manual().size) = (Vec::new(), None));
    }

    /// Leaves room for so many more bytes.
    pub fn limit_space(&self, free: u64) {
        self.0.update(|state| {
            state.count_space_afresh();
            let size = state.space.taken.saturating_add(free);
            (state.manual().size, state.manual().refusals) = (Some(size), 0);
        });
    }

    /// What `sync` would do, if it reached a FUSE filesystem.
    pub fn sync(&self) {
        if let Ok(mut call) = self.0.enter(0, Pace::Free) {
            call.sync_all();
        }
    }

    /// Loses all that is unsynced. With a seed, it keeps that, but for a torn write in each file.
    pub fn cut_power(&self, tear_seed: Option<u64>) -> Aftermath {
        self.0.update(|state| state.cut_power(tear_seed))
    }

    pub fn standing(&self) -> Standing {
        let mut state = self.0.state.lock();
        let (model, left) = (state.storage.model, state.manual_space_left());
        let ManualFaults { rules, refusals, cuts, .. } = &*state.manual();
        let space = left.map(|left| SpaceLimit { left, refusals: *refusals });
        Standing { model, rules: rules.clone(), space, cuts: *cuts }
    }
}
