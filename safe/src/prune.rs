//! Removes old checkpoints, and of each only the files that its manifest lists.

use std::cell::LazyCell;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::disk::{self, suffixed};
use crate::file::{self, Entry, Problem};
use crate::layout::{self, COMMITTED, Checkpoint, SUSPECT, Slot};
use crate::manifest::{self, Manifest};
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
    let newest_first = Vec::from_iter([&new].into_iter().chain(&own));
    let by_age = Vec::from_iter(newest_first.iter().map(|each| each.folder.as_path()));
    let ranked = [(by_age, last), (layout::by_loss(newest_first), keep.best)];
    let kept = |counts: &dyn Fn(&Path) -> bool| -> Vec<&Path> {
        let of = |(order, count): &(Vec<_>, _)| {
            Vec::from_iter(order.iter().copied().filter(|it: &&Path| counts(it)).take(*count))
        };
        ranked.iter().flat_map(of).collect()
    };
    // A damaged one stays as long as if it were intact, but takes the place of no other.
    let (plainly, soundly) =
        (kept(&|_| true), LazyCell::new(|| kept(&|it| it == root || is_sound(it))));
    let doomed = own.iter().filter(|old| {
        !old.pinned && !plainly.contains(&&*old.folder) && !soundly.contains(&&*old.folder)
    });
    let failure = |old: &Checkpoint| {
        let slot = earlier.iter().find(|slot| old.folder.ends_with(&slot.name))?;
        // A checkpoint that is not found has been pruned by a rival.
        let discarded = discard(root, slot);
        if !disk::is_listed(&old.folder).unwrap_or(true) {
            let _ = fs::remove_file(suffixed(&old.folder, SUSPECT));
        }
        let error = discarded.err().filter(|error| error.kind() != ErrorKind::NotFound)?;
        Some(format!("{}: {error}", slot.name))
    };
    doomed.filter_map(failure).collect()
}

/// A check that a save can afford: it reads only the files whose size differs, or whose time does
/// not show them older than the manifest.
fn is_sound(folder: &Path) -> bool {
    let check = || {
        let is_suspect = disk::is_listed(&suffixed(folder, SUSPECT))?;
        let folder = folder.canonicalize()?;
        let sealed = folder.join(manifest::NAME).metadata()?.modified()?;
        let is_intact = |entry: &Entry| {
            let is_untouched = folder.join(&entry.name).metadata().is_ok_and(|found| {
                found.len() == entry.size && found.modified().is_ok_and(|time| time < sealed)
            });
            is_untouched || file::verify(&folder, entry).is_ok()
        };
        Ok::<_, Problem>(!is_suspect && Manifest::read(&folder)?.files.iter().all(is_intact))
    };
    check().unwrap_or(false)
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
