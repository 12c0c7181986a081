//! What all the runs of a check have tried to reach, for its report and its errors.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::attempts::{Attempts, Ending, without_digits};
use super::locate::nearest_folder;
use crate::text::visible;
use crate::wording::Wording;

const MOST_KEPT: usize = 10_000;
const MOST_NAMED: usize = 20;
/// More new paths of one kind than this are named by their folder.
const MOST_OF_A_KIND: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Outside {
    discarded: BTreeSet<PathBuf>,
    refused: BTreeMap<PathBuf, PathBuf>,
    addresses: BTreeSet<String>,
    split_moves: BTreeSet<PathBuf>,
    /// The refusals, of files and of addresses, that runs have failed after, and succeeded despite.
    fatal: BTreeSet<PathBuf>,
    harmless: BTreeSet<PathBuf>,
}

impl Outside {
    pub(super) fn add(&mut self, attempts: &Attempts, discarded: Vec<PathBuf>, ending: Ending) {
        for path in discarded {
            if self.discarded.len() < MOST_KEPT || path.symlink_metadata().is_ok() {
                self.discarded.insert(path);
            }
        }
        for (known_as, path) in &attempts.refused {
            self.refused.entry(known_as.clone()).or_insert_with(|| path.clone());
        }
        self.addresses.extend(attempts.addresses.iter().cloned());
        self.split_moves.extend(attempts.split_moves.iter().cloned());
        let addresses = attempts.addresses.iter().map(PathBuf::from);
        let refusals = attempts.refused.keys().cloned().chain(addresses);
        match ending {
            Ending::Succeeded => self.harmless.extend(refusals),
            Ending::Failed => self.fatal.extend(refusals),
            Ending::CutShort => {}
        }
    }

    /// What was refused only in runs that failed, and so may be why they did.
    pub fn suspects(&self) -> Self {
        let is_suspect = |key: &Path| self.fatal.contains(key) && !self.harmless.contains(key);
        let mut suspects = Self { discarded: BTreeSet::new(), ..self.clone() };
        suspects.refused.retain(|known_as, _| is_suspect(known_as));
        suspects.addresses.retain(|address| is_suspect(address.as_ref()));
        suspects
    }

    /// Why there can be no verdict, if a rename has failed only because of `--at`.
    pub fn split_moves(&self, folder: &Path) -> Option<String> {
        let paths = names(&self.split_moves, &folder.canonicalize().unwrap_or(folder.into()))?;
        Some(format!(
            "there is no verdict, since the job moves {paths} into the folder of --at. That is one rename on the real disk, but here the folder is a filesystem of its own. Have the job make that file inside the folder, or give --at a folder that holds both"
        ))
    }

    pub fn has_refused_files(&self) -> bool {
        !self.refused.is_empty()
    }

    pub fn has_refused_addresses(&self) -> bool {
        !self.addresses.is_empty()
    }

    /// A sentence or two for each kind of attempt that there was. Paths are given from `folder`.
    pub fn worded(&self, folder: &Path, wording: Wording) -> Vec<String> {
        let (allow, network) = (wording.setting("allow-write"), wording.setting("network"));
        let folder = folder.canonicalize().unwrap_or(folder.into());
        let discarded = names(&self.discarded, &folder).map(|paths| {
            format!("Writes outside the folder under test were discarded after each run: {paths}. {allow} lets a path be really written.")
        });
        let refused = names(&self.refused.values().cloned().collect(), &folder).map(|paths| {
            format!("Writes outside the folder under test were refused, since this host cannot discard them: {paths}. {allow} lets a path be really written, or a folder with all that is in it.")
        });
        let addresses = listed(self.addresses.iter().cloned().collect()).map(|addresses| {
            format!("The workload has no network but a loopback of its own, and did not reach {addresses}. {network} gives it the host's.")
        });
        [discarded, refused, addresses].into_iter().flatten().collect()
    }
}

fn listed(names: Vec<String>) -> Option<String> {
    let quoted = names.iter().take(MOST_NAMED).map(|name| format!("`{name}`"));
    let more = (names.len() > MOST_NAMED).then(|| "and more".into());
    (!names.is_empty()).then(|| Vec::from_iter(quoted.chain(more)).join(", "))
}

/// Real files come first, since they are what a plain run would have changed.
fn names(paths: &BTreeSet<PathBuf>, from: &Path) -> Option<String> {
    let mut kinds = BTreeMap::<_, Vec<&Path>>::new();
    let next = paths.iter().skip(1).map(Some).chain([None]);
    // A folder is named by what it holds.
    for (path, _) in
        paths.iter().zip(next).filter(|(it, next)| !next.is_some_and(|next| next.starts_with(it)))
    {
        let is_new = path.symlink_metadata().is_err();
        let folder = nearest_folder(path.parent().unwrap_or(path));
        let first = path.strip_prefix(folder).ok().and_then(|rest| rest.iter().next());
        let kind = without_digits(Path::new(first.unwrap_or_default()));
        kinds.entry((is_new, folder, kind)).or_default().push(path);
    }
    let mut shown = Vec::new();
    for paths in kinds.into_values() {
        if paths.len() <= MOST_OF_A_KIND {
            shown.extend(paths.into_iter().map(PathBuf::from));
            continue;
        }
        let mut above = paths[0].ancestors();
        let common = above.find(|above| paths.iter().all(|path| path.starts_with(above)));
        shown.extend(common.map(|folder| folder.join("*")).filter(|it| !shown.contains(it)));
    }
    let name = |path: &PathBuf| {
        let path = path.strip_prefix(from).ok().filter(|_| path != from).unwrap_or(path);
        visible(path.as_os_str().as_encoded_bytes(), false)
    };
    listed(shown.iter().map(name).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn real_files_are_named_first_and_many_of_a_kind_by_their_folder() {
        let top = tempfile::tempdir().unwrap();
        std::fs::write(top.path().join("weights"), "").unwrap();
        let logs = (0..9).map(|run| format!("runs/{run}/events"));
        let paths = ["a", "a/b", "runs", "weights"].map(String::from).into_iter().chain(logs);
        let paths = paths.map(|path| top.path().join(path)).collect();
        assert_eq!(names(&paths, top.path()).unwrap(), "`weights`, `a/b`, `runs/*`");
    }

    #[test]
    fn a_refusal_is_suspect_until_some_run_succeeds_despite_it() {
        let (mut outside, mut attempts) = (Outside::default(), Attempts::default());
        attempts.refuse(Path::new("/logs/run-1.txt"), false);
        outside.add(&attempts, Vec::new(), Ending::CutShort);
        assert!(!outside.suspects().has_refused_files());
        outside.add(&attempts, Vec::new(), Ending::Failed);
        assert!(outside.suspects().has_refused_files());

        let mut later = Attempts::default();
        later.refuse(Path::new("/logs/run-22.txt"), false);
        outside.add(&later, Vec::new(), Ending::Succeeded);
        assert!(!outside.suspects().has_refused_files());
    }
}
