//! What can happen to the files of a good save afterwards: `truncate` and `corrupt`.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use super::family::Family;
use crate::disk::{Change, Content, Disk, Entry, Ino, PAGE, ROOT, Trace};
use crate::sample::{Rng, spread};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Damage {
    pub file: Ino,
    pub harm: Harm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Harm {
    Cut {
        len: u64,
    },
    Removed,
    FlippedBit {
        at: u64,
        bit: u8,
    },
    ZeroedBlock {
        at: u64,
    },
    StaleBlock {
        at: u64,
    },
    StaleFile,
    /// The file's last `len` bytes come again, as when a resumed copy overlaps.
    Appended {
        len: u64,
    },
    AppendedNewline,
    LineEndsToCrlf,
    LineEndsToLf,
}

impl Harm {
    pub fn family(self) -> Family {
        match self {
            Self::Cut { .. } | Self::Removed => Family::Truncate,
            _ => Family::Corrupt,
        }
    }

    /// The harms of `family` that are worth trying on a file of `len` bytes.
    pub(super) fn all(family: Family, len: u64, samples: usize, rng: &mut Rng) -> Vec<Self> {
        if family == Family::Truncate {
            let mut cuts = spread(1..len, samples * 2, rng);
            cuts.extend(crate::sample::spread_aligned(&(0..len), PAGE, samples / 4, rng));
            cuts.extend((len > 0).then_some(0));
            cuts.sort_unstable();
            cuts.dedup();
            return [Self::Removed]
                .into_iter()
                .chain(cuts.into_iter().map(|len| Self::Cut { len }))
                .collect();
        }
        let mut harms: Vec<_> = spread(0..len, samples * 2, rng)
            .into_iter()
            .map(|at| Self::FlippedBit { at, bit: rng.u8(0..8) })
            .collect();
        for block in spread(0..len.div_ceil(PAGE), samples / 2, rng) {
            harms.extend([
                Self::ZeroedBlock { at: block * PAGE },
                Self::StaleBlock { at: block * PAGE },
            ]);
        }
        harms.extend([
            Self::StaleFile,
            Self::Appended { len: PAGE },
            Self::AppendedNewline,
            Self::LineEndsToCrlf,
            Self::LineEndsToLf,
        ]);
        harms
    }
}

/// The files that the save made or wrote to.
pub(super) fn written_files(trace: &Trace) -> HashSet<Ino> {
    let wrote =
        |change: &&Change| change.alters_content() || matches!(change, Change::Create { .. });
    trace.changes().map(|(_, change)| change).filter(wrote).map(Change::ino).collect()
}

impl Damage {
    /// `saved` with this damage, or `None` where it would change nothing.
    pub fn apply(&self, before: &Disk, saved: &Disk) -> io::Result<Option<Disk>> {
        let mut paths: Vec<_> = saved
            .walk(ROOT)
            .into_iter()
            .filter(|(_, ino, _)| *ino == self.file)
            .map(|(path, ..)| path)
            .collect();
        let (Some(path), Ok(intact)) = (paths.first(), saved.content(self.file)) else {
            return Ok(None);
        };
        let mut damaged = saved.clone();
        if self.harm == Harm::Removed {
            let path = paths.swap_remove(0);
            let folder = path.parent().and_then(|parent| saved.find(parent)).unwrap_or(ROOT);
            let entry = Entry::new(folder, path.file_name().unwrap_or_default());
            damaged.apply(&Change::Unlink { ino: self.file, entry }, saved.now());
            return Ok(Some(damaged));
        }
        let content = harmed(intact, self.harm, || previous_version(before, path))?;
        let changed = content.len() != intact.len() || content.digest() != intact.digest();
        damaged.edit(self.file, |intact| *intact = content);
        Ok(changed.then_some(damaged))
    }
}

/// The file at the same path before the save, or else the newest whose name differs only in its
/// digits, as `step-1/model.pt` does from `step-2/model.pt`.
fn previous_version(before: &Disk, path: &Path) -> Option<Content> {
    let stem = |path: &Path| {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        name.iter().copied().filter(|byte| !byte.is_ascii_digit()).collect::<Vec<u8>>()
    };
    let alike = before
        .walk(ROOT)
        .into_iter()
        .filter(|(other, _, inode)| inode.content().is_some() && stem(other) == stem(path));
    let (.., closest) = alike.max_by_key(|(other, _, inode)| {
        (other == path, other.file_name() == path.file_name(), inode.mtime)
    })?;
    closest.content().cloned()
}

fn harmed(
    intact: &Content,
    harm: Harm,
    previous: impl Fn() -> Option<Content>,
) -> io::Result<Content> {
    let mut content = intact.clone();
    let end = intact.len();
    match harm {
        Harm::Cut { len } => content.resize(len.min(end)),
        Harm::FlippedBit { at, bit } => {
            let flipped: Vec<_> =
                intact.read(at..at + 1).iter().map(|byte| byte ^ 1 << (bit % 8)).collect();
            content.write_bytes(at, &flipped)?;
        }
        Harm::ZeroedBlock { at } => content.punch(at..at + PAGE),
        Harm::StaleBlock { at } => {
            if let Some(previous) = previous() {
                content.splice(&previous, at..(at + PAGE).min(end).min(previous.len()));
            }
        }
        Harm::StaleFile => content = previous().unwrap_or(content),
        Harm::Appended { len } => {
            content.write_bytes(end, &intact.read(end.saturating_sub(len)..end))?
        }
        Harm::AppendedNewline => content.write_bytes(end, b"\n")?,
        Harm::LineEndsToCrlf | Harm::LineEndsToLf => {
            content = with_line_ends(intact, harm == Harm::LineEndsToCrlf)?
        }
        Harm::Removed => {}
    }
    Ok(content)
}

/// Converts the line ends. Holes have none, so they are moved without being read.
fn with_line_ends(intact: &Content, crlf: bool) -> io::Result<Content> {
    let (mut content, mut done) = (Content::default(), 0);
    for window in intact.windows() {
        content.resize(content.len() + window.start - done);
        done = window.end;
        // One byte more, to see a line end that straddles two windows.
        let bytes = intact.read(window.start..window.end + 1);
        let mut rewritten = Vec::with_capacity(bytes.len() * 2);
        for (index, &byte) in bytes.iter().enumerate().take((window.end - window.start) as usize) {
            match byte {
                b'\r' if bytes.get(index + 1) == Some(&b'\n') => {}
                b'\n' if crlf => rewritten.extend(b"\r\n"),
                _ => rewritten.push(byte),
            }
        }
        content.write_bytes(content.len(), &rewritten)?;
    }
    content.resize(content.len() + intact.len() - done);
    Ok(content)
}
