//! What the quick and the slow tests of backends share.

use crate::support::*;

pub fn lacks_ptrace() -> bool {
    lacks("ptrace", works("ptrace without namespaces"))
}
