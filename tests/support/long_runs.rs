//! What the quick and the slow tests of long runs share.

use crate::support::*;

pub const VERSIONS: &str = "def state(version): return b'%d' % version * 3000
def load(dir): return (dir / 'model').read_bytes()
import os, threading, time
FIXED = 'FIXED' in os.environ
";

/// The workload as it is, and with `FIXED` set.
pub fn flawed_and_fixed(source: &str, flags: &str) -> [Done; 2] {
    let source = format!("{VERSIONS}{source}");
    [&[][..], &[("FIXED", "1")]]
        .map(|env| Lab::new().python(&source, env, &format!("--depth quick {flags}")))
}

pub fn backends() -> impl Iterator<Item = &'static str> {
    ["auto", "ptrace"]
        .into_iter()
        .filter(|it| *it == "auto" || !lacks("ptrace", works("ptrace without namespaces")))
}
