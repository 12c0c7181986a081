//! Finds the Python processes behind a wrapper or a launcher, so that savecheck can start them itself.
//!
//! The job's command is run with an order that each Python program ends at once, and only tells how
//! it was started. That stands for the command only if the command does nothing else that matters.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Arc;

use serde::Deserialize;

use super::clock::outlast;
use crate::disk::Disk;
use crate::error::{OnHost, Result};
use crate::record::blank_disk;
use crate::report::{Note, Opaque};
use crate::sandbox::{Termination, is_withheld, leads_to_a_bucket, worst_of};
use crate::scenario::{JobCommand, Launched, MOST_PROCESSES, Scenario, Started, Workload};
use crate::workload::{CELL, Epoch, FOLDER, Runner, StartProbe, is_a_plain_script, placeholders};

/// A shell sets these for itself.
const OF_A_SHELL: [&str; 4] = ["_", "SHLVL", "PWD", "OLDPWD"];
/// These lead to a launcher that will not be there.
const OF_A_LAUNCHER: [&str; 6] = [
    "TORCHELASTIC_ERROR_FILE",
    "TORCHELASTIC_USE_AGENT_STORE",
    "MASTER_ADDR",
    "MASTER_PORT",
    "NCCL_SOCKET_IFNAME",
    "GLOO_SOCKET_IFNAME",
];

#[derive(Deserialize)]
struct Told {
    argv: Vec<String>,
    env: BTreeMap<String, String>,
    folder: String,
    has_input: bool,
    has_signals_handled: bool,
}

struct Probed {
    /// By rank.
    processes: BTreeMap<usize, Started>,
    has_succeeded: bool,
}

pub enum Behind {
    /// The command is a Python program itself, or starts none.
    Nothing,
    /// The same job, with its processes started directly.
    Processes(Box<Scenario>),
    Hidden(Note),
}

pub fn behind(runner: Runner, job: &JobCommand) -> Result<Behind> {
    if is_a_plain_script(&job.command) {
        return Ok(Behind::Nothing);
    }
    let (blank, began) = (&blank_disk(runner)?, Disk::default().now());
    let hidden = |why| Ok(Behind::Hidden(Note::Opaque(why)));
    let start = match probe(runner, job, blank, 0, Epoch::Attempt(0))? {
        Ok(start) if start.processes.is_empty() => return Ok(Behind::Nothing),
        Ok(start) => start,
        Err(why) => return hidden(why),
    };
    // Then a word that holds the time or a process id differs.
    outlast(began);
    let restart =
        job.has_its_own_restart().then_some((Runner { restarts: 1, stays: true, ..runner }, 0));
    let others = Vec::from_iter([(runner, 1)].into_iter().chain(restart));
    let others = runner
        .pool
        .map(&others, |(runner, status)| probe(*runner, job, blank, *status, Epoch::Repeat))?;
    let others = match others.into_iter().collect::<Result<Vec<_>, _>>() {
        Ok(others) => others,
        Err(why) => return hidden(why),
    };
    let (failing, restart) = (&others[0], others.get(1).unwrap_or(&start));
    let ranks = start.processes.len();
    let is_whole = |it: &Probed| it.has_succeeded && it.processes.keys().copied().eq(0..ranks);
    let is_the_same = |(rank, own): (&usize, &Started)| {
        start.processes.get(rank).is_some_and(|it| is_alike(it, own))
    };
    let is_passed_on = |glob| {
        let mut words = restart
            .processes
            .values()
            .flat_map(|it| it.argv.iter().chain(it.env.iter().map(|it| &it.1)));
        words.any(|word| word.contains(&placeholders::latest(glob)))
    };
    if !is_whole(&start)
        || !is_whole(restart)
        || ranks > MOST_PROCESSES
        || ranks < runner.scenario.options.ranks
    {
        return hidden(Opaque::DoesMore);
    } else if failing.has_succeeded {
        return hidden(Opaque::HidesFailure);
    } else if !failing.processes.iter().all(is_the_same) || !job.latest_globs().all(is_passed_on) {
        return hidden(Opaque::Varies);
    }
    let [start, restart] = [&start, restart].map(|it| it.processes.values().cloned().collect());
    let launched = Launched { start, restart, original: runner.scenario.clone() };
    let mut scenario = runner.scenario.clone();
    scenario.options.ranks = ranks;
    scenario.workload =
        Workload::Job(JobCommand { launched: Some(Arc::new(launched)), ..job.clone() });
    Ok(Behind::Processes(scenario.into()))
}

/// Each cell sets these for itself.
fn is_of_the_bucket(runner: Runner, name: &std::ffi::OsStr) -> bool {
    runner.pool.sandbox.walls.bucket.is_some() && leads_to_a_bucket(name)
}

