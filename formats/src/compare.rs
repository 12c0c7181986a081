//! Whether two files hold the same values.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use crate::archive::Archive;
use crate::format::{self, Format};
use crate::problem::{Problem, Result, past_limit};
use crate::source::Span;
use crate::value::{Named, Sink, Value};
use crate::{json, npy, safetensors, torch};

/// A tensor is one value.
const MOST_VALUES: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// `aside` is a difference in what a torch file holds beside its tensors.
    Same {
        aside: Option<String>,
    },
    Differs(String),
    /// Only their bytes can tell: one has another format, does not parse, or has no tensor.
    Unknown,
}

/// A name can come twice, as a key of a JSON object can.
type Values = BTreeMap<String, Vec<Value>>;

/// Floats are the same within `tolerance`, both absolute and relative to those of `right`.
pub fn compare(own: &Span, right: &Span, name: &Path, tolerance: f64) -> io::Result<Comparison> {
    let by_value = || {
        let ([deciding, aside], [right_deciding, right_aside]) =
            (values(own, name)?, values(right, name)?);
        if deciding.is_empty() && right_deciding.is_empty() {
            return Ok(Comparison::Unknown);
        }
        Ok(match difference(&deciding, &right_deciding, tolerance)? {
            Some(difference) => Comparison::Differs(difference),
            None => Comparison::Same { aside: difference(&aside, &right_aside, tolerance)? },
        })
    };
    match by_value() {
        Err(Problem::Io(error)) => Err(error),
        compared => Ok(compared.unwrap_or(Comparison::Unknown)),
    }
}

/// Those that decide, and the others.
fn values(file: &Span, name: &Path) -> Result<[Values; 2]> {
    let (mut values, mut count) = (<[Values; 2]>::default(), 0);
    read(file, name, &mut |Named { name, value, decides }| {
        values[usize::from(!decides)].entry(name.into()).or_default().push(value);
        count += 1;
        if count > MOST_VALUES { past_limit("it has too many values") } else { Ok(()) }
    })?;
    Ok(values)
}

fn read(file: &Span, name: &Path, sink: Sink) -> Result<()> {
    match format::of(file, name)? {
        Some(Format::Json) => json::read(file, sink),
        Some(Format::Npy) => npy::read(file, "", sink),
        Some(Format::Safetensors) => safetensors::read(file, sink),
        Some(Format::LegacyTorch) => torch::read_legacy(file, sink).map(drop),
        Some(Format::Zip | Format::Torch | Format::Npz) => {
            let mut archive = Archive::open(file)?;
            match torch::folder_in(&archive) {
                Some(folder) => torch::read(&mut archive, &folder, sink),
                None => archive.names.clone().iter().try_for_each(|entry| {
                    let Some(name) = entry.strip_suffix(".npy") else { return unknown() };
                    npy::read(&archive.entry(entry)?, name, sink)
                }),
            }
        }
        None => unknown(),
    }
}

fn unknown() -> Result<()> {
    past_limit("it has another format")
}

fn difference(own: &Values, right: &Values, tolerance: f64) -> Result<Option<String>> {
    let about = |name: &str, how: &str| {
        Ok(Some(if name.is_empty() { format!("it {how}") } else { format!("`{name}` {how}") }))
    };
    for (name, right) in right {
        let Some(own) = own.get(name).filter(|own| own.len() == right.len()) else {
            return about(name, "is missing");
        };
        for (own, right) in own.iter().zip(right) {
            if let Some(how) = own.difference(right, tolerance)? {
                return about(name, &how);
            }
        }
    }
    own.keys()
        .find(|name| !right.contains_key(*name))
        .map_or(Ok(None), |name| about(name, "is extra"))
}
