//! What a job ends with: the files that `--result` names, and what `--result-cmd` prints.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use glob::{MatchOptions, Pattern};
use savecheck_formats::Comparison;

use super::values::{Body, JobResult};
use crate::disk::{Digest, Disk, Ino, Inode, Name, Node, Paths, ROOT, Trace};
use crate::error::{Error, Result};
use crate::fault::{Masking, StableWords, without_clock};
use crate::record::{Cache, Observed, unique_id};
use crate::sandbox::{Ran, Termination};
use crate::scenario::JobCommand;
use crate::workload::{Epoch, FOLDER, Role, Runner};

const MOST_LINKS: usize = 40;
const MOST_SUGGESTED: usize = 3;

/// Patterns for paths in the folder under test. One that matches a folder takes all that is in it.
pub struct Globs(Vec<Pattern>);

pub struct ResultReader {
    pub globs: Globs,
    /// Whether names show the time. Two runs can share a minute that a third does not.
    names_the_time: bool,
    has_command: bool,
    tolerance: f64,
    words: Arc<StableWords>,
    outputs: Cache<Result<Digest, String>>,
}

impl Globs {
    pub fn new(option: &str, patterns: &[String]) -> Result<Self> {
        let glob = |pattern: &String| {
            let inside = pattern.strip_prefix("{dir}/").unwrap_or(pattern);
            Pattern::new(inside.trim_start_matches("./").trim_end_matches('/')).map_err(|cause| {
                Error::Workload(format!("{option} {pattern} is not a glob: {cause}"))
            })
        };
        patterns.iter().map(glob).collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `path` is from the root of the disk.
    pub fn take(&self, path: &Path) -> bool {
        self.0.iter().any(|glob| takes(glob, path))
    }

    /// The place of the first pattern that takes none of `paths`.
    pub fn unmatched(&self, paths: &[&Path]) -> Option<usize> {
        self.0.iter().position(|glob| !paths.iter().any(|path| takes(glob, path)))
    }
}

impl ResultReader {
    pub fn new(job: &JobCommand, words: &Arc<StableWords>, names_the_time: bool) -> Result<Self> {
        let (globs, has_command) =
            (Globs::new("--result", &job.results)?, job.result_cmd.is_some());
        Ok(Self {
            globs,
            names_the_time,
            has_command,
            tolerance: job.tolerance.unwrap_or(0.0),
            words: words.clone(),
            outputs: Cache::default(),
        })
    }

    /// The place of the first pattern that matches nothing on `disk`.
    pub fn unmatched(&self, disk: &Disk) -> Option<usize> {
        let paths =
            Vec::from_iter(files(disk).iter().map(|(path, _)| Path::new(FOLDER).join(path)));
        self.globs.unmatched(&Vec::from_iter(paths.iter().map(PathBuf::as_path)))
    }

    pub fn result(&self, runner: Runner, use_cache: bool, disk: &Disk) -> Result<JobResult> {
        let mut result = JobResult { tolerance: self.tolerance, ..JobResult::default() };
        let is_taken = |(path, _): &(PathBuf, Ino)| self.globs.take(&Path::new(FOLDER).join(path));
        for (path, ino) in files(disk).into_iter().filter(is_taken) {
            for (path, body) in bodies(runner, disk, path, ino, MOST_LINKS) {
                let name = self.words.mask(&path, Masking::Random);
                let name = if self.names_the_time { without_clock(&name) } else { name };
                result.files.entry(name).or_default().push(body);
            }
        }
        if self.has_command {
            result.output = Some(self.output(runner, use_cache, disk)?);
        }
        Ok(result)
    }

