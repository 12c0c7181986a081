//! The ways in which a save recovers. Faults are tried in each way that differs from the control.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::oracle::Loaded;
use super::stage::{MOST_IN_A_ROW, Stage};
use super::subject::{Subject, opened};
use super::trial::Trial;
use crate::disk::{Hasher, Paths, Trace};
use crate::fault::{Needed, OpKind};
use crate::ledger::{Sequel, TrialId};

/// A save that recovers, and the paths that the loads around it read.
pub struct Way {
    pub sequel: Sequel,
    pub stage: Arc<Stage>,
    pub needed: Needed,
}

pub struct Ways<'a> {
    subject: &'a Subject,
    struck: Mutex<HashSet<u64>>,
    waiting: Mutex<HashMap<u64, Way>>,
}

impl<'a> Ways<'a> {
    pub fn new(subject: &'a Subject) -> Self {
        let own = signature(&subject.stage.control.trace, &subject.loads[0], &subject.needed);
        Self { subject, struck: Mutex::new([own].into()), waiting: Mutex::default() }
    }

    pub fn note(&self, id: TrialId, trial: &Trial) {
        let earlier_faults = trial.faults.len();
        let can_go_on = trial.family().interrupts() && earlier_faults < MOST_IN_A_ROW;
        let Some(stage) = trial.next_stage().filter(|_| can_go_on) else { return };
        let mut needed = self.subject.needed.clone();
        needed.add(&trial.disk, &opened(&trial.loaded, &trial.disk));
        let way = signature(&stage.control.trace, &trial.loaded, &needed);
        let sequel = Sequel { way, earlier_faults, after: id };
        let mut waiting = self.waiting.lock();
        let is_first = waiting.get(&way).is_none_or(|other| sequel < other.sequel);
        if is_first && !self.struck.lock().contains(&way) {
            waiting.insert(way, Way { sequel, stage: stage.clone(), needed });
        }
    }

    /// Takes the ways noted since the last call, in the order of their trials.
    pub fn take(&self) -> Vec<Way> {
        let mut ways: Vec<_> = self.waiting.lock().drain().map(|(_, way)| way).collect();
        self.struck.lock().extend(ways.iter().map(|way| way.sequel.way));
        ways.sort_by_key(|way| way.sequel.after);
        ways
    }
}

/// Equal for saves that do the same kinds of thing to what loads read, beginning with the same,
/// after loads that read the same. A save may write its files in any order, so no more is asked.
fn signature(trace: &Trace, before: &Loaded, needed: &Needed) -> u64 {
    let (read, inodes) = (opened(before, &trace.base), needed.inodes(trace));
    let mut paths = Paths::new(&trace.base);
    let sources: BTreeSet<_> = read.iter().map(|ino| needed.class(&paths.of(*ino))).collect();
    let read: HashSet<_> = read.into_iter().collect();
    let (mut deeds, mut seen) = (Vec::new(), HashSet::new());
    for event in &trace.events {
        let Some(change) = event.op.change() else { continue };
        paths.follow(change);
        let (ino, kind) = (change.ino(), OpKind::of(&event.op).map(|(kind, _)| kind));
        if inodes.contains(&ino) && needed.covers(&paths.of(ino)) && seen.insert((ino, kind)) {
            deeds.push(Hasher::of((kind, needed.class(&paths.of(ino)), read.contains(&ino))));
        }
    }
    Hasher::of((sources, deeds.first(), BTreeSet::from_iter(&deeds))) as u64
}
