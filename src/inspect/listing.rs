//! The entries of one folder, and opening them.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use regex_lite::Regex;
use savecheck_formats::{Problem, Span};

use super::names;

/// A link counts as what it leads to, and one that leads nowhere as a file.
#[derive(Default)]
pub struct Listing {
    pub folder: PathBuf,
    pub files: Vec<PathBuf>,
    pub folders: Vec<PathBuf>,
    pub leftovers: Vec<PathBuf>,
}

impl Listing {
    pub fn of(folder: &Path) -> io::Result<Self> {
        let mut listing = Self { folder: folder.into(), ..Self::default() };
        let paths = folder.read_dir()?.map(|entry| Ok(entry?.path()));
        let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
        paths.sort_by(|one, other| natord::compare(&names::of(one), &names::of(other)));
        for path in paths {
            let name = names::of(&path);
            match path.metadata() {
                _ if names::is_temporary(&name) => listing.leftovers.push(path),
                _ if name.starts_with('.') && name != ".metadata" || name == "lost+found" => {}
                Ok(found) if found.is_dir() => listing.folders.push(path),
                // Opening a pipe would block.
                Ok(found) if !found.is_file() => {}
                _ => listing.files.push(path),
            }
        }
        Ok(listing)
    }

    pub fn has(&self, name: &str) -> bool {
        self.files.iter().any(|path| path.ends_with(name))
    }

    /// The names of the files and folders that match.
    pub fn matching(&self, pattern: &Regex) -> Vec<String> {
        let names = self.files.iter().chain(&self.folders).map(|path| names::of(path));
        names.filter(|name| pattern.is_match(name)).collect()
    }

    pub fn has_any(&self, pattern: &str) -> bool {
        !self.matching(&names::pattern(pattern)).is_empty()
    }
}

pub fn open(path: &Path) -> Result<Span, Problem> {
    File::open(path).and_then(Span::of_file).map_err(|error: io::Error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => Problem::Damaged("missing".into()),
        _ if path.is_symlink() && !path.exists() && error.kind() != ErrorKind::PermissionDenied => {
            Problem::Damaged("missing (its link leads nowhere)".into())
        }
        _ => Problem::Io(error),
    })
}
