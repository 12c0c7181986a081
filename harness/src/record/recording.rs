//! What is known of the user's code once it has run without faults.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::oracle::{Loaded, Oracle, opened};
use super::save::Saved;
use super::target::{MOST_IN_A_ROW, Target};
use crate::crash::Model;
use crate::disk::{Ino, Op, ROOT};
use crate::explain::TempNames;
use crate::fault::{
    Family, Masking, Needed, OpKind, Planner, Site, StableWords, Treatments, commits,
    inquiry_sites, sites, stood_for,
};
use crate::history::{Ack, before_exit};
use crate::ledger::{Doubt, Gap};
use crate::report::{Note, Outline};
use crate::sample::Effort;
use crate::workload::{FOLDER, Runner};

/// The later stages only read it. They see its oracle as a `dyn Oracle`.
pub struct Recording<'a, O: ?Sized = dyn Oracle> {
    /// How trials are run: in forks or afresh, and with which order of listings.
    pub runner: Runner<'a>,
    /// The save under test.
    pub target: Arc<Target>,
    /// What the trial without a fault judges, if that is not a new run of the target.
    pub control: Option<Arc<Saved>>,
    /// Whether the oracle allows for a flaw in the control, so that other faults can still be tried.
    pub allows_for_control: bool,
    /// The save whose checkpoint damage and read errors strike, if that is not the whole target.
    pub finished: Option<Arc<Saved>>,
    /// The loads before and after that save.
    pub loads: [Loaded; 2],
    /// The load goes on to save, so a follow-up starts from the disk as it was before the load.
    pub load_moves_on: bool,
    pub needed: Needed,
    pub temp_names: TempNames,
    pub words: Arc<StableWords>,
    /// Empty unless the target saves several.
    pub checkpoints: Vec<Checkpoint>,
    pub sampling: Sampling,
    /// Why the recording is not whole, if it is not. That is a gap in every family.
    pub gap: Option<Gap>,
    /// What rules out a pass, whatever the trials show.
    pub doubts: Vec<Doubt>,
    pub outline: Option<Outline>,
    pub notes: BTreeSet<Note>,
    pub oracle: O,
}

/// Where one save is over and the next has not begun.
pub struct Checkpoint {
    pub at: Ack,
    /// As a user knows it.
    pub name: String,
    /// Whether the program itself reported it as saved.
    pub is_reported: bool,
}

/// What a run whose trials are costly can leave out. The default leaves out nothing.
pub struct Sampling {
    /// The families other than `kill` get this many times fewer samples than the depth gives.
    pub divisor: usize,
    /// Files that are written just as another is. Their first and last bytes are only sampled.
    pub routine: HashSet<Ino>,
    /// How a load and a retry treat the save's files, if it has many that it treats alike.
    pub treated_elsewhere: Option<Treatments>,
    /// Whether the power is also cut after a failure of this operation that the save survives.
    pub cuts_after: fn(&Op) -> bool,
    /// The most runs that are struck one after the other.
    pub in_a_row: usize,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            divisor: 1,
            routine: HashSet::new(),
            treated_elsewhere: None,
            cuts_after: |_| true,
            in_a_row: MOST_IN_A_ROW,
        }
    }
}

impl<'a, O> Recording<'a, O> {
    pub fn new(
        runner: Runner<'a>,
        target: Target,
        loads: [Loaded; 2],
        temp_names: TempNames,
        words: Arc<StableWords>,
        oracle: O,
    ) -> Self {
        let mut needed = Needed::nothing(&words);
        for loaded in &loads {
            needed.add(&loaded.trace.base, &opened(loaded, &loaded.trace.base));
        }
        Self {
            runner,
            target: Arc::new(target),
            control: None,
            allows_for_control: false,
            finished: None,
            loads,
            load_moves_on: false,
            needed,
            temp_names,
            words,
            checkpoints: Vec::new(),
            sampling: Sampling::default(),
            gap: None,
            doubts: Vec::new(),
            outline: None,
            notes: BTreeSet::new(),
            oracle,
        }
    }
}

impl Recording<'_> {
    pub fn effort(&self, family: Family) -> Effort {
        let effort = self.runner.scenario.options.effort();
        let divisor = if family == Family::Kill { 1 } else { self.sampling.divisor };
        Effort { trials: effort.trials / divisor, ..effort }
    }

    pub fn planner<'a>(&'a self, saved: &'a Saved, needed: &Needed, model: Model) -> Planner<'a> {
        let (trace, run) = (&saved.trace, &saved.result.acknowledged);
        let (inodes, options) = (needed.inodes(trace), &self.runner.scenario.options);
        let elsewhere = self.sampling.treated_elsewhere.as_ref();
        let stood_for =
            elsewhere.map(|it| stood_for(trace, needed, &inodes, it)).unwrap_or_default();
        let mut commits = commits(trace, &inodes, &before_exit(&run.acks));
        commits.retain(|commit| !stood_for.contains(&trace.events[commit.event].op.ino()));
        Planner {
            units: saved.units(model),
            sites: sites(trace, &self.words, Masking::Random),
            inquiries: inquiry_sites(trace, &self.words, Masking::Random),
            nodes: options.nodes,
            commits,
            stood_for,
            needed: inodes,
            staged: needed.staged(trace),
            saved: &saved.disk,
            folder: saved.disk.find(FOLDER).unwrap_or(ROOT),
            opened: opened(&self.loads[1], &saved.disk).into_iter().collect(),
            ranks: options.ranks,
            signals: &options.signals,
            work: &saved.result.course.work,
            routine: self.sampling.routine.clone(),
            load_sites: Vec::new(),
        }
    }

    /// Where each rank of a load on several first opens or reads each file of the checkpoint.
    pub fn load_sites(&self) -> Vec<Site> {
        let trace = &self.loads[1].trace;
        let sites = sites(trace, &self.words, Masking::Random).into_iter().zip(&trace.events);
        let sites = sites
            .filter(|(_, event)| trace.base.get(event.op.ino()).is_ok())
            .filter_map(|(site, _)| site);
        sites.filter(|site| matches!(site.kind, OpKind::OpenToRead | OpKind::Read)).collect()
    }
}
