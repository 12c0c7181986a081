//! What the quick and the slow tests of storage share.

use crate::support::*;

pub const BASE: &str = "
import contextlib, fcntl, os, shutil, time, zlib
from pathlib import Path
def state(version): return bytes([version]) * 9000
def load(dir): return (dir / 'weights').read_bytes()
def write(path, data):
    with open(path, 'wb') as file: file.write(data)
def rank(): return int(os.environ['SAVECHECK_RANK'])
def barrier(name):
    meeting = Path(os.environ['TMPDIR'], name)
    with contextlib.suppress(FileExistsError): os.mkfifo(meeting)
    os.close(os.open(meeting, os.O_WRONLY if rank() else os.O_RDONLY))
";

pub const BY_RENAME: &str = "
def save(state, dir):
    write(dir / f'part{os.getpid()}', state)
    os.rename(dir / f'part{os.getpid()}', dir / 'weights')";

pub fn judged(workload: &str, flags: &str) -> Done {
    Lab::new().python(&format!("{BASE}{workload}"), &[], &format!("--depth quick {flags}"))
}

pub const TWO_NODES: &str = "--model nfs --nodes 2 --ranks 2 --faults concurrent --races ranks";

#[track_caller]
pub fn blames(done: Done, pair: &str, cause: &str) -> Done {
    assert_eq!(done.finding(pair)["cause"], cause, "{}", done.stdout);
    done.exits(1)
}
