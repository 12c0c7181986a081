//! What is known of one checkpoint, or of one file that belongs to none.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use savecheck_formats::{Checked, Format, Problem};

/// Where programs keep the step in a torch file, the surest first.
const STEP_KEYS: [&str; 7] =
    ["global_step", "step", "iter_num", "iteration", "steps", "iter", "epoch"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Status {
    Whole,
    Damaged,
    /// None of its weights has a format that is known here.
    Unchecked,
    /// The storage gave an error.
    Unreadable,
}

pub struct Remark {
    pub file: PathBuf,
    pub text: String,
}

#[derive(Default)]
pub struct Checkpoint {
    pub path: PathBuf,
    /// A framework's layout, or else a file's format.
    pub kind: String,
    pub has_a_manifest: bool,
    /// As it is stored inside.
    pub step: Option<u64>,
    pub modified: Option<SystemTime>,
    pub damage: Vec<Remark>,
    pub errors: Vec<Remark>,
    pub unchecked: Vec<Remark>,
    /// The files that were read, from `path`.
    pub files: BTreeSet<PathBuf>,
    pub formats: BTreeSet<Format>,
    /// The formats of those in which a changed byte would not show.
    pub without_checksums: BTreeSet<Format>,
    /// What its layout leaves unknown.
    pub caveat: Option<&'static str>,
}

impl Remark {
    pub fn new(file: impl AsRef<Path>, text: impl ToString) -> Self {
        Self { file: file.as_ref().into(), text: text.to_string() }
    }
}

impl Checkpoint {
    pub fn status(&self) -> Status {
        match () {
            () if !self.damage.is_empty() => Status::Damaged,
            () if !self.errors.is_empty() => Status::Unreadable,
            () if self.has_weights() || self.is_a_json_file() => Status::Whole,
            () => Status::Unchecked,
        }
    }

    pub fn has_weights(&self) -> bool {
        self.has_a_manifest || self.formats.iter().any(|format| *format != Format::Json)
    }

    pub fn is_a_json_file(&self) -> bool {
        self.kind == Format::Json.to_string()
    }

    pub fn lacks(&mut self, file: impl AsRef<Path>) {
        let file = self.path.join(file);
        if self.damage.iter().all(|known| known.file != file) {
            self.damage.push(Remark::new(file, "missing"));
        }
    }

    /// Takes in what reading one of its files has shown.
    pub fn enter(
        &mut self,
        file: &Path,
        checked: Result<Option<Checked>, Problem>,
    ) -> Option<Checked> {
        self.files.insert(file.strip_prefix(&self.path).unwrap_or(file).into());
        match checked {
            Ok(Some(checked)) => {
                self.formats.insert(checked.format);
                self.without_checksums.extend((!checked.has_checksums).then_some(checked.format));
                self.step = self.step.or(step_of(&checked));
                return Some(checked);
            }
            Ok(None) => self.unchecked.push(Remark::new(file, "its format is not known here")),
            Err(Problem::Damaged(what)) => self.damage.push(Remark::new(file, what)),
            Err(Problem::PastLimit(why)) => self.unchecked.push(Remark::new(file, why)),
            Err(Problem::Io(error)) => self.errors.push(Remark::new(file, error)),
        }
        None
    }
}

pub fn step_of(checked: &Checked) -> Option<u64> {
    STEP_KEYS.iter().find_map(|key| u64::try_from(*checked.settings.get(*key)?).ok())
}
