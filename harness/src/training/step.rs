//! One step of an optimizer. Each process writes a file, with a line of JSON for each.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::{Arc, LazyLock, Weak};
use std::{fs, io};

use parking_lot::Mutex;
use serde::Deserialize;

use super::dropped::{Generator, Part};
use crate::disk::{Digest, Hasher};

/// Most runs of a job take the very same steps, which are read and kept once.
static KNOWN: LazyLock<Mutex<HashMap<Digest, Weak<Step>>>> = LazyLock::new(Mutex::default);

/// A tensor or a number.
#[derive(Debug, Deserialize)]
#[serde(from = "(Part, String, Box<str>, Box<str>)")]
pub struct Item {
    pub part: Part,
    /// What it is known by. Another run has it under one of these, and most likely the first.
    pub key: u64,
    pub aliases: Box<[u64]>,
    pub name: Box<str>,
    /// A checksum after a `#`, unless it is small.
    pub value: Box<str>,
}

/// A call of the model that the step learns from.
#[derive(Debug, Deserialize)]
pub struct Call {
    pub module: String,
    pub input: String,
    /// These two are as the call began.
    pub buffers: Vec<Item>,
    pub random: BTreeMap<Generator, u64>,
    pub adds_to_gradients: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Step {
    pub optimizer: String,
    /// Whether its weights have had no step in this process yet.
    pub is_first: bool,
    /// The optimizer's weights, state and settings. The last are not in `after`.
    pub before: Vec<Item>,
    pub after: Vec<Item>,
    /// The other tensors of the modules that it trains or calls.
    pub used: Vec<Item>,
    /// The other modules and copies of weights that the job holds.
    pub idle: Vec<Item>,
    pub calls: Vec<Call>,
    /// As the step ended.
    pub random: BTreeMap<Generator, u64>,
    /// The size of each weight's gradient.
    pub gradients: Vec<f64>,
    pub unseen: BTreeSet<Part>,
}

#[derive(Clone, Debug)]
pub struct Process {
    pub rank: usize,
    pub steps: Vec<Arc<Step>>,
}

impl From<(Part, String, Box<str>, Box<str>)> for Item {
    fn from((part, key, name, value): (Part, String, Box<str>, Box<str>)) -> Self {
        let mut keys = key.split('\n').map(|key| Hasher::of((part, key)) as u64);
        Self { part, key: keys.next().unwrap_or_default(), aliases: keys.collect(), name, value }
    }
}

impl Item {
    pub fn keys(&self) -> impl Iterator<Item = u64> {
        std::iter::once(self.key).chain(self.aliases.iter().copied())
    }
}

/// Reads the files in `folder`, and removes it. They are in the order of their first steps.
pub fn take_processes(folder: &Path) -> io::Result<Vec<Process>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let (entry, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        let numbers = name.to_str().and_then(|name| name.split_once(' '));
        let Some((Ok(rank), Ok(began))) = numbers.map(|it| (it.0.parse(), it.1.parse::<u64>()))
        else {
            continue;
        };
        // A kill can cut the last line.
        let steps = fs::read(entry)?.split(|byte| *byte == b'\n').map_while(parse).collect();
        found.insert((began, rank), Process { rank, steps });
    }
    fs::remove_dir_all(folder)?;
    Ok(found.into_values().collect())
}

fn parse(line: &[u8]) -> Option<Arc<Step>> {
    let digest = Hasher::of(line);
    let known = KNOWN.lock().get(&digest).and_then(Weak::upgrade);
    known.or_else(|| {
        let step = Arc::new(serde_json::from_slice(line).ok()?);
        KNOWN.lock().insert(digest, Arc::downgrade(&step));
        Some(step)
    })
}
