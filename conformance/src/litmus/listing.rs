//! A small disk as names and runs of equal bytes, to compare and to print.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde::{Deserialize, Serialize};

use savecheck_harness::disk::{Disk, ROOT};

/// Leaves out times, modes and owners.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Listing(pub BTreeMap<String, Item>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Item {
    Folder,
    File(Runs),
    /// Another name of what has this path.
    Link(String),
}

/// Each byte, and how often it repeats.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Runs(Vec<(u8, usize)>);

impl Runs {
    pub fn of(bytes: &[u8]) -> Self {
        Self(bytes.chunk_by(u8::eq).map(|run| (run[0], run.len())).collect())
    }

    pub fn size(&self) -> usize {
        self.0.iter().map(|(_, len)| len).sum()
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.0.iter().map(|&(byte, len)| vec![byte; len]).collect::<Vec<_>>().concat()
    }
}

impl Listing {
    pub fn of(disk: &Disk) -> Self {
        let mut first_names = HashMap::new();
        let items = disk.walk(ROOT).into_iter().map(|(path, ino, inode)| {
            let path = path.to_string_lossy().into_owned();
            let first_name = first_names.entry(ino).or_insert_with(|| path.clone());
            let item = match inode.content() {
                _ if *first_name != path => Item::Link(first_name.clone()),
                Some(content) => Item::File(Runs::of(&content.to_vec())),
                None => Item::Folder,
            };
            (path, item)
        });
        Self(items.collect())
    }

    pub fn file(&self, path: &str) -> Option<&Runs> {
        match self.0.get(path)? {
            Item::File(runs) => Some(runs),
            Item::Link(first_name) => self.file(first_name),
            Item::Folder => None,
        }
    }
}

/// As in `O10000+Z4000`, where `Z` stands for zeros.
impl fmt::Display for Runs {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let letter = |byte| if byte == 0 { b'Z' } else { byte }.escape_ascii();
        let runs: Vec<_> =
            self.0.iter().map(|&(byte, len)| format!("{}{len}", letter(byte))).collect();
        if runs.is_empty() { out.write_str("empty") } else { out.write_str(&runs.join("+")) }
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let items = self.0.iter().map(|(path, item)| match item {
            Item::Folder => format!("{path}/"),
            Item::File(runs) => format!("{path}={runs}"),
            Item::Link(first_name) => format!("{path}->{first_name}"),
        });
        write!(out, "{{{}}}", items.collect::<Vec<_>>().join(" "))
    }
}
