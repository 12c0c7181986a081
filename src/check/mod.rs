//! The test API: a save and a load closure, under generated payloads and faults.

mod child;
mod faults;
mod payloads;
mod regressions;
mod render;
mod report;
mod rig;
mod search;
mod shrink;

use std::fmt::Display;
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::time::Duration;

use proptest::strategy::Strategy;
use savecheck_harness::scenario::{Depth, Options};

pub use report::{Failure, Report};

use crate::{Family, Guarantee, Locks, Model, Race, Times, Tmpdir};
use child::{Closures, Invocation};
use payloads::Source;
use regressions::Place;

const DEFAULT_CASES: usize = 12;

/// Starts a check of a save and a load. [`Check::run`] runs it.
///
/// `save` gets the folder, the version (1, 2, ...) and the payload to store. `load` gets the
/// folder and gives the latest payload back, as a `Vec<u8>`, or as an `Option` of one if it can
/// find that there is no checkpoint.
///
/// Both run in new processes, each of which runs the test again from its start up to this check.
pub fn check<'a, SaveError: Display, Loaded: Into<Option<Vec<u8>>>, LoadError: Display>(
    save: impl Fn(&Path, u64, &[u8]) -> Result<(), SaveError> + Sync + 'a,
    load: impl FnOnce(&Path) -> Result<Loaded, LoadError> + 'a,
) -> Check<'a> {
    // The alternate form is the one that lists the causes of an `anyhow::Error`.
    let closures = Closures {
        save: Box::new(move |dir, version, payload| {
            save(dir, version, payload).map_err(|error| format!("{error:#}"))
        }),
        load: Box::new(|dir| load(dir).map(Into::into).map_err(|error| format!("{error:#}"))),
    };
    let settings = Settings {
        options: Options { depth: Depth::Quick, ..Options::default() },
        payloads: Source::default(),
        cases: DEFAULT_CASES,
        known_broken: Vec::new(),
        regressions: Place::BesideManifest,
    };
    Check { closures, settings, not_run: NotRun }
}

/// A check that is being set up. See [`check`].
#[must_use = "a check does nothing until it is `run`"]
pub struct Check<'a> {
    closures: Closures<'a>,
    settings: Settings,
    not_run: NotRun,
}

struct Settings {
    options: Options,
    payloads: Source,
    cases: usize,
    known_broken: Vec<(Guarantee, Family)>,
    regressions: Place,
}

/// Keeps a test that forgot to run its check from passing.
struct NotRun;

impl Drop for NotRun {
    fn drop(&mut self) {
        assert!(std::thread::panicking(), "a check was set up but never run: end it with `.run()`");
    }
}

