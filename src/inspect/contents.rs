//! Reads the files of one checkpoint.

use std::collections::BTreeMap;
use std::path::Path;

use rayon::prelude::*;
use savecheck_formats::{Checked, Problem};
use savecheck_safe::described::{self, Verified};

use super::checkpoint::{Checkpoint, Remark, step_of};
use super::frameworks::{self, Layout};
use super::listing::{Listing, open};
use super::names;
use super::walk::Candidate;

/// `None` for a loose file of another format.
pub fn check(candidate: &Candidate) -> Option<Checkpoint> {
    let (path, listings) = match candidate {
        Candidate::File { path, .. } | Candidate::Unreadable(path, _) => (path, &[][..]),
        Candidate::Folder(listings) => (&listings[0].folder, &listings[..]),
    };
    let mut own = Checkpoint { path: path.clone(), ..Checkpoint::default() };
    let files = Vec::from_iter(listings.iter().flat_map(|listing| &listing.files));
    let times = files.iter().chain([&path]).filter_map(|it| it.metadata().ok()?.modified().ok());
    own.modified = times.max();
    own.kind = listings.first().map_or("file".into(), |listing| {
        Layout::of(listing).map_or("folder".into(), |layout| layout.to_string())
    });
    match (candidate, described::verify(path)) {
        (Candidate::Unreadable(_, error), _) => own.errors.push(Remark::new(path, error)),
        (_, Err(error)) => own.errors.push(Remark::new(path, error)),
        (_, Ok(Some(verified))) => by_the_manifest(&mut own, verified, listings),
        (Candidate::File { is_named, .. }, _) => {
            let checked = read(path, *is_named);
            let is_a_pointer = ["last", "latest", "best"].contains(&&*names::of(path));
            let is_known = names::has_a_known_suffix(&names::of(path));
            match &checked {
                Ok(None) if !is_named && !is_known => return None,
                Err(Problem::Damaged(_)) if !path.exists() && !is_known && !is_a_pointer => {
                    return None;
                }
                _ => {}
            }
            if let Some(checked) = own.enter(path, checked) {
                let is_lightning = checked.settings.keys().any(|key| key.starts_with("loops."))
                    || path.extension().is_some_and(|it| it == "ckpt")
                        && checked.settings.contains_key("global_step");
                own.kind =
                    if is_lightning { "lightning".into() } else { checked.format.to_string() };
            }
        }
        (Candidate::Folder(_), _) => {
            let own_files = files.iter().filter(|path| !frameworks::is_read_apart(path));
            let checked: Vec<_> =
                Vec::from_iter(own_files).par_iter().map(|it| (**it, read(it, false))).collect();
            let entered = checked.into_iter().map(|(path, it)| (path.clone(), own.enter(path, it)));
            let settings =
                BTreeMap::from_iter(entered.filter_map(|it| Some((it.0, it.1?.settings))));
            listings.iter().for_each(|listing| frameworks::require(&mut own, listing, &settings));
        }
    }
    Some(own)
}

/// It decides alone, since it says what the writer left.
fn by_the_manifest(own: &mut Checkpoint, verified: Verified, listings: &[Listing]) {
    let folder =
        if listings.is_empty() { own.path.parent().unwrap_or(&own.path) } else { &own.path };
    let listed = Vec::from_iter(verified.iter().map(|(name, _)| folder.join(name)));
    for (file, (_, damage)) in listed.iter().zip(verified) {
        let file = if listings.is_empty() && listed.len() == 1 { &own.path } else { file };
        own.damage.extend(damage.map(|text| Remark::new(file, text)));
    }
    let is_unlisted = |file: &&_| !listed.contains(file) && !frameworks::is_a_manifest(file);
    let unlisted = listings.iter().flat_map(|listing| &listing.files).filter(is_unlisted);
    let unlisted = unlisted.filter(|_| own.damage.is_empty());
    own.unchecked.extend(unlisted.map(|file| Remark::new(file, "the manifest does not list it")));
    own.has_a_manifest = true;
    // A carrier of a manifest is a torch file, whose step may be in no name.
    if let (true, Ok(Some(checked))) =
        (listings.is_empty() && own.damage.is_empty(), read(&own.path, true))
    {
        (own.kind, own.step) = ("lightning".into(), step_of(&checked));
    }
}

fn read(path: &Path, is_named: bool) -> Result<Option<Checked>, Problem> {
    let name = names::of(path);
    if names::is_a_piece(&name) && !is_named {
        return Ok(None);
    }
    let as_if =
        if frameworks::is_a_torch_file(&name) { path.with_extension("pt") } else { path.into() };
    savecheck_formats::check(&open(path)?, &as_if)
}
