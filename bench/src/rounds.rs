//! Runs the contenders and the raw disk in turns, so that a slow spell hits them all alike.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indicatif::ProgressBar;

use super::disk::{RawIo, RawSpeed};
use super::guarantees::Guarantees;
use super::results::{Limit, Limits, Measured, Series, Timing};
use super::runner::{Entrant, Sample};
use super::scratch::{Scratch, stop_if_interrupted};
use super::{disk, host, memory};

enum Turn<'a> {
    Raw(RawIo, &'a mut Vec<RawSpeed>),
    Contender(&'a Entrant<'a>, &'a mut Vec<Sample>),
}

/// Every list of samples starts with the warm-up's.
pub struct Rounds {
    raw: [(RawIo, Vec<RawSpeed>); 2],
    pub contenders: Vec<Vec<Sample>>,
    busy: Vec<f64>,
}

impl Rounds {
    pub fn run(
        entrants: &[Entrant],
        scratch: &Scratch,
        size: u64,
        repeats: usize,
        progress: &ProgressBar,
    ) -> Result<Self> {
        let mut raw = [RawIo::Direct, RawIo::Buffered].map(|method| (method, Vec::new()));
        let mut contenders: Vec<_> = entrants.iter().map(|_| Vec::new()).collect();
        let mut busy = Vec::new();
        let methods = raw.iter_mut();
        let methods = methods.map(|(method, speeds)| Turn::Raw(*method, speeds));
        let pairs = entrants.iter().zip(&mut contenders);
        let pairs = pairs.map(|(entrant, samples)| Turn::Contender(entrant, samples));
        let mut turns: Vec<_> = pairs.chain(methods).collect();
        // Each follows another one each time, so none always pays for the same neighbour.
        let mut order = fastrand::Rng::with_seed(0);
        for round in 0..=repeats {
            progress.set_message(match round {
                0 => "warming up".to_owned(),
                _ => format!("repeat {round} of {repeats}"),
            });
            for turn in &mut turns {
                stop_if_interrupted()?;
                turn.take(&settled_folder(scratch)?, size)?;
            }
            order.shuffle(&mut turns);
            busy.extend(host::busy_share());
        }
        Ok(Self { raw, contenders, busy })
    }

    pub fn limits(&self) -> Limits {
        let fastest = |speed: fn(&RawSpeed) -> f64| {
            let available = self.raw.iter().filter(|(_, speeds)| speeds.len() > 1);
            let limits = available.map(|(method, speeds)| Limit {
                method: *method,
                bytes_per_second: Series::new(speeds[1..].iter().map(speed).collect()),
            });
            limits
                .max_by(|a, b| (a.bytes_per_second.median).total_cmp(&b.bytes_per_second.median))
                .expect("every filesystem has buffered I/O")
        };
        Limits { write: fastest(|speed| speed.write), read: fastest(|speed| speed.read) }
    }

    /// The share of the processors that others used between the rounds.
    pub fn busy_share(&self) -> Option<f64> {
        (!self.busy.is_empty()).then(|| self.busy.iter().sum::<f64>() / self.busy.len() as f64)
    }
}

impl Turn<'_> {
    fn take(&mut self, folder: &Path, size: u64) -> Result<()> {
        // Enough for the page cache and for one copy of the payload.
        let warm_up = || memory::warm(size.saturating_mul(2));
        match self {
            Self::Raw(method, speeds) => {
                warm_up();
                let speed = method.measure(folder, size);
                speeds.extend(speed.context("cannot measure the disk's limit")?);
            }
            Self::Contender(Entrant { name, runner, setup }, samples) => {
                if let Some((shell, setup)) = setup {
                    shell
                        .run(setup, folder)
                        .with_context(|| format!("{name}: the setup failed"))?;
                    disk::sync_tree(folder)?;
                }
                let sample = runner.sample(folder, warm_up);
                samples.push(sample.with_context(|| name.to_string())?);
            }
        }
        Ok(())
    }
}

/// An empty folder, on a filesystem that has finished deleting the previous save.
fn settled_folder(scratch: &Scratch) -> Result<PathBuf> {
    let folder = scratch.empty_folder("saved")?;
    // Only for steadiness, and not every filesystem can sync a folder.
    let _ = File::open(scratch.path())?.sync_all();
    Ok(folder)
}

pub fn summarise(
    name: &str,
    samples: &[Sample],
    limits: &Limits,
    guarantees: Guarantees,
) -> Measured {
    let timed = &samples[1..];
    let bytes_on_disk = timed[0].bytes_on_disk;
    let payload_bytes = timed[0].payload_bytes.unwrap_or(bytes_on_disk);
    let timing = |seconds: fn(&Sample) -> f64, limit| {
        Timing::new(timed.iter().map(seconds).collect(), payload_bytes, limit)
    };
    let copies: Option<_> = timed.iter().map(|sample| sample.copy_to_host).collect();
    Measured {
        name: name.to_owned(),
        payload_bytes,
        stall: timing(|sample| sample.stall, &limits.write),
        durable: timing(|sample| sample.durable, &limits.write),
        cold_load: timing(|sample| sample.cold_load, &limits.read),
        copy_to_host_seconds: copies.map(Series::new),
        // With the warm-up, which pays for the buffers that a saver keeps.
        peak_memory_bytes: samples.iter().filter_map(|sample| sample.peak_memory).max(),
        bytes_on_disk,
        guarantees,
    }
}
