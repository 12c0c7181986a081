//! Ranks, rivals and readers.

use crate::support::races::*;
use crate::support::*;

#[test]
fn a_reader_sees_a_file_that_is_written_in_place_and_not_one_behind_a_lock() {
    if lacks_scheduling() {
        return;
    }
    let flags = "--faults concurrent --races reader";
    run(IN_PLACE, CAT, flags).exits(1).breaks("atomic/concurrent detectable/concurrent");
    for reader in ["flock -s 9", "flock -n -s 9"] {
        run(
            &format!("exec 9>>lock; flock 9 && {IN_PLACE}"),
            &format!("exec 9>>lock; {reader} && {CAT}"),
            flags,
        )
        .exits(0);
    }
}

#[test]
fn a_rank_left_at_a_barrier_by_a_dead_one_is_killed_and_not_hung() {
    if lacks_scheduling() {
        return;
    }
    let done = run(
        &format!("{RANK_0_SAVES}; {PIPE_BARRIER}"),
        CAT,
        "--ranks 2 --faults enospc,error,kill --depth quick",
    )
    .exits(0)
    .breaks("");
    assert!(done.covered("trials") > 20);
}

#[test]
fn a_load_that_reads_through_a_mapping_races_with_the_save_on_both_backends() {
    if lacks_scheduling() || lacks_python() || lacks("ptrace", works("ptrace with namespaces")) {
        return;
    }
    // Python's own mmap asks for the file's size, which alone would put the two in a race.
    let workload = "
import ctypes, os
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
def state(version): return bytes([version]) * 8192
def save(state, dir):
    path = dir / os.environ['NAME']
    fd = os.open(path, os.O_RDWR | os.O_CREAT)
    os.write(fd, state[:4096])
    os.write(fd, state[4096:])
    path.rename(dir / 'model')
def load(dir):
    fd = os.open(dir / 'model', os.O_RDONLY)
    address = libc.mmap(None, ctypes.c_size_t(8192), 1, int(os.environ['KIND']), fd, ctypes.c_long(0))
    if os.environ['CLOSES']: os.close(fd)
    return ctypes.string_at(address, 8192)";
    let (shared, private) = ("1", "2");
    for backend in ["fuse", "ptrace"] {
        let race = |name, kind, closes| {
            let flags = format!("--faults concurrent --races reader --backend {backend}");
            let env = [("NAME", name), ("KIND", kind), ("CLOSES", closes)];
            Lab::new().python(workload, &env, &flags)
        };
        for (kind, closes) in [(shared, ""), (private, ""), (private, "first")] {
            let caught = race("model", kind, closes).exits(1);
            assert_eq!(caught.finding("detectable/concurrent")["cause"], "overwritten-in-place");
        }
        race("temp", private, "first").exits(0).breaks("");
    }
}

#[test]
fn a_mapping_that_writers_share_is_untested_and_not_judged() {
    if lacks_scheduling() || lacks_python() {
        return;
    }
    let workload = "
import mmap, os
def state(version): return bytes([version]) * 8192
def save(state, dir):
    fd = os.open(dir / 'model', os.O_RDWR | os.O_CREAT)
    os.ftruncate(fd, len(state))
    with mmap.mmap(fd, len(state)) as mapping: mapping[:] = state
def load(dir): return (dir / 'model').read_bytes()";
    Lab::new().python(workload, &[], RIVALS).exits(3).says("shared mapping").breaks("");
}
