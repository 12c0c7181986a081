//! The places in which a view must let a run write, as runs have shown them.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, eaccess, getegid, geteuid};

use super::caches::user_cache;
use super::copy::is_small;
use super::effect::Effect;
use super::locate::{SHARED_MEMORY, Sight, is_privileged, nearest_folder, real_path};

/// Each new need costs a run that is begun in vain.
const MOST_NEEDS: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// A real folder in which a run may change anything.
    Folder(PathBuf),
    /// A real file or folder that an overlay cannot change, so that a run must be given a copy.
    Copy(PathBuf),
    /// A path that the user has allowed, and that did not exist when the view was made.
    Allowed(PathBuf),
}

#[derive(Clone, Default)]
pub struct Needs {
    pub all: BTreeSet<Need>,
    /// What the first run left in the caches, as a tree that stands for `/`.
    pub kept_caches: Option<PathBuf>,
}

impl Needs {
    /// Where most programs write, so that they need not be started twice.
    pub fn usual(working_folder: &Path) -> Self {
        let folders = [Some(working_folder.into()), user_cache(), Some(SHARED_MEMORY.into())];
        let folders = folders.into_iter().flatten().filter_map(|folder| real_path(&folder));
        let folders = folders.map(|folder| nearest_folder(&folder).to_owned());
        let writable = folders.filter(|folder| eaccess(folder, AccessFlags::W_OK).is_ok());
        Self { all: writable.map(Need::Folder).collect(), kept_caches: None }
    }

    /// Changes whenever a view must be made anew.
    pub fn edition(&self) -> usize {
        self.all.len() + usize::from(self.kept_caches.is_some())
    }

    /// Whether the next view will meet `need`.
    pub fn add(&mut self, need: Need) -> bool {
        let fits = !matches!(&need, Need::Copy(path) if !is_small(path));
        if fits && self.all.len() < MOST_NEEDS {
            self.all.insert(need.clone());
        }
        self.all.contains(&need)
    }
}

impl Sight<'_> {
    fn status(&self, path: &Path) -> Option<Metadata> {
        self.reach(path).symlink_metadata().ok()
    }

    pub fn is_read_only(&self, path: &Path) -> bool {
        statvfs(&self.reach(path)).is_ok_and(|found| found.flags().contains(FsFlags::ST_RDONLY))
    }

    /// The device of the mount that holds `folder`. An overlay has one of its own.
    fn device(&self, folder: &Path) -> Option<u64> {
        self.status(folder).map(|found| found.dev())
    }

    /// What the thread's view lacks for a call with `effect` on `path` to work as it really would.
    pub fn lack(&self, path: &Path, effect: Effect, needs: &Needs) -> Option<Need> {
        let found = self.status(path);
        let is_folder = found.as_ref().is_some_and(Metadata::is_dir);
        let parent = path.parent().unwrap_or(path);
        let folder = if is_folder && !effect.changes_the_name() { path } else { parent };
        let writable_folder = || Some(Need::Folder(nearest_folder(folder).into()));
        if self.is_read_only(folder) {
            return writable_folder();
        }
        let is_real = found.is_some() && path.symlink_metadata().is_ok();
        let copy = || Some(Need::Copy(path.into()));
        // Where no overlay could be had, each real entry of the folder is a mount.
        let is_mount = match &found {
            Some(found) if found.is_dir() => self.device(folder) != Some(found.dev()),
            Some(found) => !found.is_symlink() && self.is_read_only(path),
            None => false,
        };
        if is_real && is_mount {
            return copy();
        } else if is_privileged(&self.tracee.proc("")) {
            return None;
        }
        // A user namespace knows one user and one group. An overlay there can neither change what
        // others own, nor pass through their folders to do so, nor rename a real folder.
        let is_foreign =
            |found: &Metadata| (found.uid(), found.gid()) != (geteuid().into(), getegid().into());
        let overlay = self.device(folder);
        let above = folder.ancestors().map_while(|it| self.status(it));
        if above.take_while(|it| Some(it.dev()) == overlay).any(|it| is_foreign(&it)) {
            return writable_folder();
        }
        let is_copy = |above: &Path| needs.all.contains(&Need::Copy(above.into()));
        let is_moved_folder = is_folder && effect == Effect::Move && !path.ancestors().any(is_copy);
        if !is_real || !is_moved_folder && !found.as_ref().is_some_and(is_foreign) {
            return None;
        }
        // Who removes one file of a folder usually removes them all.
        let is_top = parent.parent().is_none_or(|above| self.device(above) != overlay);
        if effect == Effect::Remove && !is_top && is_small(parent) {
            return Some(Need::Copy(parent.into()));
        }
        copy()
    }

    /// What it lacks for a rename or a link between two folders that are really on one filesystem.
    pub fn lack_between(&self, from: &Path, to: &Path) -> Option<Need> {
        let [from, to] = [from.parent()?, to.parent()?];
        let real = |path| nearest_folder(path).metadata().ok().map(|found| found.dev());
        let common = from.ancestors().find(|above| to.starts_with(above))?;
        let is_split = self.device(from) != self.device(to);
        (is_split && real(from) == real(common) && real(to) == real(common))
            .then(|| Need::Folder(nearest_folder(common).into()))
    }
}
