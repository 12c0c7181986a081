//! All that the suite concludes about one filesystem.

use savecheck_conformance::litmus::{Guarantees, Litmus, saves};
use savecheck_harness::crash::Model;

use crate::judge::{Candidate, Evidence, Overlap, kernel_guarantees, model_guarantees, overlap};
use crate::mutants::{Flaw, Mutant, mutants};
use crate::run::Origin;

pub struct Verdict {
    pub filesystem: Model,
    pub runs: usize,
    pub cuts: usize,
    pub litmus: Overlap,
    pub generated: Overlap,
    /// The states that its own model forbids, and those that `posix` does, described.
    pub forbidden: [Vec<String>; 2],
    pub comparisons: Vec<Comparison>,
    /// Each, with what gave it away.
    pub mutants: Vec<(Mutant, Option<String>)>,
}

pub struct Comparison {
    pub save: Litmus,
    pub kernel: Guarantees,
    pub model: Guarantees,
}

impl Verdict {
    pub fn new(filesystem: Model, evidence: &[Evidence]) -> Self {
        let forbidden = |model| {
            let all = evidence.iter().flat_map(|run| run.forbidden(Candidate::real(model)));
            all.map(|state| format!("{model} forbids {state}")).collect()
        };
        let compare = |save| Comparison {
            kernel: kernel_guarantees(&save, evidence),
            model: model_guarantees(&save, Candidate::real(filesystem)),
            save,
        };
        let comparisons: Vec<_> = saves().into_iter().map(compare).collect();
        let (litmus, generated): (Vec<_>, Vec<_>) =
            evidence.iter().partition(|run| matches!(run.origin(), Origin::Litmus(_)));
        let try_to_catch = |mutant| {
            let caught = catch(&mutant, &litmus, &comparisons);
            (mutant, caught)
        };
        Self {
            filesystem,
            runs: evidence.len(),
            cuts: evidence.iter().map(|run| run.recording.cuts.len()).sum(),
            forbidden: [filesystem, Model::Posix].map(forbidden),
            mutants: mutants(filesystem).into_iter().map(try_to_catch).collect(),
            litmus: overlap(filesystem, &litmus),
            generated: overlap(filesystem, &generated),
            comparisons,
        }
    }

    pub fn distinct_states(&self) -> usize {
        self.litmus.in_kernel + self.generated.in_kernel
    }

    pub fn failures(&self) -> Vec<String> {
        let differences = self.comparisons.iter().filter(|one| one.kernel != one.model).map(
            |Comparison { save, kernel, model }| {
                format!(
                    "\"{}\" keeps: {kernel} in the kernel, but: {model} in the model",
                    save.name
                )
            },
        );
        let uncaught = self.mutants.iter().filter(|(_, caught)| caught.is_none());
        let uncaught =
            uncaught.map(|(mutant, _)| format!("the mutant \"{}\" was not caught", mutant.claim));
        self.forbidden.concat().into_iter().chain(differences).chain(uncaught).collect()
    }
}

fn catch(mutant: &Mutant, runs: &[&Evidence], comparisons: &[Comparison]) -> Option<String> {
    match mutant.flaw {
        Flaw::TooStrict => runs.iter().find_map(|run| {
            let state = run.forbidden(mutant.candidate).first()?.state;
            Some(format!("{} left `{state}`", run.origin()))
        }),
        Flaw::TooLoose => comparisons.iter().find_map(|Comparison { save, kernel, model }| {
            let claimed = model_guarantees(save, mutant.candidate);
            let origin = Origin::Litmus(save.name.into());
            (model == kernel && claimed != *kernel)
                .then(|| format!("{origin} kept {kernel}; the mutant says {claimed}"))
        }),
    }
}
