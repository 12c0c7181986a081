//! What a report says besides its verdict, and the words for it.

use crate::fault::Family;
use crate::ledger::{Blind, Doubt, Gap, Pair, Reason};
use crate::text::counted;
use crate::wording::Wording;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Note {
    /// With the line that names the trouble.
    ForksFail(String),
    ForksDiffer,
    DependsOnOrder {
        newest_first: bool,
    },
    OutwaitsCache,
    BypassUnseen,
    NoNamespaces,
    LeavesProcesses,
    Floods,
    Litter {
        trials: usize,
    },
    RivalsNotTried,
    Leaks {
        bytes: u64,
        saves: usize,
    },
    GpuMemory {
        at_once: usize,
    },
    /// `difference` is between two unbroken runs of a job.
    NoResult {
        difference: Option<String>,
        would_serve: Vec<String>,
        /// Whether the state at a resume is seen well enough to tell wrong data.
        sees_state: bool,
    },
    SavesOnce,
    /// A difference in a torch file of the result that is not in its tensors.
    BesideTensors(String),
    RefusesOtherRanks {
        ranks: usize,
        said: String,
    },
    /// The job's command is run as it is, though it starts Python.
    Opaque(Opaque),
    Unreproduced(Pair),
    /// As a shard stored it, or as containment words it.
    Worded(String),
}

/// Why the processes behind a wrapper cannot stand for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Opaque {
    UsesTheFolder,
    HandlesSignals,
    HidesFailure,
    Varies,
    DoesMore,
    /// They were started directly, and failed or made other calls.
    RunsOtherwise,
}

/// Why a family has nothing to try. That is no gap, since nothing of it can go wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idle {
    NothingToStrike,
    NoRaceApplies,
}

impl Note {
    pub fn worded(&self, wording: Wording) -> String {
        match self {
            Self::ForksFail(said) => format!(
                "The workload fails or hangs when it is forked, so each process was started afresh, as {} spawn does. In a fork: {said}",
                wording.setting("isolation")
            ),
            Self::ForksDiffer => "Forks of one import would not do what separate programs do, so each process was started afresh.".into(),
            Self::DependsOnOrder { newest_first } => format!(
                "The save goes wrong if folders are listed with the {} file first, as some filesystems do, so they were.",
                if *newest_first { "newest" } else { "oldest" }
            ),
            Self::OutwaitsCache => "A process asked again and again until its node's cache expired. That took at most 2 s here, but can take 60 s on real storage: a shorter deadline would fail there.".into(),
            Self::BypassUnseen => format!(
                "This host does not let savecheck see `sync` and `syncfs`, so they count for nothing. A save that relies on them is judged as unsynced, and a `flock` on a folder stops no rival; {} ptrace sees them.",
                wording.setting("backend")
            ),
            Self::NoNamespaces => "This host grants no namespaces, so trials ran one at a time, and a process that escapes savecheck's init is not cleaned up.".into(),
            Self::LeavesProcesses => "The save leaves processes running when it exits. They are killed at that moment, so what they would still write is not saved.".into(),
            Self::SavesOnce => "The job saves only one checkpoint, so replacing or pruning one is not tested. Have it save three or four.".into(),
            Self::Floods => "The save prints a great deal. Only the end of its output is kept.".into(),
            Self::Litter { trials } => {
                format!("A save that fails leaves files behind ({}).", counted(*trials, "trial"))
            }
            Self::Leaks { bytes, saves } => format!(
                "The save leaks descriptors: files that it has removed are still open, and the space that they hold grows with each save, to {} after {}.",
                counted(*bytes, "byte"),
                counted(*saves, "save")
            ),
            Self::GpuMemory { at_once } => {
                format!("The GPU's memory has room for {} of the job at once, so no more were started.", counted(*at_once, "run"))
            }
            Self::NoResult { difference, would_serve, sees_state } => {
                let why = difference.as_ref().map_or("No result is named".into(), |difference| {
                    format!("Between two unbroken runs, {difference}")
                });
                let lack = match sees_state {
                    true => "what the job ends with is not compared, and no fault tests `honest`",
                    false => "a restart that ends with wrong data cannot be told, and `detectable` is untested",
                };
                let names: Vec<_> = would_serve.iter().map(|name| format!("`{name}`")).collect();
                let advice = match &names[..] {
                    [] => "No file has the same name and content after two runs: seed the job, or give --result with --tolerance".into(),
                    _ => format!("These are the same after two runs, and would serve as --result: {}", names.join(", ")),
                };
                format!("{why}, so {lack}. {advice}.")
            }
            Self::BesideTensors(difference) => {
                format!("Only the tensors of a torch file decide. Between two runs, {difference}.")
            }
            Self::RefusesOtherRanks { ranks, said } => {
                format!("A restart on {} refuses the checkpoint, which is allowed: {said}", counted(*ranks, "rank"))
            }
            Self::Opaque(why) => {
                let why = match why {
                    Opaque::UsesTheFolder => "uses the folder itself",
                    Opaque::HandlesSignals => "catches or ignores a signal",
                    Opaque::HidesFailure => "exits 0 when its Python fails, as a pipe into `tee` does",
                    Opaque::Varies => "starts its Python in another way each time",
                    Opaque::DoesMore => "does more than start one Python program for each rank",
                    Opaque::RunsOtherwise => "starts Python that runs otherwise without it",
                };
                format!("The command {why}, so it was run whole each time. Nothing was forked, and any ranks that it starts were neither interleaved nor killed one at a time.")
            }
            Self::RivalsNotTried => format!(
                "Rivals are not tried with {}, so nothing is known of two saves at once.",
                wording.setting("cumulative")
            ),
            Self::Unreproduced(pair) => Reason::Unreproduced(*pair).worded(wording),
            Self::Worded(text) => text.clone(),
        }
    }
}

