//! The runs without faults: the history, the control, and what each version loads as.
//!
//! A workload that cannot be judged is turned away here, with the reason.

use std::sync::Arc;

use super::cache::Cache;
use super::forks::FreshRun;
use super::many_files::treated_elsewhere;
use super::recording::Recording;
use super::save::{Saved, save};
use super::target::{MOST_IN_A_ROW, Target};
use super::versions::{Versions, together};
use crate::disk::{Change, Disk, Entry, Paths, Seed};
use crate::error::{Error, Result, Unfit, refuse};
use crate::explain::TempNames;
use crate::fault::{Masking, StableWords};
use crate::history::Answer;
use crate::judge::SaveOutcome;
use crate::live::disk_of;
use crate::sandbox::{Exit, Output, Termination};
use crate::workload::{Epoch, FOLDER, Role, Runner, clear_tmp, empty_bucket, empty_disk};

/// The folder as the setup command leaves it.
pub fn blank_disk(runner: Runner) -> Result<Disk> {
    let options = &runner.scenario.options;
    let mut blank =
        if options.model.capabilities().has_url { empty_bucket() } else { empty_disk() };
    for node in (1..options.nodes).filter(|_| options.model.capabilities().has_node_disks) {
        let entry = blank.find(FOLDER).map(|folder| Entry::new(folder, disk_of(node)));
        let seed = Seed::new(libc::S_IFDIR | 0o755);
        blank.apply(&Change::Create { ino: blank.next_ino(), entry, seed }, blank.now());
    }
    if runner.scenario.options.setup.is_some() {
        let mut ran = runner.run(&blank, &[Role::Setup], None, Epoch::History(0))?;
        succeeded(runner, ran.exits.swap_remove(0), "the setup command")?;
        blank = ran.state.disk;
    }
    clear_tmp(&mut blank);
    Ok(blank)
}

