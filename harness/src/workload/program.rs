//! The other side of a `Workload::Program`: plays the role that savecheck started it for.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use nix::sched::{CloneFlags, setns, unshare};
use xxhash_rust::xxh3::xxh3_128;

use crate::sample::Rng;
use crate::sandbox::{ACKS_FD, FIRST_MOUNT_FD};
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

fn number(name: &str) -> Option<u64> {
    std::env::var(name).ok()?.parse().ok()
}

/// Plays a save of several versions, in a row or in threads. `None` for any other role.
pub fn play_several<E: Display>(
    payload: impl Fn(u64) -> Vec<u8> + Sync,
    save: impl Fn(&Path, u64, &[u8]) -> Result<(), E> + Sync,
) -> Option<i32> {
    let (folder, first) =
        (PathBuf::from(std::env::var_os("SAVECHECK_DIR")?), number("SAVECHECK_VERSION")?);
    let saves = |version| {
        let saved = save(&folder, version, &payload(version));
        saved.map_err(|error| writeln!(std::io::stderr(), "{error}")).is_ok()
    };
    if let Some(last) = number("SAVECHECK_LAST_VERSION") {
        let acks = File::options().append(true).open(format!("/proc/self/fd/{ACKS_FD}"));
        let acknowledges = |version| {
            acks.as_ref()
                .is_ok_and(|mut acks| acks.write_all(format!("{version}\n").as_bytes()).is_ok())
        };
        return Some(i32::from(
            !(first..=last).all(|version| saves(version) && acknowledges(version)),
        ));
    }
    let (threads, here) = (number("SAVECHECK_THREADS")?, std::env::current_dir().ok()?);
    let saves = |version| {
        // The schedule holds each thread at this lookup, so it decides who takes a mutex first.
        let _ = folder.join(".savecheck-turn").exists();
        saves(version)
    };
    let rival = |index: u64| {
        let mount = crate::sys::own(FIRST_MOUNT_FD + index as i32 - 1);
        let entered =
            unshare(CloneFlags::CLONE_FS).and_then(|()| setns(mount, CloneFlags::CLONE_NEWNS));
        entered.expect("a thread can enter its mount");
        std::env::set_current_dir(&here).is_ok() && saves(first + index)
    };
    let succeeded = std::thread::scope(|scope| {
        let rivals: Vec<_> = (1..threads).map(|index| scope.spawn(move || rival(index))).collect();
        rivals.into_iter().fold(saves(first), |any, rival| rival.join().unwrap_or(false) || any)
    });
    Some(i32::from(!succeeded))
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
