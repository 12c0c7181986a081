//! One save: the files go into one folder, which a rename or a marker then commits.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, thread};

use crate::error::refusal;
use crate::file::Entry;
use crate::layout::{self, COMMITTED, Slot};
use crate::manifest::{self, Manifest};
use crate::prune::{Retention, prune};
use crate::staging::{self, Staging};
use crate::{ATTEMPTS, disk, file, mount, whole};

/// A checkpoint that is being written.
#[derive(Debug)]
pub struct Draft {
    folder: PathBuf,
    written: Mutex<Vec<Entry>>,
    /// Whether the files may differ from `written`.
    must_read_back: AtomicBool,
}

/// A checkpoint that is on the disk.
#[derive(Debug)]
#[non_exhaustive]
pub struct Saved {
    /// Where its files are.
    pub folder: PathBuf,
    /// What could not be pruned or cleared away, and why.
    pub left_behind: Vec<String>,
}

impl Draft {
    /// An empty folder for any regular files and subfolders. Close each file before returning.
    pub fn folder(&self) -> &Path {
        self.must_read_back.store(true, Ordering::Relaxed);
        &self.folder
    }

    /// Adds a file, at about the disk's limit. `name` may have folders, with `/` between them.
    pub fn write(&self, name: &str, data: &[u8]) -> io::Result<()> {
        let path = self.folder.join(checked_name(Path::new(name))?);
        fs::create_dir_all(path.parent().expect("it is below the folder"))?;
        let checksum = file::write_synced(&path, data)?;
        let entry = Entry { name: name.into(), size: data.len() as u64, checksum };
        self.written.lock().expect("a push does not panic").push(entry);
        Ok(())
    }

    /// Describes the files. If `is_final`, it also gets them onto the disk.
    fn seal(self, is_final: bool) -> io::Result<Vec<Entry>> {
        let found = disk::walk(&self.folder)?;
        let files: Vec<_> = found.iter().filter(|(_, kind)| !kind.is_dir()).collect();
        if files.is_empty() {
            return Err(refusal("the save wrote no file into its folder".into()));
        }
        if !self.must_read_back.into_inner() {
            let written = self.written.into_inner().expect("a push does not panic");
            if written.len() != files.len() {
                return Err(io::Error::other("the writer ignored a write that failed"));
            }
            return Ok(written);
        }
        if let Some((path, _)) = files.iter().find(|(_, kind)| !kind.is_file()) {
            return Err(refusal(format!("{path:?} is a link or a special file")));
        }
        whole::refuse_open_files(&self.folder)?;
        let describe = |(path, _): &&(PathBuf, _)| {
            let name = checked_name(path)?.into();
            whole::refuse_cut_file(&self.folder.join(path))?;
            let file = File::open(self.folder.join(path))?;
            let size = file.metadata()?.len();
            Ok(Entry { name, size, checksum: file::checksum_of(&file, size)? })
        };
        let sync = || files.iter().try_for_each(|(path, _)| disk::sync(&self.folder.join(path)));
        // Sync and checksum in parallel, since one waits for the disk and the other for the CPU.
        thread::scope(|scope| {
            let syncing = is_final.then(|| scope.spawn(sync));
            let entries = files.iter().map(describe).collect();
            syncing.map_or(Ok(()), |thread| thread.join().expect("a sync does not panic"))?;
            entries
        })
    }
}

fn checked_name(path: &Path) -> io::Result<&str> {
    let name =
        path.to_str().filter(|name| manifest::is_valid_name(name) && *name != manifest::NAME);
    name.ok_or_else(|| refusal(format!("a checkpoint cannot hold a file named {path:?}")))
}

