//! A trace as a person reads it: one line for each operation or run of writes.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::phrase::phrase;
use super::{Evidence, Masks};
use crate::crash::{Moment, Units};
use crate::disk::{Change, Event, Ino, Op, Paths, Source, SyncScope, Trace};
use crate::fault::{Derivation, Injection};
use crate::judge::{SaveOutcome, Witness};
use crate::scheduler::{Access, Resource};
use crate::text::{counted, visible};

const MOST_SHOWN: usize = 14;
const MOST_IN_TIMELINE: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Operation {
    pub text: String,
    /// An index into the finding's `processes`, where it has several.
    pub process: Option<usize>,
    pub mark: Option<Mark>,
    /// For Python: the user's calling line, and after `in` the library's.
    pub source: Option<String>,
}

/// What the fault did to an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Mark {
    /// This line is the fault.
    Fault,
    /// It never reached storage.
    Lost,
    /// It reached storage in part.
    Torn,
}

/// An operation of the control, with the events that it stands for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Span {
    pub text: String,
    pub source: Option<String>,
    pub events: Range<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
}

struct Line {
    events: Range<usize>,
    actor: usize,
    ino: Ino,
    text: String,
    /// For a run of reads or writes: its verb, its file and its bytes so far.
    run: Option<(&'static str, String, u64)>,
}

/// The operations up to `moment`. A run of writes is broken wherever `breaks` says.
fn lines(
    trace: &Trace,
    moment: Moment,
    masks: &Masks,
    breaks: impl Fn(usize) -> bool,
) -> Vec<Line> {
    let mut paths = Paths::new(&trace.base);
    let mut lines: Vec<Line> = Vec::new();
    for (index, event) in trace.events.iter().enumerate().take(moment.begun(trace)) {
        let (actor, ino) = (event.actor, event.op.ino());
        let moved = match (&event.op, moment) {
            (Op::Change(Change::Write(_)), Moment::During { event, bytes }) if event == index => {
                Some(("write", bytes))
            }
            (Op::Change(Change::Write(write)), _) => Some(("write", write.data.size())),
            (Op::Read { len, .. }, _) => Some(("read", *len)),
            (
                Op::Open { .. } | Op::Close { .. } | Op::Sync { scope: SyncScope::LastWrite, .. },
                _,
            ) => continue,
            (op, _) if masks.of_a_bucket && !op.is_a_request() => {
                op.change().into_iter().for_each(|change| paths.follow(change));
                continue;
            }
            _ => None,
        };
        let open = lines
            .last_mut()
            .filter(|line| (line.actor, line.ino) == (actor, ino) && !breaks(index));
        match (open, moved) {
            (Some(Line { events, run: Some((verb, _, total)), .. }), Some((next, bytes)))
                if *verb == next =>
            {
                (events.end, *total) = (index + 1, *total + bytes)
            }
            _ => {
                let text = phrase(&event.op, &paths, masks);
                lines.push(Line {
                    events: index..index + 1,
                    actor,
                    ino,
                    run: moved.map(|(verb, bytes)| (verb, text.clone(), bytes)),
                    text,
                });
            }
        }
        event.op.change().into_iter().for_each(|change| paths.follow(change));
    }
    for line in &mut lines {
        if let Some((_, text, bytes)) = line.run.take() {
            line.text = format!("{text}, {}", counted(bytes, "byte"));
        }
    }
    lines
}

fn source(trace: &Trace, event: usize) -> Option<String> {
    let Source { own, library } = trace.events[event].source.as_deref()?;
    let lines = own.iter().cloned().chain(library.iter().map(|line| format!("in {line}")));
    Some(visible(Vec::from_iter(lines).join(", ").as_bytes(), false))
}

/// The control's operations. Where there are very many, neighbours are joined.
/// `phases` name the checkpoints of a run that saves several, each with the event at which it ends.
pub fn timeline(
    control: &Trace,
    ranks: usize,
    masks: &Masks,
    phases: &[(usize, &str)],
) -> Vec<Span> {
    let lines = lines(control, Moment::End, masks, |_| false);
    let phase = |event: usize| {
        let name = phases.iter().find(|(end, _)| event < *end).map(|(_, name)| *name);
        name.or(phases.first().map(|_| "the end")).map(String::from)
    };
    let mut start = 0;
    let span = |group: &[Line]| {
        let (first, end) = (&group[0], group[group.len() - 1].events.end);
        let who = if ranks > 1 { format!("rank {}: ", first.actor) } else { String::new() };
        let more =
            if group.len() > 1 { format!(", and {} more", group.len() - 1) } else { String::new() };
        Span {
            text: format!("{who}{}{more}", first.text),
            source: source(control, first.events.start),
            phase: phase(first.events.start),
            events: std::mem::replace(&mut start, end)..end,
        }
    };
    let mut spans: Vec<_> =
        lines.chunks(lines.len().div_ceil(MOST_IN_TIMELINE).max(1)).map(span).collect();
    let end = control.events.len();
    spans.last_mut().into_iter().for_each(|last| last.events.end = end);
    spans.push(Span {
        text: "the save has returned".into(),
        source: None,
        events: end..end + 1,
        phase: phase(end),
    });
    spans
}

/// The few operations that matter, with the fault marked. `files` are those that matter most.
pub fn operations(evidence: &Evidence, files: &[Ino]) -> Vec<Operation> {
    let (trace, fault) = (evidence.trace, evidence.fault());
    let several = !evidence.process_names().is_empty();
    let moment = if evidence.by_reader() { Moment::End } else { evidence.moment() };
    let mut marks = vec![None; trace.events.len()];
    if let Some(crash) = fault.crash() {
        let units = Units::new(trace, evidence.options.model);
        for (unit, lost) in units.all.iter().zip(units.losses(crash.at, &crash.lost)) {
            let torn = crash.torn.iter().any(|tear| tear.unit == unit.first);
            marks[unit.first..=unit.last].fill(
                [(lost, Mark::Lost), (torn, Mark::Torn)]
                    .into_iter()
                    .find_map(|(applies, mark)| applies.then_some(mark)),
            );
        }
    }
    for (mark, event) in marks.iter_mut().zip(&trace.events) {
        *mark = match event.op {
            Op::Failed(..) => Some(Mark::Fault),
            Op::Change(_) if event.doomed => Some(Mark::Lost),
            Op::Change(_) => *mark,
            _ => None,
        };
    }
    if let Some(Injection::ShortWrite { site }) = &fault.injected {
        let stops_there = |event: &Event| {
            event.op.write().is_some_and(|write| {
                (Some(write.ino), write.range().end) == (evidence.struck, site.after)
            })
        };
        if let Some(short) = trace.events.iter().position(stops_there) {
            marks[short] = Some(Mark::Fault);
        }
    }
    if let Some(
        Injection::Signal { .. } | Injection::SignalInWork { .. } | Injection::Stall { .. },
    ) = fault.injected
    {
        marks
            .iter_mut()
            .skip(evidence.fired_at.unwrap_or(usize::MAX))
            .take(1)
            .for_each(|mark| *mark = Some(Mark::Fault));
    }
    let lines = lines(trace, moment, &evidence.masks, |index| {
        trace.events[..index]
            .iter()
            .rposition(|event| event.op.write().is_some())
            .is_some_and(|before| marks[before] != marks[index])
    });
    let mut shown: Vec<(usize, bool, Operation)> = lines
        .into_iter()
        .map(|line| {
            let first = line.events.start;
            let operation = Operation {
                text: line.text,
                process: several.then_some(line.actor),
                mark: marks[first],
                source: source(trace, first),
            };
            (first * 2 + 1, files.contains(&line.ino), operation)
        })
        .collect();
    shown.extend(unseen_steps(evidence));
    shown.sort_by_key(|(order, ..)| *order);
    let plain = |text: &str, mark| {
        (usize::MAX, true, Operation { text: text.into(), process: None, mark, source: None })
    };
    if evidence.save == SaveOutcome::Ok
        && fault.race().is_none()
        && evidence.witness != Witness::FollowUp
    {
        shown.extend(evidence.kind.success.map(|success| plain(success, None)));
    }
    shown.extend(match (&fault.derived, &fault.injected) {
        (Some(Derivation::Kill(_)), _) | (None, Some(Injection::Kill { .. })) => {
            Some(plain("SIGKILL", Some(Mark::Fault)))
        }
        (Some(Derivation::Power(_) | Derivation::Torn(_)), _) => {
            Some(plain("power fails", Some(Mark::Fault)))
        }
        (Some(Derivation::Damage(_)), _) => {
            Some(plain(&super::describe(evidence).replace('`', ""), Some(Mark::Fault)))
        }
        _ => None,
    });
    elide(shown)
}

/// A reader's looks at names that are not there leave no event, yet they are what it trips over.
fn unseen_steps(evidence: &Evidence) -> Vec<(usize, bool, Operation)> {
    let reader = evidence.options.ranks;
    let last_look = evidence
        .steps
        .iter()
        .rev()
        .filter(|step| evidence.by_reader() && step.actor == reader)
        .find_map(|step| {
            step.touches.iter().find_map(|touch| {
                if let (Resource::Name(entry), Access::Read) = touch {
                    Some((step.event, entry))
                } else {
                    None
                }
            })
        });
    let look = last_look.map(|(event, entry)| {
        let text = format!(
            "look for {}",
            evidence.masks.path(&evidence.paths_after(event).of_entry(entry))
        );
        (event * 2, true, Operation { text, process: Some(reader), mark: None, source: None })
    });
    look.into_iter().collect()
}

/// Keeps what is marked, then what matters and what is near a change of process, then the rest.
fn elide(lines: Vec<(usize, bool, Operation)>) -> Vec<Operation> {
    let at_switch = |index: usize| {
        [index.saturating_sub(1), index + 1].iter().any(|other| {
            lines.get(*other).is_some_and(|other| other.2.process != lines[index].2.process)
        })
    };
    let mut order: Vec<usize> = (0..lines.len()).collect();
    order.sort_by_key(|&index| {
        let (_, matters, operation) = &lines[index];
        (
            operation.mark != Some(Mark::Fault) || index + MOST_SHOWN / 2 < lines.len() && !matters,
            !matters,
            operation.mark.is_none(),
            !at_switch(index),
            std::cmp::Reverse(index),
        )
    });
    order.truncate(MOST_SHOWN);
    let numbered: Vec<_> = lines
        .into_iter()
        .enumerate()
        .map(|(index, (.., operation))| order.contains(&index).then_some(operation))
        .collect();
    let gap = |count| Operation {
        text: format!("... {}", counted(count, "other operation")),
        process: None,
        mark: None,
        source: None,
    };
    numbered
        .chunk_by(|a, b| a.is_none() && b.is_none())
        .map(|run| run[0].clone().unwrap_or_else(|| gap(run.len())))
        .collect()
}
