//! The manifest: the name, size and checksum of each file.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{file, invalid};

const NAME: &str = "savecheck-manifest.json";
const FORMAT: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: u64,
    #[serde(skip_deserializing)]
    step: u64,
    pub files: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    pub size: u64,
    pub checksum: String,
}

/// The one field that every format has.
#[derive(Deserialize)]
struct Versioned {
    format: u64,
}

/// Whether this is a relative path that stays inside its folder.
pub fn is_valid_name(name: &str) -> bool {
    !name.contains(['\0', '\\']) && name.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

impl Manifest {
    pub fn new(step: u64, mut files: Vec<Entry>) -> Self {
        files.sort_by(|a, b| a.name.cmp(&b.name));
        Self { format: FORMAT, step, files }
    }

    pub fn write_synced(&self, folder: &Path) -> io::Result<()> {
        let text = serde_json::to_string_pretty(self)? + "\n";
        let mut manifest = File::create_new(folder.join(NAME))?;
        manifest.write_all(text.as_bytes())?;
        manifest.sync_all()
    }

    /// Reads the manifest in the canonical `folder`. Damage is `InvalidData`.
    pub fn read(folder: &Path) -> io::Result<Self> {
        let read = || {
            let text = io::read_to_string(file::open_inside(folder, NAME)?)?;
            Self::parse(&text).map_err(|problem| invalid(format!("unreadable ({problem})")))
        };
        read().map_err(|error| file::as_damage(NAME, error))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let Versioned { format } = serde_json::from_str(text).map_err(|e| e.to_string())?;
        if format != FORMAT {
            return Err(format!(
                "it has format {format}, and this savecheck reads format {FORMAT}"
            ));
        }
        let manifest: Self = serde_json::from_str(text).map_err(|e| e.to_string())?;
        let mut names = manifest.files.iter().map(|entry| &entry.name);
        match names.find(|name| !is_valid_name(name)) {
            Some(name) => Err(format!("{name:?} is not a name inside the checkpoint")),
            None if manifest.files.is_empty() => Err("it lists no file".into()),
            None => Ok(manifest),
        }
    }
}
