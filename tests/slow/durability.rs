//! Every road to durability counts, its near miss does not, and errors on the way must be heeded.

use crate::support::durability::*;
use crate::support::*;

#[test]
fn ignoring_close_breaks_honest_under_nfs_alone() {
    if !lacks_python() {
        let families = "--faults enospc,error --depth standard";
        road("close-ignored", &format!("{families} --model nfs"))
            .exits(1)
            .breaks("honest/enospc atomic/enospc honest/error atomic/error");
        road("close-ignored", families).exits(0);
        // With a delegation, a close that succeeds has not waited for the server.
        road("close", &format!("--model nfs {ALL_SIX}"))
            .breaks("atomic/power durable/power atomic/torn durable/torn");
    }
}
