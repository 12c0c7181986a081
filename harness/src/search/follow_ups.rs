//! Which follow-up saves get faults of their own: each that does something unlike the control.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::disk::{Hasher, Paths, Trace};
use crate::execute::Trial;
use crate::fault::{Needed, OpKind};
use crate::ledger::{Chain, TrialId};
use crate::record::{Loaded, MOST_IN_A_ROW, Recording, Target, opened};

/// A save that recovers, and the paths that the loads around it read.
pub struct NextSave {
    pub chain: Chain,
    pub target: Arc<Target>,
    pub needed: Needed,
}

pub struct FollowUps<'a> {
    recording: &'a Recording<'a>,
    struck: Mutex<HashSet<u64>>,
    waiting: Mutex<HashMap<u64, NextSave>>,
}

impl<'a> FollowUps<'a> {
    pub fn new(recording: &'a Recording<'a>) -> Self {
        let own =
            signature(&recording.target.control.trace, &recording.loads[0], &recording.needed);
        Self { recording, struck: Mutex::new([own].into()), waiting: Mutex::default() }
    }

    pub fn note(&self, id: &TrialId, trial: &Trial) {
        let earlier_faults = trial.faults.len();
        let can_go_on = trial.family().interrupts() && earlier_faults < MOST_IN_A_ROW;
        let Some(target) = trial.next_target().filter(|_| can_go_on) else { return };
        let mut needed = self.recording.needed.clone();
        needed.add(&trial.disk, &opened(&trial.loaded, &trial.disk));
        let signature = signature(&target.control.trace, &trial.loaded, &needed);
        let chain = Chain { signature, earlier_faults, after: id.clone() };
        let mut waiting = self.waiting.lock();
        let is_first = waiting.get(&signature).is_none_or(|other| chain < other.chain);
        if is_first && !self.struck.lock().contains(&signature) {
            waiting.insert(signature, NextSave { chain, target: target.clone(), needed });
        }
    }

    /// Takes the saves noted since the last call, in the order of their trials.
    pub fn take(&self) -> Vec<NextSave> {
        let mut saves: Vec<_> = self.waiting.lock().drain().map(|(_, next)| next).collect();
        self.struck.lock().extend(saves.iter().map(|next| next.chain.signature));
        saves.sort_by(|a, b| a.chain.after.cmp(&b.chain.after));
        saves
    }
}

/// Equal for saves that do the same kinds of thing to what loads read, beginning with the same,
/// after loads that read the same. A save may write its files in any order, so no more is asked.
fn signature(trace: &Trace, before: &Loaded, needed: &Needed) -> u64 {
    let (read, inodes) = (opened(before, &trace.base), needed.inodes(trace));
    let mut paths = Paths::new(&trace.base);
    let sources: BTreeSet<_> = read.iter().map(|ino| needed.class(&paths.of(*ino))).collect();
    let read: HashSet<_> = read.into_iter().collect();
    let (mut calls, mut seen) = (Vec::new(), HashSet::new());
    for event in &trace.events {
        let Some(change) = event.op.change() else { continue };
        paths.follow(change);
        let (ino, kind) = (change.ino(), OpKind::of(&event.op).map(|(kind, _)| kind));
        if inodes.contains(&ino) && needed.covers(&paths.of(ino)) && seen.insert((ino, kind)) {
            calls.push(Hasher::of((kind, needed.class(&paths.of(ino)), read.contains(&ino))));
        }
    }
    Hasher::of((sources, calls.first(), BTreeSet::from_iter(&calls))) as u64
}
