//! What each kind of fault costs a job, in the words of its user.

use savecheck_harness::fault::Family;
use savecheck_harness::judge::{Guarantee, Outcome};
use savecheck_harness::report::{
    FamilyReport, Outline, ScenarioReport, StateOutline, Status, Unit, Verdict,
};
use savecheck_harness::text::counted;

use super::listed;

/// The worst that a family's faults lead to, the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cost {
    WrongResult,
    Hangs,
    CannotRestart,
    StartsAgain,
    /// It goes back past a checkpoint that was complete.
    GoesBack,
    Loses(u64),
    Resumes,
}

fn fault(family: Family) -> Option<&'static str> {
    Some(match family {
        Family::Control => "a stop just after a save",
        Family::Kill => "a kill",
        Family::Enospc => "a full disk",
        Family::Signal => "a signal",
        Family::Error => "an I/O error",
        Family::ShortWrite => "a short write",
        Family::Stall => "a slow disk",
        Family::Concurrent => "a race",
        Family::Power => "a power cut",
        Family::Torn => "a torn write",
        _ => return None,
    })
}

/// `None` for a family that was not judged.
pub fn cost(family: &FamilyReport) -> Option<Cost> {
    let has = |outcome| family.outcomes.iter().any(|count| count.load == outcome);
    let is = |status| family.guarantees.values().any(|own| *own == status);
    let breaks = |guarantee| family.guarantees.get(&guarantee) == Some(&Status::Broken);
    let harms = [
        (Outcome::Wrong, Cost::WrongResult),
        (Outcome::Hung, Cost::Hangs),
        (Outcome::Refused, Cost::CannotRestart),
        (Outcome::Nothing, Cost::StartsAgain),
        (Outcome::Older, Cost::GoesBack),
    ];
    let harm = harms.into_iter().find(|(outcome, _)| has(*outcome) && is(Status::Broken));
    let goes_back = breaks(Guarantee::Durable) || family.fault == Family::Control;
    match (harm.map(|(_, cost)| cost), family.worst_loss) {
        // The trials that were not run might have lost more.
        (None, _) if family.untested.is_some() => None,
        (None | Some(Cost::GoesBack), Some(steps)) => Some(Cost::Loses(steps)),
        (Some(cost), _) => Some(cost),
        (None, None) if goes_back => Some(Cost::GoesBack),
        (None, None) => is(Status::Held).then_some(Cost::Resumes),
    }
}

impl Cost {
    /// What follows "after a kill".
    pub fn worded(self) -> String {
        match self {
            Self::WrongResult => "the job can go on from a wrong state".into(),
            Self::Hangs => "the job can hang".into(),
            Self::CannotRestart => "the job cannot restart".into(),
            Self::StartsAgain => "the job starts again from nothing".into(),
            Self::GoesBack => "the job goes back past a complete checkpoint".into(),
            Self::Loses(0) => "the job repeats no step".into(),
            Self::Loses(steps) => format!("the job repeats at most {}", counted(steps, "step")),
            Self::Resumes => "the job resumes from its newest checkpoint".into(),
        }
    }
}

/// Such as "A kill loses at most 2 steps; after a full disk the job cannot restart."
pub fn headline(report: &ScenarioReport) -> Option<String> {
    report.job.as_ref()?;
    let mut families = Vec::from_iter(&report.families);
    families.sort_by_key(|family| family.fault.rarity());
    let mut groups: Vec<(Cost, Vec<&str>)> = Vec::new();
    for (cost, name) in families.iter().filter_map(|it| cost(it).zip(fault(it.fault))) {
        match groups.iter_mut().find(|(other, _)| *other == cost) {
            Some((_, names)) => names.push(name),
            None => groups.push((cost, vec![name])),
        }
    }
    // A job whose checkpoints are flawed in themselves does not resume well after any fault.
    let is_flawed = families.iter().any(|family| family.fault == Family::Control);
    let is_unsure = is_flawed || report.verdict == Verdict::Inconclusive;
    groups.retain(|(cost, _)| !is_unsure || *cost != Cost::Resumes);
    let clause = |(cost, names): &(Cost, Vec<&str>)| {
        let faults = match &names[..] {
            [first @ .., last] if !first.is_empty() => format!("{} or {last}", listed(first)),
            _ => listed(names),
        };
        match cost {
            Cost::Loses(0) => format!("{faults} loses no step"),
            Cost::Loses(steps) => format!("{faults} loses at most {}", counted(*steps, "step")),
            _ => format!("after {faults} {}", cost.worded()),
        }
    };
    let sentence = Vec::from_iter(groups.iter().map(clause)).join("; ");
    sentence.strip_prefix('a').map(|rest| format!("A{rest}."))
}

/// How far an unbroken run goes, in its unit.
pub fn length(job: &Outline) -> String {
    match (job.unit, &job.counted) {
        (Unit::PrintedStep, _) => format!("{}, by --progress", counted(job.length, "step")),
        (Unit::OptimizerStep, _) => format!("{} of its optimizer", counted(job.length, "step")),
        (Unit::Line, _) => {
            format!("{} of its output; --progress gives steps", counted(job.length, "line"))
        }
        (Unit::Write, Some(series)) => {
            format!("{} of `{series}`; --progress gives steps", counted(job.length, "write"))
        }
        (Unit::Write, None) => "not known".into(),
    }
}

/// What savecheck has made of the job, as labels with their texts.
pub fn understanding(job: &Outline) -> Vec<(&'static str, String)> {
    let quoted = |names: &[String]| listed(names.iter().map(|name| format!("`{name}`")));
    let when = match job.checkpoints.len() {
        _ if job.saves_on_signal => ", saved only after a signal".into(),
        0 => String::new(),
        saves => format!(", in {}", counted(saves, "save")),
    };
    let checkpoints =
        if job.series.is_empty() { "none found".into() } else { quoted(&job.series) + &when };
    let unread = (!job.unread.is_empty()).then(|| ("never read", quoted(&job.unread)));
    [("checkpoints", checkpoints)]
        .into_iter()
        .chain(unread)
        .chain([("progress", length(job))])
        .chain(job.state.as_ref().map(|it| ("state", state(it))))
        .collect()
}

pub fn state(state: &StateOutline) -> String {
    let compared = format!("compared at each resume: {}", listed(&state.compared));
    match (state.unseen.is_empty(), state.shows_all()) {
        (true, _) => compared,
        (_, true) => {
            format!("{compared}; seen only in the weights that follow: {}", listed(&state.unseen))
        }
        _ if state.compared.is_empty() => "not seen".into(),
        _ => format!("{compared}; not seen, and so not passed: {}", listed(&state.unseen)),
    }
}
