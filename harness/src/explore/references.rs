//! The runs without faults: the history, the control, and what each version loads as.
//!
//! A workload that cannot be judged is turned away here, with the reason.

use super::attempt::{Saved, Stage, save};
use crate::disk::{Disk, Paths};
use crate::error::{Error, Result};
use crate::explain::TempNames;
use crate::judge::{Answer, SaveOutcome};
use crate::sandbox::{Exit, Output, Ran, Status};
use crate::workload::{Epoch, FOLDER, Role, Runner, clear_tmp, empty_disk, printed};

pub struct References {
    /// What a load prints for versions 1, 2, ...
    pub versions: Vec<Output>,
    /// What it prints before any save, unless it refuses.
    nothing: Option<Output>,
}

pub struct Prepared {
    pub references: References,
    pub stage: Stage,
    pub temp_names: TempNames,
    pub control_load: Ran,
    pub previous_questions: Option<crate::live::Questions>,
}

impl References {
    pub fn answer(&self, exit: &Exit) -> Answer {
        let same = |reference: &Output| reference.digest == exit.answer.digest;
        match exit.status {
            Status::Hung => Answer::Hung,
            Status::Code(0) => match self.versions.iter().position(same) {
                Some(index) => Answer::Version(index as u64 + 1),
                None if self.nothing.as_ref().is_some_and(same) => Answer::Nothing,
                None => Answer::Other,
            },
            _ => Answer::Refusal { as_when_empty: self.nothing.is_none() },
        }
    }
}

fn refuse<T>(complaint: String) -> Result<T> {
    Err(Error::Workload(complaint))
}

/// `later_versions` is how many versions after the control's will be saved.
pub fn prepare(runner: Runner, later_versions: u64) -> Result<Prepared> {
    let options = &runner.scenario.options;
    let version = options.history + 1;
    let last = version + later_versions;
    // First, since this is where the workers of a Python file do their imports, side by side.
    let expected =
        runner.knows_references().then(|| expectations(runner, version, last)).transpose()?;
    let mut blank = empty_disk();
    if options.setup.is_some() {
        let mut ran = runner.run(&blank, &[Role::Setup], None, Epoch::History(0))?;
        succeeded(runner, ran.exits.swap_remove(0), "the setup command")?;
        blank = ran.state.disk;
    }
    clear_tmp(&mut blank);
    let mut disks = vec![blank];
    for earlier in 1..version {
        disks.push(
            plain_save(runner, &disks[disks.len() - 1], earlier, Epoch::History(earlier))?
                .disk
                .compacted(),
        );
    }
    let base = &disks[disks.len() - 1];
    let controls =
        [(Runner { with_sources: true, ..runner }, Epoch::Attempt(0)), (runner, Epoch::Repeat)];
    let mut controls =
        runner.pool.map(&controls, |(runner, epoch)| plain_save(*runner, base, version, *epoch))?;
    let temp_names = TempNames::between(&controls[0].trace, &controls[1].trace);
    let stage = Stage {
        version,
        previous: Some(options.history).filter(|history| *history > 0),
        attempt: 0,
        control: controls.swap_remove(0).into(),
    };
    drop(controls);
    disks.push(stage.control.disk.clone());

    // The control's disk is loaded twice, under different process ids.
    let loads: Vec<_> = disks
        .iter()
        .map(|disk| (disk, Epoch::Load))
        .chain([(&stage.control.disk, Epoch::Repeat)])
        .collect();
    let mut runs =
        runner.pool.map(&loads, |(disk, epoch)| runner.run(disk, &[Role::Load], None, *epoch))?;
    let mut loads: Vec<_> = runs.iter().map(|ran| ran.exits[0].clone()).collect();
    let control_load = runs.swap_remove(version as usize);
    let previous = runs.swap_remove(options.history as usize).state.observer;
    let previous_questions = previous.map(|observer| observer.into_questions());
    let (again, unsaved) = (loads.remove(loads.len() - 1), loads.remove(0));
    let first = &loads[loads.len() - 1];
    if first.status != again.status
        || first.status == Status::Code(0) && first.answer.digest != again.answer.digest
    {
        let [first, again] = [first, &again].map(|exit| said(runner, exit));
        return refuse(format!(
            "the load differs between two runs on the same folder, so its output cannot show what was loaded. Print only the loaded content, or a digest of it.\n  first it {first}\n  then it {again}"
        ));
    }
    if unsaved.status == Status::Hung {
        return refuse(format!(
            "the load hangs on a folder without any save: it passed the timeout of {} s",
            options.timeout
        ));
    }
    let nothing = (unsaved.status == Status::Code(0)).then_some(unsaved.answer);
    let versions = match expected {
        Some(expected) => {
            check_history(runner, &loads, &expected)?;
            expected
        }
        None => observed(runner, &disks, loads, last)?,
    };
    check_distinct(runner, &versions, nothing.as_ref())?;
    Ok(Prepared {
        references: References { versions, nothing },
        stage,
        temp_names,
        control_load,
        previous_questions,
    })
}

