//! Seeded sequences of calls, on so few names that they keep running into each other.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use savecheck_conformance::litmus::calls::{create, mkdir, write};
use savecheck_conformance::litmus::{Call, Tracer, WriteMode};
use savecheck_harness::disk::{Disk, PAGE, ROOT};

use crate::run::{Origin, Run, SHORT_DELAY_MS, Step};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];

/// A step whose paths are yet to be picked among those that exist by then.
#[derive(Clone, Debug)]
struct Draft {
    kind: Kind,
    subject: Index,
    folder: Index,
    name: &'static str,
    offset: u64,
    len: u64,
    mode: WriteMode,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Create,
    Mkdir,
    Write,
    Overwrite,
    Append,
    Empty,
    Truncate,
    Rename,
    RenameFolder,
    Link,
    Remove,
    Fsync,
    Fdatasync,
    FsyncFolder,
    Syncfs,
    Close,
    Commit,
    WriteBack,
    Idle,
}

/// How often each kind is drawn in a sequence about everything, about names, and about data.
const WEIGHTS: [(Kind, [usize; 3]); 19] = [
    (Kind::Create, [6, 6, 1]),
    (Kind::Mkdir, [2, 3, 0]),
    (Kind::Write, [3, 0, 4]),
    (Kind::Overwrite, [3, 0, 2]),
    (Kind::Append, [7, 2, 6]),
    (Kind::Empty, [1, 0, 1]),
    (Kind::Truncate, [3, 0, 5]),
    (Kind::Rename, [6, 8, 2]),
    (Kind::RenameFolder, [1, 2, 0]),
    (Kind::Link, [2, 3, 0]),
    (Kind::Remove, [3, 4, 0]),
    (Kind::Fsync, [4, 4, 1]),
    (Kind::Fdatasync, [2, 2, 1]),
    (Kind::FsyncFolder, [3, 3, 1]),
    (Kind::Syncfs, [1, 0, 0]),
    (Kind::Close, [2, 0, 1]),
    (Kind::Commit, [2, 1, 2]),
    (Kind::WriteBack, [5, 0, 7]),
    (Kind::Idle, [2, 0, 2]),
];

fn draft(theme: usize) -> impl Strategy<Value = Draft> {
    let kinds: Vec<_> =
        WEIGHTS.iter().flat_map(|&(kind, weights)| vec![kind; weights[theme]]).collect();
    let size = || prop_oneof![1..600u64, 1..14_000u64, (1..4u64).prop_map(|pages| pages * PAGE)];
    let mode = prop_oneof![
        8 => Just(WriteMode::Buffered),
        1 => Just(WriteMode::Sync),
        1 => Just(WriteMode::DataSync),
    ];
    (select(kinds), any::<[Index; 2]>(), select(&NAMES[..]), size(), size(), mode).prop_map(
        |(kind, [subject, folder], name, offset, len, mode)| Draft {
            kind,
            subject,
            folder,
            name,
            offset,
            len,
            mode,
        },
    )
}

pub fn generated_run(seed: u64) -> Run {
    let mut runner =
        TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() });
    let (drafts, slow_data) =
        (prop::collection::vec(draft(seed as usize % 3), 8..20), prop::bool::weighted(0.3))
            .new_tree(&mut runner)
            .expect("the strategy rejects nothing")
            .current();
    let setup = vec![
        create("a"),
        write("a", 0, 10_000, b'O'),
        mkdir("d"),
        create("d/b"),
        write("d/b", 0, 5000, b'P'),
    ];
    let mut tracer = Tracer::after(&setup).expect("the setup is valid");
    let mut steps = Vec::new();
    // Each write has a letter of its own, which tells where every byte came from.
    for (draft, letter) in drafts.iter().zip(b'a'..) {
        match draft.resolve(&tracer.disk, letter) {
            Some(Step::Call(call)) if tracer.call(&call).is_err() => {}
            step => steps.extend(step),
        }
    }
    steps.push(Step::Commit);
    let data_delay_ms = if slow_data { SHORT_DELAY_MS } else { 0 };
    Run { origin: Origin::Generated { seed }, setup, steps, data_delay_ms }
}

impl Draft {
    fn resolve(&self, disk: &Disk, byte: u8) -> Option<Step> {
        let (mut files, mut folders) = (Vec::new(), vec![String::new()]);
        for (path, _, inode) in disk.walk(ROOT) {
            let list = if inode.is_folder() { &mut folders } else { &mut files };
            list.push(path.to_string_lossy().into_owned());
        }
        let pick = |paths: &[String]| (!paths.is_empty()).then(|| self.subject.get(paths).clone());
        let file = || pick(&files);
        let target = match self.folder.get(&folders).as_str() {
            "" => self.name.to_owned(),
            folder => format!("{folder}/{}", self.name),
        };
        let write = |offset| {
            Some(Call::Write { path: file()?, offset, len: self.len, byte, mode: self.mode })
        };
        Some(Step::Call(match self.kind {
            Kind::Create => Call::Create(target),
            Kind::Mkdir => Call::Mkdir(target),
            Kind::Write => write(self.offset)?,
            Kind::Overwrite => write(0)?,
            Kind::Append => write(disk.get(disk.find(file()?)?).ok()?.size())?,
            Kind::Empty => Call::Truncate(file()?, 0),
            Kind::Truncate => Call::Truncate(file()?, self.len),
            Kind::Rename => Call::Rename(file()?, target),
            Kind::RenameFolder => Call::Rename(pick(&folders[1..])?, target),
            Kind::Link => Call::Link(file()?, target),
            Kind::Remove => Call::Remove(pick(&[&files, &folders[1..]].concat())?),
            Kind::Fsync => Call::Fsync(file()?),
            Kind::Fdatasync => Call::Fdatasync(file()?),
            Kind::FsyncFolder => Call::Fsync(pick(&folders)?),
            Kind::Syncfs => Call::Syncfs,
            Kind::Close => Call::Close(file()?),
            Kind::Commit => return Some(Step::Commit),
            Kind::WriteBack => {
                let first = self.offset / PAGE;
                return Some(Step::WriteBack(file()?, first..first + self.len.div_ceil(PAGE)));
            }
            Kind::Idle => return Some(Step::Idle),
        }))
    }
}
