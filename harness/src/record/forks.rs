//! Repeats the control in fresh processes. A pass in forks counts only if both behave alike.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use super::recording::Recording;
use crate::disk::{Digest, Disk, Trace};
use crate::error::{Error, Result};
use crate::fault::{FileId, Masking, OpKind, StableWords, sites, without_clock};
use crate::progress::{Progress, Watcher};
use crate::report::Note;
use crate::sandbox::{Ran, Shared, Termination};
use crate::workload::{Epoch, FOLDER, Runner, clear_tmp, headline};

/// Records with forks only while they behave as separate programs would. Where they do not,
/// `record` gives `None`.
pub fn as_programs_run<'a, O>(
    mut runner: Runner<'a>,
    watcher: Watcher,
    record: impl Fn(Runner<'a>) -> Result<Option<Recording<'a, O>>>,
) -> Result<Recording<'a, O>> {
    let (pool, mut note) = (runner.pool, None);
    loop {
        match record(runner) {
            Ok(Some(mut recording)) => {
                recording.notes.extend(note);
                return Ok(recording);
            }
            Ok(None) => {
                let is_untried = runner.scenario.options.ranks > 1 && pool.shared() < Shared::Rank;
                pool.note_shared(if is_untried { Shared::Rank } else { Shared::Unknown });
            }
            Err(error) => {
                let said = failure_of_a_fork(runner, error)?;
                watcher(Progress::ForkFailed(&said));
                (runner, note) = (runner.fresh(), Some(Note::ForksFail(said)));
            }
        }
    }
}

/// What a fork has said, if a fresh process might not end with `error`. Otherwise that error.
pub fn failure_of_a_fork(runner: Runner, error: Error) -> Result<String> {
    let has_forked = runner.forks() && runner.pool.with_cell(false, |cell| Ok(cell.is_warm()))?;
    if has_forked && !error.is_hosts() { Ok(headline(&error.to_string())) } else { Err(error) }
}

pub struct FreshRun(Ran);

/// A rank, a kind of call, and the masked path of the file.
type Call = (usize, OpKind, String);

fn calls(trace: &Trace, words: &Arc<StableWords>, masking: Masking) -> HashSet<Call> {
    let sites = sites(trace, words, masking).into_iter().flatten();
    let calls = sites.filter_map(|site| match site.file {
        FileId::Named { path, .. } => Some((site.rank, site.kind, without_clock(&path))),
        FileId::Numbered(_) => None,
    });
    // Whether a rank reads what another wrote depends on which is quicker.
    calls.filter(|(_, kind, _)| !matches!(kind, OpKind::Read | OpKind::OpenToRead)).collect()
}

impl FreshRun {
    pub fn run(runner: Runner, base: &Disk, version: u64) -> Result<Self> {
        let runner = Runner { tells_state: runner.scenario.options.ranks == 1, ..runner.fresh() };
        let mut ran = runner.run(base, &runner.saves(version, 1), None, Epoch::Attempt(0))?;
        clear_tmp(&mut ran.state.disk);
        Ok(Self(ran))
    }

    /// The digest of the state that a lone save was given.
    pub fn state(&self) -> Option<Digest> {
        let answer = &self.0.exits[0].answer;
        (answer.len > 0).then_some(answer.digest)
    }

    pub fn disk(&self) -> &Disk {
        &self.0.state.disk
    }

    /// How this run differs from the forked ones. What also varies between forks is ignored.
    pub fn difference(
        &self,
        forks: [&Trace; 2],
        words: &Arc<StableWords>,
        masking: Masking,
    ) -> Option<String> {
        // Behind a launcher, all ranks are one process to savecheck.
        let is_one = self.0.exits.len() == 1;
        let calls = |trace, words, masking| {
            let all = calls(trace, words, masking).into_iter();
            HashSet::<Call>::from_iter(
                all.map(|(rank, kind, path)| (if is_one { 0 } else { rank }, kind, path)),
            )
        };
        if self.0.exits.iter().any(|exit| exit.status != Termination::Code(0)) {
            return Some("it fails".into());
        }
        let [first, second] = forks.map(|trace| calls(trace, words, masking));
        let own = calls(&self.0.state.trace, words, masking);
        let missing = first.intersection(&second).filter(|call| !own.contains(call));
        let extra = own.difference(&first).filter(|_| first == second);
        let path = Path::new(missing.chain(extra).map(|(.., path)| path).min()?);
        Some(format!(
            "the calls on `{}` differ",
            path.strip_prefix(FOLDER).unwrap_or(path).display()
        ))
    }
}
