//! The machine that the figures belong to.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread;
use std::time::Duration;

use nix::sys::stat::{major, minor};
use serde::Serialize;

use super::memory;
use super::python::Interpreter;

const UNKNOWN: &str = "unknown";

#[derive(Serialize)]
pub struct Host {
    pub cpu: String,
    pub cores: usize,
    pub memory_bytes: Option<u64>,
    pub kernel: String,
    pub filesystem: String,
    pub mount_options: String,
    pub gpu: Option<String>,
    pub python: Option<String>,
}

impl Host {
    pub fn describe(dir: &Path, python: Option<&Interpreter>) -> Self {
        let mounts = fs::read("/proc/self/mountinfo").unwrap_or_default();
        let mount = dir.canonicalize().ok().and_then(|dir| {
            let device = dir.metadata().ok()?.dev();
            let device = format!("{}:{}", major(device), minor(device));
            mount_of(&String::from_utf8_lossy(&mounts), &dir, &device)
        });
        let (filesystem, mount_options) = mount.unwrap_or((UNKNOWN.into(), UNKNOWN.into()));
        let kernel = fs::read_to_string("/proc/sys/kernel/osrelease");
        Self {
            cpu: labelled("/proc/cpuinfo".as_ref(), "model name").unwrap_or(UNKNOWN.into()),
            cores: thread::available_parallelism().map_or(1, usize::from),
            memory_bytes: memory::total(),
            kernel: kernel.as_deref().unwrap_or(UNKNOWN).trim().to_owned(),
            filesystem,
            mount_options,
            gpu: python.and_then(|found| found.gpu.clone()).or_else(gpu),
            python: python.map(Interpreter::summary),
        }
    }
}

/// The value on the file's first line of the form `label: value`.
fn labelled(file: &Path, label: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = pairs.find(|(key, _)| key.trim() == label)?;
    Some(value.trim().to_owned())
}

fn gpu() -> Option<String> {
    let first = fs::read_dir("/proc/driver/nvidia/gpus").ok()?.next()?;
    labelled(&first.ok()?.path().join("information"), "Model")
}

/// The type and options of the mount that holds `dir`, from the text of `mountinfo`.
fn mount_of(mountinfo: &str, dir: &Path, device: &str) -> Option<(String, String)> {
    let mounts = mountinfo.lines().filter_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let mount: Vec<_> = mount.split(' ').collect();
        let filesystem: Vec<_> = filesystem.split(' ').collect();
        let point = mount.get(4)?.replace("\\040", " ");
        let mut options: Vec<_> = mount.get(5)?.split(',').collect();
        for option in filesystem.get(2)?.split(',') {
            if !options.contains(&option) {
                options.push(option);
            }
        }
        // A btrfs subvolume has a device number that no mount lists, so the path decides then.
        let closeness = (mount[2] == device, point.len());
        let found = (filesystem[0].to_owned(), options.join(","));
        dir.starts_with(point).then_some((closeness, found))
    });
    let closest = mounts.max_by_key(|(closeness, _)| *closeness);
    closest.map(|(_, found)| found)
}

/// The share of the processors that others use while this process sleeps for a moment.
pub fn busy_share() -> Option<f64> {
    let ticks = || {
        let text = fs::read_to_string("/proc/stat").ok()?;
        let columns = text.lines().next()?.split_whitespace().skip(1).take(8);
        let ticks: Vec<f64> = columns.filter_map(|ticks| ticks.parse().ok()).collect();
        Some((ticks.iter().sum::<f64>(), ticks.get(3)? + ticks.get(4)?))
    };
    let (all_before, idle_before) = ticks()?;
    thread::sleep(Duration::from_millis(100));
    let (all, idle) = ticks()?;
    (all > all_before).then(|| 1.0 - (idle - idle_before) / (all - all_before))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_mount_of_the_device_is_the_one_reported() {
        let mountinfo = "\
            20 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw,discard\n\
            21 20 0:40 / /my\\040data rw,noatime - nfs4 server:/x rw,hard\n\
            22 20 0:41 / /my rw - tmpfs tmpfs rw\n";
        let found = |dir: &str, device| mount_of(mountinfo, dir.as_ref(), device).unwrap();
        let pair = |kind: &str, options: &str| (kind.to_owned(), options.to_owned());
        assert_eq!(found("/my data/a", "0:40"), pair("nfs4", "rw,noatime,hard"));
        assert_eq!(found("/mystery", "8:1"), pair("ext4", "rw,relatime,discard"));
        assert_eq!(found("/my/subvolume", "0:99"), pair("tmpfs", "rw"));
    }
}
