//! How much of a job a run has done, read off its trace.
//!
//! Among the files that restarts read, one kind takes the most bytes: the weights, say. A run does
//! as much work as the number of times that it writes a file of that kind.

use std::collections::{BTreeMap, HashSet};

use crate::disk::{Ino, Op, Trace};
use crate::fault::Needed;

pub struct WorkMeter {
    marker: Needed,
}

impl WorkMeter {
    /// `read` has the kinds of path that restarts read. `None` if the job writes none of them.
    pub fn choose(control: &Trace, read: &Needed) -> Option<Self> {
        let mut written: BTreeMap<Ino, u64> = BTreeMap::new();
        for write in control.events.iter().filter_map(|event| event.op.write()) {
            *written.entry(write.ino).or_default() += write.data.size();
        }
        let weighed = read.paths.iter().map(|class| {
            let marker = read.only(class);
            (marker.inodes(control).iter().filter_map(|ino| written.get(ino)).sum::<u64>(), marker)
        });
        let (_, marker) =
            weighed.filter(|(bytes, _)| *bytes > 0).max_by_key(|(bytes, _)| *bytes)?;
        Some(Self { marker })
    }

    pub fn files(&self, trace: &Trace) -> HashSet<Ino> {
        self.marker.inodes(trace)
    }

    /// The first event of each checkpoint that `trace` writes: of each row of writes to such a file
    /// that a close or a sync ends.
    pub fn checkpoints(&self, trace: &Trace) -> Vec<usize> {
        let (files, mut open, mut starts) = (self.files(trace), HashSet::new(), Vec::new());
        for (index, event) in trace.events.iter().enumerate() {
            let ino = event.op.ino();
            if event.op.write().is_some() && files.contains(&ino) && open.insert(ino) {
                starts.push(index);
            } else if matches!(event.op, Op::Close { .. } | Op::Sync { .. }) {
                open.remove(&ino);
            }
        }
        starts
    }
}
