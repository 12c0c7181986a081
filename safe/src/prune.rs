//! Removes old checkpoints, and of each only the files that its manifest lists.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::disk::{self, suffixed};
use crate::file::Problem;
use crate::layout::{self, COMMITTED, Checkpoint, Slot};
use crate::manifest;
use crate::staging::{self, Staging};

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub last: Option<usize>,
    pub best: usize,
}

/// `earlier` came before the new checkpoint, which has this loss. Says what it could not remove.
pub fn prune(root: &Path, earlier: &[Slot], loss: Option<f64>, keep: Retention) -> Vec<String> {
    let Some(last) = keep.last else { return Vec::new() };
    let mut own = match layout::describe(root, earlier) {
        Ok(own) => own,
        Err(error) => return vec![format!("{}: {error}", root.display())],
    };
    // One that cannot be looked up may be a link too, so it is left for a later save.
    own.retain(|old| old.folder.symlink_metadata().is_ok_and(|found| !found.is_symlink()));
    let new = Checkpoint { step: 0, folder: root.into(), loss, pinned: false };
    let mut best = layout::by_loss([&new].into_iter().chain(&own));
    best.truncate(keep.best);
    let doomed =
        own.iter().skip(last - 1).filter(|old| !old.pinned && !best.contains(&&*old.folder));
    let failure = |old: &Checkpoint| {
        let slot = earlier.iter().find(|slot| old.folder.ends_with(&slot.name))?;
        // A checkpoint that is not found has been pruned by a rival.
        let error =
            discard(root, slot).err().filter(|error| error.kind() != ErrorKind::NotFound)?;
        Some(format!("{}: {error}", slot.name))
    };
    doomed.filter_map(failure).collect()
}

/// The first step takes the checkpoint out of the store, so a load finds all of it or none.
fn discard(root: &Path, slot: &Slot) -> io::Result<()> {
    let mut folder = root.join(&slot.name);
    disk::make_writable(&folder)?;
    let entries = match slot.manifest(root) {
        Ok(manifest) => manifest.files,
        Err(Problem::Damage(_)) => return Ok(()),
        Err(Problem::Io(error)) => return Err(error),
    };
    let is_listed = |path: &Path| {
        path == Path::new(manifest::NAME)
            || entries.iter().any(|entry| path == Path::new(&entry.name))
    };
    let found = disk::walk(&folder)?;
    let has_others = found.iter().any(|(path, kind)| !kind.is_dir() && !is_listed(path));
    if slot.needs_marker {
        let note = Staging::create(root)?;
        if !has_others {
            note.own(&slot.name)?;
        }
        fs::remove_file(suffixed(&folder, COMMITTED))?;
        disk::sync(root)?;
    } else {
        let away =
            if has_others { suffixed(&folder, ".pruned") } else { staging::fresh_name(root) };
        fs::rename(&folder, &away)?;
        folder = away;
    }
    if !has_others {
        return disk::remove_tree(&folder);
    }
    for (path, kind) in found.iter().rev() {
        if kind.is_dir() {
            let _ = fs::remove_dir(folder.join(path));
        } else if is_listed(path) {
            disk::remove_file(&folder.join(path))?;
        }
    }
    Err(io::Error::other(format!("the files that were added to it stay in {}", folder.display())))
}
