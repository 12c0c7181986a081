//! Names as reports show them. Random temp names are masked, so that equal runs read the same.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::disk::{Name, Trace};
use crate::text::visible;
use crate::workload::{FOLDER, TMP};

/// Anything shorter would also match in the middle of other words.
const SHORTEST_MASKED: usize = 5;
const MOST_NAMED: usize = 3;

/// What a saver's random names look like, learnt from two runs of one save.
#[derive(Clone)]
pub struct TempNames {
    stable: HashSet<Name>,
    lengths: HashSet<usize>,
}

/// Each random name of some traces, with what stands for it.
pub struct Masks(Vec<(String, String)>);

fn names(trace: &Trace) -> impl Iterator<Item = &Name> {
    trace.changes().flat_map(|(_, change)| change.entries()).map(|entry| &entry.name)
}

impl TempNames {
    pub fn between(first: &Trace, second: &Trace) -> Self {
        let [first, second] =
            [first, second].map(|trace| names(trace).cloned().collect::<HashSet<_>>());
        Self {
            stable: &first & &second,
            lengths: first.symmetric_difference(&second).map(|name| name.len()).collect(),
        }
    }

    /// With what another pair of runs has shown.
    pub fn and(&self, other: &Self) -> Self {
        Self { stable: &self.stable | &other.stable, lengths: &self.lengths | &other.lengths }
    }

    pub fn masks<'a>(&self, traces: impl IntoIterator<Item = &'a Trace>) -> Masks {
        let mut random = Vec::new();
        let mut seen = HashSet::new();
        for trace in traces.into_iter().filter(|_| !self.lengths.is_empty()) {
            let made = names(trace).filter(|name| {
                self.lengths.contains(&name.len())
                    && name.len() >= SHORTEST_MASKED
                    && !self.stable.contains(*name)
            });
            random.extend(
                made.filter(|name| seen.insert((*name).clone()))
                    .map(|name| visible(name.as_encoded_bytes(), false)),
            );
        }
        let several = random.len() > 1;
        Masks(
            random
                .into_iter()
                .zip(1..)
                .map(|(name, number)| {
                    (name, if several { format!("<temp {number}>") } else { "<temp>".into() })
                })
                .collect(),
        )
    }
}

impl Masks {
    pub fn text(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text, (name, mask)| {
            if text.contains(name) { text.replace(name, mask) } else { text }
        })
    }

    /// Takes a path from the root of the disk, and gives it from the folder under test.
    pub fn path(&self, path: &Path) -> String {
        let shown = match (path.strip_prefix(FOLDER), path.strip_prefix(TMP)) {
            (Ok(inside), _) if inside.as_os_str().is_empty() => "$SAVECHECK_DIR".into(),
            (Ok(inside), _) => inside.into(),
            (_, Ok(inside)) => Path::new("$TMPDIR").join(inside),
            _ => Path::new("..").join(path),
        };
        let names = shown.iter().map(|name| visible(name.as_encoded_bytes(), false));
        let masked = names.map(|name| {
            self.0
                .iter()
                .find(|(random, _)| *random == name)
                .map_or(name.clone(), |(_, mask)| mask.clone())
        });
        masked.collect::<Vec<_>>().join("/")
    }

    /// The first few, in backquotes.
    pub fn named(&self, paths: &[PathBuf]) -> String {
        let names: Vec<_> = paths.iter().take(MOST_NAMED).map(|path| self.quoted(path)).collect();
        names.join(", ") + if paths.len() > MOST_NAMED { " and more" } else { "" }
    }

    /// The same with its verb.
    pub fn listed(&self, paths: &[PathBuf]) -> String {
        self.named(paths) + if paths.len() == 1 { " is" } else { " are" }
    }

    pub fn quoted(&self, path: &Path) -> String {
        format!("`{}`", self.path(path))
    }
}