fn said(runner: Runner, exit: &Exit) -> String {
    match exit.status {
        Status::Code(0) if runner.is_python() => "returned a value".into(),
        Status::Code(0) => printed(exit, &runner.layout()),
        _ => format!("failed: {}", runner.complaint(exit)),
    }
}

fn succeeded(runner: Runner, exit: Exit, what: &str) -> Result<Output> {
    match exit.status {
        Status::Code(0) => Ok(exit.answer),
        Status::Hung => refuse(format!(
            "{what} hangs without any fault: it passed the timeout of {} s. --timeout raises that.\n{}",
            runner.scenario.options.timeout,
            runner.complaint(&exit)
        )),
        _ => refuse(format!("{what} fails without any fault:\n{}", runner.complaint(&exit))),
    }
}

fn load(runner: Runner, disk: &Disk, epoch: Epoch) -> Result<Exit> {
    Ok(runner.run(disk, &[Role::Load], None, epoch)?.exits.swap_remove(0))
}

fn plain_save(runner: Runner, disk: &Disk, version: u64, epoch: Epoch) -> Result<Saved> {
    let saved = save(runner, disk, version, None, epoch)?;
    let mut paths = Paths::new(disk);
    let in_folder = |(_, change)| {
        paths.follow(change);
        paths.of(crate::disk::Change::ino(change)).starts_with(FOLDER)
    };
    let what = format!("the save of version {version}");
    match saved.outcome {
        SaveOutcome::Ok if saved.trace.changes().any(in_folder) => Ok(saved),
        SaveOutcome::Ok => refuse(format!(
            "{what} writes nothing under SAVECHECK_DIR, the folder under test. Save there, and wait for the writing to end. In a command, single quotes keep your own shell from expanding $SAVECHECK_DIR"
        )),
        SaveOutcome::Hung => refuse(format!(
            "{what} hangs without any fault: it passed the timeout of {} s. --timeout raises that.\n{}",
            runner.scenario.options.timeout, saved.message
        )),
        _ => refuse(format!("{what} fails without any fault:\n{}", saved.message)),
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
    let asked: Vec<_> = (1..=last)
        .map(|version| (runner, version, Epoch::Load))
        .chain([(runner.fresh(), checked, Epoch::Repeat)])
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
        return refuse(format!(
            "{} differs between two runs. It must depend on the version alone: seed whatever is random",
            what(checked)
        ));
    }
    Ok(answers)
}

/// A control that loads wrongly is a finding. One that loads well after a history that does not
/// leaves nothing to call `old`.
fn check_history(runner: Runner, loads: &[Exit], expected: &[Output]) -> Result<()> {
    let is_right = |index: usize| {
        loads[index].status == Status::Code(0)
            && loads[index].answer.digest == expected[index].digest
    };
    match loads.len().checked_sub(2) {
        Some(previous) if is_right(previous + 1) && !is_right(previous) => refuse(format!(
            "version {} does not load as itself without any fault: the load {}\nTo test that save, use --history {previous}",
            previous + 1,
            said(runner, &loads[previous])
        )),
        _ => Ok(()),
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
            disk = plain_save(runner, &disk, version, Epoch::History(version))?.disk;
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
            Error::Workload(complaint) => {
                Error::Workload(format!("in a fresh folder, {complaint}\n{advice}"))
            }
            host => host,
        })?;
    let fresh = alone.remove(0);
    if fresh.status != Status::Code(0) || fresh.answer.digest != versions[versions.len() - 1].digest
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
            return refuse(format!(
                "the load gives the same for version {} as before any save. It must read from SAVECHECK_DIR, and give what it loaded",
                index + 1
            ));
        }
    }
    Ok(())
}
