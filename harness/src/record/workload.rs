//! Records a save and a load: with the order of listings that is worst for them, and on the chosen
//! storage, unless only that storage stops them.

use super::control::{blank_disk, record_control};
use super::forks::as_programs_run;
use super::recording::Recording;
use super::save::{Saved, save};
use super::several_saves::record_several;
use super::target::Target;
use super::versions::Versions;
use crate::disk::{Disk, InquiryKind, ListingOrder};
use crate::error::Result;
use crate::history::Answer;
use crate::judge::SaveOutcome;
use crate::live::Storage;
use crate::report::Note;
use crate::workload::{Epoch, Runner};

type Recorded<'a> = Recording<'a, Versions>;

pub fn record_workload(runner: Runner<'_>) -> Result<Box<Recording<'_>>> {
    let mut recording = on_its_storage(runner)?;
    if runner.scenario.options.saves > 1 && !recording.target.works_only_locally {
        recording = record_several(recording)?;
    }
    recording.loads.iter().for_each(|loaded| recording.oracle.remember(recording.runner, loaded));
    Ok(Box::new(recording))
}

fn record(runner: Runner<'_>) -> Result<Recorded<'_>> {
    as_programs_run(runner, &|_| (), record_control)
}

/// Tells a save that is wrong from one that only the storage stops.
fn on_its_storage(runner: Runner<'_>) -> Result<Recorded<'_>> {
    let (recorded, storage) = (in_the_worst_order(runner), runner.storage);
    if !storage.is_unusual() || recorded.as_ref().map_or_else(|it| it.is_hosts(), is_sound) {
        return recorded;
    }
    let order = recorded.as_ref().map_or(runner.order, |it| it.runner.order);
    let local = record(Runner { storage: Storage::default(), order, ..runner });
    let Some(mut local) = local.ok().filter(is_sound) else { return recorded };
    let (target, mut disk) = (local.target.clone(), blank_disk(local.runner)?);
    local.runner.storage = storage;
    save_again(&mut local, &target.control.trace.base, target.version)?;
    // The storage may refuse only the first save, or only a save onto what it let the last leave.
    for version in 1..=local.oracle.outputs.len() as u64 {
        if !is_sound(&local) {
            break;
        }
        save_again(&mut local, &disk, version)?;
        disk = local.target.control.disk.clone();
    }
    if is_sound(&local) { recorded } else { Ok(local) }
}

/// A save that prunes by listing order fails with the order of tmpfs or of btrfs, even if it works
/// with the seeded order.
fn in_the_worst_order(runner: Runner<'_>) -> Result<Recorded<'_>> {
    let seeded = record(runner)?;
    let (runner, Target { version, control, .. }) = (seeded.runner, &*seeded.target);
    let lists = control.trace.inquiries.iter().any(|it| it.kind == InquiryKind::List);
    if !lists || !is_sound(&seeded) {
        return Ok(seeded);
    }
    let orders = [false, true].map(|reversed| ListingOrder { seed: None, reversed });
    let goes_wrong = runner.pool.map(&orders, |order| {
        let ordered = Runner { order: *order, ..runner };
        let saved = save(ordered, &control.trace.base, *version, None, Epoch::Attempt(0))?;
        Ok(seeded.oracle.answer_on(runner, &saved.disk)? != Answer::Version(*version))
    })?;
    let Some(worst) = goes_wrong.iter().position(|is_wrong| *is_wrong) else { return Ok(seeded) };
    let mut recording = record(Runner { order: orders[worst], ..runner })?;
    recording.notes.extend(seeded.notes);
    recording.notes.insert(Note::DependsOnOrder { newest_first: orders[worst].reversed });
    Ok(recording)
}

fn is_sound(recording: &Recorded) -> bool {
    recording.target.control.result.outcome == SaveOutcome::Ok
        && recording.loads[1].said.answer == Answer::Version(recording.target.version)
}

/// Takes what was recorded on a local disk, and makes its control the save of `version` onto
/// `base`, on the storage that its runner now has.
fn save_again(recording: &mut Recorded, base: &Disk, version: u64) -> Result<()> {
    let runner = Runner { with_sources: true, ..recording.runner };
    let control = Saved::new(save(runner, base, version, None, Epoch::Attempt(0))?);
    recording.oracle.under_test = version;
    for (loaded, disk) in recording.loads.iter_mut().zip([&control.trace.base, &control.disk]) {
        *loaded = recording.oracle.loaded(runner, runner.load(disk, Epoch::Load)?);
    }
    recording.target = Target { works_only_locally: true, ..Target::first(control) }.into();
    Ok(())
}
