//! How much memory a save takes, and how much the host has.

use std::fs;
use std::hint::black_box;

use memmap2::{Advice, MmapMut};

/// A line of a file in `/proc` that is given in KiB, as bytes.
fn field(file: &str, name: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(name))?;
    let kib: u64 = value.trim().strip_suffix(" kB")?.parse().ok()?;
    Some(kib * 1024)
}

pub fn available() -> Option<u64> {
    field("/proc/meminfo", "MemAvailable:")
}

pub fn total() -> Option<u64> {
    field("/proc/meminfo", "MemTotal:")
}

/// The most that the process has had resident.
fn high_water(pid: u32) -> Option<u64> {
    field(&format!("/proc/{pid}/status"), "VmHWM:")
}

/// Summed over the process and its living descendants.
pub fn high_water_of_tree(pid: u32) -> u64 {
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
    let children = children.unwrap_or_default();
    let children = children.split_whitespace().filter_map(|child| child.parse().ok());
    high_water(pid).unwrap_or(0) + children.map(high_water_of_tree).sum::<u64>()
}

/// Watches how far a process's resident memory rises above where it is now.
pub struct Rise {
    pid: u32,
    baseline: Option<u64>,
}

impl Rise {
    pub fn watch(pid: u32) -> Self {
        let reset = fs::write(format!("/proc/{pid}/clear_refs"), "5");
        let baseline = reset.ok().and_then(|()| high_water(pid));
        Self { pid, baseline }
    }

    pub fn peak(&self) -> Option<u64> {
        Some(high_water(self.pid)?.saturating_sub(self.baseline?))
    }
}

/// Touches free memory and frees it again.
///
/// A virtual machine may hand free pages back to its host within seconds. Whoever uses them next
/// then pays several times the cost of a save, at random.
pub fn warm(bytes: u64) {
    let bytes = bytes.min(available().unwrap_or(0) / 4);
    if let Ok(mut memory) = MmapMut::map_anon(bytes as usize) {
        // Only for speed.
        let _ = memory.advise(Advice::HugePage);
        memory.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
        black_box(memory);
    }
}
