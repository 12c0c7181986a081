//! The other side of a `Workload::Program`: plays the role that savecheck started it for.

use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_128;

use crate::sample::Rng;
use crate::text::counted;

/// Whether savecheck started this process as a save or a load.
pub fn has_role() -> bool {
    std::env::var_os("SAVECHECK_ROLE").is_some()
}

/// Bytes without any pattern, which differ from those of the 255 nearest versions in the first.
pub fn payload(version: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    Rng::with_seed(version).fill(&mut bytes);
    bytes.iter_mut().take(1).for_each(|first| *first = version as u8);
    bytes
}

/// Returns the exit status. A load that gives `None` found no checkpoint.
pub fn play<E: Display, F: Display, L: Into<Option<Vec<u8>>>>(
    payload: impl FnOnce(u64) -> Vec<u8>,
    save: impl FnOnce(&Path, u64, &[u8]) -> Result<(), E>,
    load: impl FnOnce(&Path) -> Result<L, F>,
) -> i32 {
    let variable = |name| std::env::var(name).unwrap_or_default();
    let (folder, version) = (
        PathBuf::from(variable("SAVECHECK_DIR")),
        variable("SAVECHECK_VERSION").parse().unwrap_or(0),
    );
    let result = match &*variable("SAVECHECK_ROLE") {
        "save" => save(&folder, version, &payload(version)).map_err(|error| error.to_string()),
        "expect" => answer(Some(payload(version))),
        _ => load(&folder)
            .map_err(|error| error.to_string())
            .and_then(|loaded| answer(loaded.into())),
    };
    // Not `eprintln!`, which a test harness would capture.
    i32::from(result.map_err(|error| writeln!(std::io::stderr(), "{error}")).is_err())
}

fn answer(bytes: Option<Vec<u8>>) -> Result<(), String> {
    let description = bytes.map_or("no checkpoint".into(), |bytes| {
        format!("{} with digest {:032x}", counted(bytes.len(), "byte"), xxh3_128(&bytes))
    });
    std::fs::write("/proc/self/fd/3", description)
        .map_err(|error| format!("cannot answer savecheck: {error}"))
}
