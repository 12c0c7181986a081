//! Checks the models of shared storage against two real clients. See conformance/README.md.

mod calls;
mod generate;
mod judge;
mod litmus;
mod modelled;
mod real;

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use savecheck_harness::crash::Model;

use calls::Recording;
use judge::{extremes, forbids, invents, mutants, transcript, true_to};

const MOST_FAILURES_SHOWN: usize = 16;

#[derive(clap::Subcommand)]
pub enum Task {
    /// Makes the litmus cases and generated sequences on two mounts of one empty store.
    Record {
        model: Model,
        first_mount: PathBuf,
        second_mount: PathBuf,
        recording: PathBuf,
        #[arg(long, default_value_t = 0)]
        first_seed: u64,
        #[arg(long, default_value_t = 1000)]
        sequences: u64,
    },
    /// Holds the model against a recording, and prints a section of the report.
    Judge { model: Model, recording: PathBuf },
}

impl Task {
    /// Says whether all is well.
    pub fn run(self) -> Result<bool> {
        match self {
            Self::Record { model, first_mount, second_mount, recording, first_seed, sequences } => {
                let generated = (first_seed..first_seed + sequences).map(generate::generated);
                let all = litmus::cases(model).into_iter().chain(generated).enumerate();
                let record = |(index, sequence): (usize, calls::Sequence)| {
                    // The page cache keeps even the bytes of a write that Mountpoint has refused.
                    let is_direct = model.capabilities().is_bucket && !sequence.is_litmus;
                    let flags = if is_direct { libc::O_DIRECT } else { 0 };
                    real::record(sequence, [&first_mount, &second_mount], &index.to_string(), flags)
                };
                let recordings = all.map(record).collect::<Result<Vec<_>>>()?;
                fs::write(recording, serde_json::to_vec(&recordings)?)?;
                Ok(true)
            }
            Self::Judge { model, recording } => {
                let bytes = fs::read(&recording)
                    .with_context(|| format!("cannot read {}", recording.display()))?;
                judge(model, &serde_json::from_slice::<Vec<_>>(&bytes)?)
            }
        }
    }
}

fn judge(model: Model, recordings: &[Recording]) -> Result<bool> {
    let (candidate, mut failures) = (true_to(model), Vec::new());
    let (litmus, generated) =
        recordings.split_at(recordings.partition_point(|it| it.sequence.is_litmus));
    let mut report = format!(
        "## `{model}`\n\n| Runs | Sequences | Calls | With a stale result | Forbidden by the model | Stale only in the model |\n|---|---|---|---|---|---|\n"
    );
    let seeds = generated.first().zip(generated.last());
    let seeds =
        seeds.map(|(first, last)| format!("{} to {}", first.sequence.name, last.sequence.name));
    for (name, runs) in [("litmus cases".into(), litmus), (seeds.unwrap_or_default(), generated)] {
        let [forbidden, invented] = [forbids, invents].map(|check| {
            Vec::from_iter(
                runs.iter().filter_map(|run| Some(transcript(run, &check(candidate, run)?))),
            )
        });
        let stale = runs.iter().filter(|run| extremes(candidate, run)[0] != run.results).count();
        let calls: usize = runs.iter().map(|run| run.results.len()).sum();
        let invented_cell = if runs.first().is_some_and(|run| run.sequence.is_litmus) {
            invented.len().to_string()
        } else {
            "not asked".into()
        };
        writeln!(
            report,
            "| {name} | {} | {calls} | {stale} | {} | {invented_cell} |",
            runs.len(),
            forbidden.len()
        )?;
        failures.extend(forbidden.into_iter().chain(invented));
    }
    report += "\n| A model that wrongly claims that | Is caught by the litmus case |\n|---|---|\n";
    for (claim, mutant) in mutants(model) {
        let caught = litmus
            .iter()
            .find(|run| forbids(mutant, run).or_else(|| invents(mutant, run)).is_some());
        writeln!(report, "| {claim} | {} |", caught.map_or("**none**", |run| &run.sequence.name))?;
        failures.extend(caught.is_none().then(|| format!("no case refutes that {claim}")));
    }
    println!("{report}");
    failures.sort_by_key(String::len);
    failures.iter().take(MOST_FAILURES_SHOWN).for_each(|failure| eprintln!("FAILED {failure}"));
    Ok(failures.is_empty())
}
