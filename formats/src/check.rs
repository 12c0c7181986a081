//! Whether one file is whole.

use std::collections::BTreeMap;
use std::path::Path;

use crate::archive::Archive;
use crate::format::{self, Format};
use crate::pickle::{Id, Node, Pickle};
use crate::problem::{Problem, Result};
use crate::source::Span;
use crate::{json, npy, safetensors, torch};

const MOST_SETTINGS: usize = 1000;

#[derive(Debug)]
pub struct Checked {
    pub format: Format,
    /// Whether a changed byte would have shown, and not only a missing one.
    pub has_checksums: bool,
    /// The whole numbers and flags in the top two levels of a torch file, such as `step`.
    pub settings: BTreeMap<String, i64>,
}

/// `None` for a format that is not known here.
pub fn check(file: &Span, name: &Path) -> Result<Option<Checked>> {
    let Some(format) = format::of(file, name)? else { return Ok(None) };
    let mut checked = Checked { format, has_checksums: false, settings: BTreeMap::new() };
    let ignore = &mut |_: crate::value::Named| Ok(());
    let pickle = match format {
        Format::Json => json::read(file, ignore).map(|()| None),
        Format::Npy => npy::read(file, "", ignore).map(|()| None),
        Format::Safetensors => safetensors::read(file, ignore).map(|()| None),
        Format::LegacyTorch => torch::read_legacy(file, ignore).map(Some),
        Format::Zip | Format::Torch | Format::Npz => check_archive(file, &mut checked),
    }?;
    if let Some(pickle) = pickle {
        add_settings(&pickle, pickle.root, "", &mut checked.settings);
    }
    Ok(Some(checked))
}

fn check_archive(file: &Span, checked: &mut Checked) -> Result<Option<Pickle>> {
    let mut archive = Archive::open(file)?;
    checked.has_checksums = archive.verify()?;
    let Some(folder) = torch::folder_in(&archive) else {
        if archive.names.iter().all(|name| name.ends_with(".npy")) {
            checked.format = Format::Npz;
        }
        return Ok(None);
    };
    checked.format = Format::Torch;
    match torch::check(&mut archive, &folder) {
        // The checksums have shown that the pickle is as it was written.
        Err(Problem::PastLimit(_)) if checked.has_checksums => Ok(None),
        pickle => pickle.map(Some),
    }
}

fn add_settings(pickle: &Pickle, id: Id, prefix: &str, settings: &mut BTreeMap<String, i64>) {
    let Some(object) = pickle.object(id) else { return };
    let attributes = object.state.and_then(|state| pickle.object(state));
    let entries = object.entries.iter().chain(attributes.iter().flat_map(|it| &it.entries));
    for (key, value) in entries.take(MOST_SETTINGS) {
        let Some(name) = pickle.text(*key).map(|key| format!("{prefix}{key}")) else { continue };
        match pickle.nodes[*value] {
            Node::Integer(number) => _ = settings.insert(name, number),
            Node::Bool(flag) => _ = settings.insert(name, flag.into()),
            _ if prefix.is_empty() => add_settings(pickle, *value, &format!("{name}."), settings),
            _ => {}
        }
    }
}
