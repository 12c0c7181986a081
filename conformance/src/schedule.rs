//! Runs each litmus save under several timings of the kernel's background work.

use savecheck_conformance::litmus::{Call, Litmus, WriteMode};
use savecheck_harness::disk::PAGE;

use crate::run::{Origin, Run, SHORT_DELAY_MS, Step};

/// A rename starts the writeback of its file. Even on a busy host, the next commit must win.
const LONG_DELAY_MS: u64 = 150;

#[derive(Clone, Copy, PartialEq)]
enum Timing {
    /// Nothing happens until the save has returned.
    Undisturbed,
    /// A commit follows every change, and overtakes any data on its way.
    EagerCommits,
    /// Of each write, the first page is written back and committed ahead of the rest.
    FirstPageFirst,
    LastPageFirst,
}

pub fn litmus_runs(litmus: &Litmus) -> Vec<Run> {
    use Timing::*;
    let mut timings = vec![Undisturbed, EagerCommits];
    if litmus.save.iter().any(|call| {
        matches!(call, Call::Write { mode: WriteMode::Buffered, .. } | Call::Truncate(..))
    }) {
        timings.extend([FirstPageFirst, LastPageFirst]);
    }
    timings.into_iter().map(|timing| timed(litmus, timing)).collect()
}

fn timed(litmus: &Litmus, timing: Timing) -> Run {
    let mut steps = Vec::new();
    for call in &litmus.save {
        steps.push(Step::Call(call.clone()));
        let page_of =
            |path: &String, byte: u64| [Step::Flush(path.clone(), byte / PAGE), Step::Commit];
        match (timing, call) {
            (Timing::FirstPageFirst, Call::Write { path, offset, .. }) => {
                steps.extend(page_of(path, *offset));
            }
            (Timing::LastPageFirst, Call::Write { path, offset, len, .. }) => {
                steps.extend(page_of(path, offset + len - 1));
            }
            (Timing::LastPageFirst, Call::Truncate(path, len @ 1..)) => {
                steps.extend(page_of(path, len - 1));
            }
            (_, Call::Fsync(_) | Call::Fdatasync(_) | Call::Syncfs | Call::Close(_)) => {}
            (Timing::EagerCommits, _) => steps.push(Step::Commit),
            _ => {}
        }
    }
    steps.push(Step::Commit);
    Run {
        origin: Origin::Litmus(litmus.name.into()),
        setup: litmus.setup.clone(),
        steps,
        data_delay_ms: match timing {
            Timing::Undisturbed | Timing::FirstPageFirst => 0,
            Timing::EagerCommits => SHORT_DELAY_MS,
            Timing::LastPageFirst => LONG_DELAY_MS,
        },
    }
}
