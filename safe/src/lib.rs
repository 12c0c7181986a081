//! A saver that holds all six guarantees.
//!
//! It shares its layout, its locks and its manifest with the Python module `savecheck.safe`, so
//! each reads what the other wrote, and they can be rivals. docs/safe-saver.md has the format.

mod checksum;
mod file;
mod manifest;
mod staging;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{Access, access};

use manifest::{Entry, Manifest};
use staging::Staging;

/// Each further attempt means that a rival has committed meanwhile.
const ATTEMPTS: usize = 100;

/// The newest intact checkpoint.
#[derive(Debug)]
pub struct Loaded {
    pub files: BTreeMap<String, Vec<u8>>,
    /// What is wrong with each newer checkpoint.
    pub passed_over: Vec<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Checkpoint {
    serial: u64,
    name: String,
}

/// Commits the files as the newest checkpoint under `root`, then prunes to the last `keep`.
pub fn save(root: &Path, step: u64, keep: NonZeroUsize, files: &[(&str, &[u8])]) -> io::Result<()> {
    let is_plain = |name: &str| manifest::is_valid_name(name) && !name.contains('/');
    if files.is_empty() || !files.iter().all(|(name, _)| is_plain(name)) {
        let problem = "a checkpoint needs at least one file, and a plain name for each";
        return Err(io::Error::new(ErrorKind::InvalidInput, problem));
    }
    fs::create_dir_all(root)?;
    staging::sweep(root)?;
    let staging = Staging::create(root)?;
    let staged = staging.folder();
    let entries = files.iter().map(|&(name, data)| {
        Ok(Entry {
            name: name.to_owned(),
            size: data.len() as u64,
            checksum: file::write_synced(&staged.join(name), data)?,
        })
    });
    Manifest::new(step, entries.collect::<io::Result<_>>()?).write_synced(staged)?;
    sync_folder(staged)?;
    staging.confirm_whole()?;
    let earlier = commit(root, staged, step)?;
    for checkpoint in earlier.iter().skip(keep.get() - 1) {
        staging::discard(root, &root.join(&checkpoint.name));
    }
    Ok(())
}

/// Fails with `NotFound` if there is no checkpoint yet, and `InvalidData` if all are damaged.
pub fn load(root: &Path) -> io::Result<Loaded> {
    for _ in 0..ATTEMPTS {
        let listed = checkpoints(root)?;
        let mut passed_over = Vec::new();
        for Checkpoint { name, .. } in &listed {
            match read_verified(&root.join(name)) {
                Ok(files) => return Ok(Loaded { files, passed_over }),
                // Pruned meanwhile, so there is a newer one than any listed.
                Err(_) if !root.join(name).exists() => break,
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    passed_over.push(format!("{name}/{error}"));
                }
                Err(error) => return Err(error),
            }
        }
        if checkpoints(root)? != listed {
            continue;
        }
        return Err(if listed.is_empty() {
            io::Error::new(ErrorKind::NotFound, "there is no checkpoint yet")
        } else {
            let details = passed_over.join("; ");
            invalid(format!("every checkpoint is damaged: {details}"))
        });
    }
    Err(io::Error::other("checkpoints are pruned faster than they load"))
}

fn read_verified(folder: &Path) -> io::Result<BTreeMap<String, Vec<u8>>> {
    let folder = folder.canonicalize()?;
    let entries = Manifest::read(&folder)?.files.into_iter();
    entries
        .map(|entry| {
            let data = file::read_verified(&folder, &entry)?;
            Ok((entry.name, data))
        })
        .collect()
}

/// Returns the checkpoints that came before.
fn commit(root: &Path, staged: &Path, step: u64) -> io::Result<Vec<Checkpoint>> {
    for _ in 0..ATTEMPTS {
        let earlier = checkpoints(root)?;
        if earlier.is_empty() {
            sync_path_to(root)?;
        }
        let serial = earlier.first().map_or(1, |newest| newest.serial + 1);
        match fs::rename(staged, root.join(format!("{serial:06}-step-{step}"))) {
            Ok(()) => {
                sync_folder(root)?;
                return Ok(earlier);
            }
            Err(error) => match error.kind() {
                ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists => {}
                _ => return Err(error),
            },
        }
    }
    Err(io::Error::other("rivals took every name for this step"))
}

/// Newest first, by order of commit.
fn checkpoints(root: &Path) -> io::Result<Vec<Checkpoint>> {
    let names = match names_in(root) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        listed => listed?,
    };
    let is_number = |text: &str, lengths: std::ops::RangeInclusive<usize>| {
        lengths.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
    };
    let parse = |name: String| {
        let (serial, step) = name.split_once("-step-")?;
        let matches = is_number(serial, 6..=19) && is_number(step, 1..=20);
        let serial = serial.parse().ok().filter(|_| matches)?;
        Some(Checkpoint { serial, name })
    };
    let mut found: Vec<_> = names.into_iter().filter_map(parse).collect();
    found.sort_by(|a, b| b.cmp(a));
    Ok(found)
}

/// Leaves out names that are not UTF-8, since none of those is the store's.
fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(folder)?
        .map(|entry| Ok(entry?.file_name().into_string().ok()))
        .filter_map(Result::transpose)
        .collect()
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder)?.sync_all() {
        // Some network filesystems have no fsync for folders.
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
        synced => synced,
    }
}

/// Syncs the folders above this one: this save, or a dead one, may have made any of them.
fn sync_path_to(folder: &Path) -> io::Result<()> {
    let folder = folder.canonicalize()?;
    let device = folder.metadata()?.dev();
    for parent in folder.ancestors().skip(1) {
        let is_writable = access(parent, Access::READ_OK | Access::WRITE_OK).is_ok();
        if parent.metadata()?.dev() != device || !is_writable {
            break;
        }
        sync_folder(parent)?;
    }
    Ok(())
}

fn invalid(problem: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, problem)
}
