//! One load: it tries the checkpoints in turn, and verifies each byte once.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock};

use crate::disk::{self, kind_of, names_in, suffixed};
use crate::error::{Error, Rejection};
use crate::file::{self, Bytes, Entry, Problem};
use crate::layout::{self, SUSPECT, Slot};
use crate::manifest::{self, Manifest};
use crate::{ATTEMPTS, staging};

/// What a reader made of a checkpoint.
#[derive(Debug)]
#[non_exhaustive]
pub struct Loaded<T> {
    /// What the reader returned.
    pub value: T,
    /// The step that the checkpoint's save was given.
    pub step: u64,
    /// What is wrong with each checkpoint that was tried before.
    pub passed_over: Vec<String>,
}

/// A checkpoint that is being read. It gives out nothing that it has not verified.
#[derive(Debug)]
pub struct Reader {
    folder: PathBuf,
    step: u64,
    entries: Vec<Entry>,
    verified: Mutex<BTreeSet<String>>,
    damage: OnceLock<String>,
}

impl Reader {
    /// The step that the checkpoint's save was given.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// The names of its files, with `/` between their parts.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|entry| entry.name.as_str())
    }

    /// Verifies every file, and gives their folder.
    pub fn folder(&self) -> io::Result<&Path> {
        for entry in &self.entries {
            if !self.verified().contains(&entry.name) {
                self.note(entry, file::verify(&self.folder, entry))?;
            }
        }
        Ok(&self.folder)
    }

    /// Reads one file into memory, and verifies it on its way.
    pub fn read(&self, name: &str) -> io::Result<Bytes> {
        let entry = self.entries.iter().find(|entry| entry.name == name).ok_or_else(|| {
            io::Error::new(ErrorKind::InvalidInput, format!("the checkpoint has no {name:?}"))
        })?;
        self.note(entry, file::read_verified(&self.folder, entry))
    }

    fn verified(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.verified.lock().expect("a lookup does not panic")
    }

    /// Damage is remembered here, since the reader may wrap or drop the error.
    fn note<T>(&self, entry: &Entry, checked: Result<T, Problem>) -> io::Result<T> {
        match checked {
            Ok(value) => {
                self.verified().insert(entry.name.clone());
                Ok(value)
            }
            Err(Problem::Damage(damage)) => {
                self.damage.get_or_init(|| damage.clone());
                Err(io::Error::new(ErrorKind::InvalidData, damage))
            }
            Err(Problem::Io(error)) => Err(error),
        }
    }
}

/// Says what is wrong with each file that the checkpoint's manifest lists. Nothing means intact.
pub fn verify(checkpoint: impl AsRef<Path>) -> io::Result<Vec<String>> {
    let folder = checkpoint.as_ref().canonicalize()?;
    let problems = match Manifest::read(&folder) {
        Ok(listed) => {
            listed.files.iter().filter_map(|each| file::verify(&folder, each).err()).collect()
        }
        Err(problem) => vec![problem],
    };
    let damage = |problem| match problem {
        Problem::Damage(damage) => Ok(damage),
        Problem::Io(error) => Err(error),
    };
    problems.into_iter().map(damage).collect()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Choice {
    Newest,
    Step(u64),
    Best,
}

pub fn load<T>(
    root: &Path,
    choice: Choice,
    mut read: impl FnMut(&Reader) -> io::Result<T>,
) -> Result<Loaded<T>, Error> {
    'again: for _ in 0..ATTEMPTS {
        let listed = candidates(root, choice)?;
        let mut passed_over = Vec::new();
        for slot in &listed {
            let tried = try_one(root, slot, &mut read);
            // A reader that lists its folder sees no error when files are pruned from it.
            if !layout::committed(root)?.contains(slot) {
                continue 'again;
            }
            match tried {
                Ok(value) => return Ok(Loaded { value, step: slot.step, passed_over }),
                Err(Problem::Damage(damage)) => passed_over.push(format!("{}/{damage}", slot.name)),
                Err(Problem::Io(error)) => match error.downcast::<Rejection>() {
                    Ok(rejection) => passed_over.push(format!("{}: {rejection}", slot.name)),
                    Err(error) => return Err(error.into()),
                },
            }
            // Later saves are not to count on it. A load does not fail for this.
            let _ = disk::touch(&suffixed(&root.join(&slot.name), SUSPECT));
        }
        if candidates(root, choice)? == listed {
            if listed.is_empty() {
                refuse_hidden_checkpoints(root)?;
            }
            return Err(match choice {
                _ if !passed_over.is_empty() => Error::AllDamaged(passed_over),
                Choice::Newest => foreign(root)?.map_or(Error::NoCheckpoint, Error::Foreign),
                Choice::Step(_) | Choice::Best => Error::NoMatch,
            });
        }
    }
    Err(io::Error::other("checkpoints are pruned faster than they load").into())
}

