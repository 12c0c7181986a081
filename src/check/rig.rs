//! The sandbox of one check, and the sessions that its cases open in it.

use std::path::PathBuf;
use std::{env, fs};

use savecheck_harness::error::{Error, OnHost, Result};
use savecheck_harness::execute::Then;
use savecheck_harness::explore::Session;
use savecheck_harness::ledger::{Pair, TrialId};
use savecheck_harness::record::MOST_IN_A_ROW;
use savecheck_harness::report::{Finding, Gathered};
use savecheck_harness::scenario::{Execution, Options, Scenario};
use savecheck_harness::triage::{Explainer, Shown};
use savecheck_harness::wording::Wording;
use savecheck_harness::workload::{Epoch, Pool, Role, Runner, empty_disk};
use serde::{Deserialize, Serialize};

use super::child::{GREETING, Invocation, own_words, payload_file};
use super::faults::Pick;
use super::payloads::Payloads;

/// A check runs few trials at once, since tests already run in parallel.
const MOST_JOBS: usize = 4;

/// All that makes a failure happen again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub seed: u64,
    pub payloads: Payloads,
    /// Empty if the plan for the family holds the fault.
    pub faults: Vec<Pick>,
}

/// A case, and how it fails.
pub struct Found {
    pub case: Case,
    pub finding: Finding,
}

pub struct Rig {
    scenario: Scenario,
    execution: Execution,
    folder: PathBuf,
    pool: Pool,
}

/// The value of an environment variable, if it is set.
pub fn variable<T: std::str::FromStr>(name: &str, wanted: &str) -> Result<Option<T>> {
    let Some(value) = env::var_os(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    match value.to_str().and_then(|value| value.parse().ok()) {
        None => Err(Error::Workload(format!("{name} must be {wanted}, not {value:?}"))),
        parsed => Ok(parsed),
    }
}

impl Rig {
    pub fn open(options: Options, invocation: &Invocation) -> Result<Self> {
        let mut execution = Execution::default();
        execution.jobs = execution.jobs.min(MOST_JOBS);
        execution.backend =
            variable("SAVECHECK_BACKEND", "auto, fuse or ptrace")?.unwrap_or_default();
        let here = env::current_dir().on_host("find the working folder")?;
        let pool = Pool::open(&execution, &options, &here)?;
        let folder = pool.sandbox.common();
        let scenario = Scenario {
            name: invocation.site.to_string(),
            folder: here,
            workload: invocation.workload(&folder)?,
            options,
        };
        scenario.check()?;
        let rig = Self { scenario, execution, folder, pool };
        rig.pool.contained(rig.prove_reached(invocation), Wording::Api, |()| false)?;
        Ok(rig)
    }

    /// As `Pool::contained`, for the cases so far. `fails_unfaulted` if one broke without a fault.
    pub fn contained<T>(&self, result: Result<T>, fails_unfaulted: bool) -> Result<T> {
        self.pool.contained(result, Wording::Api, |_| fails_unfaulted)
    }

    /// What containment has kept from the closures.
    pub fn notes(&self) -> Vec<String> {
        self.pool.notes(Wording::Api)
    }

    pub fn options(&self) -> &Options {
        &self.scenario.options
    }

    /// How many versions a session may ask for.
    pub fn versions(&self) -> u64 {
        let options = self.options();
        let writers = if options.tries_rivals() { options.writers } else { 1 };
        options.history + options.saves + (MOST_IN_A_ROW * writers) as u64
    }

    /// A copy that runs no test exits with 0, and must not be taken for a save that worked.
    fn prove_reached(&self, invocation: &Invocation) -> Result<()> {
        fs::write(payload_file(&self.folder, 1), []).on_host("write to the scratch folder")?;
        let runner = Runner::new(&self.scenario, &self.pool);
        let ran = runner.run(&empty_disk(), &[Role::Expect(1)], None, Epoch::Load)?;
        if ran.exits[0].answer.len > 0 {
            return Ok(());
        }
        Err(Error::Workload(format!(
            "the test `{}` was started again to run the closures, and did not come to the check at {}. A check must run on the test's own thread, and the test must take the same path to it every time. The copy said:\n{}",
            invocation.thread.as_deref().unwrap_or_default(),
            invocation.site,
            own_words(&runner.complaint(&ran.exits[0]))
        )))
    }

    /// Saves the history and the control with `payloads`, and does `work` on them.
    pub fn with_session<T>(
        &self,
        seed: u64,
        payloads: &Payloads,
        work: impl FnOnce(&Session) -> Result<T>,
    ) -> Result<T> {
        let history = self.options().history;
        for version in 1..=self.versions() {
            let bytes = payloads.bytes(version, history + 1).ok_or_else(|| {
                Error::Workload(format!("there is no usable payload for version {version}"))
            })?;
            fs::write(payload_file(&self.folder, version), bytes)
                .on_host("write a payload to the scratch folder")?;
        }
        let mut scenario = self.scenario.clone();
        scenario.options.seed = seed;
        work(&Session::open(&scenario, &self.pool, &self.execution, None, &|_| ()).map_err(
            |error| {
                if error.is_hosts() {
                    return error;
                }
                let complaint = error.worded(Wording::Api).replace(GREETING, "");
                Error::Workload(format!("{complaint}\nThe payload: {}", payloads.describe(history)))
            },
        )?)
    }
}

/// Runs `picks`, and explains the first trial that breaks `pair`.
pub fn picks_break(session: &Session, picks: &[Pick], pair: Pair) -> Result<Option<Finding>> {
    let executor = session.executor();
    let attempts = executor.uncached().run(picks, Then::Until(pair.guarantee))?;
    let mut trials = attempts.into_iter().flat_map(|(_, attempt)| attempt);
    let broken =
        trials.find(|trial| trial.family() == pair.fault && trial.breaks(pair.guarantee).is_some());
    let explain =
        |trial| Explainer::new(executor).finding((0, TrialId::CONTROL), &trial, pair.guarantee);
    broken.map(explain).transpose()
}

/// The whole plan for the family of `pair`. Its findings are for that pair, the fewest faults first.
pub fn plan_for(session: &Session, pair: Pair) -> Result<Gathered> {
    let is_own = |other| other == pair;
    let mut gathered = session.explore(&[pair.fault], Shown::Only(&is_own), None, &|_| ())?;
    gathered.findings.sort_by_key(|finding| (finding.faults.len(), finding.order.clone()));
    Ok(gathered)
}
