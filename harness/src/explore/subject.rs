//! What is known of a workload once it has run without faults.

use std::sync::Arc;

use super::oracle::{Loaded, References};
use super::save::Saved;
use super::stage::Stage;
use crate::crash::Model;
use crate::disk::{Disk, Ino, ROOT};
use crate::explain::TempNames;
use crate::fault::{Masking, Needed, Planner, StableWords, commits, inquiry_sites, sites};
use crate::workload::FOLDER;

pub struct Subject {
    /// The save under test.
    pub stage: Arc<Stage>,
    pub references: References,
    /// The loads before and after it.
    pub loads: [Loaded; 2],
    pub needed: Needed,
    pub temp_names: TempNames,
    pub words: Arc<StableWords>,
    /// The load goes on to save, as a job that resumes does. No save can follow what it leaves.
    pub load_moves_on: bool,
    /// Whether the save does otherwise in fresh processes than in forks.
    pub forks_differ: bool,
    pub nodes: usize,
}

/// The files and links of `disk` that a load like this one opens.
pub fn opened(loaded: &Loaded, disk: &Disk) -> Vec<Ino> {
    loaded.questions.iter().flat_map(|questions| questions.bodies(disk)).collect()
}

impl Subject {
    pub fn new(
        stage: Stage,
        references: References,
        loads: [Loaded; 2],
        temp_names: TempNames,
        words: Arc<StableWords>,
        load_moves_on: bool,
    ) -> Self {
        let mut needed = Needed::nothing(&words);
        for loaded in &loads {
            needed.add(&loaded.trace.base, &opened(loaded, &loaded.trace.base));
        }
        Self {
            stage: Arc::new(stage),
            references,
            loads,
            needed,
            temp_names,
            words,
            load_moves_on,
            forks_differ: false,
            nodes: 1,
        }
    }

    pub fn planner<'a>(
        &self,
        saved: &'a Saved,
        needed: &Needed,
        model: Model,
        ranks: usize,
    ) -> Planner<'a> {
        let needed = needed.inodes(&saved.trace);
        Planner {
            units: saved.units(model),
            sites: sites(&saved.trace, &self.words, Masking::Random),
            inquiries: inquiry_sites(&saved.trace, &self.words, Masking::Random),
            nodes: self.nodes,
            commits: commits(&saved.trace, &needed, &[]),
            needed,
            saved: &saved.disk,
            folder: saved.disk.find(FOLDER).unwrap_or(ROOT),
            opened: opened(&self.loads[1], &saved.disk).into_iter().collect(),
            ranks,
        }
    }
}
