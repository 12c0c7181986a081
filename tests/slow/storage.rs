//! Shared storage and buckets: each way to go wrong there, beside its fix.

use crate::support::storage::*;
use crate::support::*;

/// Each save has a folder of its own, and a marker that says when that is complete.
const BY_MARKER: &str = "
def save(state, dir):
    folder = dir / f'{state[0]:03}-{os.getpid()}'
    folder.mkdir(exist_ok=True)
    write(folder / 'weights', state)
    write(folder / 'done', b'%d' % zlib.crc32(state))
def load(dir):
    for marker in sorted(dir.glob('*/done'), reverse=True):
        with contextlib.suppress(PermissionError):
            data = (marker.parent / 'weights').read_bytes()
            if marker.read_bytes() == b'%d' % zlib.crc32(data): return data
    raise FileNotFoundError";

#[test]
fn a_rank_that_looked_too_early_misses_the_folder_after_the_barrier() {
    let workload = |after_barrier: &str| {
        format!(
            "
def save(state, dir):
    folder = dir / f'step{{state[0]}}'
    if not folder.exists() and rank() == 0: folder.mkdir()
    barrier('made')
    {after_barrier}
    write(folder / f'shard{{rank()}}', state)
    barrier('written')
    if rank() == 0: os.rename(folder / 'shard0', dir / 'weights')"
        )
    };
    if !lacks_nodes() {
        let done = blames(judged(&workload("pass"), TWO_NODES), "atomic/concurrent", "stale-view");
        done.says("FileNotFoundError");
        judged(&workload("pass"), &format!("{TWO_NODES} --nodes 1")).exits(0);
        judged(&workload("folder.mkdir(exist_ok=True); os.listdir(dir)"), TWO_NODES).exits(0);
        let polls = "while not folder.exists(): time.sleep(0.001)";
        judged(&workload(polls), TWO_NODES).exits(0).says("can take 60 s");
    }
}

#[test]
fn a_size_is_read_from_a_stale_cache() {
    let workload = |size: &str| {
        format!(
            "
def save(state, dir):
    shard = dir / f'shard{{state[0]}}'
    if rank() == 0: write(shard, b'')
    barrier('made')
    if rank() == 1: write(shard, state)
    barrier('written')
    if rank() == 0:
        write(dir / 'part', b'%s %d' % (shard.name.encode(), {size}))
        os.rename(dir / 'part', dir / 'index')
def load(dir):
    name, size = (dir / 'index').read_text().split()
    return (dir / name).read_bytes()[:int(size)]"
        )
    };
    if !lacks_nodes() {
        let (lab, stale) = (Lab::new(), format!("{BASE}{}", workload("shard.stat().st_size")));
        let done = blames(lab.python(&stale, &[], TWO_NODES), "honest/concurrent", "stale-view");
        lab.shell(done.finding("honest/concurrent")["replay"].as_str().unwrap()).exits(1);
        judged(&workload("os.fstat(os.open(shard, os.O_RDONLY)).st_size"), TWO_NODES).exits(0);
    }
}

#[test]
fn two_nodes_pass_a_lock_that_binds_one() {
    let workload = |lock: &str| {
        format!(
            "
def save(state, dir):
    fcntl.flock({lock}, fcntl.LOCK_EX)
    with open(dir / 'part', 'wb', 0) as file:
        file.write(state[:4096])
        file.write(state[4096:])
    os.rename(dir / 'part', dir / 'weights')"
        )
    };
    if lacks_nodes() {
        return;
    }
    let on_folder = workload("os.open(dir, os.O_RDONLY)");
    let on_file = workload("os.open(dir / 'lock', os.O_CREAT | os.O_RDWR)");
    let flags =
        |storage: &str| format!("--faults concurrent --races rivals --depth standard {storage}");
    judged(&on_folder, &flags("--model nfs --nodes 2")).exits(1).finding("atomic/concurrent");
    judged(&on_folder, &flags("--model nfs")).exits(0);
    judged(&on_file, &flags("--model nfs --nodes 2")).exits(0);
    judged(&on_file, &flags("--nodes 2 --locks ineffective")).exits(1);
    for backend in ["fuse", "ptrace"] {
        let refused =
            judged(&on_folder, &flags(&format!("--locks unsupported --backend {backend}")));
        blames(refused, "atomic/control", "unsupported-call").says("ENOSYS");
    }
}

