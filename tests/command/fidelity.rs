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
#[ignore = "slow, and run by .ci/run"]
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
#[ignore = "slow, and run by .ci/run"]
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
        let call =
            ["run", "--save", "false", "--load", "true", "--setup", &setup, "--allow-write", "."];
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
#[ignore = "slow, and run by .ci/run"]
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

#[test]
fn states_that_differ_only_in_a_time_are_loaded_apart() {
    let save = "data > part && mv part model && touch -d @$SAVECHECK_VERSION model";
    let load = r#"test "$(stat -c %Y model)-00001" = "$(head -1 model)" && cat model"#;
    run(save, load, "--faults kill --depth quick").exits(1).breaks("atomic/kill");
}

#[test]
#[ignore = "slow, and run by .ci/run"]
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
#[ignore = "slow, and run by .ci/run"]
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
#[ignore = "slow, and run by .ci/run"]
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
fn a_save_that_prunes_the_first_name_of_a_listing_is_found_out() {
    let workload = "
def save(state, dir):
    (dir / 'part').write_bytes(state)
    os.rename(dir / 'part', dir / f'{state[0]:03}')
    for name in os.listdir(dir)[:-1]: os.remove(dir / name)
def load(dir): return (dir / max(name for name in os.listdir(dir) if name != 'part')).read_bytes()";
    for seed in (0..3).filter(|_| !lacks_python()) {
        judged(workload, &format!("--faults kill --seed {seed}")).exits(1).breaks("honest/control");
    }
}

#[test]
fn kills_are_untested_only_if_a_load_reads_a_file_while_it_is_stored_to() {
    let workload = |name: &str| {
        format!(
            "
def save(state, dir):
    fd = os.open(dir / '{name}', os.O_CREAT | os.O_RDWR)
    os.ftruncate(fd, len(state))
    with mmap.mmap(fd, 0) as view: view[:] = state
    os.rename(dir / '{name}', dir / 'weights')"
        )
    };
    for backend in backends() {
        let flags = format!("--faults kill --depth quick {backend}");
        judged(&workload("weights"), &flags).exits(3).says("the order of those stores");
        judged(&workload("part"), &flags).exits(0);
    }
}

#[test]
#[ignore = "slow, and run by .ci/run"]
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
