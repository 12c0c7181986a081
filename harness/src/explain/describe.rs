//! A trial's fault in one sentence.

use super::phrase::event_phrase;
use super::{Evidence, actor_name};
use crate::crash::{Crash, Moment};
use crate::disk::Op;
use crate::fault::{Cue, Damage, Derivation, FreedSpace, Harm, Injection, Race, Span};
use crate::text::{counted, grouped};

pub fn describe(evidence: &Evidence) -> String {
    let fault = evidence.fault();
    let earlier = evidence.faults[..evidence.faults.len() - 1]
        .iter()
        .map(|fault| format!("an earlier attempt meets a `{}` fault", fault.family()));
    let warning = fault.warning.iter().map(|warning| format!("SIG{} arrives", warning.signal));
    let injected = fault.injected.iter().map(|injection| injected(evidence, injection));
    let derived = fault.derived.iter().map(|derivation| derived(evidence, derivation));
    let parts: Vec<_> = earlier.chain(warning).chain(injected).chain(derived).collect();
    match &parts[..] {
        [] => evidence.kind.control.into(),
        _ => parts.join("; then "),
    }
}

fn injected(evidence: &Evidence, injection: &Injection) -> String {
    let failure = evidence.trace.events.iter().position(|event| matches!(event.op, Op::Failed(..)));
    let rank = |rank| {
        if evidence.options.ranks > 1 {
            format!(" in {}", actor_name(rank, evidence.options.ranks, 1))
        } else {
            String::new()
        }
    };
    match injection {
        Injection::NoSpace { bytes, freed_space, .. } => {
            let neighbour = if *freed_space == FreedSpace::IsTaken {
                ", and a neighbour takes what the save frees"
            } else {
                ""
            };
            format!("the disk is full after {}{neighbour}", counted(*bytes, "more byte"))
        }
        Injection::Error { site, error, span } => {
            let what = failure
                .map_or(format!("a write to {} meets {error}", evidence.struck_name()), |event| {
                    event_phrase(evidence, event)
                });
            let span = match span {
                Span::Once => "once",
                Span::FromThenOn => "and so does what follows",
                Span::DespiteSuccess => "although it took effect",
            };
            format!("{what}{}, {span}", rank(site.rank))
        }
        Injection::ShortWrite { site } => format!(
            "a write to {}{} stops short at byte {}, with no error",
            evidence.struck_name(),
            rank(site.rank),
            grouped(site.after)
        ),
        Injection::Kill { site, all_ranks: false } => {
            format!("SIGKILL{} while it works on {}", rank(site.rank), evidence.struck_name())
        }
        Injection::Kill { all_ranks: true, .. } => {
            format!("SIGKILL while the save works on {}", evidence.struck_name())
        }
        Injection::Signal { signal, .. } => {
            format!("SIG{signal} {}", at_the_fault(evidence, "arrives at"))
        }
        Injection::SignalInWork { cue: Cue::Step(steps), signal, .. } => {
            format!(
                "SIG{signal} arrives after {} of this run, during the next",
                counted(*steps, "step")
            )
        }
        Injection::SignalInWork { signal, .. } => {
            format!("SIG{signal} arrives during the job's work")
        }
        Injection::Stall { .. } => at_the_fault(evidence, "the disk stalls on"),
        Injection::PowerOff { site } => format!(
            "the node of rank {} loses power while it works on {}",
            site.rank,
            evidence.struck_name()
        ),
        Injection::Race { race, .. } => match race {
            Race::Ranks => "the ranks of the save interleave",
            Race::Rivals => "saves of different versions interleave",
            Race::Threads => "saves of different versions interleave, as threads of one process",
            Race::Reader => "a load runs during the save",
            Race::EarlyReader => "a load starts as soon as one rank has returned",
        }
        .into(),
    }
}