#[test]
fn rotation_by_mtime_removes_the_newest_where_times_do_not_order_saves() {
    let workload = |key: &str| {
        format!(
            "
def save(state, dir):
    write(dir / 'part', state)
    os.rename(dir / 'part', dir / f'step{{state[0]:03}}')
    for old in sorted(dir.glob('step*'), key={key})[:-2]: old.unlink()
def load(dir): return max(dir.glob('step*')).read_bytes()"
        )
    };
    if lacks_python() {
        return;
    }
    let flags = |times| format!("--faults kill --history 2 --times {times}");
    judged(&workload("os.path.getmtime"), &flags("exact")).exits(0);
    for times in ["frozen", "coarse", "skewed"] {
        let done = judged(&workload("os.path.getmtime"), &flags(times));
        blames(done, "honest/control", "ordered-by-time");
    }
    judged(&workload("str"), &flags("skewed")).exits(0);
}

#[test]
fn a_killed_writer_publishes_a_short_object_and_a_power_cut_does_not() {
    let in_place = "def save(state, dir): write(dir / 'weights', state)";
    for model in ["mountpoint-s3", "gcsfuse"].into_iter().filter(|_| !lacks_nodes()) {
        let flags = format!("--model {model} --faults kill,power,torn");
        let done = judged(in_place, &flags).exits(1).breaks("atomic/kill detectable/kill");
        assert!(model == "gcsfuse" || !done.stdout.contains("rename"), "{}", done.stdout);
        done.holds("atomic/power durable/power");
        let flags = format!("--model {model} --nodes 2 --require honest,detectable,atomic,durable");
        judged(BY_MARKER, &format!("{flags} --faults enospc,error,kill,power,concurrent")).exits(0);
    }
}

#[test]
fn mountpoint_has_no_rename_and_gcsfuse_renames_a_folder_in_pieces() {
    if lacks_nodes() {
        return;
    }
    let refused = judged(BY_RENAME, "--model mountpoint-s3 --faults kill");
    let refused = blames(refused, "atomic/control", "unsupported-call").says("refuses to rename");
    let refused = refused.breaks("atomic/control").says("broken: atomic");
    assert!(!refused.finding("atomic/control")["fix"].to_string().contains("rename"));
    judged(BY_RENAME, "--model gcsfuse --faults kill,power").exits(0);
    judged(BY_RENAME, "--model gcsfuse --backend ptrace").exits(3).says("cannot stand in");

    let by_folder = "
def save(state, dir):
    (dir / 'part').mkdir(exist_ok=True)
    write(dir / 'part/head', state[:10])
    write(dir / 'part/tail', state[10:])
    os.rename(dir / 'part', dir / f'step{state[0]}')
def load(dir):
    newest = max(dir.glob('step*'))
    return (newest / 'head').read_bytes() + (newest / 'tail').read_bytes()";
    judged(by_folder, "--faults kill").exits(0);
    judged(by_folder, "--faults kill --model gcsfuse").exits(1).says("one object at a time");
}

#[test]
fn a_refused_call_is_named_when_only_the_first_save_needs_it() {
    let workload = |on_error: &str| {
        format!(
            "
def save(state, dir):
    write(dir / 'weights', state)
    if (dir / 'index').exists(): return
    write(dir / 'part', b'weights')
    try: os.rename(dir / 'part', dir / 'index')
    except OSError: {on_error}
def load(dir): return (dir / (dir / 'index').read_text()).read_bytes()"
        )
    };
    if lacks_nodes() {
        return;
    }
    for (on_error, pair) in [("pass", "honest/control"), ("raise", "atomic/control")] {
        let done = judged(&workload(on_error), "--model mountpoint-s3 --faults kill");
        blames(done, pair, "unsupported-call").says("refuses to rename");
    }
}

