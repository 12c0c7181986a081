//! Holds a model against what real clients gave.

use savecheck_harness::crash::Model;
use savecheck_harness::live::{Expiry, Storage};

use super::calls::Recording;
use super::modelled::Candidate;

/// A sequence that takes more tries than this counts as forbidden.
const MOST_TRIES: usize = 20_000;

pub fn true_to(model: Model) -> Candidate {
    let storage = Storage { model, nodes: 2, ..Storage::default() };
    Candidate { storage, caches: true, listings_refresh: true }
}

/// Each with what it claims.
pub fn mutants(model: Model) -> Vec<(&'static str, Candidate)> {
    let real = true_to(model);
    let on = |model, nodes| Candidate { storage: Storage { model, nodes, ..real.storage }, ..real };
    let mut mutants = vec![
        ("it is a local disk", on(Model::Posix, 2)),
        ("both clients are one", on(model, 1)),
        ("no cache is ever out of date", Candidate { caches: false, ..real }),
        ("it is gcsfuse", on(Model::Gcsfuse, 2)),
    ];
    if model == Model::Nfs {
        mutants
            .push(("a listing refreshes nothing", Candidate { listings_refresh: false, ..real }));
    }
    mutants
}

/// The results of the choices that follow the recording furthest, unless some give all of it.
pub fn forbids(candidate: Candidate, recording: &Recording) -> Option<Vec<String>> {
    let (mut untried, mut furthest) = (vec![(0u64, 0)], Vec::new());
    for _ in 0..MOST_TRIES {
        let Some((stale, fixed)) = untried.pop() else { break };
        let agrees = |index: usize, result: &str| recording.results[index] == result;
        let (results, choices) =
            candidate.run(&recording.sequence, Expiry::exhaustive(stale), agrees);
        if results == recording.results {
            return None;
        }
        let open = fixed..if candidate.caches { choices.min(63) } else { 0 };
        untried.extend(open.map(|choice| (stale | 1 << choice, choice + 1)));
        if results.len() > furthest.len() {
            furthest = results;
        }
    }
    Some(furthest)
}

/// What a run gives with nothing out of date, and with all that can be.
pub fn extremes(candidate: Candidate, recording: &Recording) -> [Vec<String>; 2] {
    [0, u64::MAX].map(|stale| candidate.run(&recording.sequence, Expiry::new(stale), |_, _| true).0)
}

/// The same as `forbids`, for a stale result on a litmus case that the real clients did not give.
pub fn invents(candidate: Candidate, recording: &Recording) -> Option<Vec<String>> {
    let [fresh, stale] = extremes(candidate, recording);
    let is_invented = |at: usize| stale[at] != fresh[at] && stale[at] != recording.results[at];
    let first = (0..stale.len()).find(|at| recording.sequence.is_litmus && is_invented(*at))?;
    Some(stale[..=first].to_vec())
}

/// The calls up to the last of `modelled`, with their real results.
pub fn transcript(recording: &Recording, modelled: &[String]) -> String {
    let calls = recording.sequence.calls.iter().zip(&recording.results).take(modelled.len());
    let line = |((client, call), result): (&(usize, _), _)| {
        format!("    {} {call:?} = {result}\n", ["A", "B"][*client])
    };
    let (name, last) = (&recording.sequence.name, modelled.last().map_or("", String::as_str));
    format!("{name}:\n{}    where the model gives {last:?}", String::from_iter(calls.map(line)))
}