fn candidates(root: &Path, choice: Choice) -> io::Result<Vec<Slot>> {
    let mut slots = layout::committed(root)?;
    match choice {
        Choice::Newest => {}
        Choice::Step(step) => slots.retain(|slot| slot.step == step),
        Choice::Best => {
            let described = layout::describe(root, &slots)?;
            let slot_of = |folder: &Path| Slot::of(folder.file_name()?.to_str()?);
            slots = layout::by_loss(&described).into_iter().filter_map(slot_of).collect();
        }
    }
    Ok(slots)
}

fn try_one<T>(
    root: &Path,
    slot: &Slot,
    read: impl FnOnce(&Reader) -> io::Result<T>,
) -> Result<T, Problem> {
    let folder = root.join(&slot.name).canonicalize()?;
    let entries = Manifest::read(&folder)?.files;
    let (verified, damage) = Default::default();
    let reader = Reader { folder, step: slot.step, entries, verified, damage };
    let value = read(&reader).and_then(|value| reader.folder().map(|_| value));
    match reader.damage.into_inner() {
        Some(damage) => Err(Problem::Damage(damage)),
        None => value.map_err(Problem::Io),
    }
}

/// For a root that shows no checkpoint. It may be a link to a disk that is not mounted, or a copy
/// of a bucket without the markers.
pub fn refuse_hidden_checkpoints(root: &Path) -> Result<(), Error> {
    disk::refuse_broken_link(root)?;
    let names = names_in(root)?;
    // List the folder again, since a save ends by making its marker and then dropping its note.
    let staged = names_in(root)?.into_iter().filter(|name| name.starts_with(staging::PREFIX));
    let owned: Vec<_> =
        staged.filter_map(|name| staging::owned_by(&root.join(name)).ok()).flatten().collect();
    for slot in names.iter().filter_map(|name| Slot::of(name)).filter(|slot| slot.needs_marker) {
        let path = root.join(&slot.name);
        // A serial above 1 shows that there has been a commit.
        let was_committed = slot.serial > 1 || !owned.contains(&path) && has_manifest(&path)?;
        if was_committed && layout::committed(root)?.is_empty() {
            return Err(Error::Foreign(slot.name));
        }
    }
    Ok(())
}

/// A name that is surely another saver's checkpoint.
fn foreign(root: &Path) -> io::Result<Option<String>> {
    for name in names_in(root)? {
        let is_own = name.starts_with(staging::PREFIX) || Slot::of(&name).is_some();
        if !is_own && (is_named_as_checkpoint(&name) || has_manifest(&root.join(&name))?) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

fn has_manifest(folder: &Path) -> io::Result<bool> {
    match kind_of(&folder.join(manifest::NAME)) {
        // Such as `lost+found`, in a store at the top of a disk.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(false),
        kind => Ok(kind?.is_some_and(|kind| kind.is_file())),
    }
}

fn is_named_as_checkpoint(name: &str) -> bool {
    let name = name.to_lowercase();
    let weights = [".pt", ".pth", ".safetensors", ".bin"];
    let stem = weights.iter().find_map(|end| name.strip_suffix(end)).unwrap_or(&name);
    let word = stem.trim_end_matches(|each: char| each.is_ascii_digit());
    let is_numbered = |kind| word != stem && word.trim_end_matches(['-', '_', '=']).ends_with(kind);
    ["checkpoint", "ckpt", "step", "epoch", "iter"].into_iter().any(is_numbered)
        || name.ends_with(".ckpt")
        || name == manifest::NAME
}