impl Check<'_> {
    /// The guarantees that must hold, each of which some trial must test. The default is
    /// `Honest`, `Detectable` and `Atomic`.
    pub fn require(mut self, guarantees: impl IntoIterator<Item = Guarantee>) -> Self {
        self.settings.options.require = Some(guarantees.into_iter().collect());
        self
    }

    /// Lets `guarantee` break under `families`, and fails if it is tried there and holds.
    pub fn known_broken(
        mut self,
        guarantee: Guarantee,
        families: impl IntoIterator<Item = Family>,
    ) -> Self {
        self.settings.known_broken.extend(families.into_iter().map(|family| (guarantee, family)));
        self
    }

    /// The families of faults to try. The default is all.
    pub fn faults(mut self, families: impl IntoIterator<Item = Family>) -> Self {
        self.settings.options.faults = families.into_iter().collect();
        self
    }

    /// Who races with the save. The default is `Ranks`, `Rivals` and `Reader`.
    pub fn races(mut self, races: impl IntoIterator<Item = Race>) -> Self {
        self.settings.options.races = races.into_iter().collect();
        self
    }

    /// What the filesystem promises about a power cut. The default is `Posix`.
    pub fn model(mut self, model: Model) -> Self {
        self.settings.options.model = model;
        self
    }

    /// How many versions are saved without faults first. The default is 1.
    pub fn history(mut self, versions: u64) -> Self {
        self.settings.options.history = versions;
        self
    }

    /// Runs each save in this many processes, which find their number in `SAVECHECK_RANK`.
    pub fn ranks(mut self, ranks: usize) -> Self {
        self.settings.options.ranks = ranks;
        self
    }

    /// Has one process save this many versions in a row, each return acknowledging one.
    pub fn saves(mut self, saves: u64) -> Self {
        self.settings.options.saves = saves;
        self
    }

    /// Runs each load in this many processes, which must all give the same version.
    pub fn load_ranks(mut self, ranks: usize) -> Self {
        self.settings.options.load_ranks = ranks;
        self
    }

    /// Makes each stall last this long, even while the save has no other thread to run.
    pub fn stall(mut self, stall: Duration) -> Self {
        self.settings.options.stall = Some(stall.as_secs_f64());
        self
    }

    /// How many saves race as rivals. The default is 2.
    pub fn writers(mut self, writers: usize) -> Self {
        self.settings.options.writers = writers;
        self
    }

    /// Whether file locks keep other processes out. By default they do.
    pub fn locks(mut self, locks: Locks) -> Self {
        self.settings.options.locks = locks;
        self
    }

    /// Spreads the save, its rivals and a reader over this many clients of shared storage.
    pub fn nodes(mut self, nodes: usize) -> Self {
        self.settings.options.nodes = nodes;
        self
    }

    /// What modification times are worth. By default they are exact.
    pub fn times(mut self, times: Times) -> Self {
        self.settings.options.times = times;
        self
    }

    /// Whether `TMPDIR` is on the filesystem under test. By default it is on another.
    pub fn tmpdir(mut self, tmpdir: Tmpdir) -> Self {
        self.settings.options.tmpdir = tmpdir;
        self
    }

    /// Lets the closures really write at and below `path`. Whatever else they write outside their
    /// folder never reaches the disk.
    ///
    /// # Panics
    /// If `path` is not UTF-8.
    pub fn allow_write(mut self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref().to_str().expect("`allow_write` takes a path that is UTF-8");
        self.settings.options.allow_write.push(path.into());
        self
    }

    /// Whether the closures have the host's network. By default they have a loopback of their own.
    pub fn network(mut self, network: bool) -> Self {
        self.settings.options.network = network;
        self
    }

    /// The payload sizes to draw from, in bytes. The default ones go from 0 to 3 MiB.
    pub fn sizes(mut self, sizes: impl IntoIterator<Item = usize>) -> Self {
        self.settings.payloads = Source::sized(sizes);
        self
    }

    /// Draws the payloads from a proptest strategy, for a save that cannot store just any bytes.
    pub fn payloads(mut self, strategy: impl Strategy<Value = Vec<u8>> + 'static) -> Self {
        self.settings.payloads = Source::Custom(strategy.boxed());
        self
    }

    /// How many payloads to generate. The default is 12; `SAVECHECK_CASES` overrides it.
    pub fn cases(mut self, cases: usize) -> Self {
        self.settings.cases = cases;
        self
    }

    /// The seed of all that is generated. The default is 0; `SAVECHECK_SEED` overrides it.
    pub fn seed(mut self, seed: u64) -> Self {
        self.settings.options.seed = seed;
        self
    }

    /// How long a save or a load may take before it counts as hung. The default is a minute.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.options.timeout = timeout.as_secs_f64();
        self
    }

    /// Keeps failures in this file, and not under `savecheck-regressions/`.
    pub fn regressions(mut self, file: impl Into<PathBuf>) -> Self {
        self.settings.regressions = Place::File(file.into());
        self
    }

    /// Neither keeps nor replays failures.
    pub fn without_regressions(mut self) -> Self {
        self.settings.regressions = Place::Nowhere;
        self
    }

    /// Runs the check.
    ///
    /// # Panics
    /// With the [`Failure`], if there is one.
    #[track_caller]
    pub fn run(self) -> Report {
        match self.try_run() {
            Ok(report) => report,
            Err(failure) => panic!("{failure}"),
        }
    }

    /// Runs the check, for a test that looks at the failure.
    #[track_caller]
    pub fn try_run(self) -> Result<Report, Failure> {
        let Self { closures, settings, not_run } = self;
        std::mem::forget(not_run);
        let invocation = Invocation::next(Location::caller());
        let conclusion = child::divert(&invocation, closures)
            .unwrap_or_else(|| search::run(settings, &invocation));
        Invocation::remember(&conclusion);
        conclusion.map(Report).map_err(Failure)
    }
}
