//! What the quick and the slow tests of stored share.

use crate::support::*;

/// Written by the first release. They are never regenerated: users have files like them.
pub fn samples() -> Lab {
    let lab = Lab::new();
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/format-1/.");
    lab.finish(lab.command("cp").args(["-r", folder, "."])).exits(0);
    lab
}
