//! What a run has promised, and what a load gave. This is all that later stages know of a run's kind.

use std::sync::Arc;

use super::cache::Observed;
use super::save::{SaveResult, Saved};
use super::target::Target;
use crate::disk::{Disk, Ino};
use crate::error::Result;
use crate::explain::{Explanation, RunKind};
use crate::fault::{Aim, Family, Fault};
use crate::history::Answer;
use crate::ledger::Setback;
use crate::sandbox::Exit;
use crate::training::Dropped;
use crate::workload::{Difference, Runner};

pub trait Oracle: Send + Sync {
    /// Runs the save of `target` under `aim`. The result says what that run has acknowledged.
    fn save(
        &self,
        runner: Runner,
        target: &Target,
        aim: Option<Aim>,
    ) -> Result<Observed<SaveResult>>;

    /// What a load gives, and whether `aim` struck it.
    fn load(&self, load: Load, aim: Option<Aim>) -> Result<(Loaded, bool)>;

    /// What `saved` has given by itself, if it needs no load to be judged.
    fn own_result(&self, _load: Load, _saved: &Saved, _fault: &Fault) -> Result<Option<Loaded>> {
        Ok(None)
    }

    /// What only the whole trial shows of `loaded`, and what further loads show of its cause.
    fn review(&self, _: Load, _: &Target, _: &Saved, _: &Fault, _: &Loaded) -> Result<Review> {
        Ok(Review::default())
    }

    /// What a load that raced with the save gave. `afterwards` is the load of what the race left.
    fn reader(&self, runner: Runner, exits: &[Exit], afterwards: &Reading) -> Reading;

    fn load_kind(&self) -> LoadKind;

    fn run_kind(&self) -> &'static RunKind;
}

/// A load to be run, after a fault of `family` has left `disk`.
#[derive(Clone, Copy)]
pub struct Load<'a> {
    pub runner: Runner<'a>,
    pub use_cache: bool,
    pub family: Family,
    pub disk: &'a Disk,
}

/// What a load can show.
#[derive(Clone, Copy, Debug)]
pub struct LoadKind {
    /// It goes on with the work that is left, so it is its own recovery and no save follows it.
    pub resumes: bool,
    /// Wrong content would show in what it gives.
    pub checks_content: bool,
    /// So would a save that reports success and has left something wrong.
    pub checks_success: bool,
}

impl LoadKind {
    pub const PLAIN: Self = Self { resumes: false, checks_content: true, checks_success: true };
}

#[derive(Clone, Default)]
pub struct Review {
    pub setback: Option<Setback>,
    /// Whether `atomic` is broken, and by the explanation's cause alone.
    pub breaks_atomic: bool,
    pub explanation: Option<Explanation>,
    /// A true explanation, for which the common rules may have a better name.
    pub last_resort: Option<Explanation>,
}

pub type Loaded = Observed<Reading>;

/// What a load gave, and what it said.
#[derive(Clone)]
pub struct Reading {
    pub answer: Answer,
    pub message: String,
    pub differences: Vec<Difference>,
    /// Whether it gives something else when folders are listed the other way round.
    pub depends_on_order: bool,
    /// Its content is wrong, but a flaw that the control has shown would make it so anyway.
    pub is_uncertain: bool,
    /// For a load that has gone on with the work and ended well: that run, as a save.
    pub resumed: Option<Arc<SaveResult>>,
    /// What such a load has not restored.
    pub dropped: Option<Dropped>,
    /// Whether it has emptied a file that it still had open for reading.
    pub cut_its_source: bool,
}

impl Reading {
    pub fn new(answer: Answer, message: impl Into<String>) -> Self {
        Self {
            answer,
            message: message.into(),
            differences: Vec::new(),
            depends_on_order: false,
            is_uncertain: false,
            resumed: None,
            dropped: None,
            cut_its_source: false,
        }
    }
}

/// The files and links of `disk` that a load like this one opens.
pub fn opened<T>(loaded: &Observed<T>, disk: &Disk) -> Vec<Ino> {
    loaded.questions.iter().flat_map(|questions| questions.bodies(disk)).collect()
}
