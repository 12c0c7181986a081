//! Joining small writes changes no plan: each family has the same faults, and they leave the same disks.

use std::collections::HashSet;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use strum::VariantArray;

use super::*;
use crate::crash::{Model, Moment, Units, applied};
use crate::disk::{
    Change, Chunk, Content, Digest, Disk, Entry, Op, PIECE, ROOT, RenameMode, Seed, SyncScope,
    Trace, Write,
};
use crate::sample::{Effort, Rng};

#[derive(Clone, Debug)]
enum Step {
    /// Calls of these lengths, from the end of the file or from its start.
    Writes {
        lengths: Vec<usize>,
        appends: bool,
    },
    Sync(SyncScope),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let length = prop_oneof![Just(1), Just(4096), 1..9000_usize];
    let writes = (prop::collection::vec(length, 4..60), prop::bool::weighted(0.8));
    let step = prop_oneof![
        3 => writes.prop_map(|(lengths, appends)| Step::Writes { lengths, appends }),
        1 => prop::sample::select(vec![SyncScope::Whole, SyncScope::LastWrite]).prop_map(Step::Sync),
    ];
    prop::collection::vec(step, 1..4)
}

/// A save that writes `tmp` in these steps, and renames it.
fn record(steps: &[Step]) -> (Trace, Disk) {
    let (mut disk, mut taken, mut noise) = (Disk::default(), 0, Rng::with_seed(0));
    let (mut trace, ino) = (Trace::new(disk.clone()), disk.next_ino());
    let mut perform = |disk: &mut Disk, op: Op| {
        trace.push(op);
        let (event, before) = (trace.events.last_mut().unwrap(), disk.used());
        event.op.change().into_iter().for_each(|change| disk.apply(change, event.time));
        (event.space.taken_before, event.space.cost) = (taken, disk.used() - before);
        taken += event.space.cost;
    };
    let (tmp, seed) = (Entry::new(ROOT, "tmp"), Seed::new(libc::S_IFREG | 0o644));
    perform(&mut disk, Op::Change(Change::Create { ino, entry: Some(tmp.clone()), seed }));
    for step in steps {
        match step {
            Step::Sync(scope) => perform(&mut disk, Op::Sync { ino, scope: *scope }),
            Step::Writes { lengths, appends } => {
                let mut offset = if *appends { disk.content(ino).unwrap().len() } else { 0 };
                for &len in lengths {
                    let mut bytes = vec![0; len];
                    noise.fill(&mut bytes);
                    let write = Write::new(ino, offset, Chunk::new(&bytes).unwrap());
                    perform(&mut disk, Op::Change(Change::Write(write)));
                    offset += len as u64;
                }
            }
        }
    }
    let rename = disk.plan_rename(tmp, Entry::new(ROOT, "model"), RenameMode::Replace);
    perform(&mut disk, Op::Change(rename.unwrap().unwrap()));
    (trace, disk)
}

/// What is injected, or the disk that is derived and whether the save had returned.
type Effect = (Option<Injection>, Option<(Digest, bool)>);

fn plan(trace: &Trace, saved: &Disk, model: Model, family: Family) -> (Vec<Effect>, u64) {
    let words = Arc::new(StableWords::between(trace, trace));
    let needed = Needed::nothing(&words).inodes(trace);
    let planner = Planner {
        units: Units::new(trace, model),
        sites: sites(trace, &words, Masking::Random),
        inquiries: Vec::new(),
        commits: commits(trace, &needed, &[]),
        needed,
        staged: HashSet::new(),
        saved,
        folder: ROOT,
        opened: HashSet::new(),
        ranks: 1,
        nodes: 1,
        signals: &[Signal::Term],
        work: &[],
        stood_for: HashSet::new(),
        routine: HashSet::new(),
        load_sites: Vec::new(),
    };
    let plan = planner.plan(family, Effort { seed: 1, samples: 8, trials: 24 }, usize::MAX);
    let effect = |fault: Fault| {
        let disk = match &fault.derived {
            Some(Derivation::Kill(moment)) => Some(applied(trace, *moment)),
            _ => fault.crash().map(|crash| planner.units.state(crash)),
        };
        let has_returned = fault.moment() == Some(Moment::End);
        (fault.injected, disk.map(|disk| (disk.digest(), has_returned)))
    };
    (plan.faults.into_iter().map(effect).collect(), plan.left_out)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(21),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn joined_writes_give_the_same_plans(
        steps in steps(),
        model in prop::sample::select(vec![Model::Posix, Model::Ext4, Model::Btrfs, Model::Nfs]),
    ) {
        let (apart, saved) = record(&steps);
        let (mut joined, mut disk) = (apart.clone(), saved.clone());
        let moved = joined.join(0..apart.events.len(), |_| false, &mut disk).unwrap();
        prop_assume!(moved.removed() > 0);
        prop_assert_eq!(disk.digest(), saved.digest());
        for &family in Family::VARIANTS {
            let [apart, joined] = [&apart, &joined].map(|it| plan(it, &saved, model, family));
            prop_assert_eq!(apart, joined, "{}", family);
        }
    }
}

#[test]
fn a_run_is_joined_into_pieces_and_ends_where_it_is_told_to() {
    let (mut trace, mut disk) = record(&[Step::Writes { lengths: vec![4096; 80], appends: true }]);
    let moved = trace.join(0..82, |event| event == 50, &mut disk).unwrap();
    let calls = trace.events.iter().filter_map(|event| event.op.write());
    let calls: Vec<_> = calls.map(|write| write.calls().count()).collect();
    assert_eq!(calls, [1, 1, PIECE / 4096, 16, 1, 1, 29]);
    assert_eq!([50, 81, 82].map(|event| moved.of(event)), [5, 8, 9]);
}

#[test]
fn line_ends_are_rewritten_around_the_holes_of_a_huge_file() {
    let (trace, mut disk) = record(&[]);
    let (file, far) = (disk.find("model").unwrap(), 1 << 50);
    let sparse = |parts: [(u64, &[u8]); 2], len| {
        let mut content = Content::default();
        parts.iter().for_each(|(at, bytes)| content.write_bytes(*at, bytes).unwrap());
        content.resize(len);
        content
    };
    disk.edit(file, |content| *content = sparse([(0, b"a\n"), (far, b"\n")], far * 2));
    let damage = Damage { file, harm: Harm::LineEndsToCrlf };
    let damaged = damage.apply(&trace.base, &disk).unwrap().unwrap();
    let right = sparse([(0, b"a\r\n"), (far + 1, b"\r\n")], far * 2 + 2);
    assert_eq!(damaged.content(file).unwrap().digest(), right.digest());
}
