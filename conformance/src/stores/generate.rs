//! Seeded sequences, on so few names that the two clients keep running into each other.

use libc::{O_APPEND, O_CREAT, O_EXCL, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY};
use savecheck_harness::sample::Rng;

use super::calls::{Call, Sequence};

const FILES: [&str; 6] = ["a", "a", "a", "b", "d/a", "e/a"];
const FOLDERS: [&str; 3] = ["d", "d", "e"];
const FLAGS: [i32; 8] = [
    O_RDONLY,
    O_RDONLY,
    O_RDWR,
    O_RDWR | O_CREAT,
    O_RDWR | O_CREAT | O_TRUNC,
    O_WRONLY | O_CREAT | O_TRUNC,
    O_WRONLY | O_CREAT | O_EXCL,
    O_WRONLY | O_CREAT | O_APPEND,
];
const STEPS: usize = 14;

pub fn put(slot: usize, path: &str, letters: &[u8]) -> Vec<Call> {
    let open = Call::Open(slot, path.into(), O_WRONLY | O_CREAT | O_TRUNC);
    let writes = letters.iter().map(|letter| Call::Write(slot, None, *letter));
    [open].into_iter().chain(writes).chain([Call::Close(slot)]).collect()
}

pub fn get(slot: usize, path: &str) -> Vec<Call> {
    vec![Call::Open(slot, path.into(), O_RDONLY), Call::Read(slot), Call::Close(slot)]
}

pub fn generated(seed: u64) -> Sequence {
    let rng = &mut Rng::with_seed(seed);
    let setup = [put(1, "a", b"O"), vec![Call::Mkdir("d".into())], put(1, "d/a", b"P")];
    let mut calls: Vec<_> = setup.concat().into_iter().map(|call| (0, call)).collect();
    // The slot 0 of a client may stay open from step to step.
    let mut is_open = [false; 2];
    for letter in (b'a'..).take(STEPS) {
        let client = rng.usize(..2);
        let [file, other] = [(); 2].map(|()| String::from(FILES[rng.usize(..FILES.len())]));
        let folder = String::from(FOLDERS[rng.usize(..FOLDERS.len())]);
        let step = match rng.usize(..if is_open[client] { 30 } else { 20 }) {
            0..3 => put(1, &file, &vec![letter; rng.usize(0..3)]),
            3..6 => get(1, &file),
            6..9 => vec![Call::Stat(file)],
            9 => vec![Call::List(if rng.bool() { folder } else { String::new() })],
            10 => vec![Call::Mkdir(folder)],
            11 => vec![Call::Rmdir(folder)],
            12 | 13 => vec![Call::Unlink(file)],
            14 if file == other => continue,
            14 => vec![Call::Rename(file, other, 0)],
            15 => {
                vec![Call::Rename(folder.clone(), if folder == "d" { "e" } else { "d" }.into(), 0)]
            }
            16..20 if is_open[client] => {
                is_open[client] = false;
                vec![Call::Close(0)]
            }
            16..20 => {
                is_open[client] = true;
                vec![Call::Open(0, file, FLAGS[rng.usize(..FLAGS.len())])]
            }
            20..23 => vec![Call::Write(0, None, letter)],
            23 => vec![Call::Write(0, Some(rng.u64(..3)), letter)],
            24..27 => vec![Call::Read(0)],
            27 => vec![Call::Fstat(0)],
            28 => vec![Call::Fsync(0)],
            _ => vec![Call::Truncate(0, rng.u64(..3))],
        };
        calls.extend(step.into_iter().map(|call| (client, call)));
    }
    // What the store has in the end shows the order in which writes reached it.
    calls.extend([0, 1].map(|client| (client, Call::Close(0))));
    calls.extend([Call::List(String::new())].into_iter().chain(get(1, "a")).map(|call| (1, call)));
    Sequence { name: format!("seed {seed}"), is_litmus: false, calls }
}
