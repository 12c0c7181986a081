//! Small saves that tell persistence models apart. The tests here run them on the models,
//! and the conformance suite runs them on real filesystems too.

mod listing;
mod saves;
mod script;
#[cfg(test)]
mod tests;

use std::fmt;

pub use listing::{Item, Listing, Runs};
pub use saves::saves;
pub use script::{Call, Tracer, WriteMode, calls};

use savecheck_harness::crash::{Crash, Moment, Units, applied, power_cuts, torn_writes};
use savecheck_harness::disk::Trace;
use savecheck_harness::sample::Effort;

pub struct Litmus {
    pub name: &'static str,
    pub setup: Vec<Call>,
    pub save: Vec<Call>,
    /// Finds the checkpoint.
    pub load: fn(&Listing) -> Option<&Runs>,
}

/// Which guarantees hold, for a loader that checks the length of the checkpoint and nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guarantees {
    pub atomic: bool,
    pub durable: bool,
    pub detectable: bool,
}

impl Litmus {
    pub fn trace(&self) -> Trace {
        Tracer::trace_of(&self.setup, &self.save).expect("the calls of a litmus save succeed")
    }

    pub fn judge<'a>(&self, states: impl IntoIterator<Item = &'a (Moment, Listing)>) -> Guarantees {
        let trace = self.trace();
        let ends = [Listing::of(&trace.base), Listing::of(&applied(&trace, Moment::End))];
        let [old, new] = [&ends[0], &ends[1]].map(self.load);
        let mut held = Guarantees { atomic: true, durable: true, detectable: true };
        for (moment, state) in states {
            let loaded = (self.load)(state);
            let whole = loaded == old || loaded == new;
            let plausible =
                [old, new].iter().any(|end| end.map(Runs::size) == loaded.map(Runs::size));
            held.atomic &= whole;
            held.durable &= *moment != Moment::End || loaded == new;
            held.detectable &= whole || !plausible;
        }
        held
    }
}

/// The states that the families `power` and `torn` try at the standard depth.
pub fn planned_states(units: &Units) -> Vec<(Moment, Listing)> {
    let effort = Effort { seed: 0, samples: 12, trials: 400 };
    let crashes = power_cuts(units, &effort).crashes.into_iter().chain(torn_writes(units, &effort));
    crashes.map(|crash: Crash| (crash.at, Listing::of(&units.state(&crash)))).collect()
}

/// The names of those that hold.
impl fmt::Display for Guarantees {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let all =
            [(self.atomic, "atomic"), (self.durable, "durable"), (self.detectable, "detectable")];
        let held: Vec<_> =
            all.into_iter().filter_map(|(held, name)| held.then_some(name)).collect();
        if held.is_empty() { out.write_str("none") } else { out.write_str(&held.join(", ")) }
    }
}
