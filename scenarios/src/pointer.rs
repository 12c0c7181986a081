//! A file for each version, and a `latest` file that names the current one.

use std::fs;
use std::io;
use std::path::Path;

use crate::Strategy;
use crate::single_file::{read_checksummed, replace, replace_checksummed};

const LATEST: &str = "latest";

pub const LATEST_BEFORE: Strategy = Strategy {
    name: "latest-before",
    summary: "move the pointer, then write the data",
    save: |dir, version, payload| {
        point_to(dir, version)?;
        replace_checksummed(dir, &name(version), payload)
    },
    load,
};

pub const LATEST_AFTER: Strategy = Strategy {
    name: "latest-after",
    summary: "write the data, then move the pointer",
    save: |dir, version, payload| {
        replace_checksummed(dir, &name(version), payload)?;
        point_to(dir, version)
    },
    load,
};

fn name(version: u64) -> String {
    format!("step-{version}.bin")
}

fn point_to(dir: &Path, version: u64) -> io::Result<()> {
    replace(dir, LATEST, &[name(version).as_bytes()])
}

fn load(dir: &Path) -> io::Result<Vec<u8>> {
    read_checksummed(dir, &fs::read_to_string(dir.join(LATEST))?)
}
