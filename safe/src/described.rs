//! What `savecheck inspect` needs of manifests. It gives the answers of `python -m savecheck.safe`.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::file::{self, Entry, Problem};
use crate::layout::{self, Slot};
use crate::manifest::{self, Manifest};

/// The file of a `torch.distributed.checkpoint` folder that ends in the manifest.
const DCP_METADATA: &str = ".metadata";
/// A manifest at the end of a file is followed by its length in hex, and by this.
const MARK: &[u8] = b" savecheck-manifest";
const DIGITS: usize = 8;
/// How such a manifest names the file that carries it.
const SELF: &str = "self";
/// How a pickle with a manifest starts, and how that manifest does.
const PREAMBLE: &[u8] = b"\x80\x04\x8c\x1ca savecheck manifest follows0";
const START: &[u8] = b".{\n  \"format\": ";

/// The files that a manifest covers, each with what is wrong with it.
pub type Verified = Vec<(String, Option<String>)>;

/// Whether a store gives this name to a checkpoint.
pub fn is_of_a_store(name: &str) -> bool {
    Slot::of(name).is_some()
}

/// The names of a store's committed checkpoints, whose folders may be missing.
pub fn committed(root: &Path) -> io::Result<Vec<String>> {
    Ok(layout::committed(root)?.into_iter().map(|slot| slot.name).collect())
}

/// `None` if the file or folder has no manifest, and no sign that it had one.
pub fn verify(path: &Path) -> io::Result<Option<Verified>> {
    let is_stored = path.file_name().and_then(|name| name.to_str()).is_some_and(is_of_a_store);
    if is_stored || path.join(manifest::NAME).symlink_metadata().is_ok() {
        let read = |folder: std::path::PathBuf| Ok((Manifest::read(&folder)?, folder));
        return match path.canonicalize().map_err(Problem::from).and_then(read) {
            Ok((listed, folder)) => verify_all(&folder, &listed.files).map(Some),
            Err(problem) => Ok(Some(vec![outcome(manifest::NAME, Err(problem))?])),
        };
    }
    let carrier = if path.is_dir() { path.join(DCP_METADATA) } else { path.into() };
    if carrier.is_file() { verify_carrier(&carrier.canonicalize()?) } else { Ok(None) }
}

fn verify_all(folder: &Path, entries: &[Entry]) -> io::Result<Verified> {
    entries.iter().map(|entry| outcome(&entry.name, file::verify(folder, entry))).collect()
}

fn outcome(name: &str, checked: Result<(), Problem>) -> io::Result<(String, Option<String>)> {
    let prefix = format!("{}: ", name.escape_debug());
    match checked {
        Ok(()) => Ok((name.into(), None)),
        Err(Problem::Damage(what)) => {
            Ok((name.into(), Some(what.strip_prefix(&prefix).unwrap_or(&what).into())))
        }
        Err(Problem::Io(error)) => Err(error),
    }
}

fn verify_carrier(path: &Path) -> io::Result<Option<Verified>> {
    let (file, name) = (File::open(path)?, path.file_name().unwrap_or_default().to_string_lossy());
    let damage = |what: &str| Ok(Some(vec![(name.to_string(), Some(what.to_owned()))]));
    let mut tail = [0; DIGITS + MARK.len()];
    let end = file.metadata()?.len().checked_sub(tail.len() as u64);
    end.map_or(Ok(()), |end| file.read_exact_at(&mut tail, end))?;
    let Some(end) = end.filter(|_| tail.ends_with(MARK)) else {
        let is_cut = name == DCP_METADATA && has_lost_its_manifest(&std::fs::read(path)?);
        return if is_cut { damage("short (its end is missing or changed)") } else { Ok(None) };
    };
    let length =
        str::from_utf8(&tail[..DIGITS]).ok().and_then(|it| u32::from_str_radix(it, 16).ok());
    let Some(offset) = length.and_then(|length| end.checked_sub(length.into())) else {
        return damage("unreadable (its manifest is longer than the file)");
    };
    let mut text = vec![0; (end - offset) as usize];
    file.read_exact_at(&mut text, offset)?;
    let (own, others): (Vec<_>, Vec<_>) = match Manifest::parse(&text) {
        Ok(manifest) => manifest.files.into_iter().partition(|entry| entry.name == SELF),
        Err(why) => return damage(&format!("unreadable ({why})")),
    };
    let Some(own) = own.last() else {
        return damage("unreadable (its manifest does not describe it)");
    };
    if own.size != offset || own.checksum != file::checksum_of(&file, offset)? {
        return damage("changed (its checksum differs)");
    }
    let others = verify_all(path.parent().unwrap_or(path), &others)?;
    Ok(Some([vec![(name.to_string(), None)], others].concat()))
}

fn has_lost_its_manifest(pickle: &[u8]) -> bool {
    pickle.starts_with(PREAMBLE)
        || pickle.windows(START.len()).any(|bytes| bytes == START)
        || !pickle.ends_with(b".")
}
