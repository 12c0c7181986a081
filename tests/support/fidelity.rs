//! What the quick and the slow tests of fidelity share.

use crate::support::*;

pub const BYTES: &str = "
import ctypes, fcntl, mmap, multiprocessing, os, pathlib
def state(version): return bytes([version]) * 12000
def load(dir): return (dir / 'weights').read_bytes()
def in_two_parts(state, path):
    with open(path, 'wb', 0) as file:
        file.write(state[:7])
        file.write(state[7:])
";

pub const RIVALS: &str = "--faults concurrent --races rivals --depth quick";

pub fn judged(workload: &str, flags: &str) -> Done {
    Lab::new().python(&format!("{BYTES}{workload}"), &[], flags)
}

/// The flag for each backend that can run every plan here.
pub fn backends() -> Vec<&'static str> {
    let fuse = !lacks("FUSE", works("fuse with namespaces"));
    let ptrace = !lacks("ptrace", works("ptrace without namespaces"));
    let all = [(fuse, "--backend fuse"), (ptrace, "--backend ptrace")].into_iter();
    all.filter(|(works, _)| *works && !lacks_python()).map(|(_, flag)| flag).collect()
}
