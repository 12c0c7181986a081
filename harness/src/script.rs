//! Builds traces in memory, for unit tests.

use std::path::Path;

use crate::disk::{Change, Chunk, Disk, Entry, Op, RenameMode, Seed, SyncScope, Trace, Write};
use crate::workload::{FOLDER, empty_disk};

/// The trace of `steps` on `base`, and the disk after it. A step is `mkdir D`, `write F TEXT`
/// (which creates or empties the file), `append F TEXT`, `store F TEXT` (through a mapping, at the
/// start), `read F`, `sync F`, `rename F G` or `remove F`. Steps are separated by `;`.
pub fn run(base: &Disk, steps: &str) -> (Trace, Disk) {
    let (mut trace, mut disk) = (Trace::new(base.clone()), base.clone());
    for step in steps.split(';').filter(|step| !step.trim().is_empty()) {
        for op in ops(&disk, &Vec::from_iter(step.split_whitespace())) {
            op.change().into_iter().for_each(|change| disk.apply(change, disk.now()));
            trace.push(op);
        }
    }
    (trace, disk)
}

/// The disk after `steps` in an empty folder.
pub fn disk(steps: &str) -> Disk {
    run(&empty_disk(), steps).1
}

pub fn ino(disk: &Disk, path: &str) -> crate::disk::Ino {
    disk.find(Path::new(FOLDER).join(path)).unwrap_or_else(|| panic!("there is no {path}"))
}

fn ops(disk: &Disk, step: &[&str]) -> Vec<Op> {
    let entry = |path: &str| {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        Entry::new(ino(disk, folder), name)
    };
    let create =
        |path, mode| Op::Change(disk.plan_create(Some(entry(path)), Seed::new(mode)).unwrap());
    let write = |ino, offset, text: &str, mapped| {
        let data = Chunk::new(text.as_bytes()).unwrap();
        Op::Change(Change::Write(Write { mapped, ..Write::new(ino, offset, data) }))
    };
    let (path, found) = (step[1], disk.find(Path::new(FOLDER).join(step[1])));
    match (step[0], found, &step[2..]) {
        ("mkdir", None, []) => vec![create(path, libc::S_IFDIR | 0o755)],
        ("write", None, [text]) => {
            let ino = disk.next_ino();
            vec![create(path, libc::S_IFREG | 0o644), write(ino, 0, text, false), Op::Close { ino }]
        }
        ("write", Some(ino), [text]) => {
            let empty = Op::Change(Change::Resize { ino, len: 0 });
            vec![empty, write(ino, 0, text, false), Op::Close { ino }]
        }
        ("append", Some(ino), [text]) => {
            vec![write(ino, disk.content(ino).unwrap().len(), text, false)]
        }
        ("store", Some(ino), [text]) => vec![write(ino, 0, text, true)],
        ("read", Some(ino), []) => vec![Op::Open { ino, write: false }, Op::Read { ino, len: 1 }],
        ("sync", Some(ino), []) => vec![Op::Sync { ino, scope: SyncScope::Whole }],
        ("rename", Some(_), [to]) => {
            let rename = disk.plan_rename(entry(path), entry(to), RenameMode::Replace);
            vec![Op::Change(rename.unwrap().unwrap())]
        }
        ("link", Some(ino), [to]) => vec![Op::Change(Change::Link { ino, entry: entry(to) })],
        ("remove", Some(ino), []) => vec![Op::Change(Change::Unlink { ino, entry: entry(path) })],
        _ => panic!("cannot {step:?}"),
    }
}