/// `None` if forks behave unlike fresh processes.
pub fn record_control(runner: Runner<'_>) -> Result<Option<Recording<'_, Versions>>> {
    let options = &runner.scenario.options;
    let version = options.history + 1;
    // Each fault in a row can be followed by a save of the next version, and rivals have their own.
    let rivals = if options.tries_rivals() { options.writers as u64 - 1 } else { 0 };
    let last = version + MOST_IN_A_ROW as u64 + rivals + options.saves - 1;
    // This comes first because it lets the Python workers do their imports in parallel.
    let expected =
        runner.knows_references().then(|| expectations(runner, version, last)).transpose()?;
    let mut disks = vec![blank_disk(runner)?];
    for earlier in 1..version {
        disks.push(
            plain_save(runner, &disks[disks.len() - 1], earlier, Epoch::History(earlier))?
                .disk
                .compacted(),
        );
    }
    let base = &disks[disks.len() - 1];
    let control = |runner, epoch| plain_save(runner, base, version, epoch);
    let first = || control(Runner { with_sources: true, ..runner }, Epoch::Attempt(0));
    // Run the fresh save between the forked ones: if their names share a time, its names have it
    // too.
    let (mut controls, fresh) = match runner.forks() {
        true => {
            let (first, fresh) = (first()?, FreshRun::run(runner, base, version)?);
            (vec![first, control(runner, Epoch::Repeat)?], Some(fresh))
        }
        false => {
            let either =
                |is_first: &bool| if *is_first { first() } else { control(runner, Epoch::Repeat) };
            (runner.pool.map(&[true, false], either)?, None)
        }
    };
    if let Some((fresh, expected)) = fresh.as_ref().zip(expected.as_ref())
        && fresh.state().is_some_and(|state| state != expected[version as usize - 1].digest)
    {
        return refuse(differs(&format!("state({version})")));
    }
    let temp_names = TempNames::between(&controls[0].trace, &controls[1].trace);
    let words = Arc::new(StableWords::between(&controls[0].trace, &controls[1].trace));
    let forks_differ = fresh.as_ref().is_some_and(|it| {
        it.difference([&controls[0].trace, &controls[1].trace], &words, Masking::Random).is_some()
    });
    let target = Target::first(controls.swap_remove(0));
    drop(controls);
    disks.push(target.control.disk.clone());

    // The control's disk is loaded twice, under different process ids.
    let loads: Vec<_> = disks
        .iter()
        .map(|disk| (disk, Epoch::Load))
        .chain([(&target.control.disk, Epoch::Repeat)])
        .collect();
    let mut runs = runner.pool.map(&loads, |(disk, epoch)| runner.load(disk, *epoch))?;
    let mut loads: Vec<_> = runs.iter().map(|ran| together(&ran.exits)).collect();
    let control_load = runs.swap_remove(version as usize);
    let previous_load = runs.swap_remove(options.history as usize);
    let (again, unsaved) = (loads.remove(loads.len() - 1), loads.remove(0));
    let first = &loads[loads.len() - 1];
    if first.status != again.status
        || first.status == Termination::Code(0) && first.answer.digest != again.answer.digest
    {
        let [first, again] = [first, &again].map(|exit| said(runner, exit));
        return refuse(format!(
            "the load differs between two runs on the same folder, so its output cannot show what was loaded. Print only the loaded content, or a digest of it.\n  first it {first}\n  then it {again}"
        ));
    }
    if unsaved.status == Termination::Hung {
        return refuse(format!(
            "the load hangs on a folder without any save: it passed the timeout of {} s",
            options.timeout
        ));
    }
    let nothing = (unsaved.status == Termination::Code(0)).then_some(unsaved.answer);
    let versions = match expected {
        Some(expected) => {
            check_history(runner, &loads, &expected)?;
            expected
        }
        None => observed(runner, &disks, loads, last)?,
    };
    check_distinct(runner, &versions, nothing.as_ref())?;
    let oracle =
        Versions { outputs: versions, nothing, under_test: version, loads: Cache::default() };
    let loads = [previous_load, control_load].map(|ran| oracle.loaded(runner, ran));
    // One that leaves its own version in place has not saved, whatever it does to the next save.
    let has_saved = loads[1].trace.changes().next().is_some()
        && oracle.answer_on(runner, &loads[1].disk)? != loads[1].said.answer;
    let load_moves_on = has_saved && {
        let next = save(runner, &loads[1].disk, version + 1, None, Epoch::Attempt(1))?;
        oracle.answer_on(runner, &next.disk)? != Answer::Version(version + 1)
    };
    if let Some(fresh) = fresh
        && (forks_differ || oracle.answer_on(runner, fresh.disk())? != loads[1].said.answer)
    {
        return Ok(None);
    }
    let mut recording = Recording::new(runner, target, loads, temp_names, words, oracle);
    recording.sampling.treated_elsewhere = treated_elsewhere(&recording)?;
    Ok(Some(Recording { load_moves_on, ..recording }))
}

fn differs(what: &str) -> String {
    format!(
        "{what} differs between two runs. It must depend on the version alone: seed whatever is random"
    )
}

fn said(runner: Runner, exit: &Exit) -> String {
    match exit.status {
        Termination::Code(0) if runner.is_python() => "returned a value".into(),
        Termination::Code(0) => runner.answered(exit),
        _ => format!("failed: {}", runner.complaint(exit)),
    }
}

fn succeeded(runner: Runner, exit: Exit, what: &str) -> Result<Output> {
    match exit.status {
        Termination::Code(0) => Ok(exit.answer),
        Termination::Hung => Err(hangs(runner, what.into(), runner.complaint(&exit))),
        _ => refuse(format!("{what} fails without any fault:\n{}", runner.complaint(&exit))),
    }
}

fn hangs(runner: Runner, what: String, said: String) -> Error {
    Unfit::Hangs { what, timeout: runner.scenario.options.timeout, said }.into()
}

fn load(runner: Runner, disk: &Disk, epoch: Epoch) -> Result<Exit> {
    Ok(together(&runner.load(disk, epoch)?.exits))
}

fn plain_save(runner: Runner, disk: &Disk, version: u64, epoch: Epoch) -> Result<Arc<Saved>> {
    let saved = Saved::new(save(runner, disk, version, None, epoch)?);
    let mut paths = Paths::new(disk);
    let in_folder = |(_, change)| {
        paths.follow(change);
        paths.of(Change::ino(change)).starts_with(FOLDER)
    };
    let what = format!("the save of version {version}");
    let said = saved.result.message.clone();
    match saved.result.outcome {
        SaveOutcome::Ok if saved.trace.changes().any(in_folder) => Ok(saved),
        SaveOutcome::Ok => Err(Unfit::WritesNothing { what }.into()),
        SaveOutcome::Hung => Err(hangs(runner, what, said)),
        _ => refuse(format!("{what} fails without any fault:\n{said}")),
    }
}

/// Asks for `checked` twice, once in a fresh process: forks share their random state.
fn expectations(runner: Runner, checked: u64, last: u64) -> Result<Vec<Output>> {
    let what = |version| {
        if runner.is_python() {
            format!("state({version})")
        } else {
            format!("the expect command for version {version}")
        }
    };
    // For one Python rank, the fresh control gives the second answer, which saves one import.
    let again = if runner.is_python() && runner.scenario.options.ranks == 1 {
        runner
    } else {
        runner.fresh()
    };
    let asked: Vec<_> = (1..=last)
        .map(|version| (runner, version, Epoch::Load))
        .chain([(again, checked, Epoch::Repeat)])
        .collect();
    let mut answers = runner.pool.map(&asked, |(runner, version, epoch)| {
        succeeded(
            *runner,
            runner
                .run(&empty_disk(), &[Role::Expect(*version)], None, *epoch)?
                .exits
                .swap_remove(0),
            &what(*version),
        )
    })?;
    if answers.pop().is_some_and(|again| again.digest != answers[checked as usize - 1].digest) {
        return refuse(differs(&what(checked)));
    }
    Ok(answers)
}

/// Checks the loads of the earlier versions. A control that loads wrongly is a finding, but if only
/// the history does, no version can be called `old`.
fn check_history(runner: Runner, loads: &[Exit], expected: &[Output]) -> Result<()> {
    let is_right = |index: usize| {
        loads[index].status == Termination::Code(0)
            && loads[index].answer.digest == expected[index].digest
    };
    // If every load fails, faults are not the cause. Most often it is a typo.
    if loads
        .iter()
        .all(|load| matches!(load.status, Termination::Code(1..) | Termination::Signal(_)))
    {
        let said = runner.complaint(&loads[0]);
        return refuse(format!("the load fails without any fault, after each save:\n{said}"));
    }
    let control = loads.len() - 1;
    match (0..control).rfind(|earlier| is_right(control) && !is_right(*earlier)) {
        Some(wrong) => Err(Unfit::HistoryIsWrong {
            version: wrong as u64 + 1,
            said: said(runner, &loads[wrong]),
        }
        .into()),
        None => Ok(()),
    }
}

/// References as loads give them. `disks` and `loads` are of the versions saved so far.
fn observed(runner: Runner, disks: &[Disk], loads: Vec<Exit>, last: u64) -> Result<Vec<Output>> {
    let loaded = |exit, version| succeeded(runner, exit, &format!("the load of version {version}"));
    let in_sequence = said(runner, &loads[loads.len() - 1]);
    let mut versions = loads
        .into_iter()
        .zip(1..)
        .map(|(exit, version)| loaded(exit, version))
        .collect::<Result<Vec<_>>>()?;
    check_distinct(runner, &versions, None)?;
    let control = versions.len() as u64;
    if runner.scenario.options.cumulative {
        let mut disk = disks[disks.len() - 1].clone();
        for version in control + 1..=last {
            disk = plain_save(runner, &disk, version, Epoch::History(version))?.disk.clone();
            versions.push(loaded(load(runner, &disk, Epoch::Load)?, version)?);
        }
        return Ok(versions);
    }
    let advice = "If each save adds to the last, as a log does, use --cumulative. Otherwise give --expect, a command that prints what the load must for SAVECHECK_VERSION";
    let alone = |version: &u64| {
        load(runner, &plain_save(runner, &disks[0], *version, Epoch::Repeat)?.disk, Epoch::Load)
    };
    let mut alone =
        runner.pool.map(&Vec::from_iter(control..=last), alone).map_err(|error| match error {
            _ if error.is_hosts() => error,
            _ => Error::Workload(format!("in a fresh folder, {error}\n{advice}")),
        })?;
    let fresh = alone.remove(0);
    if fresh.status != Termination::Code(0)
        || fresh.answer.digest != versions[versions.len() - 1].digest
    {
        return refuse(format!(
            "version {control} loads differently when it is saved again, into a fresh folder. {advice}.\n  first the load {in_sequence}\n  then it {}",
            said(runner, &fresh)
        ));
    }
    for (exit, version) in alone.into_iter().zip(control + 1..) {
        versions.push(loaded(exit, version)?);
    }
    Ok(versions)
}

fn check_distinct(runner: Runner, versions: &[Output], nothing: Option<&Output>) -> Result<()> {
    let source = match () {
        () if runner.is_python() => "state() returns",
        () if runner.knows_references() => "the expect command prints",
        () => "the load prints",
    };
    for (index, version) in versions.iter().enumerate() {
        if let Some(earlier) =
            versions[..index].iter().position(|other| other.digest == version.digest)
        {
            return refuse(format!(
                "{source} the same for versions {} and {}, so they cannot be told apart. What is saved must depend on the version (SAVECHECK_VERSION), and the load must give what it loaded",
                earlier + 1,
                index + 1
            ));
        }
        if nothing.is_some_and(|nothing| nothing.digest == version.digest) {
            return Err(Unfit::LoadsLikeNothing { version: index as u64 + 1 }.into());
        }
    }
    Ok(())
}
