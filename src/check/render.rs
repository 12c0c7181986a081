//! A failure as a test prints it.

use savecheck_harness::explain::{Mark, Operation};
use savecheck_harness::fault::Fault;
use savecheck_harness::report::Finding;
use savecheck_harness::workload::headline;

use super::child::own_words;
use super::report::{Counterexample, Stop};
use super::rig::Found;
use crate::{Family, Guarantee};

/// `kept` says what became of it as a regression.
pub fn broken(Found { case, finding }: &Found, history: u64, kept: Option<String>) -> Stop {
    let mut lines = vec![
        format!("`{}` is broken under `{}`\n", finding.guarantee, finding.fault),
        format!("Cause: {}", finding.summary),
    ];
    lines.extend(finding.fix.iter().map(|fix| format!("Fix:   {fix}")));
    lines.push("\nThe smallest case:".into());
    let (save, load) = match finding.guarantee {
        Guarantee::Recoverable => ("next save", "its load"),
        _ => ("save", "load"),
    };
    let facts = [
        ("payload", case.payloads.describe(history)),
        ("fault", finding.trial.clone()),
        (save, said(finding.save, &finding.save_message)),
        (load, said(finding.load, &finding.load_message)),
    ];
    lines.extend(facts.map(|(label, fact)| format!("  {label:<10}{fact}")));
    lines.push(String::new());
    lines.extend(finding.operations.iter().map(|each| operation(finding, each)));
    lines.extend(kept.map(|kept| format!("\n{kept}")));
    let counterexample = Counterexample {
        broken: (finding.guarantee, finding.fault),
        faults: finding.faults.iter().flat_map(families).collect(),
        size: case.payloads.size(),
        outcomes: (finding.save, finding.load),
    };
    Stop { text: lines.join("\n"), counterexample: Some(counterexample) }
}

/// One attempt can meet an error and then a power cut.
fn families(fault: &Fault) -> impl Iterator<Item = Family> {
    let (injected, derived) = (fault.injected.clone(), fault.derived.clone());
    injected.map(Fault::from).into_iter().chain(derived.map(Fault::from)).map(|part| part.family())
}

fn said(outcome: impl ToString, message: &str) -> String {
    match headline(own_words(message)) {
        words if words.is_empty() => outcome.to_string(),
        words => format!("{}: {words}", outcome.to_string()),
    }
}

fn operation(finding: &Finding, Operation { process, text, mark, .. }: &Operation) -> String {
    let process = process.and_then(|process| finding.processes.get(process));
    let text = process.map_or(text.clone(), |process| format!("{process}: {text}"));
    match mark {
        Some(Mark::Fault) => format!("  >> {text}"),
        Some(mark) => format!("     {text} [{mark}]"),
        None => format!("     {text}"),
    }
}