fn at_the_fault(evidence: &Evidence, verb: &str) -> String {
    let event = evidence.fired_at.filter(|event| *event < evidence.trace.events.len());
    format!(
        "{verb} {}",
        event
            .map_or(evidence.struck_name(), |event| format!("`{}`", event_phrase(evidence, event)))
    )
}

fn derived(evidence: &Evidence, derivation: &Derivation) -> String {
    match derivation {
        Derivation::Kill(moment) => format!("SIGKILL {}", when(evidence, *moment)),
        Derivation::Power(crash) | Derivation::Torn(crash) => {
            format!("power fails {}{}", when(evidence, crash.at), losses(evidence, crash))
        }
        Derivation::Stop(_) => "the process ends once it has reported that save as done".into(),
        Derivation::LoadError(site) => {
            format!(
                "a read of the load fails with {} in rank {}, once",
                evidence.masks.error(nix::errno::Errno::EIO),
                site.rank
            )
        }
        Derivation::Damage(damage) => damaged(evidence, damage),
    }
}

fn when(evidence: &Evidence, moment: Moment) -> String {
    let begun = moment.begun(evidence.trace);
    let mut changes = evidence.trace.changes().rev().skip_while(|(index, _)| *index >= begun);
    let writes_on = |ino| {
        evidence
            .trace
            .changes()
            .find(|(index, _)| *index >= moment.completed(evidence.trace))
            .is_some_and(|(index, next)| {
                next.ino() == ino && evidence.trace.events[index].op.write().is_some()
            })
    };
    match changes.next() {
        _ if moment == Moment::End => format!("after {}", evidence.kind.end),
        None => "before the save has changed anything".into(),
        Some((index, change))
            if evidence.trace.events[index].op.write().is_some() && writes_on(change.ino()) =>
        {
            format!(
                "while {} is being written",
                evidence.masks.quoted(&evidence.paths_after(index).of(change.ino()))
            )
        }
        Some((index, _)) => format!("after `{}`", event_phrase(evidence, index)),
    }
}

fn losses(evidence: &Evidence, crash: &Crash) -> String {
    let phrase = |event: &usize| {
        (*event < evidence.trace.events.len())
            .then(|| format!("`{}`", event_phrase(evidence, *event)))
    };
    match (
        crash.torn.first().and_then(|tear| phrase(&tear.unit)),
        crash.lost.first().and_then(phrase),
    ) {
        (Some(torn), _) => format!(", and {torn} lands in part"),
        (None, Some(lost)) if crash.lost.len() == 1 => format!(", and {lost} is lost"),
        (None, Some(lost)) => format!(
            ", and {lost} is lost with {}",
            counted(crash.lost.len() - 1, "other operation")
        ),
        (None, None) => String::new(),
    }
}

fn damaged(evidence: &Evidence, damage: &Damage) -> String {
    let name = evidence.name(damage.file);
    let size = evidence.complete.get(damage.file).map_or(0, |inode| inode.size());
    match damage.harm {
        Harm::Cut { len } => {
            format!("{name} is cut to {} of its {}", grouped(len), counted(size, "byte"))
        }
        Harm::Removed => format!("{name} is missing"),
        Harm::FlippedBit { at, .. } => {
            format!("a bit of {name} is flipped at byte {}", grouped(at))
        }
        Harm::ZeroedBlock { at } => format!("a block of {name} is zeroed at byte {}", grouped(at)),
        Harm::StaleBlock { at } => {
            format!("the block of {name} at byte {} is from the previous version", grouped(at))
        }
        Harm::StaleFile => format!("{name} is from the previous version"),
        Harm::Appended { .. } => format!("the end of {name} is appended to it again"),
        Harm::AppendedNewline => format!("a newline is appended to {name}"),
        Harm::LineEndsToCrlf => format!("the line ends of {name} are rewritten as CRLF"),
        Harm::LineEndsToLf => format!("the line ends of {name} are rewritten as LF"),
    }
}
