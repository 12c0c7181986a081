//! The points of a trace at which a running save can be struck.

use std::collections::HashMap;
use std::ops::Range;

use crate::disk::{Ino, Op, Trace};
use crate::sample::{Rng, spread};

/// Consecutive writes to one file, or a single other operation.
pub struct Stretch {
    /// Indices into the trace.
    pub events: Vec<usize>,
    /// Whether it holds the first or the very last byte written to its file.
    opens_file: bool,
    ends_file: bool,
}

pub struct Point {
    pub event: usize,
    /// For a write: the bytes of the event that belong to the call. `byte` is an offset in the
    /// call.
    pub call: Range<u64>,
    pub byte: u64,
    /// The first or the very last byte of a file, which every depth keeps.
    pub edge: bool,
}

pub fn stretches(trace: &Trace) -> Vec<Stretch> {
    let events = &trace.events;
    let mut runs: Vec<Stretch> = Vec::new();
    let mut last_runs = HashMap::new();
    let mut open_run: Option<(usize, (usize, Ino, bool))> = None;
    for (index, event) in events.iter().enumerate() {
        let key = event.op.write().map(|write| (event.actor, write.ino, write.mapped));
        match (key, open_run) {
            (Some(key), Some((run, open))) if key == open => runs[run].events.push(index),
            _ => {
                let opens_file =
                    key.is_some() && last_runs.insert(event.op.ino(), runs.len()).is_none();
                // A copy reads between its writes, and those are still one run.
                if key.is_some()
                    || !matches!(event.op, Op::Read { .. } | Op::Open { .. } | Op::Close { .. })
                {
                    open_run = key.map(|key| (runs.len(), key));
                }
                runs.push(Stretch { events: vec![index], opens_file, ends_file: false });
            }
        }
    }
    last_runs.into_values().for_each(|run| runs[run].ends_file = true);
    // Reads come in as many pieces as writes do; the first and last of each file stand for all.
    let mut reads: HashMap<Ino, Vec<usize>> = HashMap::new();
    for run in runs.iter().filter(|run| matches!(events[run.events[0]].op, Op::Read { .. })) {
        reads.entry(events[run.events[0]].op.ino()).or_default().push(run.events[0]);
    }
    runs.retain(|run| match &events[run.events[0]].op {
        Op::Read { ino, .. } => {
            [reads[ino][0], reads[ino][reads[ino].len() - 1]].contains(&run.events[0])
        }
        _ => true,
    });
    runs
}

impl Stretch {
    /// The two ends of this stretch, and `samples` points inside it.
    pub fn points(&self, trace: &Trace, samples: usize, rng: &mut Rng) -> Vec<Point> {
        let mut total = 0;
        let start = |&event: &usize| {
            let len = trace.events[event].op.write().map_or(1, |write| write.data.size());
            total += len;
            total - len
        };
        let starts: Vec<u64> = self.events.iter().map(start).collect();
        let locate = |byte| {
            let position = starts.partition_point(|start| *start <= byte) - 1;
            let edge = byte == 0 && self.opens_file || byte + 1 == total && self.ends_file;
            let (event, byte) = (self.events[position], byte - starts[position]);
            let call = trace.events[event].op.write().map_or(0..1, |write| write.call_at(byte));
            Point { event, byte: byte - call.start, call, edge }
        };
        spread(0..total, samples, rng).into_iter().map(locate).collect()
    }
}
