//! The saves without faults that follow a trial. Each is judged like any other save.

use std::sync::Arc;

use crate::fault::Fault;
use crate::judge::{Guarantee, Outcome, SaveOutcome, breaks_without_fault};
use crate::record::{Loaded, Target};

/// A save on what the load before it left, and its own load. A further fault can strike it.
#[derive(Clone)]
pub struct FollowUp {
    pub target: Arc<Target>,
    pub loaded: Loaded,
}

/// Which saves follow the load of a trial. None follows one that went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Then {
    Stop,
    /// Those that test `recoverable`, if the trial needs a recovery.
    Recover,
    /// At least one, for the next fault to strike.
    GoOn,
    /// As `GoOn`, for as long as one could show this guarantee broken and none has.
    Until(Guarantee),
}

impl FollowUp {
    pub fn outcomes(&self) -> (SaveOutcome, Outcome) {
        let (saved, none) = (&self.target.control, &Fault::default());
        let expected = self.target.history(saved, false).expected(none);
        (saved.result.outcome, expected.outcome(self.loaded.said.answer, none))
    }

    pub fn breaks(&self, guarantee: Guarantee) -> bool {
        let (save, load) = self.outcomes();
        breaks_without_fault(guarantee, save, load)
    }

    pub fn works(&self) -> bool {
        !self.breaks(Guarantee::Recoverable)
    }
}
