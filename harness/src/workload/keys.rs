//! Which keys of a Python state came back different, and how.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::visible;

const MOST_LISTED: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    pub key: String,
    pub how: How,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum How {
    /// As in an earlier version.
    Old,
    /// As in a rival's version.
    Rival,
    /// With zeros where there were none.
    Zeroed,
    Missing,
    Garbled,
    /// Not in the state that was saved.
    Extra,
}

/// By key: the type, the digest of the bits, and the number of runs of zeros.
type Leaves = BTreeMap<String, (String, String, u64)>;

fn leaves(description: &[u8]) -> Leaves {
    let lines = description
        .split(|byte| *byte == b'\n')
        .filter_map(|line| serde_json::from_slice(line).ok());
    lines.map(|(key, kind, bits, zeros)| (key, (kind, bits, zeros))).collect()
}

/// `references` are the descriptions of versions 1, 2, ..., of which `saved` was wanted.
pub fn differences(loaded: &[u8], references: &[&[u8]], saved: u64) -> Vec<Difference> {
    let versions: Vec<_> = references.iter().map(|reference| leaves(reference)).collect();
    let Some(wanted) = versions.get(saved as usize - 1) else { return Vec::new() };
    let loaded = leaves(loaded);
    let changed = wanted.iter().filter(|(key, leaf)| loaded.get(*key) != Some(leaf)).map(
        |(key, (kind, _, zeros))| {
            let Some(found) = loaded.get(key) else { return (key, How::Missing) };
            let how = match versions.iter().position(|version| version.get(key) == Some(found)) {
                Some(index) if (index as u64) < saved => How::Old,
                Some(_) => How::Rival,
                None if found.0 == *kind && found.2 > *zeros => How::Zeroed,
                None => How::Garbled,
            };
            (key, how)
        },
    );
    let extra = loaded.keys().filter(|key| !wanted.contains_key(*key)).map(|key| (key, How::Extra));
    changed
        .chain(extra)
        .take(MOST_LISTED)
        .map(|(key, how)| Difference { key: visible(format!("state{key}").as_bytes(), false), how })
        .collect()
}
