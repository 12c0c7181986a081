//! Finds the checkpoints below a path.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use savecheck_safe::described;

use super::frameworks::Layout;
use super::listing::Listing;
use super::names;

pub enum Candidate {
    /// `is_named` if it is what the user has asked about.
    File {
        path: PathBuf,
        is_named: bool,
    },
    /// The folders whose files make it up, its own first.
    Folder(Vec<Listing>),
    Unreadable(PathBuf, io::Error),
}

#[derive(Default)]
pub struct Found {
    pub candidates: Vec<Candidate>,
    pub leftovers: Vec<PathBuf>,
}

#[derive(Default)]
struct Walk {
    found: Found,
    seen: HashSet<PathBuf>,
}

pub fn find(path: &Path) -> Found {
    if !path.is_dir() {
        let candidates = vec![Candidate::File { path: path.into(), is_named: true }];
        return Found { candidates, leftovers: Vec::new() };
    }
    let mut walk = Walk::default();
    walk.visit(path);
    walk.found
}

impl Walk {
    /// `None` for a folder that a link has led to again, or that cannot be listed.
    fn list(&mut self, folder: &Path) -> Option<Listing> {
        let listed = folder
            .canonicalize()
            .and_then(|real| self.seen.insert(real).then(|| Listing::of(folder)).transpose());
        let fail = |error| self.found.candidates.push(Candidate::Unreadable(folder.into(), error));
        let mut listing = listed.map_err(fail).ok()??;
        self.found.leftovers.append(&mut listing.leftovers);
        // A folder is known by its own name, and not by that of a link to it.
        listing.folders.sort_by_key(|path| path.is_symlink());
        Some(listing)
    }

    fn visit(&mut self, folder: &Path) {
        let Some(listing) = self.list(folder) else { return };
        let (name, layout) = (names::of(folder), Layout::of(&listing));
        let is_of_a_step = |path: &PathBuf| names::is_of_a_step(&names::of(path));
        let has_steps = listing.folders.iter().chain(&listing.files).any(is_of_a_step);
        let is_one = described::is_of_a_store(&name)
            || layout.is_some_and(Layout::has_subfolders)
            || names::is_of_a_step(&name) && !has_steps;
        if is_one {
            let (mut all, mut next) = (vec![listing], 0);
            while let Some(folders) = all.get(next).map(|it| it.folders.clone()) {
                all.extend(folders.iter().filter_map(|folder| self.list(folder)));
                next += 1;
            }
            return self.found.candidates.push(Candidate::Folder(all));
        }
        let (folders, committed) =
            (listing.folders.clone(), described::committed(folder).unwrap_or_default());
        for lost in
            committed.iter().map(|name| folder.join(name)).filter(|it| !folders.contains(it))
        {
            let listing = Listing { folder: lost, ..Listing::default() };
            self.found.candidates.push(Candidate::Folder(vec![listing]));
        }
        match layout {
            Some(_) => self.found.candidates.push(Candidate::Folder(vec![listing])),
            None => {
                let file = |path| Candidate::File { path, is_named: false };
                self.found.candidates.extend(listing.files.into_iter().map(file));
            }
        }
        for folder in folders {
            let name = names::of(&folder);
            // On a bucket, a store's save ends by writing a marker.
            if described::is_of_a_store(&name)
                && !committed.is_empty()
                && !committed.contains(&name)
            {
                self.found.leftovers.push(folder);
            } else {
                self.visit(&folder);
            }
        }
    }
}
