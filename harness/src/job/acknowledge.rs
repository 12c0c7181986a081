//! What any run of a job has promised, and how it has divided its time.

use std::ops::Range;
use std::time::Duration;

use super::progress::{Measure, done_by};
use super::promises::Point;
use super::restart::Run;
use super::routine::{Routine, next_change};
use super::series::{Names, Written};
use crate::disk::{Event, Op, Time, Trace};
use crate::fault::{Cue, Masking, Site, Work, sites};
use crate::history::{AFTER_EXIT, Ack, Acknowledged};
use crate::judge::SaveOutcome;
use crate::live::steps;
use crate::record::Course;

/// What is known of how the job saves.
pub struct Habits {
    pub measure: Measure,
    /// How many pieces of work an unbroken run does.
    pub total: u64,
    /// The checkpoints of the control, and the site at which each of its events starts.
    pub points: Vec<Point>,
    pub sites: Vec<Option<Site>>,
    pub routine: Option<Routine>,
    /// Whether all unbroken runs have saved equally often.
    pub is_steady: bool,
    /// Whether a run that exits 0 can be seen to have finished.
    pub has_a_result: bool,
}

/// A save of some run. It has promised `version` from `promised` on, if that is known.
struct Save {
    events: Range<usize>,
    promised: Option<Ack>,
    is_superseded: bool,
}

impl Habits {
    /// The version of the finished job.
    pub fn finished(&self) -> u64 {
        self.total + 1
    }

    /// Gives the control what restarts from it have shown.
    pub fn acknowledge_control(&self, names: &Names, run: &mut Run) {
        let (written, mut since) = (names.written(&run.trace), 0);
        let save = |point: &Point| Save {
            events: std::mem::replace(&mut since, point.rest).min(point.rest)..point.rest,
            promised: Some(Ack { version: point.version, event: point.complete }),
            is_superseded: point.is_superseded,
        };
        let saves = self.points.iter().map(save).collect();
        self.enter(names, run, &written, 0, saves);
    }

    /// Fills in what `run` has promised. A restart has resumed with `skipped` pieces of work done.
    pub fn acknowledge(&self, names: &Names, run: &mut Run, skipped: Option<u64>) {
        let written = names.written(&run.trace);
        let own = self
            .routine
            .as_ref()
            .filter(|it| it.is_borne_out)
            .map(|it| self.by_routine(it, names, run, &written, skipped));
        let can_follow = skipped.is_none() && self.is_steady;
        let saves = match own {
            // The steps and the saves of rivals cannot be told apart.
            _ if run.said.writers > 1 || run.said.reader.is_some() => Vec::new(),
            Some(own) if self.measure.is_independent() || !can_follow => own,
            own if can_follow => {
                let mut saves = self.as_the_control(names, run);
                let last = saves.last().map_or(0, |save| save.events.end);
                let later = own.into_iter().flatten().filter(|save| save.events.start >= last);
                saves.extend(later.map(|save| Save { promised: None, ..save }));
                saves
            }
            _ => Vec::new(),
        };
        self.enter(names, run, &written, skipped.unwrap_or(0), saves);
    }

    fn enter(&self, names: &Names, run: &mut Run, written: &Written, from: u64, saves: Vec<Save>) {
        let has_finished = run.said.outcome == SaveOutcome::Ok && self.has_a_result;
        let finished = has_finished.then_some(Ack { version: self.finished(), event: AFTER_EXIT });
        let durable = saves.iter().filter(|save| save.is_superseded);
        let durable = durable.filter_map(|it| Some(Ack { event: it.events.end, ..it.promised? }));
        run.said.acknowledged = Acknowledged {
            versions: from + 1..=self.finished(),
            acks: saves.iter().filter_map(|save| save.promised).chain(finished).collect(),
            promises: durable.chain(finished).collect(),
        };
        let commits = match &self.routine {
            Some(routine) => routine.saves(names, &run.trace, written),
            None => {
                saves.iter().filter_map(|it| Some(it.events.start..it.promised?.event)).collect()
            }
        };
        run.said.course = Course {
            marks: self.measure.marks(run, written),
            work: work(&self.measure, names, run, &commits),
            commits,
            saves: saves.into_iter().map(|save| save.events).collect(),
        };
    }

