//! Compares the checkpoints of one run with each other.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use savecheck_safe::described;

use super::checkpoint::{Checkpoint, Remark, Status};
use super::names;

fn numbers(checkpoint: &Checkpoint) -> Vec<u64> {
    let name = names::of(&checkpoint.path);
    // A store counts its commits, since a run may go back to an earlier step.
    let serial = name.split_once('-').filter(|_| described::is_of_a_store(&name));
    names::numbers(serial.map_or(&name, |it| it.0))
}

/// A save that was cut off can leave a folder of whole files, or of none.
pub fn compare_with_older(checkpoints: &mut [Checkpoint]) {
    let mut series = BTreeMap::<_, Vec<&mut Checkpoint>>::new();
    for each in checkpoints.iter_mut().filter(|it| it.path.is_dir() && !numbers(it).is_empty()) {
        let shape = each.path.with_file_name(names::without_numbers(&names::of(&each.path)));
        series.entry(shape).or_default().push(each);
    }
    for (shape, mut members) in series {
        members.sort_by_key(|it| numbers(it));
        let is_of_checkpoints =
            shape.ends_with("checkpoint-") || members.iter().any(|it| it.has_weights());
        for empty in
            members.iter_mut().filter(|it| it.files.is_empty() && it.status() == Status::Unchecked)
        {
            empty.damage.extend(is_of_checkpoints.then(|| Remark::new(&empty.path, "empty")));
        }
        let Some((newest, older)) = members.split_last_mut() else { continue };
        let mut older =
            older.iter().filter(|it| it.status() == Status::Whole && !it.has_a_manifest);
        let Some(first) =
            older.next().filter(|_| !newest.has_a_manifest && !newest.files.is_empty())
        else {
            continue;
        };
        // Names with a number may hold the step, or the number of ranks.
        let is_plain = |file: &&PathBuf| {
            names::has_a_known_suffix(&names::of(file))
                && names::numbers(&file.to_string_lossy()).is_empty()
        };
        let usual = first
            .files
            .iter()
            .filter(is_plain)
            .filter(|file| older.clone().all(|it| it.files.contains(*file)));
        // With a file that the others lack, it was saved in another way.
        if newest.files.iter().filter(is_plain).all(|file| first.files.contains(file)) {
            let lacking = Vec::from_iter(usual.filter(|file| !newest.files.contains(*file)));
            lacking.into_iter().for_each(|file| newest.lacks(file));
        }
    }
}

pub fn of_each_run(checkpoints: &[Checkpoint]) -> Vec<PathBuf> {
    let mut runs = BTreeMap::<&Path, Vec<&Checkpoint>>::new();
    for each in checkpoints.iter().filter(|it| !it.is_a_json_file()) {
        runs.entry(each.path.parent().unwrap_or(&each.path)).or_default().push(each);
    }
    let mut newest = Vec::from_iter(runs.values().filter_map(|run| of_one_run(run)));
    // An exported model is nothing to resume from, beside checkpoints that count steps.
    let has_a_step =
        |it: &Checkpoint| it.step.is_some() || !numbers(it).is_empty() && it.kind != "model";
    if checkpoints.iter().any(has_a_step) {
        newest.retain(|it| has_a_step(it) || it.kind != "model");
    }
    newest.sort_by_key(|it| std::cmp::Reverse((has_a_step(it), it.modified)));
    newest.into_iter().map(|it| it.path.clone()).collect()
}

fn of_one_run<'a>(run: &[&'a Checkpoint]) -> Option<&'a Checkpoint> {
    let is_whole = |it: &Checkpoint| it.status() == Status::Whole;
    // `model-8.pt` is of no use without `optimizer-8.pt`.
    let has_a_damaged_twin = |own: &Checkpoint| {
        let is_twin =
            |other: &Checkpoint| !numbers(own).is_empty() && numbers(other) == numbers(own);
        !own.path.is_dir() && run.iter().any(|it| it.status() == Status::Damaged && is_twin(it))
    };
    let mut whole =
        Vec::from_iter(run.iter().copied().filter(|it| is_whole(it) && !has_a_damaged_twin(it)));
    let has_a_place = |it: &Checkpoint| it.step.is_some() || !numbers(it).is_empty();
    if run.iter().any(|it| has_a_place(it)) {
        let is_the_last = |name: String| name.contains("last") || name.contains("latest");
        whole.retain(|it| has_a_place(it) || is_the_last(names::of(&it.path)));
    }
    let is_a_store = whole.iter().any(|it| described::is_of_a_store(&names::of(&it.path)));
    let by_step = !is_a_store && whole.iter().all(|it| it.step.is_some());
    let by_name = whole.iter().all(|it| !numbers(it).is_empty());
    let place =
        |it: &&Checkpoint| (it.step.filter(|_| by_step), by_name.then(|| numbers(it)), it.modified);
    whole.into_iter().max_by_key(place)
}
