//! How many runs of a job fit in the memory of the host's GPUs at once.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::error::Result;

const BETWEEN_LOOKS: Duration = Duration::from_millis(50);
/// A peak can fall between two looks, so each run is allowed half as much again.
const MARGIN: f64 = 1.5;

/// In MiB, for each GPU.
fn free_memory() -> Option<Vec<u64>> {
    let mut ask = Command::new("nvidia-smi");
    let answer =
        ask.args(["--query-gpu=memory.free", "--format=csv,noheader,nounits"]).output().ok()?;
    let lines = str::from_utf8(&answer.stdout).ok().filter(|_| answer.status.success())?.lines();
    lines.map(|line| line.trim().parse().ok()).collect()
}

fn fitting(free: &[u64], least_free: &[u64]) -> Option<usize> {
    let used = free.iter().zip(least_free).filter(|(free, least)| free > least);
    used.map(|(free, least)| (*free as f64 / ((free - least) as f64 * MARGIN)) as usize)
        .min()
        .map(|runs| runs.max(1))
}

/// Watches one `run` on a host with NVIDIA GPUs. `None` if there are none, or if it used none.
pub fn runs_that_fit(run: impl FnOnce() -> Result<()>) -> Result<Option<usize>> {
    if !Path::new("/dev/nvidiactl").exists() {
        return Ok(None);
    }
    // Without a figure, only one run at a time is sure to fit.
    let Some(free) = free_memory() else { return Ok(Some(1)) };
    let ended = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut least = free.clone();
            while !ended.load(Relaxed) {
                least
                    .iter_mut()
                    .zip(free_memory().unwrap_or_default())
                    .for_each(|(least, now)| *least = now.min(*least));
                std::thread::sleep(BETWEEN_LOOKS);
            }
            least
        });
        let ran = run();
        ended.store(true, Relaxed);
        ran.map(|()| fitting(&free, &watcher.join().expect("the watcher does not panic")))
    })
}

#[cfg(test)]
mod tests {
    use super::fitting;

    #[test]
    fn the_fullest_gpu_decides_and_one_run_is_always_allowed() {
        assert_eq!(fitting(&[80_000, 80_000], &[80_000, 80_000]), None);
        assert_eq!(fitting(&[80_000, 80_000], &[79_000, 70_000]), Some(5));
        assert_eq!(fitting(&[80_000], &[5_000]), Some(1));
    }
}