    /// Up to its fault a run does as the control did, so it has made each save whose last operation
    /// it has made.
    fn as_the_control(&self, names: &Names, run: &Run) -> Vec<Save> {
        let own = sites(&run.trace, &names.words, Masking::Random);
        let before_fault = &own[..run.said.fired_at.unwrap_or(usize::MAX).min(own.len())];
        let reached = |moment: usize| {
            let last = self.sites[..moment].iter().flatten().next_back()?;
            Some(before_fault.iter().position(|site| site.as_ref() == Some(last))? + 1)
        };
        let (has_failed, mut since) = (has_failure(&run.trace, 0..own.len()), 0);
        let save = |point: &Point| {
            let (complete, rest) = (reached(point.complete)?, reached(point.rest));
            // A save that fails at its very end may take its checkpoint back.
            let end = rest.or((!has_failed).then_some(complete))?;
            Some(Save {
                events: std::mem::replace(&mut since, end).min(end)..end,
                promised: Some(Ack { version: point.version, event: complete }),
                is_superseded: point.is_superseded && rest.is_some(),
            })
        };
        self.points.iter().filter_map(save).collect()
    }

    fn by_routine(
        &self,
        routine: &Routine,
        names: &Names,
        run: &Run,
        written: &Written,
        skipped: Option<u64>,
    ) -> Vec<Save> {
        let (trace, from, marks) =
            (&run.trace, skipped.unwrap_or(0), self.measure.marks(run, written));
        let (commits, fault) =
            (routine.saves(names, trace, written), run.said.fired_at.unwrap_or(usize::MAX));
        // A save in the background may begin late, but holds what the control's did.
        let due =
            self.points.iter().map(|point| point.version).filter(|it| *it > from && self.is_steady);
        let (mut due, mut since) = (due.peekable(), 0);
        // After a fault, a log may have rows about that, and one rank may save without the others.
        let is_sure = routine.calls == 1
            && matches!(self.measure, Measure::Steps { .. } | Measure::Lines { .. });
        let save = |(index, commit): (usize, &Range<usize>)| {
            let (complete, next) =
                (next_change(trace, commit.end), commits.get(index + 1).map(|it| it.start));
            let mark = marks
                .get(done_by(&marks, commit.end - 1) as usize)
                .filter(|_| self.measure.is_independent());
            let end =
                mark.copied().unwrap_or(complete).min(next.unwrap_or(usize::MAX)).max(complete);
            let own = routine.version(&marks, commit);
            let version = match () {
                () if has_failure(trace, std::mem::replace(&mut since, commit.end)..end) => 0,
                () if commit.end < fault
                    || complete <= fault && !has_failure(trace, 0..trace.events.len()) =>
                {
                    own
                }
                // A handler may save the step before the one that it has interrupted.
                () if commit.start >= fault && is_sure => own.saturating_sub(1),
                () => 0,
            };
            let version = (from + version).min(due.peek().copied().unwrap_or(self.total));
            due.next_if(|_| own > 0);
            Save {
                events: commit.start..if self.measure.is_independent() {
                    end
                } else {
                    next.unwrap_or(end).max(end)
                },
                promised: (version > from).then_some(Ack { version, event: complete }),
                is_superseded: next.is_some(),
            }
        };
        commits.iter().enumerate().map(save).collect()
    }
}

fn has_failure(trace: &Trace, events: Range<usize>) -> bool {
    let events = trace.events.get(events).unwrap_or_default();
    events.iter().any(|event| matches!(event.op, Op::Failed(..)))
}

/// From each step to the next or, where steps are not known, from each of `saves` to the next.
pub fn work(measure: &Measure, names: &Names, run: &Run, saves: &[Range<usize>]) -> Vec<Work> {
    let (events, signs, own) = (&run.trace.events, &run.said.signs, measure.steps(run));
    let between = |cue, event, from: Time, to: Time| Work {
        cue,
        event,
        lasts: Duration::from_nanos((to - from).max(0) as u64),
    };
    let first_end =
        own.first().map(|sign| sign.time).or_else(|| Some(events.get(saves.first()?.start)?.time));
    let first_end = first_end.or(events.last().map(|event| event.time));
    let first =
        run.said.first_call.zip(first_end).map(|(from, to)| between(Cue::Start, 0, from, to));
    let of_steps = own.windows(2).map(|pair| {
        let count = steps(&signs[..signs.partition_point(|sign| sign.time <= pair[0].time)]).len();
        between(Cue::Step(count), pair[0].event, pair[0].time, pair[1].time)
    });
    let sites =
        if own.is_empty() { sites(&run.trace, &names.words, Masking::Random) } else { Vec::new() };
    let of_saves = saves.iter().enumerate().filter_map(|(index, save)| {
        let complete = next_change(&run.trace, save.end);
        let is_a_call = |event: &Event| matches!(event.op, Op::Change(_) | Op::Sync { .. });
        let mut calls = sites.get(..complete)?.iter().enumerate();
        let (last, site) = calls.rfind(|(at, site)| site.is_some() && is_a_call(&events[*at]))?;
        let next = events.get(saves.get(index + 1).map_or(complete, |next| next.start))?;
        Some(between(Cue::Call(site.clone()?), complete, events[last].time, next.time))
    });
    first.into_iter().chain(of_steps).chain(of_saves).collect()
}
