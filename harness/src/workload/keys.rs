//! Which keys of a Python state came back different, and how.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::visible;

const MOST_LISTED: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    pub key: String,
    pub how: How,
    /// What was loaded and what was saved: small values themselves, or else types that differ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sides: Option<(String, String)>,
}

impl fmt::Display for Difference {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (&self.sides, self.how) {
            (Some((got, wanted)), How::Retyped) => {
                write!(out, "{} has another type: got {got}, expected {wanted}", self.key)
            }
            (Some((got, wanted)), _) => write!(out, "{}: got {got}, expected {wanted}", self.key),
            (None, how) => write!(out, "{} is {how}", self.key),
        }
    }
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
    /// Of another type, element type or shape.
    Retyped,
    /// Not in the state that was saved.
    Extra,
}

/// By key: the type, the digest of the bits, the number of runs of zeros, and a small value.
type Leaves = BTreeMap<String, (String, String, u64, Option<String>)>;

fn leaves(description: &[u8]) -> Leaves {
    let lines = description
        .split(|byte| *byte == b'\n')
        .filter_map(|line| serde_json::from_slice(line).ok());
    lines.map(|(key, kind, bits, zeros, small)| (key, (kind, bits, zeros, small))).collect()
}

/// `references` are the descriptions of versions 1, 2, ..., of which `saved` were being saved.
/// The load is compared with the newest of those that it has a part of, or else with the first.
pub fn differences(
    loaded: &[u8],
    references: &[&[u8]],
    saved: RangeInclusive<u64>,
) -> Vec<Difference> {
    let versions: Vec<_> = references.iter().map(|reference| leaves(reference)).collect();
    let loaded = leaves(loaded);
    let first_with = |key: &String, leaf| {
        (1..).zip(&versions).find(|(_, it)| it.get(key) == Some(leaf)).map(|(version, _)| version)
    };
    let newest = loaded.iter().filter_map(|(key, leaf)| first_with(key, leaf)).max();
    let saved: u64 = newest.unwrap_or(0).clamp(*saved.start(), *saved.end());
    let Some(wanted) = versions.get(saved as usize - 1) else { return Vec::new() };
    let changed = wanted.iter().filter(|(key, leaf)| loaded.get(*key) != Some(leaf)).map(
        |(key, (kind, _, zeros, _))| {
            let Some(found) = loaded.get(key) else { return (key, How::Missing) };
            let how = match first_with(key, found) {
                Some(version) if version <= saved => How::Old,
                Some(_) => How::Rival,
                None if found.0 != *kind => How::Retyped,
                None if found.2 > *zeros => How::Zeroed,
                None => How::Garbled,
            };
            (key, how)
        },
    );
    // An emptied container is a leaf of its own, but what it lacks is already listed as missing.
    let holds_wanted = |key: &str| {
        let mut below = wanted.range(key.to_owned()..).map_while(|(it, _)| it.strip_prefix(key));
        below.any(|rest| rest.starts_with(['[', '.']))
    };
    let is_extra = |key: &&String| !wanted.contains_key(*key) && !holds_wanted(key);
    let extra = loaded.keys().filter(is_extra).map(|key| (key, How::Extra));
    let shown = |text: &String| visible(text.as_bytes(), false);
    let sides = |key: &String, how| {
        let (got, wanted) = loaded.get(key).zip(wanted.get(key))?;
        let sides = if how == How::Retyped {
            (&got.0, &wanted.0)
        } else {
            got.3.as_ref().zip(wanted.3.as_ref())?
        };
        Some((shown(sides.0), shown(sides.1)))
    };
    let mut changed = Vec::from_iter(changed);
    // Keys that differ only in a number go in that number's order: `[2]` comes before `[10]`.
    changed.sort_by_cached_key(|(key, _)| (key.replace(char::is_numeric, ""), key.len()));
    (changed.into_iter().chain(extra))
        .take(MOST_LISTED)
        .map(|(key, how)| Difference {
            key: visible(format!("state{key}").as_bytes(), false),
            how,
            sides: sides(key, how),
        })
        .collect()
}
