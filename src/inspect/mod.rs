//! Checks the checkpoints that are on a disk already. Nothing here writes, or runs what it reads.

mod checkpoint;
mod contents;
mod frameworks;
mod listing;
mod names;
mod newest;
mod walk;

use std::path::{Path, PathBuf};

pub use checkpoint::{Checkpoint, Remark, Status};
use rayon::prelude::*;
use walk::Found;

pub struct Inspection {
    pub checkpoints: Vec<Checkpoint>,
    /// The checkpoint to resume from in each folder that has any, the last one saved first.
    pub newest: Vec<PathBuf>,
    /// What saves that did not end have left.
    pub leftovers: Vec<PathBuf>,
    /// How many files outside the checkpoints have another format.
    pub others: usize,
}

pub fn inspect(path: &Path) -> Inspection {
    let Found { candidates, leftovers } = walk::find(path);
    let checked: Vec<_> = candidates.par_iter().map(contents::check).collect();
    let others = checked.iter().filter(|it| it.is_none()).count();
    let mut checkpoints = Vec::from_iter(checked.into_iter().flatten());
    newest::compare_with_older(&mut checkpoints);
    Inspection { newest: newest::of_each_run(&checkpoints), checkpoints, leftovers, others }
}
