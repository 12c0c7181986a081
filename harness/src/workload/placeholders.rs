//! `{dir}` and `{latest:GLOB}` in a job's commands.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::FOLDER;
use crate::disk::{Disk, Hasher};

pub const DIR: &str = "{dir}";
const LATEST: &str = "{latest:";

/// What the placeholders stand for in one run.
pub struct Places<'a> {
    pub folder: &'a Path,
    /// Without one, each `{latest:GLOB}` is given its `stand_in`.
    pub disk: Option<&'a Disk>,
}

/// The globs that `text` has in such placeholders.
pub fn globs(text: &str) -> impl Iterator<Item = &str> {
    text.split(LATEST).skip(1).filter_map(|rest| Some(rest.split_once('}')?.0))
}

pub fn latest(glob: &str) -> String {
    format!("{LATEST}{glob}}}")
}

/// A name that no job has, so that it can be found again in what a wrapper passes on.
pub fn stand_in(glob: &str) -> String {
    format!("savecheck-latest-{:08x}", Hasher::of(glob) as u32)
}

pub fn pattern(glob: &str) -> Result<Pattern, glob::PatternError> {
    Pattern::new(glob.trim_start_matches("./").trim_end_matches('/'))
}

/// The last file or folder that matches, in natural order, from the folder under test.
fn last_match(disk: &Disk, glob: &str) -> Option<PathBuf> {
    // As in a shell, `*` passes over hidden names.
    let options = MatchOptions {
        require_literal_separator: true,
        require_literal_leading_dot: true,
        ..MatchOptions::new()
    };
    let (pattern, all) = (pattern(glob).ok()?, disk.walk(disk.find(FOLDER)?));
    let matches =
        all.into_iter().map(|it| it.0).filter(|path| pattern.matches_path_with(path, options));
    matches.max_by(|one, other| natord::compare(&one.to_string_lossy(), &other.to_string_lossy()))
}

impl Places<'_> {
    /// `None` if a glob has no match. Each path is put in as `written` gives it.
    pub fn fill(&self, word: &OsStr, written: impl Fn(&Path) -> OsString) -> Option<OsString> {
        let (mut rest, mut filled) = (word.as_bytes(), Vec::new());
        while let Some((first, tail)) = rest.split_first() {
            let glob = rest
                .starts_with(LATEST.as_bytes())
                .then(|| globs(str::from_utf8(rest).ok()?).next());
            let (path, length) = match glob.flatten() {
                Some(glob) => {
                    let found =
                        self.disk.map_or(Some(stand_in(glob).into()), |it| last_match(it, glob));
                    (self.folder.join(found?), latest(glob).len())
                }
                None if rest.starts_with(DIR.as_bytes()) => (self.folder.into(), DIR.len()),
                None => {
                    filled.push(*first);
                    rest = tail;
                    continue;
                }
            };
            filled.extend(written(&path).as_bytes());
            rest = &rest[length..];
        }
        Some(OsString::from_vec(filled))
    }

    pub fn words<W: AsRef<OsStr>>(&self, words: &[W]) -> Option<Vec<OsString>> {
        words.iter().map(|word| self.fill(word.as_ref(), |path| path.into())).collect()
    }

    pub fn in_a_shell(&self, command: &str) -> Option<Vec<OsString>> {
        let quoted = |path: &Path| {
            OsString::from_vec(
                shlex::bytes::try_quote(path.as_os_str().as_bytes()).unwrap_or_default().into(),
            )
        };
        Some(vec!["/bin/sh".into(), "-c".into(), self.fill(command.as_ref(), quoted)?])
    }
}

/// The words of a shell command that needs nothing else of a shell.
pub fn plain_words(command: &str) -> Option<Vec<OsString>> {
    let bare =
        globs(command).fold(command.replace(DIR, ""), |bare, glob| bare.replace(&latest(glob), ""));
    let words = shlex::split(command)
        .filter(|_| !bare.contains(|it| "|&;<>()$`\\*?[]{}#~!\n".contains(it)));
    Some(words?.into_iter().map(Into::into).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::script;

    #[test]
    fn the_latest_is_the_last_in_natural_order_and_without_one_there_is_no_command() {
        let disk = script::disk(
            "write step-9.pt x; write step-10.pt x; write step-11.pt.tmp x; write .step-12.pt x",
        );
        let places = Places { folder: "/a b".as_ref(), disk: Some(&disk) };
        assert_eq!(
            places.words(&["--from={latest:*.pt}", "{dir}/x"]).unwrap(),
            ["--from=/a b/step-10.pt", "/a b/x"]
        );
        assert_eq!(
            places.in_a_shell("run {latest:step-?.pt} > log").unwrap()[2],
            "run '/a b/step-9.pt' > log"
        );
        assert_eq!(places.words(&["{latest:*.ckpt}"]), None);
    }

    #[test]
    fn a_placeholder_needs_no_shell() {
        assert_eq!(
            plain_words("t.py --from '{latest:a-*}'").unwrap(),
            ["t.py", "--from", "{latest:a-*}"]
        );
        assert_eq!(plain_words("t.py {dir} > log"), None);
    }
}