impl Idle {
    pub fn worded(self, wording: Wording) -> String {
        match self {
            Self::NothingToStrike => "the save does nothing that such a fault can strike".into(),
            Self::NoRaceApplies => format!(
                "no chosen race applies: `ranks` needs {} above 1, and `rivals` needs {} above 1 and to be in {}",
                wording.setting("ranks"),
                wording.setting("writers"),
                wording.setting("races")
            ),
        }
    }
}

impl Gap {
    pub fn worded(self, trials: u64, wording: Wording) -> String {
        let trials = counted(trials, "trial");
        match self {
            Self::NotFired => format!(
                "{trials} would not fire, because the save does not make the same calls in every run"
            ),
            Self::Hangs => format!(
                "{trials} left out after {MOST_HANGS} hangs, since each takes the whole {}",
                wording.setting("timeout")
            ),
            Self::Time => {
                format!("{} cut the plan short, by {trials}", wording.setting("time-limit"))
            }
            Self::Interrupted => format!("savecheck was interrupted, with {trials} to go"),
            Self::Unsound => "the save does not load as itself even without a fault".into(),
            Self::Unmodelled(blind) => blind.worded(wording),
            Self::Doubt(Doubt::Result) => "two unbroken runs differ in the result that was named, so no restart's result can be compared. Seed the job, give --tolerance, or name another with --result or --result-cmd".into(),
            Self::Doubt(Doubt::Progress) => r"what the job writes does not tell how far a restart has gone back, as where it saves by the clock. Have it print each step, and give --progress 'step (\d+)' to match".into(),
            Self::Doubt(Doubt::UnreadSeries) => "the job writes files that no restart resumes from, though they would have saved most of the work that restarts repeat. Say which files are its checkpoints with --checkpoints GLOB".into(),
            Self::Doubt(Doubt::OtherRanks) => "a restart on --resume-ranks cannot be judged. That needs a job that resumes rightly on its own ranks, and either torch weights that are replicated or DTensors, or a --result that does not depend on the number of ranks".into(),
            Self::Untold => "a shard from an earlier release left some of its trials out".into(),
        }
    }
}

/// Each hang costs a whole timeout, and the first has already broken a guarantee.
pub const MOST_HANGS: usize = 2;

impl Blind {
    fn worded(self, wording: Wording) -> String {
        match self {
            Self::NoScheduling => format!(
                "this host grants no namespaces, so FUSE cannot hold or strike one process while another runs; {} ptrace can",
                wording.setting("backend")
            ),
            Self::SharedMapping => "schedules in which a process uses a file that another writes through a shared mapping are left out, since such mappings cannot be kept coherent".into(),
            Self::MappedStores => "the save stores through a mapping, and the order of those stores cannot be seen".into(),
            Self::IncompleteState => "the checkpoints lack part of the job's state, so what a restart from one that a signal or a fault has changed must end with is not known".into(),
            Self::BusyHost => format!(
                "the host is too busy to send signals on time into steps as short as this job's. Lower {}, or make the steps longer",
                wording.setting("jobs")
            ),
            Self::Threads => "threads can be interleaved only under FUSE with namespaces".into(),
            Self::CumulativeRivals => format!(
                "rivals cannot be judged with {}; leave them out of {}",
                wording.setting("cumulative"),
                wording.setting("races")
            ),
        }
    }
}

impl Reason {
    pub fn worded(&self, wording: Wording) -> String {
        match self {
            Self::Gap { gap: gap @ Gap::Doubt(_), trials, .. } => gap.worded(*trials, wording),
            Self::Gap { gap, families, trials } => {
                let name = |family: &Family| format!("`{family}`");
                let families: Vec<_> = families.iter().map(name).collect();
                format!("under {}: {}", families.join(", "), gap.worded(*trials, wording))
            }
            Self::Unreproduced(Pair { guarantee, fault }) => format!(
                "`{guarantee}` broke under `{fault}`, but not when that trial was run again: the workload may behave differently from run to run{}",
                wording.either(", or when it is forked (try --isolation spawn)", "")
            ),
            Self::NeverTested(guarantee) => {
                format!("`{guarantee}` is required, but no trial tested it")
            }
            Self::NothingTested => format!(
                "no trial tested a required guarantee: choose other {}, or {} what these test",
                wording.setting("faults"),
                wording.setting("require")
            ),
        }
    }
}
