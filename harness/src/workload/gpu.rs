//! How many runs of a job fit on the host's GPUs at once.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::error::Result;

const BETWEEN_LOOKS: Duration = Duration::from_millis(50);
/// A peak can fall between two looks, so each run is allowed half as much again.
const MARGIN: f64 = 1.5;
/// NVIDIA's, any maker's under WSL2, and AMD's.
const DEVICES: [&str; 3] = ["/dev/nvidiactl", "/dev/dxg", "/dev/kfd"];
/// WSL2 keeps the program outside `PATH`.
const PROGRAMS: [&str; 2] = ["nvidia-smi", "/usr/lib/wsl/lib/nvidia-smi"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Gpu {
    free_mib: u64,
    /// Only one process at a time can use it.
    is_exclusive: bool,
}

fn of_nvidia(answer: &str) -> Option<Vec<Gpu>> {
    let gpu = |line: &str| {
        let (free, mode) = line.split_once(',')?;
        Some(Gpu { free_mib: free.trim().parse().ok()?, is_exclusive: mode.contains("Exclusive") })
    };
    answer.lines().map(gpu).collect()
}

/// `cards` is the kernel's folder of graphics devices.
fn of_amd(cards: &Path) -> Option<Vec<Gpu>> {
    let mut cards = Vec::from_iter(fs::read_dir(cards).ok()?.flatten().map(|card| card.path()));
    cards.sort();
    let gpu = |card: &Path| {
        let bytes = |what| {
            fs::read_to_string(card.join(format!("device/mem_info_vram_{what}")))
                .ok()?
                .trim()
                .parse::<u64>()
                .ok()
        };
        Some(Gpu {
            free_mib: bytes("total")?.saturating_sub(bytes("used")?) >> 20,
            is_exclusive: false,
        })
    };
    Some(Vec::from_iter(cards.iter().filter_map(|card| gpu(card)))).filter(|gpus| !gpus.is_empty())
}

fn gpus() -> Option<Vec<Gpu>> {
    let ask = |program: &&str| {
        let query = ["--query-gpu=memory.free,compute_mode", "--format=csv,noheader,nounits"];
        let answer =
            Command::new(program).args(query).output().ok().filter(|it| it.status.success())?;
        of_nvidia(str::from_utf8(&answer.stdout).ok()?)
    };
    PROGRAMS.iter().find_map(ask).or_else(|| of_amd("/sys/class/drm".as_ref()))
}

fn fitting(gpus: &[Gpu], least_free: &[u64]) -> Option<usize> {
    let used = gpus.iter().zip(least_free).filter(|(gpu, least)| gpu.free_mib > **least);
    let runs = |(gpu, least): (&Gpu, &u64)| match gpu.is_exclusive {
        true => 1,
        false => (gpu.free_mib as f64 / ((gpu.free_mib - least) as f64 * MARGIN)) as usize,
    };
    used.map(runs).min().map(|runs| runs.max(1))
}

/// CUDA has a setuid program make the device files that are missing. No process of a run may gain
/// privileges, so that is done before any.
pub fn make_device_files() {
    if Path::new("/proc/driver/nvidia").exists()
        && !["/dev/nvidiactl", "/dev/nvidia-uvm"].iter().all(|it| Path::new(it).exists())
    {
        // Asking about the GPUs makes their own files. If either fails, so will CUDA, and say why.
        let _ = gpus();
        let _ = Command::new("nvidia-modprobe").args(["-u", "-c=0"]).output();
    }
}

/// Watches one `run` on a host with GPUs. `None` if there are none, or if it used none.
pub fn runs_that_fit(run: impl FnOnce() -> Result<()>) -> Result<Option<usize>> {
    if !DEVICES.iter().any(|device| Path::new(device).exists()) {
        return Ok(None);
    }
    // Without a figure, only one run at a time is sure to fit. Every WSL2 has its device file.
    let Some(before) = gpus() else {
        return Ok([DEVICES[0], DEVICES[2]].iter().any(|it| Path::new(it).exists()).then_some(1));
    };
    let ended = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut least = Vec::from_iter(before.iter().map(|gpu| gpu.free_mib));
            while !ended.load(Relaxed) {
                let now = least.iter_mut().zip(gpus().unwrap_or_default());
                now.for_each(|(least, now)| *least = now.free_mib.min(*least));
                std::thread::sleep(BETWEEN_LOOKS);
            }
            least
        });
        let ran = run();
        ended.store(true, Relaxed);
        ran.map(|()| fitting(&before, &watcher.join().expect("the watcher does not panic")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fullest_gpu_decides_and_one_run_is_always_allowed() {
        let gpus = of_nvidia("80000, Default\n80000, Default\n").unwrap();
        assert_eq!(fitting(&gpus, &[80_000, 80_000]), None);
        assert_eq!(fitting(&gpus, &[79_000, 70_000]), Some(5));
        assert_eq!(fitting(&gpus, &[5_000, 80_000]), Some(1));
    }

    #[test]
    fn an_exclusive_gpu_takes_one_run_however_much_is_free() {
        let gpus = of_nvidia("80000, Exclusive_Process\n80000, Default\n").unwrap();
        assert_eq!(fitting(&gpus, &[79_000, 80_000]), Some(1));
        assert_eq!(fitting(&gpus, &[80_000, 70_000]), Some(5));
    }

    #[test]
    fn an_amd_gpu_tells_its_memory_in_files() {
        let cards = tempfile::tempdir().unwrap();
        ["card0/device", "card0-DP-1"]
            .iter()
            .for_each(|it| fs::create_dir_all(cards.path().join(it)).unwrap());
        for (what, mib) in [("total", 16_000u64), ("used", 1_000)] {
            fs::write(
                cards.path().join(format!("card0/device/mem_info_vram_{what}")),
                format!("{}\n", mib << 20),
            )
            .unwrap();
        }
        assert_eq!(of_amd(cards.path()), Some(vec![Gpu { free_mib: 15_000, is_exclusive: false }]));
    }
}
