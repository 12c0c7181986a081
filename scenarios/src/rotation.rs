//! The last five versions are kept.
//!
//! Pruning too early never touches the newest, so a load of that alone could not tell the two
//! apart. This load also holds the saver to its promise of five.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::Strategy;
use crate::single_file::{read_checksummed, replace_checksummed};

pub const KEEP: usize = 5;

pub const PRUNE_BEFORE: Strategy = Strategy {
    name: "prune-before",
    summary: "keep five: make room, then save",
    save: |dir, version, payload| {
        prune(dir, KEEP - 1)?;
        replace_checksummed(dir, &name(version), payload)
    },
    load,
};

pub const PRUNE_AFTER: Strategy = Strategy {
    name: "prune-after",
    summary: "keep five: save, then remove the oldest",
    save: |dir, version, payload| {
        replace_checksummed(dir, &name(version), payload)?;
        prune(dir, KEEP)
    },
    load,
};

fn name(version: u64) -> String {
    format!("step-{version}.bin")
}

/// The newest first.
fn versions(dir: &Path) -> io::Result<Vec<u64>> {
    let version =
        |name: &str| name.strip_prefix("step-")?.strip_suffix(".bin")?.parse::<u64>().ok();
    let mut versions = Vec::new();
    for entry in fs::read_dir(dir)? {
        versions.extend(entry?.file_name().to_str().and_then(version));
    }
    versions.sort_unstable_by(|a, b| b.cmp(a));
    Ok(versions)
}

fn prune(dir: &Path, keep: usize) -> io::Result<()> {
    for version in versions(dir)?.into_iter().skip(keep) {
        match fs::remove_file(dir.join(name(version))) {
            // A rival was first.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => removed?,
        }
    }
    Ok(())
}

fn load(dir: &Path) -> io::Result<Vec<u8>> {
    let versions = versions(dir)?;
    let newest = *versions.first().ok_or(ErrorKind::NotFound)?;
    if newest >= KEEP as u64 && versions.len() < KEEP {
        return Err(io::Error::other(format!("only {} of {KEEP} are kept", versions.len())));
    }
    read_checksummed(dir, &name(newest))
}
