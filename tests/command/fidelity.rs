//! A workload behaves under savecheck as it does on a real disk, in a process of its own.

use crate::support::fidelity::*;
use crate::support::*;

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
