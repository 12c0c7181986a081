//! Several saves in a row, loads on several ranks, signals, stalls and threads.

use crate::support::long_runs::*;
use crate::support::*;

#[test]
fn a_save_that_is_acknowledged_before_it_is_written_is_caught() {
    if lacks_python() {
        return;
    }
    let source = "
last = None
def write(state, dir, before):
    before and before.join()
    time.sleep(0.01)
    (dir / 'next').write_bytes(state)
    (dir / 'next').rename(dir / 'model')
def save(state, dir):
    global last
    (last := threading.Thread(target=write, args=(state, dir, last))).start()
    FIXED and last.join()";
    let [flawed, fixed] = flawed_and_fixed(source, "--saves 3 --faults kill");
    assert_eq!(flawed.exits(1).finding("atomic/kill")["cause"], "returns-early");
    fixed.exits(0).holds("atomic/kill recoverable/kill");
}

#[test]
fn sqlite_keeps_each_commit_only_if_it_syncs() {
    if lacks_python() {
        return;
    }
    let source = "
import os, sqlite3
db = None
def state(version): return list(range(1, version + 1))
def load(dir): return [step for step, in sqlite3.connect(dir / 'db').execute('select step from steps order by 1')]
def save(state, dir):
    global db
    if db is None:
        db = sqlite3.connect(dir / 'db')
        db.execute('pragma synchronous = ' + os.environ['SYNCHRONOUS'])
        db.execute('create table if not exists steps (step)')
    with db: db.execute('insert into steps values (?)', state[-1:])";
    let flags =
        "--saves 2 --cumulative --faults kill,power --max-trials 40 --require atomic,durable";
    let with = |setting| Lab::new().python(source, &[("SYNCHRONOUS", setting)], flags);
    with("extra").exits(0).holds("durable/power atomic/kill");
    with("off").exits(1).holds("atomic/kill").finding("durable/power");
}

#[test]
fn a_sync_at_exit_is_too_late_for_the_versions_acknowledged_before_it() {
    if lacks_python() {
        return;
    }
    // As in sled, whose `flush` leaves the fsync to the closing of the database.
    let source = "
import atexit
def sync(path): os.fsync(os.open(path, os.O_RDONLY))
def save(state, dir):
    (dir / 'next').write_bytes(state)
    sync(dir / 'next')
    (dir / 'next').rename(dir / 'model')
    sync(dir) if FIXED else atexit.register(sync, dir)";
    let log = "
import atexit
def sync(path): os.fsync(os.open(path, os.O_RDONLY))
def load(dir):
    log = (dir / 'model').read_bytes()
    return [it for it in map(state, range(1, 10)) if it in log][-1]
def save(state, dir):
    with open(dir / 'model', 'ab') as file: file.write(state)
    sync(dir)
    sync(dir / 'model') if FIXED else atexit.register(sync, dir / 'model')";
    for (source, model) in [(source, "posix"), (log, "posix"), (log, "xfs")] {
        let flags = format!("--saves 3 --faults power --model {model} --require durable");
        let [flawed, fixed] = flawed_and_fixed(source, &flags);
        flawed.exits(1).breaks("durable/power");
        fixed.exits(0).breaks("");
    }
}

#[test]
fn a_descriptor_that_each_save_leaks_is_reported() {
    if lacks_python() {
        return;
    }
    let source = "
def save(state, dir):
    descriptor = os.open(dir / 'next', os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.write(descriptor, state)
    FIXED and os.close(descriptor)
    os.rename(dir / 'next', dir / 'model')";
    for backend in backends() {
        let [flawed, fixed] = flawed_and_fixed(
            source,
            &format!("--saves 4 --faults kill --max-trials 2 --backend {backend}"),
        );
        flawed.says("leaks descriptors");
        assert!(!fixed.exits(0).stdout.contains("leaks"));
    }
}

#[test]
fn a_rank_that_falls_back_alone_after_a_read_error_is_caught() {
    if lacks_python() || lacks_scheduling() {
        return;
    }
    let source = "
def save(state, dir):
    (dir / 'next').write_bytes(state)
    (dir / 'next').rename(dir / f'step-{state[:1].decode()}')
def load(dir):
    for name in sorted(os.listdir(dir), reverse=True):
        try:
            if name.startswith('step'): return (dir / name).read_bytes()
        except OSError:
            if FIXED: raise";
    let [flawed, fixed] =
        flawed_and_fixed(source, "--load-ranks 2 --faults error --require detectable");
    let flawed = flawed.exits(1).says("gave version 1");
    assert_eq!(flawed.finding("detectable/error")["cause"], "ranks-disagree");
    fixed.exits(0);
}

#[test]
fn a_handler_has_until_the_end_of_the_grace() {
    let save = format!("trap 'rm model; sleep 0.3; data > model; exit' USR1; {RENAME}");
    let flags = "--faults signal --signals sigusr1 --max-trials 1";
    run(&save, CAT, &format!("{flags} --grace 60")).exits(0).holds("atomic/signal");
    let save = save.replace("0.3", "50");
    run(&save, CAT, &format!("{flags} --grace 1")).exits(1).breaks("atomic/signal");
}

#[test]
fn threads_share_a_process_id_and_its_fcntl_locks() {
    if lacks_python() || lacks("FUSE with namespaces", works("fuse with namespaces")) {
        return;
    }
    let source = "
import fcntl
guard = threading.Lock()
def save(state, dir):
    with guard if FIXED else open(os.devnull), open(dir / 'lock', 'a') as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        with open(dir / f'next-{os.getpid()}', 'wb', buffering=0) as file:
            file.write(state[:9])
            file.write(state[9:])
        os.rename(file.name, dir / 'model')";
    let [flawed, fixed] = flawed_and_fixed(source, "--faults concurrent --races threads");
    assert_eq!(flawed.exits(1).finding("atomic/concurrent")["cause"], "shared-temp-name");
    fixed.exits(0).holds("atomic/concurrent");
    let source = format!("{VERSIONS}{source}");
    Lab::new().python(&source, &[], "--faults concurrent --races rivals").exits(0);
    run(RENAME, CAT, "--races threads").exits(2).says("needs a Python file or Rust closures");
}

#[test]
fn the_schedule_decides_which_thread_takes_a_mutex_first() {
    if lacks_python() || lacks("FUSE with namespaces", works("fuse with namespaces")) {
        return;
    }
    // Left to themselves, the threads would always go in the order that spares this saver.
    let source = "
guard, order = threading.Lock(), []
def save(state, dir):
    is_main = threading.current_thread() is threading.main_thread()
    for _ in range(0 if is_main else 300_000): pass
    with guard:
        order.append(is_main)
        (dir / 'next').write_bytes(state[:9] if order == [False, True] else state)
        os.rename(dir / 'next', dir / 'model')";
    let source = format!("{VERSIONS}{source}");
    let flags = "--faults concurrent --races threads";
    let done = Lab::new().python(&source, &[], flags);
    done.exits(1).breaks("atomic/concurrent detectable/concurrent honest/concurrent");
}
