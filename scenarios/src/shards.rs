//! One payload in several files, each of which is saved with every care.

use std::fs;
use std::io;
use std::path::Path;

use crate::Strategy;
use crate::single_file::{checksum, read_checksummed, replace, replace_checksummed, verified};

const COUNT: usize = 2;
const MANIFEST: &str = "manifest";

pub const SHARDS: Strategy = Strategy {
    name: "shards",
    summary: "replace each shard in turn",
    save: |dir, _, payload| write_shards(dir, "model", payload),
    load: |dir| read_shards(dir, "model"),
};

pub const SHARDS_MANIFEST: Strategy = Strategy {
    name: "shards-manifest",
    summary: "write shards under new names, then a manifest with those and the whole's checksum",
    save: |dir, version, payload| {
        let stem = format!("step-{version}");
        write_shards(dir, &stem, payload)?;
        replace(dir, MANIFEST, &[&checksum(payload), stem.as_bytes()])
    },
    load: |dir| {
        let manifest = fs::read(dir.join(MANIFEST))?;
        let (sum, stem) = manifest.split_first_chunk::<16>().ok_or(io::ErrorKind::InvalidData)?;
        verified([&sum[..], &read_shards(dir, &String::from_utf8_lossy(stem))?].concat())
    },
};

fn name(stem: &str, shard: usize) -> String {
    format!("{stem}.{shard}.bin")
}

fn write_shards(dir: &Path, stem: &str, payload: &[u8]) -> io::Result<()> {
    let start = |shard: usize| (payload.len() * shard).div_ceil(COUNT);
    (0..COUNT).try_for_each(|shard| {
        replace_checksummed(dir, &name(stem, shard), &payload[start(shard)..start(shard + 1)])
    })
}

fn read_shards(dir: &Path, stem: &str) -> io::Result<Vec<u8>> {
    let shards = (0..COUNT).map(|shard| read_checksummed(dir, &name(stem, shard)));
    Ok(shards.collect::<io::Result<Vec<_>>>()?.concat())
}