/// A launcher gives each launch an id of its own.
fn is_alike(one: &Started, other: &Started) -> bool {
    let own = |it: &Started| {
        Vec::from_iter(it.env.clone().into_iter().filter(|it| !is_withheld(it.0.as_ref())))
    };
    (&one.argv, &one.folder, own(one)) == (&other.argv, &other.folder, own(other))
}

/// Runs the command, whose Python programs exit with `status`.
fn probe(
    runner: Runner,
    job: &JobCommand,
    blank: &Disk,
    status: u8,
    epoch: Epoch,
) -> Result<Result<Probed, Opaque>> {
    let common = runner.pool.sandbox.common();
    let folder = fs::create_dir_all(&common).and_then(|()| tempfile::tempdir_in(&common));
    let folder = folder.on_host("make a scratch folder")?;
    let probe = Some(StartProbe { folder: folder.path(), status });
    let runner = Runner { probe, observing: true, ..runner.fresh() };
    let ran = runner.run(blank, &runner.saves(1, 1), None, epoch)?;
    let files = fs::read_dir(&folder).on_host("read the scratch folder")?.flatten();
    // A launcher kills the other ranks when one fails, perhaps before they have told anything.
    let told = files.filter_map(|file| serde_json::from_slice(&fs::read(file.path()).ok()?).ok());
    let told: Vec<Told> = told.collect();
    let given = runner.variables_of_a_wrapper();
    let lacks = |told: &Told| {
        let inherited = std::env::vars_os()
            .filter(|it| !is_withheld(&it.0) && !is_of_the_bucket(runner, &it.0))
            .filter_map(|it| it.0.into_string().ok());
        // A shell does not pass on a name that it could not have made.
        let mut plain =
            inherited.filter(|name| name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_'));
        plain.any(|name| !told.env.contains_key(&name) && !OF_A_SHELL.contains(&&*name))
    };
    let looks_inside = ran.state.observer.is_none_or(|it| it.into_questions().look_inside(FOLDER));
    let rank = |told: &Told| told.env.get("RANK").and_then(|it| it.parse().ok()).unwrap_or(0);
    let processes =
        BTreeMap::from_iter(told.iter().map(|it| (rank(it), started(runner, job, it, &given))));
    let folders = BTreeSet::from_iter(told.iter().map(|it| &it.folder));
    Ok(match () {
        () if told.is_empty() => Ok(Probed { processes, has_succeeded: false }),
        () if looks_inside || ran.state.trace.changes().next().is_some() => {
            Err(Opaque::UsesTheFolder)
        }
        () if told.iter().any(|it| it.has_signals_handled) => Err(Opaque::HandlesSignals),
        () if processes.len() < told.len() || folders.len() > 1 || ran.left_processes => {
            Err(Opaque::DoesMore)
        }
        () if told.iter().any(|it| it.has_input || lacks(it)) => Err(Opaque::DoesMore),
        () => Ok(Probed {
            processes,
            has_succeeded: worst_of(&ran.exits).status == Termination::Code(0),
        }),
    })
}

/// With placeholders again, and with only the variables that the command has set.
fn started(runner: Runner, job: &JobCommand, told: &Told, given: &[(String, String)]) -> Started {
    let (folder, cell) =
        (runner.folder().display().to_string(), runner.layout().0.display().to_string());
    let general = |text: &String| {
        let latest = |text: String, glob| {
            text.replace(
                &format!("{folder}/{}", placeholders::stand_in(glob)),
                &placeholders::latest(glob),
            )
        };
        job.latest_globs()
            .fold(text.clone(), latest)
            .replace(&folder, placeholders::DIR)
            .replace(&cell, CELL)
    };
    let is_its_own = |(name, value): &(&String, &String)| {
        let was_given = given.iter().any(|it| (&it.0, &it.1) == (name, value));
        let is_inherited =
            !is_withheld(name.as_ref()) && std::env::var(name).is_ok_and(|it| it == **value);
        let is_ours = name.starts_with("SAVECHECK_") || name.starts_with("SLURM_");
        !(was_given
            || is_inherited
            || is_ours
            || is_of_the_bucket(runner, name.as_ref())
            || OF_A_SHELL.contains(&name.as_str())
            || OF_A_LAUNCHER.contains(&name.as_str()))
    };
    let env =
        told.env.iter().filter(is_its_own).map(|(name, value)| (name.clone(), general(value)));
    let meets_others = told.env.contains_key("MASTER_PORT");
    Started {
        argv: told.argv.iter().map(general).collect(),
        env: env.collect(),
        folder: general(&told.folder),
        meets_others,
    }
}
