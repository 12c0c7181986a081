//! Finds the files that are treated just as many others are, so that a few can stand for them all.
//!
//! A trial costs as much as the whole save, so trials for each of many files would cost its square.
//! A file that the save, its load or its retry treats in any other way keeps trials of its own.

use std::collections::{HashMap, HashSet};

use super::commit::Needed;
use super::site::OpKind;
use crate::disk::{Digest, Hasher, Ino, Paths, Trace};

/// Up to so many files of a kind each keep their trials.
const MOST_OF_A_KIND: usize = 32;
/// Of more, so many of the first and of the last do.
const KEPT_AT_EACH_END: usize = 4;

/// For each file and folder, a digest of what a run has done with it.
pub type Treatments = HashMap<Ino, Digest>;

/// That is its operations in order, its names without their numbers, and its size within a factor of 2.
pub fn treatments(trace: &Trace, needed: &Needed) -> Treatments {
    let mut paths = Paths::new(&trace.base);
    // The digest so far, the last kind of operation, and the bytes that were read or written.
    let mut all = HashMap::<Ino, (Digest, Option<OpKind>, u64)>::new();
    for event in &trace.events {
        let (ino, change) = (event.op.ino(), event.op.change());
        change.into_iter().for_each(|change| paths.follow(change));
        let (kind, count) = OpKind::of(&event.op).unzip();
        let is_new = !all.contains_key(&ino);
        let (digest, last, bytes) = all.entry(ino).or_default();
        let is_named = is_new || change.is_some_and(|it| it.entries().next().is_some());
        if std::mem::replace(last, kind) != kind || is_named {
            let class = is_named.then(|| needed.class(&paths.of(ino)));
            *digest = Hasher::of((*digest, kind, event.actor, class));
        }
        *bytes += count.filter(|_| matches!(kind, Some(OpKind::Read | OpKind::Write))).unwrap_or(0);
    }
    let whole = |(ino, (digest, _, bytes)): (Ino, (Digest, _, u64))| {
        (ino, Hasher::of((digest, bytes.checked_ilog2(), trace.base.get(ino).is_ok())))
    };
    all.into_iter().map(whole).collect()
}

/// The files of `trace` whose trials are only sampled. `elsewhere` is how other runs treat them, and
/// `read` has those that matter to a load.
pub fn stood_for(
    trace: &Trace,
    needed: &Needed,
    read: &HashSet<Ino>,
    elsewhere: &Treatments,
) -> HashSet<Ino> {
    let own = treatments(trace, needed);
    let kind = |ino: Ino| (own[&ino], elsewhere.get(&ino));
    let mut counts = HashMap::<_, usize>::new();
    own.keys().for_each(|ino| *counts.entry(kind(*ino)).or_default() += 1);
    // A step on anything else, such as a pointer's rename, parts the files before it from those after.
    let (mut phase, mut order, mut phases) = (0, Vec::new(), HashMap::new());
    for ino in trace.events.iter().map(|event| event.op.ino()) {
        if counts[&kind(ino)] <= MOST_OF_A_KIND {
            phase += usize::from(read.contains(&ino));
            continue;
        }
        let (_, last) = phases.entry(ino).or_insert_with(|| {
            order.push(ino);
            (phase, phase)
        });
        *last = phase;
    }
    let mut groups = HashMap::<_, Vec<Ino>>::new();
    order
        .into_iter()
        .for_each(|ino| groups.entry((kind(ino), phases[&ino])).or_default().push(ino));
    let large = groups.into_values().filter(|files| files.len() > MOST_OF_A_KIND);
    large
        .flat_map(|files| files[KEPT_AT_EACH_END..files.len() - KEPT_AT_EACH_END].to_vec())
        .collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::fault::StableWords;
    use crate::script;
    use crate::workload::FOLDER;

    /// The numbers of the files that keep their trials, where `odd` is the save of the 50th.
    fn kept(files: usize, odd: &str, is_odd_elsewhere: bool) -> Vec<usize> {
        let step = |n| if n == 50 { odd.into() } else { format!("write f{n} x") };
        let steps = Vec::from_iter((0..files).map(step)).join("; ");
        let (trace, disk) = script::run(&script::disk(""), &steps);
        let needed = Needed::nothing(&Arc::new(StableWords::between(&trace, &trace)));
        let ino = |n| disk.find(format!("{FOLDER}/f{n}")).unwrap();
        let elsewhere = is_odd_elsewhere.then(|| (ino(50), 1)).into_iter().collect();
        let sampled = stood_for(&trace, &needed, &needed.inodes(&trace), &elsewhere);
        (0..files).filter(|n| !sampled.contains(&ino(*n))).collect()
    }

    #[test]
    fn the_ends_of_a_long_row_stand_for_it() {
        assert_eq!(kept(100, "write f50 x", false), [0, 1, 2, 3, 96, 97, 98, 99]);
        assert_eq!(kept(32, "", false).len(), 32);
    }

    #[test]
    fn an_odd_file_and_its_neighbours_keep_their_trials() {
        let odd = [
            kept(100, "write f50 larger", false),
            kept(100, "write tmp x; rename tmp f50", false),
            kept(100, "write f50 x", true),
            kept(100, "write latest x; write f50 x", false),
        ];
        for kept in odd {
            assert!(kept.contains(&49) && kept.contains(&50) && kept.len() < 20, "{kept:?}");
        }
    }
}