pub fn save(
    root: &Path,
    retention: Retention,
    step: u64,
    loss: Option<f64>,
    write: impl FnOnce(&Draft) -> io::Result<()>,
) -> io::Result<Saved> {
    disk::make_folder(root)?;
    let mut left_behind = staging::sweep(root)?;
    let staging = Staging::create(root)?;
    // Most writers seek or rename, and a bucket takes neither.
    let scratch = mount::is_bucket(staging.folder())?.then(scratch_folder).transpose()?;
    let local = scratch.as_ref().unwrap_or(&staging).folder();
    let draft =
        Draft { folder: local.into(), written: Mutex::default(), must_read_back: false.into() };
    write(&draft)?;
    let manifest = Manifest::new(step, loss, draft.seal(scratch.is_none())?);
    let target =
        if scratch.is_some() { upload(local, root, &staging, step)? } else { local.into() };
    manifest.write_synced(&target)?;
    for (path, _) in disk::walk(&target)?.iter().filter(|(_, kind)| kind.is_dir()) {
        disk::sync(&target.join(path))?;
    }
    disk::sync(&target)?;
    staging.confirm_whole()?;
    let (folder, earlier) = if scratch.is_some() {
        mark(root, target, &staging)?
    } else {
        rename(root, &target, step)?
    };
    left_behind.extend(prune(root, &earlier, loss, retention));
    Ok(Saved { folder, left_behind })
}

fn scratch_folder() -> io::Result<Staging> {
    staging::sweep(&env::temp_dir())?;
    let scratch = Staging::create(&env::temp_dir())?;
    // Other users share the temporary folder.
    fs::set_permissions(scratch.folder(), Permissions::from_mode(0o700))?;
    Ok(scratch)
}

fn earlier(root: &Path) -> io::Result<Vec<Slot>> {
    let earlier = layout::committed(root)?;
    if earlier.is_empty() {
        disk::sync_path_to(root)?;
    }
    Ok(earlier)
}

fn upload(local: &Path, root: &Path, staging: &Staging, step: u64) -> io::Result<PathBuf> {
    // Rivals cannot take turns at a name on a bucket, so each makes its own.
    let name = format!("{}.{}", layout::next_name(&earlier(root)?, step), staging::token());
    staging.own(&name)?;
    let target = root.join(name);
    fs::create_dir(&target)?;
    for (path, kind) in disk::walk(local)? {
        if kind.is_dir() {
            fs::create_dir(target.join(path))?;
        } else {
            disk::create_synced(&target.join(&path), File::open(local.join(&path))?)?;
        }
    }
    Ok(target)
}

/// Returns the checkpoint's folder, and the checkpoints that came before.
fn rename(root: &Path, staged: &Path, step: u64) -> io::Result<(PathBuf, Vec<Slot>)> {
    for _ in 0..ATTEMPTS {
        let earlier = earlier(root)?;
        let folder = root.join(layout::next_name(&earlier, step));
        match fs::rename(staged, &folder) {
            Ok(()) => return disk::sync(root).map(|()| (folder, earlier)),
            Err(error) => match error.kind() {
                ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists => {}
                _ => return Err(error),
            },
        }
    }
    Err(io::Error::other("rivals took every name for this step"))
}

/// As [`rename`]. Only the marker's name counts, since a killed writer leaves a short object.
fn mark(root: &Path, target: PathBuf, staging: &Staging) -> io::Result<(PathBuf, Vec<Slot>)> {
    let marker = disk::suffixed(&target, COMMITTED);
    disk::sync(root)?;
    disk::create_synced(&marker, &b"\n"[..])?;
    // A sweep removes the lock file before it looks for the marker, so either this save notices the
    // sweep or the sweep sees the marker.
    if let Err(error) = staging.confirm_whole() {
        disk::remove_file(&marker)?;
        disk::remove_tree(&target)?;
        return Err(error);
    }
    disk::sync(root)?;
    let own = target.file_name().and_then(|name| Slot::of(name.to_str()?));
    own.iter().for_each(|slot| staging.disown(&slot.name));
    let mut earlier = layout::committed(root)?;
    earlier.retain(|slot| Some(slot) < own.as_ref());
    Ok((target, earlier))
}
