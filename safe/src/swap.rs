//! Replaces some files of a folder in one step, and keeps the rest.
//!
//! Only an exchange replaces a folder that has entries. So a *stand-in* is built from hard links to
//! the new files and to the old ones that stay, and is exchanged with the folder. That is the
//! commit. The folder itself, now hidden, gets the new files and is exchanged back. It is thus
//! still the folder that a shell is in, or that a logger has open.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::disk::{self, children, is_dir, sync};
use crate::error::is_refusal;
use crate::{Error, permissions};

fn exchange(first: &Path, second: &Path) -> io::Result<()> {
    Ok(renameat_with(CWD, first, CWD, second, RenameFlags::EXCHANGE)?)
}

pub fn is_possible(own_folder: &Path) -> io::Result<bool> {
    let [first, second] = ["first", "second"].map(|name| own_folder.join(name));
    [&first, &second].into_iter().try_for_each(fs::create_dir_all)?;
    let tried = exchange(&first, &second)
        .and_then(|()| disk::touch(&first.join("probe")))
        .and_then(|()| fs::hard_link(first.join("probe"), first.join("link")));
    disk::remove_tree(&first)?;
    tried.map(|()| true).or_else(|error| if is_refusal(&error) { Ok(false) } else { Err(error) })
}

/// The files of `new` have been synced. `staged` is beside the folder.
pub fn replace_folder(new: &Path, folder: &Path, staged: &Path) -> Result<(), Error> {
    let (hidden, mut swap) = (staged.join("stand-in"), Swap::default());
    let sync_both = || sync(folder.parent().unwrap_or(folder)).and_then(|()| sync(staged));
    (swap.build(&hidden, new, folder))
        .and_then(|()| sync(staged))
        .and_then(|()| exchange(&hidden, folder))
        .map_err(|error| Error::of_replacing(folder, error))?;
    let restored = sync_both()
        .and_then(|()| move_into(new, &hidden))
        .and_then(|()| exchange(&hidden, folder))
        .and_then(|()| sync_both());
    Ok(restored.and(swap.rescue(&hidden, folder))?)
}

fn move_into(source: &Path, folder: &Path) -> io::Result<()> {
    for name in children(source)? {
        let (from, to) = (source.join(&name), folder.join(&name));
        if from.symlink_metadata()?.is_dir() {
            fs::create_dir_all(&to)?;
            permissions::copy(&from, &to)?;
            move_into(&from, &to)?;
        } else {
            fs::rename(from, to)?;
        }
    }
    sync(folder)
}

#[derive(Default)]
struct Swap {
    written: HashSet<PathBuf>,
    /// The inode of each entry that was there before, by its path in the folder.
    carried: HashMap<PathBuf, u64>,
}

impl Swap {
    /// Either of `new` and `old` may be missing.
    fn build(&mut self, stand_in: &Path, new: &Path, old: &Path) -> io::Result<()> {
        fs::create_dir(stand_in)?;
        let written = children(new)?;
        for name in written.union(&children(old)?) {
            let [stand_in, new, old] = [stand_in, new, old].map(|folder| folder.join(name));
            if !written.contains(name) {
                // Its owner may have removed it meanwhile.
                disk::or_gone(self.carry(&stand_in, &new, old))?;
            } else if new.symlink_metadata()?.is_dir() {
                self.build(&stand_in, &new, &old)?;
            } else {
                fs::hard_link(new, stand_in)?;
                self.written.insert(old);
            }
        }
        permissions::copy(if is_dir(new)? { new } else { old }, stand_in)?;
        sync(stand_in)
    }

    fn carry(&mut self, stand_in: &Path, new: &Path, old: PathBuf) -> io::Result<()> {
        if old.symlink_metadata()?.is_dir() {
            self.build(stand_in, new, &old)?;
        } else {
            fs::hard_link(&old, stand_in)?;
        }
        self.carried.insert(old, stand_in.symlink_metadata()?.ino());
        Ok(())
    }

    /// Moves back what others have put into a folder while it was about to be hidden.
    fn rescue(&self, hidden: &Path, folder: &Path) -> io::Result<()> {
        for name in children(hidden)? {
            let (found, place) = (hidden.join(&name), folder.join(&name));
            let status = found.symlink_metadata()?;
            if status.is_dir() && (self.carried.contains_key(&place) || is_dir(&place)?) {
                self.rescue(&found, &place)?;
            } else if !self.written.contains(&place)
                && self.carried.get(&place) != Some(&status.ino())
            {
                fs::create_dir_all(folder)?;
                fs::rename(found, place)?;
                sync(folder)?;
            }
        }
        Ok(())
    }
}
