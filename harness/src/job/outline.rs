//! The job as a report shows it.

use std::collections::BTreeSet;
use std::path::Path;

use super::promises::Point;
use super::series::Series;
use super::study::Study;
use crate::explain::Masks;
use crate::history::Ack;
use crate::record::Checkpoint;
use crate::report::{Milestone, Outline};
use crate::workload::FOLDER;

/// Where the job rests after each checkpoint, with the name of that checkpoint.
pub fn checkpoint_names(study: &Study, masks: &Masks) -> Vec<Checkpoint> {
    let checkpoint = |point: &Point| {
        let all = study.checkpoints.iter().flat_map(|series| &series.members);
        let opened = &study.stops[point.stop].opened;
        let own = all.filter(|member| member.start < point.complete);
        let is_numbered = |part: &&Path| {
            part.file_name()
                .is_some_and(|name| name.as_encoded_bytes().iter().any(u8::is_ascii_digit))
        };
        // A pointer to a checkpoint is not what a user knows it by.
        let latest = own.max_by_key(|it| {
            (opened.contains(&it.ino), it.path.ancestors().any(|it| is_numbered(&it)), it.end)
        });
        let path = latest.map_or(Path::new(FOLDER), |member| &member.path);
        // A folder with a number in its name is the checkpoint; otherwise the file is.
        let name = masks.quoted(path.ancestors().skip(1).find(is_numbered).unwrap_or(path));
        Checkpoint {
            at: Ack { version: point.version, event: point.rest },
            name,
            is_reported: false,
        }
    };
    let mut named: Vec<_> = study.own_points().iter().map(checkpoint).collect();
    // A job that keeps one name for all its checkpoints has them told apart by number.
    if named.windows(2).any(|pair| pair[0].name == pair[1].name) {
        for (checkpoint, nth) in named.iter_mut().zip(1..) {
            checkpoint.name = format!("checkpoint {nth} in {}", checkpoint.name);
        }
    }
    named
}

pub fn outline(study: &Study, total: u64, checkpoints: &[Checkpoint]) -> Outline {
    let measure = &study.measure;
    let milestone =
        |it: &Checkpoint| Milestone { name: it.name.clone(), at: measure.in_units(it.at.version) };
    Outline {
        unit: measure.unit(),
        counted: study.roles.series.iter().find(|it| study.is_counted(it)).map(Series::name),
        length: measure.in_units(total),
        checkpoints: checkpoints.iter().map(milestone).collect(),
        series: by_folder(study.checkpoints.iter().map(|series| series.name())),
        unread: study.unread().map(Series::name).collect(),
        saves_on_signal: false,
        state: None,
    }
}

/// Files in numbered folders are known by those folders.
pub fn by_folder(names: impl Iterator<Item = String>) -> Vec<String> {
    let folder = |name: String| {
        let end = name.find('*').and_then(|number| Some(number + name[number..].find('/')?));
        name[..end.unwrap_or(name.len())].to_owned()
    };
    Vec::from_iter(BTreeSet::from_iter(names.map(folder)))
}
