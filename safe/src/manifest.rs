//! The manifest: the name, size and checksum of each file.

use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::disk;
use crate::file::{self, Entry, Problem};

pub const NAME: &str = "savecheck-manifest.json";
const FORMAT: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: u64,
    #[serde(skip_deserializing)]
    step: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loss: Option<f64>,
    pub files: Vec<Entry>,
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
    pub fn new(step: u64, loss: Option<f64>, mut files: Vec<Entry>) -> Self {
        files.sort_by(|a, b| a.name.cmp(&b.name));
        Self { format: FORMAT, step, loss, files }
    }

    pub fn write_synced(&self, folder: &Path) -> io::Result<()> {
        let text = serde_json::to_string_pretty(self)? + "\n";
        disk::create_synced(&folder.join(NAME), text.as_bytes())
    }

    /// Reads the manifest in the canonical `folder`.
    pub fn read(folder: &Path) -> Result<Self, Problem> {
        file::inspect(NAME, || {
            let mut text = Vec::new();
            file::open_inside(folder, NAME)?.read_to_end(&mut text)?;
            Self::parse(&text).map_err(|why| Problem::Damage(format!("unreadable ({why})")))
        })
    }

    pub fn parse(text: &[u8]) -> Result<Self, String> {
        let Versioned { format } = serde_json::from_slice(text).map_err(|e| e.to_string())?;
        if format != FORMAT {
            return Err(format!(
                "it has format {format}, and this savecheck reads format {FORMAT}"
            ));
        }
        let manifest: Self = serde_json::from_slice(text).map_err(|e| e.to_string())?;
        let mut names = manifest.files.iter().map(|entry| &entry.name);
        match names.find(|name| !is_valid_name(name)) {
            Some(name) => Err(format!("{name:?} is not a name inside the checkpoint")),
            None if manifest.files.is_empty() => Err("it lists no file".into()),
            None => Ok(manifest),
        }
    }
}
