//! Names as reports show them. Random temp names are masked, so that equal runs read the same.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use crate::disk::{Name, Trace, keys};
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
pub struct Masks {
    random: Vec<(String, String)>,
    pub of_a_bucket: bool,
}

fn names(trace: &Trace) -> impl Iterator<Item = &Name> {
    trace
        .changes()
        .flat_map(|(_, change)| change.entries())
        .map(|entry| &entry.name)
        .filter(|name| !keys::is_unsent(name) && !name.to_string_lossy().starts_with(keys::UPLOAD))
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
        let traces = Vec::from_iter(traces);
        for trace in traces.iter().filter(|_| !self.lengths.is_empty()) {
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
        Masks {
            of_a_bucket: traces.iter().any(|trace| trace.base.is_a_bucket()),
            random: random
                .into_iter()
                .zip(1..)
                .map(|(name, number)| {
                    (name, if several { format!("<temp {number}>") } else { "<temp>".into() })
                })
                .collect(),
        }
    }
}

impl Masks {
    pub fn text(&self, text: &str) -> String {
        self.random.iter().fold(text.into(), |text, (name, mask)| {
            if text.contains(name) { text.replace(name, mask) } else { text }
        })
    }

    /// Takes a path from the root of the disk, and gives it from the folder under test.
    pub fn path(&self, path: &Path) -> String {
        if let Some(upload) = self.upload(path) {
            return upload;
        }
        let shown = match (path.strip_prefix(FOLDER), path.strip_prefix(TMP)) {
            (Ok(inside), _) if inside.as_os_str().is_empty() => "$SAVECHECK_DIR".into(),
            (Ok(inside), _) => inside.into(),
            (_, Ok(inside)) => Path::new("$TMPDIR").join(inside),
            _ => match path.strip_prefix(keys::BUCKETS).ok().filter(|_| self.of_a_bucket) {
                Some(inside) => Path::new("s3:").join(keys::name_of("")).join(inside),
                None => Path::new("..").join(path),
            },
        };
        let names = shown.iter().map(|name| visible(name.as_encoded_bytes(), false));
        let names = names.map(|it| if self.of_a_bucket { keys::part_of(&it).into() } else { it });
        let masked = names.map(|name| {
            self.random
                .iter()
                .find(|(random, _)| *random == name)
                .map_or(name.clone(), |(_, mask)| mask.clone())
        });
        masked.collect::<Vec<_>>().join("/")
    }

    fn upload(&self, path: &Path) -> Option<String> {
        let inside = path.strip_prefix(keys::UPLOADS).ok().filter(|_| self.of_a_bucket)?;
        let name = |path: &Path| {
            keys::part_of(&path.file_name().unwrap_or_default().to_string_lossy()).to_owned()
        };
        let upload = inside.ancestors().find(|it| name(it).starts_with(keys::UPLOAD));
        let object = self.path(upload.and_then(Path::parent).unwrap_or(inside));
        Some(match upload.is_some_and(|it| it != inside) {
            true => format!("part {} of {object}", name(inside)),
            false => format!("the upload of {object}"),
        })
    }

    /// An injected error, as the program has met it.
    pub fn error(&self, errno: Errno) -> String {
        match errno {
            _ if !self.of_a_bucket => format!("{errno:?}"),
            Errno::EDQUOT => "403 QuotaExceeded".into(),
            Errno::ECONNRESET => "500 InternalError".into(),
            _ => "403 AccessDenied".into(),
        }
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