    fn output(
        &self,
        runner: Runner,
        use_cache: bool,
        disk: &Disk,
    ) -> Result<Result<Digest, String>> {
        let run = || {
            let runner = Runner { observing: true, ..runner };
            let Ran { state, exits, .. } = runner.run(disk, &[Role::Inspect], None, Epoch::Load)?;
            let said = match exits[0].status {
                Termination::Code(0) => Ok(exits[0].answer.digest),
                _ => Err(runner.complaint(&exits[0])),
            };
            let questions = state.observer.map(|observer| Arc::new(observer.into_questions()));
            Ok(Observed { said, trace: state.trace, disk: state.disk, questions, id: unique_id() })
        };
        Ok(if use_cache { self.outputs.get_or_run(0, disk, run) } else { run() }?.said)
    }
}

fn takes(glob: &Pattern, path: &Path) -> bool {
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    let mut inside = path.strip_prefix(FOLDER).into_iter().flat_map(Path::ancestors);
    inside.any(|part| glob.matches_path_with(part, options))
}

/// The files and links in the folder under test, with their paths from there.
pub fn files(disk: &Disk) -> Vec<(PathBuf, Ino)> {
    let all = disk.find(FOLDER).map(|folder| disk.walk(folder)).unwrap_or_default();
    all.into_iter()
        .filter(|(.., inode)| !inode.is_folder())
        .map(|(path, ino, _)| (path, ino))
        .collect()
}

/// A link counts as what it leads to, so that `last -> step-8` is compared by its weights.
fn bodies(
    runner: Runner,
    disk: &Disk,
    path: PathBuf,
    ino: Ino,
    links_left: usize,
) -> Vec<(PathBuf, Body)> {
    let Ok(inode) = disk.get(ino) else { return Vec::new() };
    let target = match &inode.node {
        Node::Symlink(target) if links_left > 0 => {
            let (target, own) = (Path::new(&**target), Paths::new(disk).of(ino));
            let from_root = runner.on_disk(target).unwrap_or_else(|| own.with_file_name(target));
            let mut plain = PathBuf::new();
            for part in from_root.components() {
                if part == Component::ParentDir { _ = plain.pop() } else { plain.push(part) }
            }
            disk.find(&plain).filter(|_| plain.is_relative())
        }
        Node::Folder(folder) if ino != ROOT => {
            let inside = |(name, ino): (&Name, &Ino)| {
                bodies(runner, disk, path.join(&**name), *ino, links_left.min(1))
            };
            return folder.entries.iter().flat_map(inside).collect();
        }
        _ => None,
    };
    match target {
        Some(target) => bodies(runner, disk, path, target, links_left - 1),
        None => vec![(path, Body::of(inode))],
    }
}

/// The files that would serve as a result: equal after two unbroken runs, large, and written late.
pub fn would_serve(trace: &Trace, first: &Disk, second: &Disk) -> Vec<PathBuf> {
    let body = |disk: &Disk, path: &Path| {
        disk.get(disk.find(Path::new(FOLDER).join(path))?).ok().map(Body::of)
    };
    let is_alike = |path: &Path| {
        let both = body(first, path).zip(body(second, path));
        both.is_some_and(|(own, other)| {
            matches!(own.compared(&other, path, 0.0), Comparison::Same { .. })
        })
    };
    let written = trace.changes().filter(|(_, change)| change.alters_content());
    let last_written: BTreeMap<_, _> =
        written.map(|(event, change)| (change.ino(), event)).collect();
    let size = |ino: Ino| first.get(ino).map_or(0, |inode| inode.size());
    // What was already written so near the start, as a configuration is, says nothing of the end.
    let digest = |ino: Ino| first.get(ino).ok().map(Inode::body_digest);
    let early = trace.changes().nth(trace.changes().count() / 3).map_or(0, |it| it.0);
    let known = last_written.iter().filter(|(_, last)| **last < early);
    let known = BTreeSet::from_iter(known.map(|(ino, _)| digest(*ino)));
    let is_late = |ino: &Ino| last_written.contains_key(ino) && !known.contains(&digest(*ino));
    let mut equal = files(first);
    equal.retain(|(path, ino)| is_late(ino) && is_alike(path));
    let largest = equal.iter().map(|(_, ino)| size(*ino)).max().unwrap_or(0);
    equal.sort_by_key(|(_, ino)| std::cmp::Reverse((size(*ino) >= largest / 4, last_written[ino])));
    // One of each series is enough, and leaves room for a smaller export.
    let (words, mut series) = (StableWords::between(trace, trace), BTreeSet::new());
    equal.retain(|(path, _)| series.insert(words.shape(path)));
    equal.into_iter().take(MOST_SUGGESTED).map(|(path, _)| path).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::script;

    #[test]
    fn only_a_late_file_that_both_runs_end_with_would_serve() {
        let run = |stamp| {
            let steps = "write config a; write last 1; write last 2; write last 3; write copy a";
            script::run(&script::disk(""), &format!("{steps}; write time {stamp}"))
        };
        let ((trace, first), (_, second)) = (run(1), run(2));
        assert_eq!(would_serve(&trace, &first, &second), [Path::new("last")]);
    }

    #[test]
    fn numbered_checkpoints_do_not_crowd_out_an_export() {
        let saves = (1..=6).map(|step| format!("write at{step} {step}0000000; "));
        let steps = String::from_iter(saves) + "write best a; write final b";
        let (trace, disk) = script::run(&script::disk(""), &steps);
        assert_eq!(would_serve(&trace, &disk, &disk), ["at6", "final", "best"].map(Path::new));
    }
}
