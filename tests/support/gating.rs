//! What the quick and the slow tests of gating share.

use crate::support::*;

/// Keeps the results of a run of `save` in the folder `name`.
pub fn record(lab: &Lab, name: &str, save: &str, flags: &str) -> Done {
    let done = lab.run(save, CAT, flags);
    std::fs::rename(lab.path("savecheck-out"), lab.path(name)).unwrap();
    done
}
