//! The pure parts of the engine: the disk, hashing, and the enumeration of crash states.

use std::hint::black_box;

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use savecheck_harness::crash::{Model, Moment, Units, applied, power_cuts};
use savecheck_harness::disk::{
    Change, Chunk, Content, Disk, Entry, Op, ROOT, RenameMode, Seed, Trace, Write,
};
use savecheck_harness::scenario::Options;
use savecheck_harness::workload::program::payload;

const LARGE: usize = 16 << 20;

/// Each of `count` shards is written under a temp name and renamed, with no sync.
fn shards(count: usize) -> Trace {
    let mut disk = Disk::default();
    let mut trace = Trace::new(disk.clone());
    let mut apply = |disk: &mut Disk, change: Change| {
        disk.apply(&change, disk.now());
        trace.push(Op::Change(change));
    };
    for shard in 0..count {
        let (ino, temp) = (disk.next_ino(), Entry::new(ROOT, "tmp"));
        apply(
            &mut disk,
            Change::Create {
                ino,
                entry: Some(temp.clone()),
                seed: Seed::new(libc::S_IFREG | 0o644),
            },
        );
        let data = Chunk::new(&payload(shard as u64, 8192)).unwrap();
        apply(&mut disk, Change::Write(Write::new(ino, 0, data)));
        let rename = disk
            .plan_rename(temp, Entry::new(ROOT, shard.to_string()), RenameMode::Replace)
            .unwrap()
            .unwrap();
        apply(&mut disk, rename);
    }
    trace
}

fn bytes(criterion: &mut Criterion) {
    let data = payload(1, LARGE);
    let content = || Content::from_bytes(&data).unwrap();
    let mut group = criterion.benchmark_group("16 MiB file");
    group.throughput(Throughput::Bytes(LARGE as u64));
    group.bench_function("write", |bencher| bencher.iter(content));
    group.bench_function("hash", |bencher| {
        bencher.iter_batched_ref(content, |content| content.digest(), BatchSize::PerIteration)
    });
    let hashed = content();
    hashed.digest();
    group.bench_function("hash again after a cut", |bencher| {
        bencher.iter(|| {
            let mut cut = hashed.clone();
            cut.resize(LARGE as u64 - 1);
            cut.digest()
        });
    });
}

fn states(criterion: &mut Criterion) {
    for count in [100, 1000] {
        let trace = shards(count);
        let (disk, units, effort) = (
            applied(&trace, Moment::End),
            Units::new(&trace, Model::Posix),
            Options::default().effort(),
        );
        let crashes = power_cuts(&units, &effort).crashes;
        let mut group = criterion.benchmark_group(format!("{count} shards"));
        group.bench_function("apply the trace", |bencher| {
            bencher.iter(|| applied(&trace, Moment::End))
        });
        group.bench_function("snapshot", |bencher| bencher.iter(|| black_box(&disk).clone()));
        group.bench_function("hash the disk", |bencher| bencher.iter(|| disk.digest()));
        group.bench_function("enumerate power cuts", |bencher| {
            bencher.iter(|| power_cuts(&units, &effort))
        });
        group.bench_function("derive one state", |bencher| {
            bencher.iter(|| units.state(&crashes[crashes.len() / 2]))
        });
    }
}

criterion_group!(benches, bytes, states);
criterion_main!(benches);
