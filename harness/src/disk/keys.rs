//! A bucket as a disk. Each object is a file, and the parts of its key are the folders above it.
//!
//! A request builds what it puts under a name that no client sees, and renames it into place. So a
//! trace has one event at which each request takes effect, and a kill before that leaves nothing.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::{Change, Disk, Entry, Ino, Op, ROOT};

/// In the root. The first has a folder for each bucket, with the keys that are not under test. The
/// second has the unfinished uploads, each in a folder at its object's path.
pub const BUCKETS: &str = "buckets";
pub const UPLOADS: &str = "uploads";
/// Begin the name of what is not in place yet, and that of an upload's folder.
pub const UNSENT: char = '␂';
pub const UPLOAD: &str = "␟upload-";
/// The last part of a key that ends in a slash.
const MARKER: &str = "␟";
/// Begins a part that a file cannot be named.
const QUOTED: &str = "␟=";
/// Begins the name of a file where a folder has taken it, or the other way round.
const NAMESAKE: &str = "␟+";
const LONGEST_PART: usize = 240;

/// `s3://BUCKET/PREFIX`, and the folder of the disk that has its keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub bucket: String,
    /// Empty, or with a slash at its end.
    pub prefix: String,
    pub folder: &'static str,
}

impl Address {
    pub const SCHEME: &str = "s3://";

    pub fn parse(url: &str, folder: &'static str) -> Option<Self> {
        let rest = url.strip_prefix(Self::SCHEME)?.trim_end_matches('/');
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let is_allowed =
            |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || ".-".contains(it);
        ((3..=63).contains(&bucket.len()) && bucket.chars().all(is_allowed)).then(|| Self {
            bucket: bucket.into(),
            prefix: if prefix.is_empty() { String::new() } else { format!("{prefix}/") },
            folder,
        })
    }

    pub fn url(&self) -> String {
        format!("{}{}/{}", Self::SCHEME, self.bucket, self.prefix).trim_end_matches('/').into()
    }

    /// The folders that hold a bucket's objects, each with the start that their keys have.
    pub fn roots(&self, bucket: &str) -> impl Iterator<Item = (PathBuf, &str)> + use<'_> {
        let own = (bucket == self.bucket).then(|| (self.folder.into(), &*self.prefix));
        own.into_iter().chain([(Path::new(BUCKETS).join(bucket), "")])
    }

    /// From the root of the disk. `None` if a part of the key is too long for a name, or has a NUL.
    pub fn path_of(&self, bucket: &str, key: &str) -> Option<PathBuf> {
        let (mut path, rest) =
            self.roots(bucket).find_map(|(root, start)| Some((root, key.strip_prefix(start)?)))?;
        let (above, last) = rest.rsplit_once('/').map_or((None, rest), |it| (Some(it.0), it.1));
        path.extend(above.into_iter().flat_map(|it| it.split('/')).map(name_of));
        path.push(if last.is_empty() { MARKER.into() } else { name_of(last) });
        rest.split('/')
            .all(|part| part.len() <= LONGEST_PART && !part.contains('\0'))
            .then_some(path)
    }
}

pub fn name_of(part: &str) -> String {
    let is_plain = !matches!(part, "" | "." | "..") && !part.starts_with([UNSENT, '␟']);
    if is_plain { part.into() } else { format!("{QUOTED}{part}") }
}

pub fn namesake(name: &OsStr) -> OsString {
    OsString::from_iter([NAMESAKE.as_ref(), name])
}

/// The part of a key that a name stands for, whether or not it is in place.
pub fn part_of(name: &str) -> &str {
    let name = name.strip_prefix(UNSENT).unwrap_or(name);
    let name = name.strip_prefix(NAMESAKE).unwrap_or(name);
    name.strip_prefix(QUOTED).unwrap_or(if name == MARKER { "" } else { name })
}

pub fn is_unsent(name: &OsStr) -> bool {
    name.to_str().is_some_and(|name| name.starts_with(UNSENT))
}

impl Op {
    /// Whether a request takes effect by it. The other events on a bucket are the server's own.
    pub fn is_a_request(&self) -> bool {
        match self {
            Self::Change(Change::Unlink { entry: Entry { name, .. }, .. }) => {
                !is_unsent(name) && !name.to_string_lossy().starts_with(UPLOAD)
            }
            Self::Change(Change::Rename { .. }) | Self::Open { .. } | Self::Failed(..) => true,
            _ => false,
        }
    }
}

impl Disk {
    pub fn is_a_bucket(&self) -> bool {
        self.find(UPLOADS).is_some() && self.find(BUCKETS).is_some()
    }

    /// Takes away what requests that were cut off have left.
    pub fn drop_unsent(&mut self) {
        self.drop_unsent_below(ROOT);
    }

    fn drop_unsent_below(&mut self, folder: Ino) {
        for (name, ino) in self.folder(folder).map(|it| it.entries.clone()).unwrap_or_default() {
            match is_unsent(&name) {
                true => {
                    self.apply(&Change::Unlink { ino, entry: Entry { folder, name } }, self.latest)
                }
                false => self.drop_unsent_below(ino),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_has_a_path_of_its_own_that_leads_back_to_it() {
        let address = Address::parse("s3://team/run/1/", "top").unwrap();
        assert_eq!(address.url(), "s3://team/run/1");
        assert_eq!(address.path_of("team", "run/1/a/b").unwrap(), Path::new("top/a/b"));
        assert_eq!(address.path_of("team", "run/10").unwrap(), Path::new("buckets/team/run/10"));
        for key in ["", "a/", "a//b", "/a", "./..", "␂a/␟", "␟=a", "␟upload-1"] {
            let path = address.path_of("team", &format!("run/1/{key}")).unwrap();
            assert!(!path.iter().any(is_unsent), "{key}");
            let parts = Vec::from_iter(path.iter().skip(1).map(|it| part_of(it.to_str().unwrap())));
            assert_eq!(parts.join("/"), key);
        }
        assert_eq!(address.path_of("team", &"a".repeat(241)), None);
        assert_eq!(Address::parse("s3://No_Bucket/a", "top"), None);
    }
}
