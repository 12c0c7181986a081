//! Saves and loads by each built-in strategy, in Cargo's temporary folder.
//!
//! These catch regressions. They do not compare strategies fairly, because some return before
//! their data is on the disk: `savecheck bench` does that.

use std::time::Duration;

use criterion::{BatchSize, BenchmarkId, Criterion, SamplingMode, Throughput};
use criterion::{criterion_group, criterion_main};
use savecheck_bench::strategies::BUILT_IN;
use tempfile::TempDir;

const SIZES: [(&str, usize); 2] = [("64KiB", 64 << 10), ("64MiB", 64 << 20)];

fn folder() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn strategies(criterion: &mut Criterion) {
    for (label, size) in SIZES {
        let mut payload = vec![0; size];
        fastrand::Rng::with_seed(1).fill(&mut payload);
        let mut group = criterion.benchmark_group(label);
        group.throughput(Throughput::Bytes(size as u64));
        group.sampling_mode(SamplingMode::Flat);
        for strategy in BUILT_IN {
            let save = |dir: &mut TempDir| (strategy.save)(dir.path(), 1, &payload).unwrap();
            group.bench_function(BenchmarkId::new("save", strategy.name), |bencher| {
                bencher.iter_batched_ref(folder, save, BatchSize::PerIteration);
            });
            group.bench_function(BenchmarkId::new("warm-load", strategy.name), |bencher| {
                let mut dir = folder();
                save(&mut dir);
                let load = || (strategy.load)(dir.path()).unwrap();
                assert!(load() == payload, "{} loaded other bytes", strategy.name);
                bencher.iter(load);
            });
        }
        group.finish();
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2));
    targets = strategies
}
criterion_main!(benches);