#[test]
fn a_refused_call_is_named_when_only_a_later_save_needs_it() {
    // As in DuckDB: the log outlives a save only where it cannot be folded into the main file.
    let by_log = "
def save(state, dir):
    with open(dir / 'log', 'ab') as log: log.write(state)
    with contextlib.suppress(OSError): os.rename(dir / 'log', dir / 'weights')
def load(dir): return (dir / ('log' if (dir / 'log').exists() else 'weights')).read_bytes()";
    let appends_from_its_second = "
saves = []
def save(state, dir):
    write(dir / 'weights', state)
    with open(dir / 'log', 'ab' if saves else 'wb') as log: log.write(b'saved')
    saves.append(state)";
    if lacks_nodes() {
        return;
    }
    for (workload, flags) in [(by_log, ""), (appends_from_its_second, "--saves 3")] {
        let done = judged(workload, &format!("--model mountpoint-s3 --faults kill {flags}"));
        blames(done, "atomic/control", "unsupported-call").says("refuses to append to");
    }
    let fails_anywhere = format!("{appends_from_its_second}; assert len(saves) < 2");
    judged(&fails_anywhere, "--model mountpoint-s3 --saves 3").exits(2).says("in a row fails");
}

#[test]
fn a_save_or_a_load_that_needs_an_empty_folder_is_told_so() {
    let for_the_load = "
def save(state, dir):
    (dir / 'extras').mkdir(exist_ok=True)
    write(dir / 'weights', state)
def load(dir): return os.listdir(dir / 'extras') or (dir / 'weights').read_bytes()";
    let for_the_next_save = "
def save(state, dir):
    os.listdir(dir / 'extras') if (dir / 'weights').exists() else (dir / 'extras').mkdir()
    write(dir / 'weights', state)";
    if lacks_nodes() {
        return;
    }
    for (workload, pair) in
        [(for_the_load, "honest/control"), (for_the_next_save, "atomic/control")]
    {
        let done = judged(workload, "--model mountpoint-s3 --faults kill");
        blames(done, pair, "unsupported-call").says("no empty folder, such as `extras`");
    }
}

#[test]
fn on_nfs_the_kernel_checks_a_renames_target_before_its_flags_are_refused() {
    let workload = "
import ctypes, errno
def error_of(old, new, flags):
    ctypes.CDLL(None, use_errno=True).renameat2(-100, bytes(old), -100, bytes(new), flags)
    return errno.errorcode[ctypes.get_errno()]
def save(state, dir):
    write(dir / 'part', state)
    write(dir / 'taken', b'')
    tries = [(name, flags) for flags in (1, 2) for name in ('taken', 'free')]
    errors = [error_of(dir / 'part', dir / name, flags) for name, flags in tries]
    assert errors == ['EEXIST', 'EINVAL', 'EINVAL', 'ENOENT'], errors
    os.rename(dir / 'part', dir / 'weights')";
    for backend in crate::support::fidelity::backends() {
        judged(workload, &format!("--model nfs --faults kill {backend}")).exits(0);
    }
}

#[test]
fn on_nfs_only_an_fsync_is_a_promise_and_it_hears_of_an_error_that_close_reported() {
    let workload = |sync: &str| {
        format!(
            "
def save(state, dir):
    fd = os.open(dir / 'part', os.O_CREAT | os.O_TRUNC | os.O_WRONLY)
    assert os.write(fd, state) == len(state)
    with contextlib.suppress(OSError): os.close(fd)
    {sync}
    os.rename(dir / 'part', dir / 'weights')"
        )
    };
    for backend in crate::support::fidelity::backends() {
        let flags = format!("--model nfs --faults enospc,error,power {backend}");
        let careless = judged(&workload("pass"), &flags);
        blames(blames(careless, "atomic/power", "no-file-sync"), "honest/enospc", "ignored-close");
        judged(&workload("os.fsync(os.open(dir / 'part', os.O_RDONLY))"), &flags).exits(0);
        let keeps_open =
            "(dir / 'd').mkdir(); held = open(dir / 'd/f', 'w'); shutil.rmtree(dir / 'd')";
        blames(judged(&workload(keeps_open), &flags), "atomic/control", "unsupported-call");
    }
}
