//! A workload behaves under savecheck as it does on a real disk, in a process of its own.

use crate::support::*;

const BYTES: &str = "
import ctypes, fcntl, mmap, multiprocessing, os, pathlib
def state(version): return bytes([version]) * 12000
def load(dir): return (dir / 'weights').read_bytes()
def in_two_parts(state, path):
    with open(path, 'wb', 0) as file:
        file.write(state[:7])
        file.write(state[7:])
";
const RIVALS: &str = "--faults concurrent --races rivals --depth quick";

fn judged(workload: &str, flags: &str) -> Done {
    Lab::new().python(&format!("{BYTES}{workload}"), &[], flags)
}

/// The flag for each backend that can run every plan here.
pub fn backends() -> Vec<&'static str> {
    let fuse = !lacks("FUSE", works("fuse with namespaces"));
    let ptrace = !lacks("ptrace", works("ptrace without namespaces"));
    let all = [(fuse, "--backend fuse"), (ptrace, "--backend ptrace")].into_iter();
    all.filter(|(works, _)| *works && !lacks_python()).map(|(_, flag)| flag).collect()
}

#[test]
fn a_lock_on_a_folder_belongs_to_the_descriptor_that_took_it() {
    let workload = |closed: &str| {
        format!(
            "
def save(state, dir):
    before, locked, after = (os.open(dir, os.O_RDONLY) for _ in range(3))
    fcntl.flock(locked, fcntl.LOCK_EX)
    for fd in [{closed}]: os.close(fd)
    in_two_parts(state, dir / 'part')
    os.rename(dir / 'part', dir / 'weights')"
        )
    };
    for backend in backends() {
        judged(&workload("before, after"), &format!("{RIVALS} {backend}")).exits(0);
        judged(&workload("locked"), &format!("{RIVALS} {backend}")).exits(1);
    }
}

#[test]
fn an_msync_stores_only_its_range() {
    let workload = |range: &str| {
        format!(
            "
def save(state, dir):
    with open(dir / 'part', 'w+b') as file:
        file.truncate(len(state))
        with mmap.mmap(file.fileno(), 0) as view:
            view.write(state)
            {range}
    os.rename(dir / 'part', dir / 'weights')"
        )
    };
    for backend in backends() {
        let flags = format!("--faults power --depth quick {backend}");
        judged(&workload("view.flush(4096, 4096)"), &flags).exits(1);
        judged(&workload("view.flush(8192, 3808); view.flush(0, 8192)"), &flags).exits(0);
    }
}

#[test]
fn direct_io_must_be_aligned() {
    let workload = "
def save(state, dir):
    fd, page = os.open(dir / 'part', os.O_CREAT | os.O_RDWR | os.O_DIRECT), mmap.mmap(-1, 4096)
    assert os.write(fd, page) == 4096
    os.write(fd, memoryview(page)[:100])";
    for backend in backends() {
        judged(workload, backend).exits(2).says("[:100]").says("Invalid argument");
    }
}

#[test]
fn a_listing_has_the_order_of_the_seed() {
    let listing = |flags: &str| {
        let (lab, list) = (Lab::new(), "cd $SAVECHECK_DIR && touch 1 2 3 4 5 6 7 8 && ls -U");
        let setup = format!("({list}) > listing");
        let call = ["run", "--save", "false", "--load", "true", "--setup", &setup];
        lab.savecheck(&[&call[..], &Vec::from_iter(flags.split(' '))].concat()).exits(2);
        std::fs::read_to_string(lab.path("listing")).unwrap().replace('\n', "")
    };
    let first = listing("--seed 1");
    assert!(first.len() == 8 && !["12345678", "87654321"].contains(&&*first), "{first}");
    assert_ne!(first, listing("--seed 2"));
    for backend in backends() {
        assert_eq!(first, listing(&format!("--seed 1 {backend}")));
    }
}

#[test]
fn rivals_do_not_share_a_lock_that_the_file_makes() {
    let workload = "
GUARD = multiprocessing.Semaphore(1)
def save(state, dir):
    with GUARD: in_two_parts(state, dir / 'weights')";
    if !lacks_python() && !lacks_scheduling() {
        judged(workload, RIVALS).exits(1).finding("detectable/concurrent");
    }
}

#[test]
fn a_library_that_reads_its_rank_at_import_gets_each_ranks_own() {
    if lacks_python() {
        return;
    }
    let lab = Lab::new();
    lab.write("site-packages/trainer.py", "import os\nIS_MAIN = os.getenv('RANK', '0') == '0'");
    let workload = "
import trainer
def save(state, dir):
    name = f'part{os.getpid()}' if trainer.IS_MAIN else 'weights'
    in_two_parts(state, dir / name)
    os.rename(dir / name, dir / 'weights')";
    let env = [("PYTHONPATH", "site-packages")];
    lab.python(&format!("{BYTES}{workload}"), &env, "--ranks 2 --faults kill --max-trials 12")
        .exits(1)
        .finding("atomic/kill");
}

#[test]
fn a_save_can_start_children_in_every_way() {
    let workload = "
def save(state, dir):
    context = multiprocessing.get_context(os.environ['METHOD'])
    child = context.Process(target=in_two_parts, args=(state, dir / 'part'))
    child.start()
    child.join()
    os.rename(dir / 'part', dir / 'weights')";
    for (method, safe_path) in [("spawn", "1"), ("forkserver", "")] {
        if !lacks_python() {
            let env = [("METHOD", method), ("PYTHONSAFEPATH", safe_path)];
            let flags = "--faults kill --depth quick";
            let done = Lab::new().python(&format!("{BYTES}{workload}"), &env, flags).exits(0);
            assert!(!done.scenario()["notes"].to_string().contains("afresh"), "{}", done.stdout);
        }
    }
}

#[test]
fn a_load_that_returns_what_cannot_be_compared_is_wrong_and_no_refusal() {
    let workload = "
def save(state, dir): (dir / 'weights').write_bytes(state)
def load(dir):
    found = (dir / 'weights').read_bytes()
    return found if len(found) == 12000 else object()";
    if !lacks_python() {
        judged(workload, "--faults truncate --depth quick").exits(1).breaks("detectable/truncate");
    }
}
