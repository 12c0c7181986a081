//! Short sequences, each about one rule. The first client is A, and the second B.

use libc::{O_APPEND, O_CREAT, O_DIRECTORY, O_RDONLY, O_RDWR, O_SYNC, O_TMPFILE, O_WRONLY};
use savecheck_harness::crash::Model;

use super::calls::Call::*;
use super::calls::{Call, Sequence};
use super::generate::{get, put};

type Turn = (usize, Vec<Call>);

fn a(calls: impl Into<Vec<Call>>) -> Turn {
    (0, calls.into())
}

fn b(calls: impl Into<Vec<Call>>) -> Turn {
    (1, calls.into())
}

fn case(name: &str, turns: impl IntoIterator<Item = Turn>) -> Sequence {
    let by = |(client, calls): Turn| calls.into_iter().map(move |call| (client, call));
    Sequence { name: name.into(), is_litmus: true, calls: turns.into_iter().flat_map(by).collect() }
}

fn open(path: &str, flags: i32) -> Call {
    Open(0, path.into(), flags)
}

fn stat(path: &str) -> Call {
    Stat(path.into())
}

fn rename(from: &str, to: &str) -> Call {
    Rename(from.into(), to.into(), 0)
}

/// An NFS client that has just learnt of a change in a folder checks its rights there at the next
/// call, and so learns of later changes too. After that it goes by its cache.
fn settled(path: &str) -> Turn {
    b([stat(path), stat(path), stat(path)])
}

fn write(letter: u8) -> Call {
    Write(0, None, letter)
}

pub fn cases(model: Model) -> Vec<Sequence> {
    let (old, new) = (|| a(put(1, "f", b"O")), || a(put(1, "f", b"NN")));
    let (list, mkdir) = (|| List(String::new()), || Mkdir("d".into()));
    let create = || open("f", O_WRONLY | O_CREAT | libc::O_TRUNC);
    let (rmdir, unlink) = (|| Rmdir("d".into()), |path: &str| Unlink(path.into()));
    let (read, append) = (|| b(get(1, "f")), || open("f", O_WRONLY | O_APPEND));
    let mut cases = vec![
        case("B looks for a name, and A makes it", [b([stat("f")]), old(), b([stat("f")]), read()]),
        case("the same, and B lists the folder", [b([stat("f")]), old(), b([list(), stat("f")])]),
        case(
            "the same, and B makes another",
            [b([stat("f")]), old(), b(put(1, "g", b"G")), read()],
        ),
        case("A makes a name that B never looked for", [old(), b([stat("f")]), read()]),
        case(
            "B looks for a folder, and A fills it",
            [b([stat("d")]), a([mkdir()]), a(put(1, "d/f", b"N")), b(get(1, "d/f")), b([mkdir()])],
        ),
        case(
            "B stats a file, and A rewrites it",
            [old(), b([stat("f")]), new(), b([stat("f")]), read()],
        ),
        case(
            "B stats a file, and A removes it",
            [old(), settled("f"), a([unlink("f")]), b([stat("f")]), read()],
        ),
        case(
            "A has written and not closed",
            [a([create(), write(b'N')]), read(), a([Close(0)]), read()],
        ),
        case(
            "A has written and synced",
            [old(), a([create(), write(b'N'), Fsync(0)]), read(), a([write(b'M')])],
        ),
        case("A appends", [old(), a([append(), write(b'N'), Close(0)]), read()]),
        case(
            "A writes with a gap",
            [old(), a([create(), Write(0, Some(1), b'N'), write(b'M'), Close(0)]), read()],
        ),
        case(
            "A reads what it is writing",
            [old(), a([create(), write(b'N')]), a(get(1, "f")), a([unlink("f")])],
        ),
        case("A rewrites what it is reading", [old(), a([open("f", O_RDONLY)]), new(), read()]),
        case(
            "A opens to read and write",
            [old(), a([open("f", O_RDWR), Read(0), write(b'N'), Truncate(0, 0)])],
        ),
        case(
            "both write one file",
            [
                old(),
                a([create(), write(b'A')]),
                b([create(), write(b'B'), Close(0)]),
                a([Close(0)]),
                read(),
            ],
        ),
        case("A makes a folder", [a([mkdir()]), b([list()]), a([list(), rmdir(), list()])]),
        case(
            "A empties a folder",
            [a([mkdir()]), a(put(1, "d/f", b"N")), a([unlink("d/f"), rmdir(), list()])],
        ),
        case(
            "renames",
            [
                old(),
                a([
                    Rename("f".into(), "g".into(), libc::RENAME_NOREPLACE),
                    rename("f", "h"),
                    list(),
                ]),
            ],
        ),
        case(
            "links",
            [old(), a([Link("f".into(), "g".into()), Symlink("f".into(), "h".into()), list()])],
        ),
        case(
            "O_TMPFILE and O_SYNC",
            [old(), a([open("", O_TMPFILE | O_RDWR), open("f", O_RDONLY | O_SYNC)])],
        ),
        case(
            "both lock a file",
            [old(), a([open("f", O_RDWR), Flock(0)]), b([open("f", O_RDWR), Flock(0)])],
        ),
        case("A locks a file that it reads", [old(), a([open("f", O_RDONLY), Flock(0)])]),
        case(
            "both lock and sync a folder",
            [0, 1].map(|client| (client, vec![open("", O_DIRECTORY), Flock(0), Fsync(0)])),
        ),
    ];
    if model != Model::Nfs {
        return cases;
    }
    let point = |target: &str| a([Symlink(target.into(), "t".into()), rename("t", "l")]);
    cases.extend([
        case(
            "both append",
            [
                old(),
                a([append()]),
                b([append()]),
                a([write(b'A'), Close(0)]),
                b([write(b'B'), Close(0)]),
                a(get(1, "f")),
            ],
        ),
        case(
            "A renames over a file that B has read",
            [
                old(),
                read(),
                settled("f"),
                a(put(1, "g", b"NN")),
                a([rename("g", "f")]),
                b([stat("f")]),
                read(),
            ],
        ),
        case(
            "A renames away a file that B has read",
            [old(), read(), settled("f"), a([rename("f", "g")]), new(), read()],
        ),
        case(
            "A repoints a link that B has read",
            [
                point("1"),
                b([Readlink("l".into())]),
                settled("l"),
                point("2"),
                b([Readlink("l".into())]),
            ],
        ),
        case(
            "A removes a file that B has open",
            [old(), b([open("f", O_RDONLY)]), a([unlink("f")]), b([Read(0)])],
        ),
        case(
            "A removes a folder with a file that it has open",
            [a([
                mkdir(),
                open("d/f", O_RDWR | O_CREAT),
                unlink("d/f"),
                List("d".into()),
                rmdir(),
                Close(0),
                rmdir(),
            ])],
        ),
        case(
            "B locks a file that A has rewritten",
            [old(), b([open("f", O_RDWR), Read(0)]), new(), b([Read(0), Flock(0), Read(0)])],
        ),
    ]);
    cases
}
