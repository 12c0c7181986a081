//! The litmus saves. The old checkpoint is 10,000 bytes of `O`, and new bytes are `N`.

use super::calls::*;
use super::{Call, Listing, Litmus, Runs, WriteMode};

const OLD: u64 = 10_000;
const NEW: u64 = 14_000;

pub fn saves() -> Vec<Litmus> {
    let new = |path| write(path, 0, NEW, b'N');
    let temp = |rest: &[Call]| [&[create("tmp"), new("tmp")], rest].concat();
    let replace = || rename("tmp", "file");
    let synchronous = |mode| {
        vec![create("tmp"), write_as(mode, "tmp", 0, NEW, b'N'), close("tmp"), replace(), fsync("")]
    };
    let publish = |rest: &[Call]| {
        temp(&[&[close("tmp"), Call::Syncfs, rename("tmp", "next"), create("done")], rest].concat())
    };
    vec![
        litmus("O_TRUNC, write", in_place, vec![truncate("file", 0), new("file"), close("file")]),
        litmus("overwrite", in_place, vec![new("file"), close("file")]),
        litmus("append", in_place, vec![write("file", OLD, NEW, b'N'), close("file")]),
        litmus("shorten", in_place, vec![truncate("file", 9000), close("file")]),
        litmus("temp, rename", in_place, temp(&[close("tmp"), replace()])),
        litmus("temp, rename, fsync folder", in_place, temp(&[close("tmp"), replace(), fsync("")])),
        litmus("temp, fsync, rename", in_place, temp(&[fsync("tmp"), close("tmp"), replace()])),
        litmus(
            "temp, fsync, rename, fsync folder",
            in_place,
            temp(&[fsync("tmp"), close("tmp"), replace(), fsync("")]),
        ),
        litmus(
            "temp, fdatasync, rename, fsync folder",
            in_place,
            temp(&[fdatasync("tmp"), close("tmp"), replace(), fsync("")]),
        ),
        litmus("O_SYNC temp, rename, fsync folder", in_place, synchronous(WriteMode::Sync)),
        litmus("O_DSYNC temp, rename, fsync folder", in_place, synchronous(WriteMode::DataSync)),
        litmus("temp, rename to a new name", newest, temp(&[close("tmp"), rename("tmp", "next")])),
        litmus(
            "new folder, fsynced file",
            |disk| disk.file("step/file").or(disk.file("file")),
            vec![
                mkdir("step"),
                create("step/file"),
                new("step/file"),
                fsync("step/file"),
                close("step/file"),
            ],
        ),
        litmus("temp, syncfs, rename, marker", marked, publish(&[])),
        litmus("temp, syncfs, rename, fsynced marker", marked, publish(&[fsync("done")])),
    ]
}

fn litmus(name: &'static str, load: fn(&Listing) -> Option<&Runs>, save: Vec<Call>) -> Litmus {
    Litmus { name, setup: vec![create("file"), write("file", 0, OLD, b'O')], save, load }
}

fn in_place(disk: &Listing) -> Option<&Runs> {
    disk.file("file")
}

fn newest(disk: &Listing) -> Option<&Runs> {
    disk.file("next").or(disk.file("file"))
}

fn marked(disk: &Listing) -> Option<&Runs> {
    disk.file(if disk.file("done").is_some() { "next" } else { "file" })
}
