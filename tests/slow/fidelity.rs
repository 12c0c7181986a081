//! A workload behaves under savecheck as it does on a real disk, in a process of its own.

use crate::support::fidelity::*;
use crate::support::*;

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
fn a_failed_stat_or_listing_that_is_taken_for_nothing_there_breaks_honest() {
    let workload = |earlier: &str| {
        format!(
            "
import glob
def state(version): return bytes(range(version))
def save(state, dir):
    earlier = (dir / 'weights').read_bytes() if {earlier} else b''
    (dir / 'part').write_bytes(earlier + state[-1:])
    os.rename(dir / 'part', dir / 'weights')"
        )
    };
    for backend in backends() {
        let flags = format!("--faults error --cumulative --depth quick {backend}");
        for careless in ["os.path.isfile(dir / 'weights')", "glob.glob(f'{dir}/w*')"] {
            judged(&workload(careless), &flags).exits(1).says("as if nothing were there");
        }
        // This one raises, which is no finding.
        judged(&workload("'weights' in os.listdir(dir)"), &flags).exits(0);
    }
}

#[test]
fn syncfs_reports_lost_writes() {
    let workload = |check: &str| {
        format!(
            "
def save(state, dir):
    (dir / 'part').write_bytes(state)
    {check} ctypes.CDLL(None).syncfs(os.open(dir, os.O_RDONLY)) == 0
    os.rename(dir / 'part', dir / 'weights')"
        )
    };
    for backend in backends() {
        let flags = format!("--faults error --depth quick {backend}");
        judged(&workload("_ ="), &flags).exits(1).says("`syncfs` fails with EIO");
        judged(&workload("assert"), &flags).exits(0);
    }
}

#[test]
fn a_load_that_takes_the_first_name_of_a_listing_is_found_out_under_every_seed() {
    for seed in 0..4 {
        // The two names are there together only after a kill.
        let save = "data > model.new && mv model.new model";
        let flags = format!("--faults kill --depth quick --seed {seed}");
        run(save, "cat $(ls -U | head -1) /dev/null", &flags).exits(1).finding("atomic/kill");
        run(save, "cat $(ls | head -1) /dev/null", &flags).exits(0);
    }
}

#[test]
fn a_pass_in_forks_counts_only_if_fresh_processes_do_the_same() {
    if lacks_python() {
        return;
    }
    // No watch on `os.environ` sees C code read a variable.
    let lab = Lab::new();
    let native = "import ctypes\nIS_MAIN = (ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)(('getenv', ctypes.CDLL(None)))(b'RANK') or b'0') == b'0'";
    lab.write("site-packages/native.py", native);
    let workload = "
import native
def save(state, dir):
    name = f'part{os.getpid()}' if native.IS_MAIN else 'weights'
    in_two_parts(state, dir / name)
    os.rename(dir / name, dir / 'weights')";
    let env = [("PYTHONPATH", "site-packages")];
    let flags = "--ranks 2 --faults kill --depth quick";
    let done = lab.python(&format!("{BYTES}{workload}"), &env, flags).exits(1);
    assert!(!done.stdout.contains("afresh"), "a worker for each rank is enough");

    let workload = "
IMPORTER = os.getpgrp()
def save(state, dir):
    name = 'weights' if IMPORTER == os.getpgrp() else 'part'
    in_two_parts(state, dir / name)
    os.rename(dir / name, dir / 'weights')";
    judged(workload, "--faults kill --depth quick").exits(1).says("started afresh");
}
